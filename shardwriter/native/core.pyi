"""Offsets, bounds and starts are contiguous int64 arrays. Each function checks them, and raises ValueError."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

_Buffer = Any  # anything that has the buffer protocol

def encode_examples(
    plan: tuple[Any, ...], pairs: Iterator[Any], max_count: int, max_bytes: int, max_numbers: int, /
) -> tuple[list[Any], bytes, bytes, list[Any]]:
    """Pull and encode pairs up to a limit, or up to one that is left to Python.

    Gives their keys, their frames, the frames' bounds, and a list with the pair that was left, if any.
    """

def pack_varints(values: _Buffer, starts: _Buffer, /) -> tuple[bytes, bytes]:
    """The varints of a flat integer array, and the byte offset of each of the ascending positions `starts`."""

def join_columns(count: int, columns: Sequence[tuple[Any, ...]], /) -> tuple[bytes, bytes]:
    """The frames of `count` records, and their bounds. A column is (name, tag, data, offsets, starts, absent)."""

def frame_records(records: list[bytes], /) -> tuple[bytes, bytes]:
    """The frames, and their bounds."""

def find_damage(data: _Buffer, starts: _Buffer, ends: _Buffer, /) -> bytes:
    """A byte for each frame, which is 1 if it lies outside `data`, or its length or a checksum is wrong."""

def gather(data: _Buffer, starts: _Buffer, ends: _Buffer, target: _Buffer, /) -> None:
    """Fill `target` with these spans, end to end. It must not overlap `data`."""

def split(data: _Buffer, starts: _Buffer, ends: _Buffer, /) -> list[bytes]: ...
def read_spans(descriptor: int, offsets: _Buffer, sizes: _Buffer, target: _Buffer, places: _Buffer, /) -> bool:
    """Read each span of a file to its place in `target`. False if one can't be read whole."""

def read_large_records(
    descriptor: int, offsets: _Buffer, sizes: _Buffer, /
) -> tuple[bytes, list[bytes], list[bytes]] | None:
    """For frames that are each mostly one byte string: that field's name, the strings, and the records without it.

    None if one is laid out otherwise, or is damaged.
    """

def rank_keys(salt: bytes, keys: list[bytes] | _Buffer, /) -> bytes:
    """The first 64 bits of the MD5 of salt + key, as int64 in the same order. An array's numbers count as decimals."""

def order_ranks(ranks: _Buffer, /) -> bytearray:
    """The positions that sort an int64 array, with equal numbers in the order they came."""

def count_plain_values(value: object, max_members: int, limit: int, /) -> int:
    """How many built-in scalars, lists, tuples and dicts this is made of. 0 if it holds any other, or is deeply nested.

    It looks at the first `max_members` of each container, and stops with a count above `limit` once it passes that.
    """

def parse_columns(
    data: _Buffer, starts: _Buffer, ends: _Buffer, fields: Sequence[tuple[bytes, int]], /
) -> list[tuple[bytearray, bytearray, int] | None]:
    """For each (name, tag): all records' values, how many each has, and how many records have the field.

    None where protobuf's parser must judge. Values are int64, float32, or for byte strings their start and end
    in `data`.
    """

def encode_pngs(
    pixels: _Buffer, height: int, width: int, channels: int, depth: int, deflate: Callable[[bytes], bytes], /
) -> list[bytes | None]:
    """A file for each image, whose samples are big-endian. None for one that a search for repeats would shrink.

    `deflate` makes the zlib stream of a smooth 16-bit image.
    """

def unfilter_png(lines: _Buffer, row_bytes: int, pixel_bytes: int, /) -> bytearray:
    """The samples of a PNG that is not interlaced, from its inflated lines."""
