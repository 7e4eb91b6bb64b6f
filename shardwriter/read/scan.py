"""Find the frames of a TFRecord shard from the shard alone, by following each frame's length to the next."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from shardwriter.errors import DamageError
from shardwriter.format.frames import HEADER_BYTES, follow_frames
from shardwriter.storage.folder import REMEDY, Folder


def scan_frames(folder: Folder, shard: str, *, skim: bool = False) -> Iterator[tuple[int, bytes, NDArray[np.int64]]]:
    """Yield an offset, the bytes from there, and the bounds of the frames within those bytes.

    Lengths are checked and records are not. With `skim` only the bounds count, and large records stay unread.
    """
    size, offset, wanted = folder.size(shard), 0, folder.block_bytes
    while offset < size:
        block = folder.read(shard, offset, min(wanted, size - offset))
        bounds, frame = follow_frames(block, size - offset if skim else len(block))
        if len(bounds) > 1:
            yield offset, block, np.array(bounds, np.int64)
            offset += bounds[-1]
            large = bounds[-1] - bounds[-2] > folder.worth_a_seek
            wanted = HEADER_BYTES if skim and large else max(folder.block_bytes, 0 if skim else frame or 0)
        elif frame is None:
            raise DamageError(
                f"{folder.place(shard)}, offset {offset}: a record's length fails its checksum, "
                f"so the rest of the file can't be followed. {REMEDY}"
            )
        elif offset + frame > size or frame <= wanted:
            raise DamageError(
                f"{folder.place(shard)}, offset {offset}: the file is cut short, "
                f"at {size} bytes, within the record that starts here. {REMEDY}"
            )
        else:
            wanted = frame


def check_count(folder: Folder, shard: str, found: int, expected: int) -> None:
    if found != expected:
        raise DamageError(
            f"{folder.place(shard)}, offset {folder.size(shard)}: the file ends after {found} records, "
            f"but the metadata says {expected}. {REMEDY}"
        )


def checksum_error(folder: Folder, shard: str, offset: int) -> DamageError:
    return DamageError(f"{folder.place(shard)}, offset {offset}: the record here fails its checksum. {REMEDY}")
