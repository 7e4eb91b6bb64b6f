"""The roots where a graph begins: listed values, files, and Beam's other bounded sources."""

import math
import pickle
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from apache_beam.io.filebasedsource import FileBasedSource
from apache_beam.io.filesystem import FileMetadata
from apache_beam.io.filesystems import FileSystems

from shardwriter.beam.dofns import step_fault
from shardwriter.beam.flows import FEW_TASKS, Root, WorkerState
from shardwriter.beam.formats import FilePiece, Format
from shardwriter.compat import beam_sdk
from shardwriter.engine.source import Skip, shorten
from shardwriter.errors import BuildError

BUNDLES_WANTED = 128
_MAX_VALUE_TASKS = 1 << 17
_PIECES_WANTED = 512
_SMALLEST_PIECE, _LARGEST_PIECE = 1 << 10, 16 << 20
_LARGE_FILE, _HUGE_FILE = 1 << 20, 256 << 20


class Values(Root):
    def __init__(self, values: Sequence[Any], max_tasks: int = _MAX_VALUE_TASKS) -> None:
        self.values = values
        self._size = max(1, math.ceil(len(values) / max_tasks))

    def __len__(self) -> int:
        return math.ceil(len(self.values) / self._size)

    def _share(self, number: int) -> Sequence[Any]:
        return self.values[number * self._size : (number + 1) * self._size]

    def elements(self, number: int, worker: WorkerState, skip: Skip) -> Iterable[Any]:
        return map(_copy, self._share(number))

    def describe(self, number: int) -> str:
        first, *others = self._share(number)
        return shorten(first) + (f" and the next {len(others)}" if others else "")

    def identity(self, number: int) -> object:
        return self.values[number] if self._size == 1 else self._share(number)

    def reader(self) -> object:
        return "values", self._size > 1

    def in_bundles(self) -> Root:
        return Values(self.values, BUNDLES_WANTED)


def _copy(value: Any) -> Any:
    """Beam hands out copies, so a step may change its input even where two values have a part in common."""
    if isinstance(value, str | bytes | int | float):
        return value
    try:
        return pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    except Exception:
        return value


def matching_files(label: str, pattern: Any) -> list[Any]:
    if isinstance(pattern, FileMetadata):
        return [pattern]
    try:
        files = FileSystems.match([pattern])[0].metadata_list
    except Exception as error:
        raise step_fault(label, f"on the pattern {shorten(pattern)}", error) from error
    if not files:
        raise BuildError(f"Beam step '{label}' found no file that matches {pattern}. Check that the input is there.")
    return sorted(files, key=lambda file: file.path)


class Files(Root):
    can_fan_out = True

    def __init__(self, label: str, file_format: Format, patterns: Iterable[Any]) -> None:
        self._label = label
        self._format = file_format
        files = [file for pattern in patterns for file in matching_files(label, pattern) if file.size_in_bytes]
        total = sum(file.size_in_bytes for file in files)
        # A power of two, so that a change to one file seldom moves the cuts in the others.
        piece_bytes = min(max(1 << (total // _PIECES_WANTED).bit_length() >> 1, _SMALLEST_PIECE), _LARGEST_PIECE)
        self._pieces = []
        largest_whole = 0
        for file in files:
            size = step = file.size_in_bytes
            if file_format.can_cut(file.path):
                step = piece_bytes
            else:
                largest_whole = max(largest_whole, size)
            self._pieces += [
                FilePiece(file.path, start, min(start + step, size), size, file.last_updated_in_seconds)
                for start in range(0, size, step)
            ]
        # A spill writes and reads everything once more. That pays only if the wait for one file would be long.
        self.is_skewed = largest_whole > max(total / 4, _LARGE_FILE) or largest_whole > max(
            total / FEW_TASKS, _HUGE_FILE
        )

    def __len__(self) -> int:
        return len(self._pieces)

    def elements(self, number: int, worker: WorkerState, skip: Skip) -> Iterator[Any]:
        piece, decode, with_path = self._pieces[number], self._format.decode, self._format.with_path
        for record in _guarded(self._format.records(piece), self._label, self.describe(number), skip):
            try:
                element = decode(record)
            except Exception as error:
                skip(step_fault(self._label, f"on {shorten(record)} in {piece.path}", error))
            else:
                yield (piece.path, element) if with_path else element

    def describe(self, number: int) -> str:
        piece = self._pieces[number]
        whole = piece.stop - piece.start == piece.size
        return piece.path if whole else f"{piece.path}, bytes {piece.start} to {piece.stop}"

    def identity(self, number: int) -> object:
        piece = self._pieces[number]
        return piece.path if "://" in piece.path else Path(piece.path), piece.start, piece.stop, piece.modified

    def reader(self) -> object:
        return self._format


class SourceBundles(Root):
    """Any BoundedSource, cut up and read by its own code."""

    can_fan_out = True

    def __init__(self, label: str, source: Any) -> None:
        self._label = label
        self._files = []
        if isinstance(source, FileBasedSource):
            files = matching_files(label, beam_sdk.file_pattern(source))
            self._files = [(file.path, file.size_in_bytes, file.last_updated_in_seconds) for file in files]
        try:
            # Beam lists files in the order of the file system.
            self._bundles = sorted(source.split(_LARGEST_PIECE), key=beam_sdk.file_of_bundle)
        except Exception as error:
            raise step_fault(label, "while cutting up its source", error) from error
        self.is_skewed = len(self._bundles) < 4

    def __len__(self) -> int:
        return len(self._bundles)

    def elements(self, number: int, worker: WorkerState, skip: Skip) -> Iterator[Any]:
        def read(bundle: Any) -> Iterator[Any]:
            yield from bundle.source.read(bundle.source.get_range_tracker(bundle.start_position, bundle.stop_position))

        return _guarded(read(self._bundles[number]), self._label, self.describe(number), skip)

    def describe(self, number: int) -> str:
        return f"part {number + 1} of {len(self)} of '{self._label}'"

    def identity(self, number: int) -> object:
        bundle = self._bundles[number]
        return number, bundle.start_position, bundle.stop_position, self._files


def _guarded(records: Iterator[Any], label: str, where: str, skip: Skip) -> Iterator[Any]:
    try:
        yield from records
    except Exception as error:
        skip(step_fault(label, f"on {where}", error))
