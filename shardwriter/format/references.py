"""References to bytes that are already on a disk. The sort moves these, and copies the bytes once, into the shard."""

import contextlib
import itertools
import marshal
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardwriter.errors import DamageError
from shardwriter.format import frames

# Below this, opening and seeking cost more than a second copy of the bytes does.
SMALLEST_REFERENCE = 16 << 10
LARGE_RECORD = 8 << 20  # From here on, a second copy of a record is a risk to the memory budget.
_FOOTER = struct.Struct("<I")


class StaleReference(DamageError):
    """The bytes behind a reference are gone, or are not the ones that it was made from."""


class FileRange(NamedTuple):
    """Part or all of a local file, such as a member of a tar. An example may hold one where it could hold bytes."""

    path: str
    offset: int
    size: int
    stamp: int  # `stamp_of` the whole file, when the reference was made

    def read(self) -> bytes:
        with self._opened() as descriptor:
            data = os.pread(descriptor, self.size, self.offset)
        if len(data) < self.size:  # A read may stop short.
            rest = bytearray(self.size - len(data))
            self._replace(offset=self.offset + len(data), size=len(rest)).read_into(memoryview(rest))
            data += rest
        return data

    def read_into(self, target: memoryview) -> None:
        with self._opened() as descriptor:
            if not read_fully(descriptor, target, self.offset):
                raise StaleReference(f"{self.path} changed during the build")

    def check(self) -> None:
        with self._opened():
            pass

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        """The stamp is compared last, so that a change during the read is noticed too."""
        descriptor = _open(self.path)
        try:
            yield descriptor
            if stamp_of(os.fstat(descriptor)) != self.stamp:
                raise StaleReference(f"{self.path} changed during the build")
        finally:
            os.close(descriptor)


class StoredRecord(NamedTuple):
    """One record of a local TFRecord file. Its frame's checksums stand in for a stamp."""

    path: str
    offset: int  # of the frame
    size: int  # of the record, without its frame

    def read(self) -> bytes:
        frame = memoryview(bytearray(self.size + frames.OVERHEAD))
        read_frames([self], frame, [0])
        return bytes(frame[frames.HEADER_BYTES : -frames.FOOTER_BYTES])


class Spliced:
    """Bytes that are left in parts, because some are still in a file or are too large to copy. See `splice`."""

    __slots__ = ("has_references", "parts", "size")

    def __init__(self, parts: Sequence[frames.Bytes | FileRange]) -> None:
        self.parts = parts
        self.size = sum(part.size if isinstance(part, FileRange) else len(part) for part in parts)
        self.has_references = FileRange in map(type, parts)

    def __len__(self) -> int:
        return self.size

    def read(self) -> bytes:
        return b"".join([part.read() if isinstance(part, FileRange) else part for part in self.parts])


Record = bytes | Spliced | StoredRecord
Reference = Spliced | StoredRecord


def stamp_of(status: os.stat_result) -> int:
    """Changes whenever the file is written or replaced. Unlike the modification time, nobody can set it back."""
    return hash((status.st_ctime_ns, status.st_mtime_ns, status.st_size))  # Some mounts keep no stable inode.


def splice(pieces: Sequence[frames.Bytes | Spliced]) -> bytes | Spliced:
    """Like `b"".join`, but no file is read, and a result that would be very large is left in parts."""
    if Spliced not in map(type, pieces) and sum(map(len, pieces)) < LARGE_RECORD:
        return b"".join(pieces)  # type: ignore[arg-type]
    flat: list[frames.Bytes | FileRange] = []
    for piece in pieces:
        flat += piece.parts if isinstance(piece, Spliced) else (piece,)
    parts: list[frames.Bytes | FileRange] = []
    for is_small, group in itertools.groupby(flat, _is_small):
        neighbours = list(group)
        parts += [b"".join(neighbours)] if is_small else neighbours  # type: ignore[arg-type]
    return Spliced(parts)


def _is_small(part: frames.Bytes | FileRange) -> bool:
    return not isinstance(part, FileRange) and len(part) < SMALLEST_REFERENCE


def record_size(record: Record) -> int:
    return len(record) if isinstance(record, bytes) else record.size


def record_bytes(record: Record) -> bytes:
    return record if isinstance(record, bytes) else record.read()


