"""Local copies of a published dataset's files."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from shardwriter.storage.store import Store

_AT_ONCE = 4
_BLOCK_BYTES = 8 << 20


def fetch_published(store: Store, names: Sequence[str], folder: Path) -> None:
    published = store.published() if names else None

    def fetch(name: str) -> None:
        assert published
        size = published.size(name)
        (folder / name).unlink(missing_ok=True)  # It may be a link to the published file.
        with (folder / name).open("wb") as file:
            for offset in range(0, size, _BLOCK_BYTES):
                file.write(published.read(name, offset, min(_BLOCK_BYTES, size - offset)))

    with ThreadPoolExecutor(_AT_ONCE) as threads:
        list(threads.map(fetch, names))
