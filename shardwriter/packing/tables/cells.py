"""What the text in a column of a CSV or TSV file stands for. A reading must hold for every cell of the whole table."""

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.writing.values.by_column import bytes_of
from shardwriter.writing.values.observe import INT64

MISSING = frozenset(["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N"])
_SPACES = "\u00a0\u202f\u2009'\u2019"  # These stand between thousands, whatever the decimal mark.
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))  # All that `str.strip` takes off.
_MANY_CELLS = 2000  # From here on, Arrow's faster matching makes up for compiling its pattern at each call.
_JUDGED_CELLS = 8192  # A column is taken for numbers gone wrong if most of its first cells look like numbers.
_EXPONENT = r"[eE][+-]?0?(?:\d{1,2}|[12]\d\d|3[0-2]\d)"
_LOOSE = re.compile(r"[-+\u2212(]?[$€£¥]? ?[.,]?\d[\d.,\s'\u2019]*(?:[eE][+-]?\d+)? ?[%€)]?")


class Reading(NamedTuple):
    dtype: str
    mark: str = ""  # The decimal mark, where thousands may be grouped or the mark is a comma.

    def parser(self) -> Callable[[str], Any]:
        if self.dtype == "bool":
            return lambda cell: cell.strip().lower() == "true"
        parse = int if self.dtype == "int64" else float
        if not self.mark:
            return parse
        table = str.maketrans(self.mark, ".", _SPACES + ",.".replace(self.mark, ""))
        return lambda cell: parse(cell.translate(table))

    def parse(self, column: Any) -> Any:
        """Convert a column that this reading fits."""
        cells = _without_gaps(column)
        if self.dtype == "bool":
            return pc.equal(pc.ascii_lower(cells), "true")
        plain = cells
        if self.mark:
            plain = pc.replace_substring_regex(plain, f"[{_SPACES}{',.'.replace(self.mark, '')}]", "")
            plain = pc.replace_substring(plain, self.mark, ".")
        with contextlib.suppress(pa.ArrowInvalid):
            return plain.cast(self.dtype)
        parse = self.parser()
        return pa.array([None if cell is None else parse(cell) for cell in cells.to_pylist()], self.dtype)


def _pattern(reading: Reading) -> str:
    """Leading zeros, a leading + and digits that the type would lose make a cell no number: it may be a code."""
    mark, between = re.escape(reading.mark or "."), _SPACES + ",.".replace(reading.mark, "")
    grouped = rf"|[1-9]\d{{0,2}}(?:[{between}]\d{{3}}){{1,4}}" if reading.mark else ""
    whole = rf"(?:0|[1-9]\d*{grouped})"
    return {
        "bool": "[Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]",
        "int64": rf"-?(?:0|[1-9]\d{{0,18}}{grouped})",
        "float64": rf"[+-]?(?:(?:{whole}{mark}\d*|{mark}\d+)(?:{_EXPONENT})?|{whole}{_EXPONENT}|(?i:nan|inf|infinity))"
        rf"|-?(?:0|[1-9]\d{{0,14}}{grouped})",
    }[reading.dtype]


BOOL, INT, FLOAT = Reading("bool"), Reading("int64"), Reading("float64")
_READINGS = [BOOL, INT, FLOAT, *(Reading(dtype, mark) for mark in ".," for dtype in ("int64", "float64"))]
_PATTERNS = {reading: re.compile(_pattern(reading), re.ASCII) for reading in _READINGS}
_SMALL_INTEGER = r"0|-?[1-9]\d{0,14}"  # Every reading of numbers fits it.
_MAY_OVERFLOW = r"^-?9\d{18}$|[eE]\+?0?\d{3}$|.{200}"


def looks_numeric(cell: str) -> bool:
    return bool(_LOOSE.fullmatch(cell.strip()))


def fits(reading: Reading, cell: str) -> bool:
    if "\n" in cell or not _PATTERNS[reading].fullmatch(cell):
        return False
    number = reading.parser()(cell)
    return number in INT64 if reading.dtype == "int64" else abs(number) != math.inf or cell[-1].isalpha()


def readings_for(decimal: str | None) -> list[Reading]:
    if decimal == ",":
        return [each for each in _READINGS if each != FLOAT and each.mark != "."]
    return [each for each in _READINGS if not (decimal and each.mark == ",")]


def stripped(column: Any) -> Any:
    return pc.utf8_trim(column, _WHITESPACE)


def _without_gaps(column: Any) -> Any:
    """Stripped, with null for each missing cell."""
    # Numbers, true and false need none but these characters, which are too few to spell a word for missing.
    if bytes(bytes_of(column).data).translate(None, b"0123456789.,+-eEtrufalsTRFS"):
        column = stripped(column)
        is_gap = pc.is_in(column, pa.array(MISSING))
    else:
        is_gap = pc.equal(pc.binary_length(column), 0)
    return pc.if_else(is_gap, None, column) if pc.any(is_gap).as_py() else column