def pack_reference(reference: Reference) -> bytes:
    if isinstance(reference, StoredRecord):
        return marshal.dumps(tuple(reference))
    return marshal.dumps([tuple(part) if isinstance(part, FileRange) else part for part in reference.parts])


def unpack_reference(packed: frames.Bytes) -> Reference:
    fields = marshal.loads(packed)
    if type(fields) is tuple:
        return StoredRecord(*fields)
    return Spliced([FileRange(*part) if type(part) is tuple else part for part in fields])


def check_references(references: Sequence[Reference]) -> None:
    """Raises StaleReference if a file has changed or gone. It reads none of them."""
    for file in _files_in(references):
        file.check()
    for path in {each.path for each in references if isinstance(each, StoredRecord)}:
        os.close(_open(path))


def read_frames(references: Sequence[Reference], target: memoryview, starts: Sequence[int]) -> None:
    """Read each reference's record, in its frame, from its files straight to its start in `target`."""
    _read_ahead(references)
    stored: dict[int, StoredRecord] = {}
    for start, reference in zip(starts, references, strict=True):
        if isinstance(reference, StoredRecord):
            stored[start] = reference
        else:
            _fill_frame(target[start:], reference)
    if stored:
        _read_stored(stored, target)


def _read_ahead(references: Sequence[Reference]) -> None:
    """Have the disk fetch all the files at once. One after the other, each would cost a seek or a round trip."""
    if not hasattr(os, "posix_fadvise"):
        return
    for file in _files_in(references):
        descriptor = _open(file.path)
        with contextlib.suppress(OSError):
            os.posix_fadvise(descriptor, file.offset, file.size, os.POSIX_FADV_WILLNEED)
        os.close(descriptor)


def _files_in(references: Iterable[Reference]) -> Iterator[FileRange]:
    parts = (part for each in references if isinstance(each, Spliced) for part in each.parts)
    return (part for part in parts if isinstance(part, FileRange))


def _fill_frame(frame: memoryview, record: Spliced) -> None:
    at = frames.HEADER_BYTES
    frame[:at] = frames.header(record.size)
    for part in record.parts:
        if isinstance(part, FileRange):
            part.read_into(frame[at : at + part.size])
            at += part.size
        else:
            frame[at : at + len(part)] = part
            at += len(part)
    _FOOTER.pack_into(frame, at, frames.masked_crc(frame[frames.HEADER_BYTES : at]))


def _read_stored(records: dict[int, StoredRecord], buffer: memoryview) -> None:
    """Read each record's frame to its start, which is its key.

    A rebuild mostly keeps the order of the last build, so neighbours are read in one call.
    """
    reads: dict[str, list[list[int]]] = {}  # For each file: offset, and start and end in the buffer.
    for start, (path, offset, size) in records.items():
        of_file, end = reads.setdefault(path, []), start + size + frames.OVERHEAD
        if of_file and of_file[-1][2] == start and of_file[-1][0] + start - of_file[-1][1] == offset:
            of_file[-1][2] = end
        else:
            of_file.append([offset, start, end])
    for path, of_file in reads.items():
        descriptor = _open(path)
        try:
            for offset, start, end in of_file:
                if not read_fully(descriptor, buffer[start:end], offset):
                    raise StaleReference(f"{path} is cut short after offset {offset}")
        finally:
            os.close(descriptor)
    starts, sizes = np.array(list(records)), np.array([record.size for record in records.values()])
    if len(failing := frames.damaged_frames(buffer, starts, starts + sizes + frames.OVERHEAD)):
        damaged = records[int(starts[failing[0]])]
        raise StaleReference(f"{damaged.path} is damaged at offset {damaged.offset}")


def read_fully(descriptor: int, target: memoryview, offset: int) -> bool:
    """Fill `target` from the file. Return False if the file ends before `target` is full."""
    done = 0
    while done < len(target) and (count := os.preadv(descriptor, [target[done:]], offset + done)):
        done += count
    return done == len(target)


def _open(path: str) -> int:
    try:
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # The file may have been replaced by a pipe.
    except (FileNotFoundError, NotADirectoryError):
        raise StaleReference(f"{path} was deleted during the build") from None
    except PermissionError:
        raise StaleReference(f"{path} became unreadable during the build") from None
