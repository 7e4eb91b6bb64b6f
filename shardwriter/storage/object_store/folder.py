"""One build of a dataset in a bucket. Every read names the version that was listed, so two builds are never mixed."""

import contextlib
import hashlib
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from typing_extensions import Self

from shardwriter.errors import DamageError, ShardwriterError, UsageError
from shardwriter.format import checksums
from shardwriter.storage.cache import Cache
from shardwriter.storage.folder import REMEDY, FileChanged, Folder, Opened, Ranges
from shardwriter.storage.interface import Storage
from shardwriter.storage.object_store.retry import ObjectStoreError, unless_absent
from shardwriter.storage.object_store.storage import ObjectStorage
from shardwriter.storage.object_store.switch import await_info
from shardwriter.units import MIB, format_size

_BLOCKS_AT_ONCE = 4


class NoDatasetError(UsageError):
    """The folder has no `dataset_info.json`."""


class RemoteFolder(Folder):
    """A dataset's folder in an object store.

    Without a cache, as in `verify`, a file that must be local is fetched to a temporary one.
    """

    location: ObjectStorage
    block_bytes = worth_a_seek = 8 * MIB

    def __init__(self, place: ObjectStorage, cache: Cache | None = None) -> None:
        def info_identity() -> object:
            head = await_info(place)
            return head and (head.stamp, head.token)

        # A publisher removes this file first and writes it last. If it is the same afterwards, none was at work.
        before, after = None, info_identity()
        while after is not None and before != after:
            before, stamps = after, place.files()
            sums = unless_absent((place / checksums.NAME).get) if checksums.NAME in stamps else None
            after = info_identity()
        if after is None:
            raise NoDatasetError(
                f"{place} holds no dataset. If a build was stopped while it was being published, run that again."
            )
        super().__init__(place, stamps, sums.data if sums else None)
        self.cache = cache

    def _open_other(self, place: Storage) -> Self | None:
        assert isinstance(place, ObjectStorage)
        with contextlib.suppress(NoDatasetError):
            return type(self)(place, self.cache)
        return None

    def key(self, *names: str) -> str:
        """Stands for this version of these files in the cache."""
        files = [(self.place(name), *self.stamp(name)[:2]) for name in names]
        return hashlib.sha256(repr(files).encode()).hexdigest()[:32]

    def _read_ranges(self, name: str, ranges: Ranges) -> list[bytes]:
        return [self._get(name, offset, min(size, self.size(name) - offset)) for offset, size in ranges]

    def _get(self, name: str, offset: int, size: int) -> bytes:
        try:
            return (self.location / name).get((offset, size), self.stamp(name).version).data if size > 0 else b""
        except ObjectStoreError as error:
            raise FileChanged if error.unmet or error.status == 416 else error from None

    def _check(self, name: str) -> None:
        now = (self.location / name).stamp()
        if now is None or now.version != self.stamp(name).version:
            raise FileChanged

    def _open_with(self, opener: Callable[[Path], Opened], name: str) -> Opened:
        if self.cache:
            return self.open_cached(opener, name, self.key(name), self.size(name), lambda: self._checked(name))
        try:
            with tempfile.NamedTemporaryFile() as file:
                file.writelines(self._blocks(name))
                file.flush()
                return self._open_copy(opener, name, file.name)
        except OSError as error:
            raise ShardwriterError(f"{self.place(name)} can't be copied: {error.strerror}. Set TMPDIR.") from None

    def open_cached(
        self, opener: Callable[[Path], Opened], name: str, key: str, size: int, parts: Callable[[], Iterable[bytes]]
    ) -> Opened:
        """The entry stays in the cache for as long as what `opener` returns is in use."""
        assert self.cache
        try:
            while not (file := self.cache.pin(key)):
                self.cache.fill(key, size, parts(), sync=True)
        except OSError as error:
            raise ShardwriterError(
                f"{self.place(name)} needs {format_size(size)} in {self.cache.folder}: {error.strerror}. "
                "Pass a larger cache_size, or another cache_dir."
            ) from None
        try:
            opened = self._open_copy(opener, name, file.name)
        except BaseException:
            file.close()
            self.cache.drop(key)
            raise
        weakref.finalize(opened, file.close)
        return opened

    def _open_copy(self, opener: Callable[[Path], Opened], name: str, copy: str) -> Opened:
        try:
            return opener(Path(copy))
        except ShardwriterError as error:
            raise type(error)(str(error).replace(copy, self.place(name))) from None

    def _blocks(self, name: str) -> Iterator[bytes]:
        offsets = range(0, self.size(name), self.block_bytes)
        with ThreadPoolExecutor(_BLOCKS_AT_ONCE) as pool:
            for first in range(0, len(offsets), _BLOCKS_AT_ONCE):
                yield from pool.map(lambda at: self.read(name, at, self.block_bytes), offsets[first:][:_BLOCKS_AT_ONCE])

    def _checked(self, name: str) -> Iterator[bytes]:
        expected, digest = self.digests.get(name), hashlib.sha256()
        for block in self._blocks(name):
            digest.update(block)
            yield block
        if expected and digest.hexdigest() != expected:
            raise DamageError(f"{self.place(name)}: its SHA-256 is not the one in {checksums.NAME}. {REMEDY}")
