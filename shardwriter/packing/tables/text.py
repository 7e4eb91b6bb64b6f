"""Reading text files, and plain text as a table of one column."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from shardwriter.compat.arrow import record_batch
from shardwriter.engine.faults import is_fault_of_input
from shardwriter.errors import BuildError
from shardwriter.packing.tables.arrow import ArrowReader
from shardwriter.packing.tables.batch import BATCH_BYTES, Batch
from shardwriter.units import format_size
from shardwriter.writing.values import files, limits


@contextmanager
def open_text(path: str, encoding: str | None, newline: str | None) -> Iterator[IO[str]]:
    is_utf8 = (encoding or "utf8").lower().replace("-", "") == "utf8"
    with files.open_unzipped(path) as file:
        try:
            yield io.TextIOWrapper(file, "utf-8-sig" if is_utf8 else encoding, newline=newline)
        except UnicodeError as error:
            raise BuildError(
                f"{path} is not {encoding or 'UTF-8'} text ({getattr(error, 'reason', error)}). Save it as UTF-8, or "
                "give --encoding: Excel on Windows writes cp1252, and its Unicode text is utf-16."
            ) from None


def read_lines(file: IO[str], path: str, size: int = 0) -> str:
    """Read `size` characters, and the rest of the line that they end in."""
    start = file.read(size)
    rest = file.readline(limits.ROW_BYTES)
    if len(rest) + len(start) - 1 - max(start.rfind("\n"), start.rfind("\r")) >= limits.ROW_BYTES:
        raise BuildError(f"{path} has a line of over {format_size(limits.ROW_BYTES)}, the most that a row may hold.")
    return start + rest


def blocks_of_lines(path: str, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Whole lines, a batch's worth at a time, with the number of the first. Every line ends in \\n."""
    number = 1
    with open_text(path, encoding, None) as file:
        while block := read_lines(file, path, BATCH_BYTES):
            yield number, block if block.endswith("\n") else block + "\n"
            number += block.count("\n")


def _require_text(path: str, text: str) -> None:
    """UTF-16 without a byte-order mark is also valid UTF-8, with a NUL beside every letter."""
    if 4 * text.count("\0") > len(text):
        raise BuildError(f"{path} is full of NUL characters. If it is text, give --encoding utf-16-le or utf-16-be.")


class TextLines(ArrowReader):
    name = "text by line"
    options = ("encoding",)

    def chunks(self, path: str) -> Iterator[tuple[int, str]]:
        return blocks_of_lines(path, self.settings.encoding)

    def batches(self, path: str, chunk: tuple[int, str], may_skip: int) -> Iterator[Batch]:
        first, block = chunk
        _require_text(path, block)
        lines = block.split("\n")[:-1]
        batch = Batch(path, range(first, first + len(lines)), record_batch({"text": pa.array(lines, pa.string())}))
        if not all(map(str.strip, lines)):
            batch.warnings.append(f"{path} has blank lines, and each is stored as an example.")
        yield batch


class TextFiles(ArrowReader):
    name = "text by file"
    options = ("encoding",)
    root = ""  # `file_name` is relative to this folder.

    def batches(self, path: str, chunk: None, may_skip: int) -> Iterator[Batch]:
        try:
            with open_text(path, self.settings.encoding, None) as file:
                text = file.read(limits.ROW_BYTES)
            if len(text) == limits.ROW_BYTES:
                most = format_size(limits.ROW_BYTES)
                raise BuildError(f"{path} is over {most}, the most that a row may hold. Give --source-format lines.")
            _require_text(path, text)
        except BuildError as error:
            if not is_fault_of_input(error):
                raise
            yield Batch(path, [], [], [str(error)])
        else:
            yield Batch(path, [1], record_batch({"text": [text]}))

    def complete(self, batch: Batch) -> None:
        batch.add_file_name(self.root)
