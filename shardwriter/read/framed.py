"""Read and check many small frames at once. A call for each would cost more than their bytes do."""

import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from shardwriter.format.frames import FOOTER_BYTES, HEADER_BYTES, damaged_frames

FrameList = Sequence[bytes | memoryview]
ReadRanges = Callable[[Iterable[tuple[int, int]]], FrameList | None]

SMALL_FRAME = 4096
_FEW = 8
_LONGEST_GAP = 8192  # Copying this much from the page cache costs about half of a system call.
_FRAMES_AT_ONCE = 256  # Bounds the memory that the gaps take.
_record_of = operator.itemgetter(slice(HEADER_BYTES, -FOOTER_BYTES))


def are_many_and_small(sizes: NDArray[np.int64]) -> bool:
    return len(sizes) > _FEW and int(sizes.sum()) < SMALL_FRAME * len(sizes)


def read_frames(read: ReadRanges, offsets: NDArray[np.int64], sizes: NDArray[np.int64]) -> FrameList | None:
    """Small frames that lie close together are read as one range. None if `read` gives None."""
    ends = offsets + sizes
    apart = _apart(offsets[1:] - ends[:-1]) if are_many_and_small(sizes) else None
    if apart is None or apart.mean() > 0.5:
        return read(zip(offsets.tolist(), sizes.tolist(), strict=True))
    begins_range = np.concatenate([[True], apart])
    begins_range[::_FRAMES_AT_ONCE] = True
    frames: list[bytes | memoryview] = []
    for start in range(0, len(sizes), _FRAMES_AT_ONCE):
        some = slice(start, start + _FRAMES_AT_ONCE)
        firsts, ranges = np.flatnonzero(begins_range[some]), np.cumsum(begins_range[some]) - 1
        bases, limits = offsets[some][firsts], np.maximum.reduceat(ends[some], firsts)
        contents = read(zip(bases.tolist(), (limits - bases).tolist(), strict=True))
        if contents is None:
            return None
        begins = offsets[some] - bases[ranges]
        places = zip(ranges.tolist(), begins.tolist(), (begins + sizes[some]).tolist(), strict=True)
        frames += [contents[each][begin:end] for each, begin, end in places]
    return frames


def _apart(gaps: NDArray[np.int64]) -> NDArray[np.bool_]:
    return (gaps < 0) | (gaps > _LONGEST_GAP)


def sound_records(frames: FrameList, sizes: NDArray[np.int64]) -> list[bytes | memoryview] | None:
    """The frames' records, if all are sound."""
    content, ends = b"".join(frames), np.cumsum(sizes)
    if len(content) != ends[-1] or len(damaged_frames(content, ends - sizes, ends)):
        return None
    return list(map(_record_of, frames))
