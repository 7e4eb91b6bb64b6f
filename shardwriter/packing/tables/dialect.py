"""Where a CSV or TSV file's header is, and how its rows are cut."""

import collections
import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardwriter.codec.faults import shown
from shardwriter.errors import BuildError
from shardwriter.packing.settings import Dialect
from shardwriter.packing.tables.cells import looks_numeric
from shardwriter.writing.values import limits
from shardwriter.writing.values.suffixes import suffix_of

_DELIMITERS = [",", ";", "\t", "|"]
_HEAD_LINES = 60
_SNIFFED_CHARACTERS = 8000


@dataclass(frozen=True)
class Shape:
    settings: dict[str, Any]  # for csv.reader
    names: list[str]  # "" for a column without one
    lines_before: int  # the first row
    warning: str | None = None
    question: str | None = None


def shape_of(path: str, lines: Iterator[str], given: Dialect) -> Shape:
    csv.field_size_limit(limits.ROW_BYTES)
    above = max(0, (given.header_line or 1) - 1)
    filled = itertools.dropwhile(lambda it: not it[1].strip(), itertools.islice(enumerate(lines), above, None))
    head = list(_head(filled))
    if not head:
        raise BuildError(f"{path} is empty{' from that line on' if above else ''}. Export it again, or leave it out.")
    delimiter = given.delimiter
    if hint := re.fullmatch(r'"?sep=(.)"?[,;]*\s*', head[0][1]):  # Excel reads this line, so exporters write it.
        delimiter, head = delimiter or hint[1], head[1:] or head
    above, sample = head[0][0], [line for _, line in head]
    delimiter = delimiter or ("\t" if suffix_of(path) == ".tsv" and "\t" in "".join(sample) else _sniffed(sample))
    quote = '"' if given.quote is None else given.quote
    settings: dict[str, Any] = {"delimiter": delimiter}
    settings |= {"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE}
    reader = csv.reader(sample, skipinitialspace=delimiter != " ", **settings)
    rows = [(row, reader.line_num) for row in reader if any(map(str.strip, row))]
    if not rows:
        raise BuildError(f"{path} starts with no header. Give its line with --header-line N.")
    if given.header_line == 0:
        return Shape(settings, [f"column_{n + 1}" for n in range(len(rows[0][0]))], above)
    at = 0 if given.header_line else _header_among([row for row, _ in rows])
    header, line = rows[at]
    header_text = sample[line - 1].rstrip()
    settings["skipinitialspace"] = delimiter != " " and 0 < header_text.count(delimiter) == header_text.count(
        f"{delimiter} "
    )
    names = [name.strip() for name in header]
    place = f"{path}, line {above + line}"
    below, question = [row for row, _ in rows[at + 1 :] if row != header], None
    if not given.header_line:
        if _looks_like_data(names, below):
            raise BuildError(
                f"{place}: {shown(names)} looks like a row of data. If the file has no header, give --header-line 0. "
                f"If that is its header, give --header-line {above + line}."
            )
        if at and rows[at - 1][1] == line - 1 and _may_be_header(rows[at - 1][0], [header, *below]):
            question = (
                f"{path}: line {above + line - 1}, {shown(rows[at - 1][0])}, may be a title, "
                "or a header that lacks names. "
                f"If it is a title, give --header-line {above + line}. Otherwise name each column."
            )
    if not names[0]:
        names[0] = "index"  # as pandas and R write it
    for name, count in collections.Counter(filter(None, names)).items():
        if count > 1:
            raise BuildError(f"{place}: {count} columns are named {name!r}. Rename them, or give --header-line N.")
    if len(names) > limits.FIELDS:
        raise BuildError(f"{place}: there are over {limits.FIELDS:,} columns. Store them as one list, in Parquet.")
    warning = f"{place} is taken for the header, and what is above it for a title: {shown(rows[0][0][0])}."
    return Shape(settings, names, above + line, warning if at else None, question)


def _head(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    size = 0
    for count, (number, line) in enumerate(itertools.islice(lines, _HEAD_LINES)):
        yield number, line
        size += len(line)
        if count and size > limits.ROW_BYTES // 64:
            return


def _sniffed(lines: list[str]) -> str:
    import clevercsv  # It takes as long to import as a small table does to pack.

    sample = "".join(line[: _SNIFFED_CHARACTERS // 4].rstrip("\r\n") + "\n" for line in lines)
    found = clevercsv.Detector().detect(sample[:_SNIFFED_CHARACTERS].replace("\0", ""), delimiters=_DELIMITERS)
    return (found.delimiter if found else None) or ","


def _header_among(rows: list[list[str]]) -> int:
    """The first row that is no title. A title fills one cell, or at most half as many as the table's rows."""
    counts = [sum(1 for cell in row if cell.strip()) for row in rows]
    widths = collections.Counter(map(len, rows))
    width = min(max(counts), max(widths, key=lambda each: (widths[each], each)))
    for at, (row, count) in enumerate(zip(rows, counts, strict=True)):
        is_comment = row[0].startswith(("# ", "##")) and count < width
        if width == 1 or not (is_comment or (row[0].strip() and count <= width // 2)):
            return at
    return 0


def _may_be_header(above: list[str], rows: list[list[str]]) -> bool:
    """Numbers below names would show which row is the header. In a table of text, nothing does."""
    return len(above) == len(rows[0]) and not any(looks_numeric(cell) for row in rows for cell in row)


def _looks_like_data(names: list[str], below: list[list[str]]) -> bool:
    numeric = [name for name, cell in zip(names, next(iter(below), []), strict=False) if looks_numeric(cell)]
    if numeric:
        return all(map(looks_numeric, numeric))
    for name, *cells in zip(names, *(row for row in below if len(row) >= len(names)), strict=False):
        cells = [cell.strip() for cell in cells]
        forms = set(map(_form, cells))
        if name and (name in cells or (len(cells) > 1 and forms == {_form(name)} and _form(name) != name)):
            return True
    return False


def _form(cell: str) -> str:
    """Equal for the names of files of one kind, for addresses, and for texts that differ only in their numbers."""
    if match := re.fullmatch(r"(https?://).*|.+(\.(?:jpe?g|png|wav|mp3|flac|mp4|txt|npy))", cell, re.IGNORECASE):
        return match[1] or match[2]
    return re.sub(r"\d+", "#", cell)
