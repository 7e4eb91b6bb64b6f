"""A record of which build uses which downloads, so that --clean-downloads deletes only what nobody else needs.

Each dataset, in each data dir, has one file of JSON lines, `[kind, value]`, in `DOWNLOAD_DIR/.claims`.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from shardwriter.errors import DownloadError
from shardwriter.format import durable
from shardwriter.storage.lock import lock_file

RECORDS_FOLDER = ".claims"


@dataclass
class Use:
    """What one claim says."""

    dataset: str = ""
    fetched: set[Path] = field(default_factory=set)  # downloads and extractions
    supplied: set[Path] = field(default_factory=set)  # the manual folder, and files that stood for URLs
    finished: bool = False


class Claim:
    """One dataset's hold on downloads. `dataset` is name[/config]:version."""

    def __init__(self, download_dir: Path, data_dir: str, dataset: str) -> None:
        self._folder = download_dir / RECORDS_FOLDER
        self._file = self._folder / hashlib.sha256(os.fsencode(f"{data_dir}/{dataset}")).hexdigest()[:20]
        self._dataset = dataset
        self._noted: set[Path] = set()

    def add(self, fetched: Iterable[Path], supplied: Iterable[Path]) -> None:
        """Call this before the builder is given the paths."""
        new = set(fetched) - self._noted
        lines = [("fetched", path) for path in new] + [("supplied", path) for path in set(supplied) - self._noted]
        if not lines:
            return
        # Nobody can clean a download folder that can't be written, so it needs no claims.
        with suppress(OSError), self.lock(), self._file.open("a") as file:
            file.write(_text([("dataset", self._dataset), *lines]))
        self._noted.update(path for _, path in lines)
        for path in new:
            if not path.exists():
                raise DownloadError(f"Another run's --clean-downloads has just deleted {path}. Run this again.")

    def finish(self) -> None:
        """The dataset is published whole. This holds until a later build of it adds to the claim."""
        if self._file.exists() and not self.read().finished:
            with suppress(OSError), self.lock():
                # Each run repeats its lines, so the file is written anew with one of each.
                use = self.read()
                paths = [(kind, path) for kind in ("fetched", "supplied") for path in sorted(getattr(use, kind))]
                durable.replace_file(self._file, _text([("dataset", self._dataset), *paths, ("finished", "")]))

    def lock(self) -> AbstractContextManager[object]:
        return lock_file(self._folder / "lock", lambda: time.sleep(0.02))

    def read(self) -> Use:
        return _read(self._file)

    def others(self) -> list[Use]:
        return [_read(path) for path in sorted(self._folder.glob("*")) if path != self._file]

    def drop(self) -> None:
        self._file.unlink(missing_ok=True)


def _text(lines: Iterable[tuple[str, object]]) -> str:
    """The newline comes first, so that a line which a kill cut short does not spoil the next."""
    return "".join("\n" + json.dumps([kind, str(value)]) for kind, value in lines)


def _read(path: Path) -> Use:
    use = Use()
    if path.is_file():
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):
                kind, value = json.loads(line)
                use.finished = kind == "finished"
                if kind == "dataset":
                    use.dataset = str(value)
                elif kind in ("fetched", "supplied"):
                    getattr(use, kind).add(Path(value))
    return use
