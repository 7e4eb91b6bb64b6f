"""Cutting a CSV or TSV file into blocks of whole rows, and a block into columns of text.

Python's `csv` module says what a file means. Arrow, which is faster but forgives more, reads only the blocks in which
there is nothing to forgive.
"""

import csv
import io
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from shardwriter.codec.faults import shown
from shardwriter.compat.arrow import record_batch
from shardwriter.errors import BuildError
from shardwriter.packing.tables.batch import BATCH_BYTES, Batch
from shardwriter.packing.tables.cells import stripped
from shardwriter.packing.tables.dialect import Shape
from shardwriter.packing.tables.text import open_text, read_lines
from shardwriter.units import format_size
from shardwriter.writing.values import limits

_LF, _CR = b"\n\r"


class Block(NamedTuple):
    shape: Shape
    lines: range
    text: bytes  # in UTF-8
    is_regular: bool  # Every quote opens a cell, closes one, or is doubled.
    is_last: bool = False


def blocks(path: str, shape: Shape, encoding: str | None) -> Iterator[Block]:
    for block, following in itertools.pairwise(itertools.chain(_blocks(path, shape, encoding), [None])):
        if block:
            yield block._replace(is_last=following is None)


def _blocks(path: str, shape: Shape, encoding: str | None) -> Iterator[Block]:
    # Each column of a block has a fixed cost, so a wide table gets larger blocks.
    size = min(8, 1 + len(shape.names) // 256) * BATCH_BYTES
    line, rest = shape.lines_before + 1, b""
    with open_text(path, encoding, "") as file:
        for _ in range(shape.lines_before):
            read_lines(file, path)
        while len(rest) < 4 * limits.ROW_BYTES and (more := read_lines(file, path, max(size, len(rest)))):
            text = rest + more.encode()
            end, is_regular = _end_of_rows(text, shape)
            text, rest = text[:end], text[end:]
            if text:
                first, line = line, line + int(np.count_nonzero(_is_line_end(text)))
                yield Block(shape, range(first, line), text, is_regular)
        if rest:  # A quote is still open, which reading this will report.
            yield Block(shape, range(line, line + 1), rest, False)


def _is_line_end(text: bytes) -> NDArray[np.bool_]:
    """Mark each line's last byte."""
    codes = np.frombuffer(text, np.uint8)
    is_end: NDArray[np.bool_] = codes == _LF
    if b"\r" in text:
        is_end[:-1] |= (codes[:-1] == _CR) > is_end[1:]
    is_end[-1] = True
    return is_end


def _quotes(text: bytes, shape: Shape) -> NDArray[np.intp]:
    quote = shape.settings.get("quotechar", "").encode()
    if not quote or quote not in text:
        return np.empty(0, np.intp)
    return np.flatnonzero(np.frombuffer(text, np.uint8) == quote[0])


def _end_of_rows(text: bytes, shape: Shape) -> tuple[int, bool]:
    """Where the last whole row of some whole lines ends, and whether their quotes are regular."""
    marks = shape.settings["delimiter"] + shape.settings.get("quotechar", "")
    if marks.isascii():
        if not len(quotes := _quotes(text, shape)):
            return len(text), True
        borders = np.zeros(256, bool)
        borders[[_LF, _CR, *marks.encode()]] = True
        padded = np.frombuffer(b"\n" + text + b"\n", np.uint8)
        if borders[padded[quotes[0::2]]].all() and borders[padded[quotes[1::2] + 2]].all():
            if len(quotes) % 2 == 0:
                return len(text), True
            ends = np.flatnonzero(_is_line_end(text))
            return int(ends[quotes.searchsorted(ends, "right") % 2 == 0].max(initial=-1)) + 1, True
    reader, whole, ends = _reader(text, shape), 0, np.flatnonzero(_is_line_end(text))
    try:
        for _ in reader:
            whole = reader.line_num
    except csv.Error:
        if reader.line_num < len(ends):  # No later line can fix it, so reading the block will report it.
            return len(text), False
    return int(ends[whole - 1]) + 1 if whole else 0, False


def _reader(text: bytes, shape: Shape) -> Any:
    csv.field_size_limit(limits.ROW_BYTES)
    return csv.reader(io.TextIOWrapper(io.BytesIO(text), "utf-8", newline=""), strict=True, **shape.settings)


def read_block(path: str, block: Block, may_skip: int) -> Batch:
    return _read_tidy(path, block) or _read_by_rows(path, block, may_skip)


def _read_tidy(path: str, block: Block) -> Batch | None:
    """Parse a block with Arrow.

    Return None unless every row has the header's width, and none is empty or the header again.
    """
    shape, text = block.shape, block.text
    if not block.is_regular or shape.settings.get("skipinitialspace") or len(text) >= limits.ROW_BYTES:
        return None
    if text.startswith("\ufeff".encode()):  # Arrow would drop it.
        return None
    numbers = list(map(str, range(len(shape.names))))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=numbers),
            pyarrow.csv.ParseOptions(
                delimiter=shape.settings["delimiter"],
                quote_char=shape.settings.get("quotechar", False),
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.string()), check_utf8=False),
        )
    except ValueError:
        return None
    columns = list(zip(shape.names, table.combine_chunks().to_batches()[0].columns, strict=True))
    if any(pc.max(pc.binary_length(column)).as_py() for name, column in columns if not name):
        return None
    named = {name: column for name, column in columns if name}
    if _has_empty_row_or_header(named):
        return None
    lines: Any = block.lines
    if len(lines) > len(table):  # Some cells hold line breaks.
        quotes, ends = _quotes(text, shape), np.flatnonzero(_is_line_end(text))
        last_lines = np.flatnonzero(quotes.searchsorted(ends, "right") % 2 == 0)
        lines = (block.lines.start + np.append(0, last_lines[:-1] + 1)).tolist()
    return Batch(path, lines, record_batch(named))


