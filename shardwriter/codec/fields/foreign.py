"""A feature whose encoding we don't know, which therefore runs its own `encode_example`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardwriter.codec.columns import Column
from shardwriter.codec.faults import Faults, Refusal, blame, shown
from shardwriter.codec.fields.field import Cell, Field, Place
from shardwriter.codec.fields.nesting import DictField, SequenceField
from shardwriter.codec.fields.stored import stored_field
from shardwriter.codec.payload import PayloadReader, PayloadWriter
from shardwriter.compat import tfds_features


class ForeignField(Field):
    """Runs the feature as the value is taken, since it may keep state or use TensorFlow."""

    def __init__(self, place: Place, feature: Any) -> None:
        super().__init__(place)
        self._feature = feature
        infos = self._by_name(feature.get_serialized_info())
        self._names = list(infos)
        members = {name: _stored(replace(place, path=name), info) for name, info in infos.items()}
        self._outputs = DictField(place, members)

    def take(self, value: Any, writer: PayloadWriter) -> Cell:
        try:
            encoded = self._feature.encode_example(value)
        except Exception as error:
            ours = type(self._feature).__module__.startswith("tensorflow_datasets.core.")
            raise blame(self.path, error, users_code=not ours) from None
        outputs = self._by_name(encoded)
        if missing := [name for name in self._names if name not in outputs]:
            raise Refusal(
                f"{type(self._feature).__name__}.encode_example returned nothing for {shown(missing)}. "
                "Make it match get_serialized_info."
            )
        return self._outputs.take({name: outputs[name] for name in self._names}, writer)

    def encode(self, cells: Sequence[Cell], reader: PayloadReader, faults: Faults) -> list[Column]:
        return self._outputs.encode(cells, reader, faults)

    def _by_name(self, nest: Any) -> dict[str, Any]:
        return tfds_features.flattened({self.path: nest} if self.path else nest)


class _StoredSequence(SequenceField):
    """TFDS's serializer takes anything with a length for a sequence."""

    def elements_of(self, value: Any) -> list[Any]:
        len(value)
        return list(value)


def _stored(place: Place, info: Any) -> Field:
    rank = info.sequence_rank
    inner = replace(place, in_sequence=place.in_sequence or rank > 0)
    field: Field = stored_field(inner, np.dtype(info.np_dtype), info.shape[rank:], getattr(info, "optional", False))
    for length in reversed(info.shape[:rank]):
        field = _StoredSequence(place, field, length)
    return field
