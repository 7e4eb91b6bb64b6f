"""Blocks of one length, cut from the values of a field as they lie end to end."""

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwriter.codec.decode.batch import Ragged
from shardwriter.codec.decode.columns import compile_column_decoder
from shardwriter.codec.schema import leaves, numpy_dtype
from shardwriter.codec.slices import starts_of
from shardwriter.errors import DamageError, UsageError
from shardwriter.read.examples import Example, ExampleReader
from shardwriter.read.measures import value_starts
from shardwriter.read.records import Fetched, Numbers, bytes_in, has_damage
from shardwriter.read.views.kept_frames import KeptFrames
from shardwriter.read.views.view import Held, View, hold, nested

_MAX_READS = 4  # Of a token in an epoch, on average, if each block read its documents for itself.
_Values = dict[str, NDArray[Any]]


class _Together(NamedTuple):
    """The documents of all blocks, in the blocks' order, and where each block starts among their values."""

    fetched: Sequence[Fetched]
    starts: Numbers


def parse_blocks(blocks: Mapping[str, Any]) -> int:
    """The one length."""
    try:
        (length,) = set(map(operator.index, blocks.values()))
        if length > 0:
            return length
    except (AttributeError, TypeError, ValueError):
        pass
    raise UsageError(f'blocks is {blocks!r}. Give its fields one length above 0, as in {{"tokens": 2048}}.')


class Blocks(View):
    decompresses = False

    def __init__(self, records: ExampleReader, length: int) -> None:
        self._length, self._fields = length, list(leaves(records.features))
        for path, leaf, lengths in self._fields:
            shape = lengths + leaf.shape
            if leaf.dtype == "string" or leaf.kind == "image" or len(lengths) > 1 or not shape or None in shape[1:]:
                raise UsageError(
                    f"blocks names {path}, which is no sequence of numbers. Tokenise it first, with write."
                )
        super().__init__(records, self._fields[0], True, f"blocks of {length}")
        for field in self._fields[1:]:
            if not np.array_equal(value_starts(self.selection, field, True), self.starts):
                raise UsageError(f"{field[0]} and {self._fields[0][0]} differ in length, so no block can hold both.")
        self.count = int(self.starts[-1]) // length

    @property
    def identity(self) -> str:
        return f"{self._length} of {self._fields[0][0]}"

    @property
    def open_shapes(self) -> dict[str, tuple[int, ...] | None]:
        return {}

    def layout_of(self, path: str) -> str:
        return f"blocks of {self._length}"

    def first_examples(self) -> Numbers | None:
        pieces = (np.diff(self.starts[at : at + (1 << 20) + 1]) for at in range(0, len(self.starts), 1 << 20))
        squares = sum(
            int(np.square(each.astype(object) if each.max(initial=0) > 1 << 21 else each).sum()) for each in pieces
        )
        if squares <= (_MAX_READS - 1) * self._length * int(self.starts[-1]):
            return None
        return np.minimum(-(-self.starts // self._length), self.count)

    @functools.cached_property
    def _compiled(self) -> dict[str, Callable[[Any], Any]]:
        return {field[0]: compile_column_decoder(*field) for field in self._fields}

    def load(self, numbers: Numbers, lanes: Numbers | None, held: Held) -> tuple[Any, int]:
        begins = numbers * self._length
        first, last = (self.starts.searchsorted(each, "right") - 1 for each in (begins, begins + self._length - 1))
        if lanes is None:
            bounds = starts_of(last - first + 1)
            records = np.arange(bounds[-1]) + np.repeat(first - bounds[:-1], last - first + 1)
            before = starts_of(self.starts[last + 1] - self.starts[first])[:-1]
            fetched = self.selection.fetch(records, by_column=True)
            return _Together(fetched, before + begins - self.starts[first]), bytes_in(fetched)
        spans = list(map(range, first.tolist(), (last + 1).tolist()))
        documents = dict(held.values())
        missing = sorted(set(itertools.chain(*spans)) - documents.keys())
        fetched = self.selection.fetch(np.array(missing, np.int64))
        documents.update({record: self._document(fetched[at : at + 1]) for at, record in enumerate(missing)})
        # The block that runs on into later documents is one among the many of its first, which is needed again.
        hold(held, lanes, first if lanes.any() else last, documents)
        return [(span[0], [documents[record] for record in span]) for span in spans], bytes_in(fetched)

    def _document(self, fetched: Sequence[Fetched]) -> _Values | DamageError:
        try:
            return self._values(fetched)
        except (DamageError, ValueError) as error:
            return DamageError(str(error))

    def _values(self, fetched: Sequence[Fetched]) -> _Values:
        if has_damage(fetched):
            raise next(each for each in fetched if isinstance(each, DamageError))
        columns = {path: read(fetched) for path, read in self._compiled.items()}
        return {path: it.values if isinstance(it, Ragged) else np.concatenate(it) for path, it in columns.items()}

    def _assemble(self, numbers: Numbers, loaded: Any, kept: KeptFrames) -> Example:
        length, columns = self._length, {}
        for path, leaf, lengths in self._fields:
            shape: Any = (lengths + leaf.shape)[1:]
            columns[path] = np.empty((len(numbers), length, *shape), numpy_dtype(leaf.dtype))
        if isinstance(loaded, _Together) and len(numbers):
            for path, values in self._values(loaded.fetched).items():
                runs = np.lib.stride_tricks.sliding_window_view(values, (length, *values.shape[1:]))
                columns[path] = runs[loaded.starts].reshape(columns[path].shape)
        elif len(numbers):
            for row, (first, documents) in enumerate(loaded):
                skip, filled = int(numbers[row] * length - self.starts[first]), 0
                for document in documents:
                    if isinstance(document, DamageError):
                        raise document
                    for path, values in document.items():
                        part = values[skip : skip + length - filled]
                        columns[path][row, filled : filled + len(part)] = part
                    skip, filled = 0, filled + len(part)
        return dict(nested(self.features, columns))
