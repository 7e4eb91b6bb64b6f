"""FeaturesDict, Sequence, Dataset and TranslationVariableLanguages: the features that hold others."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from shardwriter.codec.columns import Column, starts_of
from shardwriter.codec.faults import Faults, Refusal, blame, shown
from shardwriter.codec.fields.field import Cell, Field, Place
from shardwriter.codec.payload import PayloadReader, PayloadWriter
from shardwriter.compat import tfds_features


class DictField(Field):
    """Encodes a FeaturesDict. Its cell is a tuple of its members' cells."""

    def __init__(self, place: Place, members: dict[str, Field]) -> None:
        super().__init__(place)
        self.members = members
        self._takers = [(name, member.take, member.path) for name, member in members.items()]

    def take(self, value: Any, writer: PayloadWriter) -> Cell:
        if type(value) is not dict or value.keys() != self.members.keys():
            value = self._as_dict(value)
        cells = []
        for name, take, path in self._takers:
            try:
                cells.append(take(value[name], writer))
            except Exception as error:
                raise blame(path, error) from None
        return tuple(cells)

    def encode(self, cells: Sequence[Cell], reader: PayloadReader, faults: Faults) -> list[Column]:
        by_member = zip(*cells, strict=True) if cells else [()] * len(self.members)
        members = zip(self.members.values(), by_member, strict=True)
        return [column for member, its_cells in members for column in member.encode(its_cells, reader, faults)]

    def _as_dict(self, value: Any) -> dict[str, Any]:
        """Like TFDS, this accepts anything that lists its keys and can be indexed by them."""
        members, missing = {}, []
        try:
            for name in self.members:
                try:
                    members[name] = value[name]
                except KeyError:
                    missing.append(name)
            unknown = [name for name in value if name not in self.members]
        except (TypeError, IndexError):
            raise Refusal(f"Got {shown(value)}. Yield a dict with the keys {shown(list(self.members))}.") from None
        if missing or unknown:
            lacks = [f"lacks {shown(missing)}"] if missing else []
            has = [f"has the undeclared {shown(unknown)}"] if unknown else []
            raise Refusal(f"The dict {' and '.join(lacks + has)}. Yield exactly the keys that the features declare.")
        return members


class SequenceField(Field):
    """Encodes a Sequence. Its cell is a list of its elements' cells."""

    def __init__(self, place: Place, element: Field, length: int | None) -> None:
        super().__init__(place)
        self.element = element
        self.length = length
        self._all_plain = element.plain_types.issuperset

    def take(self, value: Any, writer: PayloadWriter) -> Cell:
        elements = value if type(value) is list else self.elements_of(value)
        if type(elements) is list and self._all_plain(map(type, elements)):
            cells = elements.copy()
        else:
            take = self.element.take
            cells = [take(element, writer) for element in elements]
        writer.may_be_large = True
        if self.length is not None:
            self.check_length(len(cells))
        return cells

    def elements_of(self, value: Any) -> Iterable[Any]:
        if isinstance(value, dict):
            return _transposed(value)
        if type(value) is np.ndarray and value.ndim == 1 and value.dtype in self.element.plain_dtypes:
            plain: list[Any] = value.tolist()
            return plain
        if isinstance(value, list | tuple | np.ndarray):
            return list(value)
        raise Refusal(f"Got {shown(value)}. Yield a list, a tuple, an array or a dict of them for a Sequence.")

    def check_length(self, length: int) -> None:
        if self.length not in (None, length):
            raise Refusal(f"Got {length} elements, but the sequence has length {self.length}. Pad or cut it.")

    def encode(self, cells: Sequence[Cell], reader: PayloadReader, faults: Faults) -> list[Column]:
        starts = starts_of(list(map(len, cells)))
        element_faults: Faults = {}
        columns = self.element.encode(list(chain.from_iterable(cells)), reader, element_faults)
        for element, bad in element_faults.items():
            faults.setdefault(int(starts.searchsorted(element, side="right")) - 1, bad)
        return [column.grouped(starts, faults) for column in columns]


class DatasetField(SequenceField):
    """A sequence that may come as any iterable."""

    def elements_of(self, value: Any) -> Iterable[Any]:
        if isinstance(value, dict | list | tuple | np.ndarray):
            return super().elements_of(value)
        try:
            return self._pulled(iter(value))
        except TypeError:
            raise Refusal(f"Got {shown(value)}. Yield a list or a generator for a Dataset.") from None

    def _pulled(self, elements: Iterator[Any]) -> Iterator[Any]:
        try:
            # Not `yield from`, which would close the user's generator if an element is refused.
            for element in elements:  # noqa: UP028
                yield element
        except Exception as error:
            raise blame(self.path, error, users_code=True) from None


class TranslationsField(SequenceField):
    """A sequence of (language, translation), given as a dict from language to one text or several."""

    def __init__(self, place: Place, element: Field, languages: list[str] | None) -> None:
        super().__init__(place, element, None)
        self._languages = frozenset(languages or ())

    def take(self, value: Any, writer: PayloadWriter) -> Cell:
        if not hasattr(value, "items"):
            raise Refusal(f"Got {shown(value)}. Yield a dict from language to text.")
        if self._languages and (unknown := [language for language in value if language not in self._languages]):
            raise Refusal(f"The languages {shown(unknown)} are not declared. Add them to the feature.")
        pairs = sorted(
            (language, text)
            for language, texts in value.items()
            for text in ([texts] if isinstance(texts, str) else texts)
        )
        if not pairs:
            raise Refusal("Got no translation. Yield at least one.")
        return super().take([{"language": language, "translation": text} for language, text in pairs], writer)


def _transposed(columns: dict[str, Any]) -> list[Any]:
    lists = list(columns.values())
    if lists and {list, tuple, np.ndarray}.issuperset(map(type, lists)):
        if len(set(map(len, lists))) > 1:
            lengths = {name: len(column) for name, column in columns.items()}
            raise Refusal(f"The lists differ in length: {shown(lengths)}. Give each one entry for every element.")
        return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]
    return tfds_features.transposed(columns)
