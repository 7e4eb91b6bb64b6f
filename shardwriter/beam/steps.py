"""The primitives that every graph is reduced to. A step refers to its inputs, never to the steps that follow it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shardwriter.beam.formats import Format


class Collection(NamedTuple):
    step: "Step"
    tag: str | None = None


@dataclass(eq=False)
class Step:
    label: str
    inputs: tuple[Collection, ...]
    # Set if `_split_generators` made the step itself, so that any split may build on it: its place among such steps,
    # and how many of them, and of the splits, take its output.
    common_number: int | None = field(default=None, init=False)
    common_uses: int = field(default=0, init=False)


@dataclass(eq=False)
class Create(Step):
    values: tuple[Any, ...]


@dataclass(eq=False)
class ReadFiles(Step):
    """A step that reads files. Without a pattern of its own, it takes patterns from its input."""

    format: Format
    pattern: str | None


@dataclass(eq=False)
class ReadSource(Step):
    source: Any


@dataclass(eq=False)
class Apply(Step):
    """A DoFn. Its first input is the main one, and the others belong to `views`, the side inputs."""

    dofn: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    views: tuple[Any, ...]
    fans_out: bool
    runs_user_code: bool
    uses_bundles: bool


class Flatten(Step):
    pass


class Reshuffle(Step):
    pass


class Group(Step):
    pass


@dataclass(eq=False)
class SetMetadata(Step):
    """A step that sets the dataset's metadata. Its input is the JSON text of one entry of a BeamMetadataDict."""

    key_text: str
