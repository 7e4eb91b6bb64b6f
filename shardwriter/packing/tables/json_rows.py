"""JSON Lines, and JSON files that are one array of objects."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

from shardwriter.errors import BuildError
from shardwriter.packing.tables.batch import BATCH_BYTES, Batch
from shardwriter.packing.tables.reader import RowReader
from shardwriter.packing.tables.text import blocks_of_lines, open_text
from shardwriter.writing.values import limits
from shardwriter.writing.values.suffixes import suffix_of

_TOO_DEEP = f"it is nested more than {limits.NESTING} deep."
_NOT_SPACE = re.compile(r"\S")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("an object has the same key twice, and one value would be lost")
    return members


_STRICT, _LENIENT = json.JSONDecoder(object_pairs_hook=_without_repeats), json.JSONDecoder(parse_int=str)


class JsonRows(RowReader):
    """A chunk is a block of lines, or None for a whole array, which can't be cut without parsing it."""

    name = "JSON Lines"
    options = ("encoding",)

    def chunks(self, path: str) -> Iterable[tuple[int, str] | None]:
        with open_text(path, self.settings.encoding, None) as file:
            start = file.read(1 << 16).lstrip("\ufeff")
        # In a file of lines, the first may be a stray one such as "[INFO] started", for --skip-bad to drop.
        is_array = re.match(r"\s*\[" if suffix_of(path) == ".json" else r"\s*\[\s*\{", start)
        return [None] if is_array else blocks_of_lines(path, self.settings.encoding)

    def batches(self, path: str, chunk: tuple[int, str] | None, may_skip: int) -> Iterator[Batch]:
        if chunk:
            yield _lines(path, *chunk, may_skip)
            return
        with open_text(path, self.settings.encoding, None) as file:
            yield from _Array(path, file).batches(may_skip)


def _lines(path: str, first: int, block: str, may_skip: int) -> Batch:
    numbers: list[int] = []
    batch, decode = Batch(path, numbers, []), _STRICT.decode
    for number, line in enumerate(block.split("\n"), first):
        if not line or line.isspace():
            continue
        try:
            if type(row := decode(line.lstrip("\ufeff"))) is not dict:
                raise ValueError("it is no object")
            batch.data.append(row)
            numbers.append(number)
        except RecursionError:
            batch.faults.append(f"{path}, line {number}: {_TOO_DEEP}")
        except ValueError as error:
            reason = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            batch.faults.append(f"{path}, line {number}: {reason}. Each line must be one whole JSON object.")
        if len(batch.faults) > may_skip:
            break
    return batch


class _Array:
    """Reads the elements through a window on the file, with the same decoder as lines have."""

    def __init__(self, path: str, file: IO[str]) -> None:
        self._path = path
        self._file = file
        self._text = file.read(BATCH_BYTES).lstrip("\ufeff")
        self._at = 0
        self._line = 1  # of `_at`

    def batches(self, may_skip: int) -> Iterator[Batch]:
        numbers: list[int] = []
        batch, size = Batch(self._path, numbers, []), 0
        self._expect("[")
        is_over = self._peek() == "]" and self._expect("]") == "]"
        while not is_over:
            self._peek()
            row, end = self._element()
            if type(row) is dict:
                batch.data.append(row)
                numbers.append(self._line)
            else:
                reason = row if isinstance(row, ValueError) else "it is no object"
                batch.faults.append(f"{self._path}, line {self._line}: {reason}. Each element must be one JSON object.")
            size += end - self._at
            self._move_to(end)
            is_over = self._expect(",]") == "]"
            if is_over or size >= BATCH_BYTES or len(batch.faults) > may_skip:
                yield batch
                numbers = []
                batch, size = Batch(self._path, numbers, []), 0
        if self._peek():
            raise self._error("more follows the array's end. Give each array a file of its own.")

    def _element(self) -> tuple[Any, int]:
        """The value or what is wrong with it, and where it ends."""
        while True:
            try:
                try:
                    value, end = _STRICT.raw_decode(self._text, self._at)
                except json.JSONDecodeError:
                    raise
                except ValueError as error:
                    value, end = error, _LENIENT.raw_decode(self._text, self._at)[1]
                # The window may have cut a number short.
                if type(value) is dict or end + 2 < len(self._text) or not self._read_more():
                    return value, end if type(value) is dict else _LENIENT.raw_decode(self._text, self._at)[1]
            except RecursionError:
                raise self._error(_TOO_DEEP) from None
            except json.JSONDecodeError as error:
                ahead = error.pos - self._at
                if not self._read_more():
                    self._move_to(self._at + ahead)
                    raise self._error(f"{error.msg}. Fix the JSON, or fetch the file again.") from None

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        more = self._file.read(max(BATCH_BYTES, held)) if held < limits.ROW_BYTES else ""
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _move_to(self, place: int) -> None:
        self._line += self._text.count("\n", self._at, place)
        self._at = place

    def _peek(self) -> str:
        """Move to the next character that is no space. It is empty at the end of the file."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._move_to(len(self._text))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found[0]

    def _expect(self, marks: str) -> str:
        if not (mark := self._peek()) or mark not in marks:
            raise self._error(f"{' or '.join(marks)} should follow. Fix the JSON, or fetch the file again.")
        self._at += 1
        return mark

    def _error(self, reason: str) -> BuildError:
        return BuildError(f"{self._path}, line {self._line}: {reason}")
