"""What the factories of `write` and `pack` share: a name, a builder made on the fly, and findings kept on disk."""

import abc
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from shardwriter.engine.factory import BuilderFactory
from shardwriter.errors import UsageError
from shardwriter.events import Report
from shardwriter.format import durable
from shardwriter.options import Options

Found = TypeVar("Found")


class OwnDatasetFactory(BuilderFactory):
    digests_named_files = keeps_input_order = True

    def __init__(self, name: str, shuffle: bool) -> None:
        match = re.fullmatch(r"([a-z][a-z0-9_]*)(?::((?:0|[1-9][0-9]*)(?:\.(?:0|[1-9][0-9]*)){2}))?", str(name))
        if not match:
            raise UsageError(
                f"{name!r} can't name a dataset. Use lower-case letters, digits and _, such as my_data, "
                "and add a version if you like: my_data:2.0.0."
            )
        self.name, self._version = match.groups()
        self.shuffle = shuffle

    @abc.abstractmethod
    def prepare(self, options: Options, report: Report) -> tuple[Any, dict[str, Any]]:
        """The features and the splits."""

    def documentation(self) -> dict[str, Any]:
        """Fields of `dataset_info.json`, such as the citation. Asked after `prepare`."""
        return {}

    def builder(self, options: Options, report: Report) -> Any:
        from shardwriter.builders import construct
        from shardwriter.compat import tfds_builders

        def prepare() -> tuple[Any, dict[str, Any]]:
            self._require_own_name()
            return self.prepare(options, report)

        own = tfds_builders.builder_class_for(
            self.name, self._version or "1.0.0", self.shuffle, prepare, self.documentation
        )
        return construct.construct(own, {}, options)

    def _require_own_name(self) -> None:
        from shardwriter.compat.tfds_builders import registered_builder

        # Given a version, tfds.load looks at the files before it looks for a class.
        if not self._version and registered_builder(self.name):
            raise UsageError(
                f"TFDS has a dataset named {self.name}, and tfds.load({self.name!r}) would load that one. Choose "
                f"another name, such as my_{self.name}, or write and load it with a version: {self.name}:100.0.0."
            )

    def findings(self, find: Callable[[], Found]) -> Found:
        """What `find` gives, which is kept for a resumed run and for workers that set the builder up again."""
        path = self.scratch / "findings-2.pickle"
        if not path.exists():
            keep(path, find())
        found: Found = pickle.loads(path.read_bytes())
        return found


def keep(path: Path, value: object) -> None:
    with durable.drafting(path) as draft:
        draft.write_bytes(pickle.dumps(value))
