"""Records made of two parts: fields copied from a source's record as they are stored, and fields that are encoded."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tensorflow_datasets import features

from shardwriter.codec.encoder import Encoder
from shardwriter.codec.entries import join_record, split_record
from shardwriter.codec.faults import EncodeError
from shardwriter.codec.schema import row_lengths_name, values_name
from shardwriter.writing.values.declared import Convert
from shardwriter.writing.values.kinds import Unstorable, Untouched, without_marks
from shardwriter.writing.values.tfds_features import digest_feature, members_of

FieldPath = tuple[str, ...]


class PlacedFeature:
    """A feature at its place in a dataset."""

    def __init__(self, feature: Any, path: FieldPath = ()) -> None:
        self.feature, self.path = feature, path
        self.is_dict = type(feature) is features.FeaturesDict
        self.members = {name: PlacedFeature(each, (*path, name)) for name, each in members_of(feature).items()}

    def walk(self) -> Iterator["PlacedFeature"]:
        yield self
        for member in self.members.values():
            yield from member.walk()

    @functools.cached_property
    def digest(self) -> str:
        return digest_feature(self.feature)

    @functools.cached_property
    def entry_names(self) -> list[str]:
        """The names under which a record may hold it. A prefix won't do: "image/id" need not be part of "image"."""
        return list(_entry_names("/".join(self.path), self.feature.get_serialized_info()))


def _entry_names(name: str, info: Any) -> Iterator[str]:
    if isinstance(info, Mapping):
        for member, each in sorted(info.items()):
            yield from _entry_names(f"{name}/{member}", each)
    else:
        yield from (name, values_name(name, 2))
        yield from (row_lengths_name(name, level) for level in range(info.sequence_rank))


def _without_copies(
    values: Mapping[Any, Any], parent: PlacedFeature, copies: dict[PlacedFeature, Untouched]
) -> dict[Any, Any]:
    """Move the values that can be copied to `copies`, and return the rest."""
    rest = {}
    for name, value in values.items():
        field = parent.members.get(str(name))
        if field and type(value) is Untouched and value.origin.digest == field.digest:
            copies[field] = value
        elif field and field.is_dict and type(value) is dict:
            if (inner := _without_copies(value, field, copies)) or not value:
                rest[name] = inner
        else:
            rest[name] = without_marks(value)
    return rest


class Splicer:
    def __init__(self, target: Any, check_images: bool) -> None:
        self._root, self._check_images = PlacedFeature(target), check_images
        self._encoders: dict[frozenset[FieldPath], Callable[[Any], bytes]] = {}

    def after(self, convert: Convert) -> Convert:
        """Wrap the `convert` of inferred features, which sees the whole example and lets untouched values through."""

        def converted(example: Any) -> Any:
            fitted = convert(example)
            return self._finish(*self._part(fitted)) if type(fitted) is dict else fitted

        return converted

    def around(self, convert: Convert) -> Convert:
        """Wrap the `convert` of declared features, whose `convert` gets only what must be encoded."""

        def converted(example: Any) -> Any:
            rest, copies = self._part(example)
            return self._finish(convert(rest), copies)

        return converted

    def _part(self, example: Mapping[Any, Any]) -> tuple[dict[Any, Any], dict[PlacedFeature, Untouched]]:
        """What must be encoded, and the untouched values that have the same feature here as in their source."""
        copies: dict[PlacedFeature, Untouched] = {}
        return _without_copies(example, self._root, copies), copies

    def _finish(self, rest: Mapping[Any, Any], copies: Mapping[PlacedFeature, Untouched]) -> Any:
        """A record or, if nothing is copied, the example for the engine to encode."""
        if not copies:
            return rest
        copied = frozenset(field.path for field in copies)
        if copied not in self._encoders:
            self._encoders[copied] = self._encoder_without(copied)
        try:
            entries = split_record(self._encoders[copied](rest))
        except EncodeError as error:
            raise Unstorable(str(error)) from None
        sources: dict[int, dict[str, bytes]] = {}
        for field, value in copies.items():
            stored = sources.get(id(value.record)) or sources.setdefault(id(value.record), split_record(value.record))
            for old, new in zip(value.origin.entry_names, field.entry_names, strict=True):
                if old in stored:
                    entries[new] = stored[old]
        return join_record(entries)

    def _encoder_without(self, copied: frozenset[FieldPath]) -> Callable[[Any], bytes]:
        def pruned(parent: PlacedFeature) -> dict[str, Any]:
            kept = {name: field for name, field in parent.members.items() if field.path not in copied}
            found = {name: pruned(field) if field.is_dict else field.feature for name, field in kept.items()}
            return {name: each for name, each in found.items() if not isinstance(each, dict) or each}

        rest = pruned(self._root)
        encode = Encoder(features.FeaturesDict(rest), check_images=self._check_images).encode
        return encode if rest else lambda example: encode(example) if example else b""