class Sighting(NamedTuple):
    """What one batch shows of a column."""

    readings: list[Reading]  # those that fit all its cells
    has_values: bool = True
    has_marks: bool = False  # points or commas
    gaps: frozenset[str] = frozenset()  # the ways in which cells are missing


def sight(column: Any, readings: list[Reading]) -> Sighting:
    # The first few cells rule out most readings, and all of them for text.
    for cell in {cell.strip() for cell in column[:4].to_pylist()} - MISSING:
        readings = [each for each in readings if _PATTERNS[each].fullmatch(cell)]
    if not readings:
        return Sighting([])
    cells, gaps = _without_gaps(column), frozenset[str]()
    if cells.null_count:
        gaps = frozenset(map(str.strip, column.filter(cells.is_null()).unique().to_pylist()))
        cells = cells.drop_null()
    if not len(cells):
        return Sighting(readings, has_values=False, gaps=gaps)
    text = bytes(bytes_of(cells).data)
    readings = [] if b"\n" in text else _fitting(cells, readings)
    longest = pc.max(pc.binary_length(cells)).as_py()
    has_integers = any(each.dtype == "int64" for each in readings)
    if readings and (b"e" in text or b"E" in text or longest >= (19 if has_integers else 200)):
        large = cells.filter(pc.match_substring_regex(cells, _MAY_OVERFLOW)).to_pylist()
        readings = [each for each in readings if all(fits(each, cell) for cell in large)]
    return Sighting(readings, has_marks=b"." in text or b"," in text, gaps=gaps)


def _fitting(cells: Any, readings: list[Reading]) -> list[Reading]:
    """One match over all the cells, each on a line, is several times faster than a match for each."""
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(cells)], cells), "\n")

    def all_match(cell: str) -> bool:
        if len(cells) < _MANY_CELLS:
            return all(map(re.compile(cell, re.ASCII).fullmatch, text[0].as_py().split("\n")))
        return bool(pc.match_substring_regex(text, rf"^(?:{cell})(?:\n(?:{cell}))*$")[0].as_py())

    if INT in readings and all_match(_SMALL_INTEGER):
        return [each for each in readings if each != BOOL]
    fitting: list[Reading] = []
    for each in readings:
        if (each == Reading("float64", ".") and FLOAT in fitting) or all_match(_PATTERNS[each].pattern):
            fitting.append(each)
    return fitting


@dataclass
class Cells:
    """All that has been seen of one column."""

    readings: list[Reading]
    has_gaps: bool = False
    is_lacking: bool = False  # in some file
    markers: set[str] = field(default_factory=set)
    example: str | None = None  # a cell that is not missing; one with a point or a comma if there is any
    doubt: str | None = None  # what made text of a column that looks like numbers
    is_stray: bool = False  # Whether that is one of a few odd cells among real numbers.

    def merge(self, seen: Sighting, column: Callable[[], Sequence[str]], place: Callable[[int], str]) -> None:
        """Add what was seen in the next batch. `column` loads the batch's cells, which few batches need."""
        self.has_gaps |= bool(seen.gaps)
        self.markers |= seen.gaps - {""}
        if not self.readings or not seen.has_values:
            return
        before, self.readings = self.readings, [each for each in self.readings if each in seen.readings]
        if not self.readings:
            self._explain(column(), before, place)
        elif self.example is None or (seen.has_marks and not re.search("[.,]", self.example)):
            cells = set(map(str.strip, column())) - MISSING
            self.example = min([cell for cell in cells if "." in cell or "," in cell] or cells)

    def _explain(self, column: Sequence[str], readings: list[Reading], place: Callable[[int], str]) -> None:
        cells = ((row, cell) for row, cell in enumerate(map(str.strip, column)) if cell not in MISSING)
        first = list(itertools.islice(cells, _JUDGED_CELLS))
        odd = min(([cell for _, cell in first if not fits(each, cell)] for each in readings), key=len)
        # Many different odd cells make a column of codes, such as ticket numbers.
        are_few = 2 * len(odd) < len(first) and len(set(odd)) <= max(2, len(first) // 20)
        self.is_stray = self.example is not None or are_few
        if not self.is_stray and 2 * sum(looks_numeric(cell) for _, cell in first) < len(first):
            return
        for row, cell in itertools.chain(first, cells):
            readings = [each for each in readings if fits(each, cell)]
            if (are_few and cell in odd[:1]) or not readings:
                is_code = cell.isascii() and cell.lstrip("+-").isdigit()
                self.doubt = None if is_code else f"{place(row)} has {cell[:60]!r}"
                return

    def reading(self, commas_are_likely: bool) -> Reading | None:
        """Return the one way to read the column, or None for text.

        Raises ValueError if the column reads as two different sets of numbers.
        """
        if not self.readings or self.example is None:
            return None
        first = self.readings[0]
        is_ambiguous = first.mark != "," and any(each.mark == "," for each in self.readings)
        if is_ambiguous and re.search("[.,]", self.example) and (first.mark or commas_are_likely):
            raise ValueError(self.example)
        return first
