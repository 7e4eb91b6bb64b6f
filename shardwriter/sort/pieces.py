"""Reading some consecutive records of a sorted range from their buckets, checked against their checksums."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardwriter.errors import DamageError
from shardwriter.format import frames
from shardwriter.format.references import read_frames, read_fully, unpack_reference
from shardwriter.sort.buckets import bucket_path
from shardwriter.sort.orders import stable_order
from shardwriter.sort.ranges import Entries, opened_bucket

_WORTH_A_READ = 16 << 10  # From this mean size on, a system call for each record costs less than copying it again.
_FILE_SPACING = 0x1E3779B97F4A7C15


@dataclass(frozen=True)
class Piece:
    folder: Path
    entries: Entries
    bounds: frames.Offsets  # of the records' frames, when those lie end to end

    @property
    def size(self) -> int:
        return int(self.bounds[-1])

    def read(self) -> memoryview:
        target = np.empty(self.size, np.uint8).data
        self.read_into(target)
        return target

    def records(self) -> frames.Frames:
        return frames.Frames(self.read(), self.bounds)

    def read_into(self, target: memoryview) -> None:
        entries = self.entries
        # Only neighbours on disk need meet, and one key sorts faster than two. The product wraps around.
        on_disk = stable_order(entries.files * _FILE_SPACING + entries.offsets)
        sizes = np.where(entries.references, entries.references, entries.sizes).astype(np.int64)
        has_references = entries.references.any()
        if not has_references and self.size >= _WORTH_A_READ * len(sizes):
            self._read_stored(target, on_disk, self.bounds[on_disk], self.bounds[on_disk + 1])
            return
        # Extents are sorted, so a piece takes one unbroken stretch from each.
        stored_bounds = np.append(0, np.cumsum(sizes[on_disk]))
        stored = np.empty(stored_bounds[-1], np.uint8).data
        self._read_stored(stored, on_disk, stored_bounds[:-1], stored_bounds[1:])
        starts = np.empty_like(sizes)
        starts[on_disk] = stored_bounds[:-1]
        if has_references:
            self._follow_references(frames.views_of(stored, starts, starts + sizes), target)
        else:
            frames.gather(stored, starts, starts + sizes, target)

    def _read_stored(
        self, buffer: memoryview, which: frames.Offsets, starts: frames.Offsets, ends: frames.Offsets
    ) -> None:
        """Read the frames of these entries to their spans. Neighbours both on disk and in the buffer take one call."""
        files, offsets = self.entries.files[which], self.entries.offsets[which]
        shifts = offsets - starts
        breaks = np.flatnonzero((files[1:] != files[:-1]) | (shifts[1:] != shifts[:-1]) | (starts[1:] != ends[:-1])) + 1
        firsts, lasts = np.append(0, breaks), np.append(breaks, len(files)) - 1
        stretches = np.stack([files[firsts], offsets[firsts], starts[firsts], ends[lasts]], 1).tolist()
        for file, group in itertools.groupby(stretches, lambda stretch: stretch[0]):
            with opened_bucket(self.folder, file) as descriptor:
                for _, offset, start, end in group:
                    if not read_fully(descriptor, buffer[start:end], offset):
                        raise DamageError(f"{bucket_path(self.folder, file)} is cut short after offset {offset}")
        if len(damaged := frames.damaged_frames(buffer, starts, ends)):
            at = damaged[0]
            raise DamageError(f"{bucket_path(self.folder, int(files[at]))} is damaged at offset {offsets[at]}")

    def _follow_references(self, stored: list[memoryview], target: memoryview) -> None:
        references, starts = [], []
        for frame, start, refers in zip(stored, self.bounds.tolist(), self.entries.references.tolist(), strict=False):
            if refers:
                references.append(unpack_reference(frame[frames.HEADER_BYTES : -frames.FOOTER_BYTES]))
                starts.append(start)
            else:
                target[start : start + len(frame)] = frame
        read_frames(references, target, starts)