def _has_empty_row_or_header(columns: dict[str, Any]) -> bool:
    suspects = None
    for name, column in columns.items():
        cells = column if suspects is None else column.take(suspects)
        found = pc.indices_nonzero(pc.or_(pc.equal(cells, name), pc.equal(stripped(cells), "")))
        suspects = found if suspects is None else suspects.take(found)
        if not len(suspects):
            return False
    return True


def _read_by_rows(path: str, block: Block, may_skip: int) -> Batch:
    reader, names = _reader(block.text, block.shape), list(block.shape.names)
    while not names[-1]:
        names.pop()
    width, next_line = len(names), block.lines.start
    rows: list[list[str]] = []
    numbers: list[int] = []
    faults: list[str] = []
    try:
        for row in reader:
            line, next_line = next_line, block.lines.start + reader.line_num
            text = "".join(row)
            if not text or text.isspace():
                continue
            if len(row) > width and not "".join(row[width:]).strip():
                del row[width:]
            if len(row) == width and row != names and len(text) < limits.ROW_BYTES:
                rows.append(row)
                numbers.append(line)
            else:
                faults.append(f"{path}, line {line}: {_fault(row, names)}")
                if len(faults) > may_skip:
                    break
    except csv.Error as error:
        raise BuildError(
            f"{path}, line {next_line}: the row can't be read: {error}. A quote must be closed, and doubled within "
            "a quoted cell. If the file quotes nothing, give --quote ''."
        ) from None
    columns = {}
    for at, (name, cells) in enumerate(zip(names, zip(*rows, strict=True), strict=False)):
        if name:
            columns[name] = pa.array(cells, pa.string())
        elif "".join(cells).strip():
            raise BuildError(f"{path}: column {at + 1} has no name. Name it, or give --header-line N.")
    return Batch(path, numbers, record_batch(columns) if rows else [], faults)


def _fault(row: list[str], names: list[str]) -> str:
    if row == names:
        return "the header comes again. Delete it, or give the files that were joined one by one."
    if len(row) == len(names):
        return f"the row is over {format_size(limits.ROW_BYTES)}, the most that one may hold."
    return (
        f"the row has {len(row)} cells, but the header names {len(names)}: {shown(row)}. "
        "Fix it, or give --delimiter or --header-line."
    )
