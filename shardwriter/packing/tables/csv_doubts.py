"""Rows of a CSV or TSV file that parse well, and may still mean something else."""

import contextlib
import itertools
import math
import re

from shardwriter.packing.tables.batch import Batch
from shardwriter.packing.tables.cells import looks_numeric
from shardwriter.packing.tables.csv_blocks import Block

_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|sum|average|mean|summe|gesamt(summe)?|somme|totale|totaal|suma|summa"
    r"|итого|合計|合计|总计)[\s:.]*(\(.*\))?",
    re.IGNORECASE,
)


def ends_in_totals(batch: Batch, is_whole_file: bool) -> bool:
    """Whether the last row is one of totals: it is named so, or has no name and holds the sum of a column."""
    last = [column[-1].as_py().strip() for column in batch.data.columns]
    if not any(map(looks_numeric, last)):
        return False
    if _TOTAL.fullmatch(next(filter(None, last))):
        return True
    if last[0] or not is_whole_file or len(batch.lines) < 3 or "" in batch.data.columns[0][:-1].to_pylist():
        return False
    for cell, column in zip(last, batch.data.columns, strict=True):
        with contextlib.suppress(ValueError):
            above = [float(each or 0) for each in column[:-1].to_pylist()]
            if sum(map(bool, above)) > 1 and math.isclose(float(cell), math.fsum(above)):
                return True
    return False


def swallowed_rows(batch: Batch, block: Block) -> range | None:
    """The lines of a quoted cell each of which would be a whole row, if the file quoted nothing."""
    delimiter, marks = block.shape.settings["delimiter"].encode(), len(block.shape.names) - 1
    if len(batch.lines) == len(block.lines) or not marks:
        return None
    lines = block.text.splitlines()
    for first, end in itertools.pairwise([*batch.lines, block.lines.stop]):
        span = lines[first - block.lines.start : end - block.lines.start] if end > first + 1 else []
        span = [line for line in span if line.replace(delimiter, b"").strip()]
        are_rows = len(span) > 1 and all(line.count(delimiter) == marks for line in span)
        # Prose is full of commas, so with those, each line must also start with a number, as rows do.
        if are_rows and (delimiter not in b",;" or all(line.partition(delimiter)[0].isdigit() for line in span)):
            return range(first, end)
    return None
