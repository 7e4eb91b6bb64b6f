"""The fingerprint of a task: a digest of its input, with the files and folders that this names."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import xxhash

from shardwriter.changes.digest import Depth, Digester
from shardwriter.changes.files import NamedFiles
from shardwriter.changes.modules import digest_sources
from shardwriter.changes.walk import walk
from shardwriter.format.recipe import Dependency

_MAX_REMEMBERED_CODE = 10_000


class Fingerprint(NamedTuple):
    digest: bytes | None  # None if it can't be told
    files: list[Dependency]  # that the input names


class Fingerprinter:
    def __init__(self, named: NamedFiles) -> None:
        self._named = named
        self._digester = Digester(Depth.WHOLE, fetches_downloads=True)
        self._code: dict[int, tuple[Any, str | None]] = {}

    def of_task(self, identity_of: Callable[[int], object], task: int) -> Fingerprint:
        try:
            return self.of(identity_of(task))
        except Exception:  # If the task is at fault, running it will say so.
            return Fingerprint(None, [])

    def of(self, value: object) -> Fingerprint:
        if type(value) is int:  # Each type has a seed of its own.
            return Fingerprint(xxhash.xxh3_128_digest(b"%x" % value, 0), [])
        if type(value) is bytes:
            return Fingerprint(xxhash.xxh3_128_digest(value, 1), [])
        digest = self._digester.digest(value)
        files = self._named.states(digest.names)
        parts = [digest.text, *(state for _, _, state in files), *map(self._digest_code, digest.linked)]
        if digest.opaque or None in parts:
            return Fingerprint(None, files)
        return Fingerprint(xxhash.xxh3_128_digest(" ".join(parts).encode(), 2), files)  # type: ignore[arg-type]

    def _digest_code(self, code: Any) -> str | None:
        """An input may be a function, or an object of the user's own class."""
        if id(code) not in self._code:
            if len(self._code) > _MAX_REMEMBERED_CODE:
                self._code.clear()
            state = walk({"the input": [code]})
            identity = state.identity()
            self._code[id(code)] = code, identity and identity + digest_sources(state.modules)
        return self._code[id(code)][1]


def digest_fingerprints(fingerprints: Iterable[Fingerprint]) -> str | None:
    whole = xxhash.xxh3_128()
    for fingerprint in fingerprints:
        if fingerprint.digest is None:
            return None
        whole.update(fingerprint.digest)
    return whole.hexdigest()
