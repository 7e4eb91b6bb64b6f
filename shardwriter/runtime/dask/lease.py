"""A run's lease: a folder in the shared work folder, which lets the workers of a cluster work for that run.

It holds a heartbeat file that the run keeps rewriting, what each stage's workers are to set up, and a link to each
folder that phase 2 writes in. Jobs reach those folders only through the links. So once the lease is gone, a job that
outlived its run can open no file of a later one.
"""

import contextlib
import importlib.metadata
import io
import os
import pickle
import shutil
import sys
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardwriter.errors import BuildError

LEASE_SECONDS = 20.0
_NAME = "cluster"
# They decide the tasks or the bytes.
_PACKAGES = ("shardwriter", "tensorflow-datasets", "apache-beam", "numpy", "pillow", "deflate", "zlib-ng")
_SECONDS_TO_APPEAR = 3.0


def versions() -> dict[str, str]:
    found = {"Python": "{}.{}".format(*sys.version_info)}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def revoke_leases(scratch: Path) -> None:
    """Every run does this before it touches the work, whether or not it uses a cluster."""
    shutil.rmtree(scratch / _NAME, ignore_errors=True)


@dataclass(frozen=True)
class Lease:
    folder: Path
    written: tuple[Path, Path]  # behind the links: the scratch folder and the staged one
    read: tuple[Path, ...]
    versions: dict[str, str]

    @classmethod
    def issue(cls, scratch: Path, staged: Path, inputs: Sequence[Path]) -> "Lease":
        issued = cls(scratch / _NAME / uuid.uuid4().hex, (scratch, staged), tuple(inputs), versions())
        issued.folder.mkdir(parents=True)
        (issued.folder / "heartbeat").touch()
        for number, folder in enumerate(issued.written):
            (issued.folder / f"link-{number}").symlink_to(folder)
        issued._mark.touch()
        return issued

    def revoke(self) -> None:
        shutil.rmtree(self.folder.parent, ignore_errors=True)
        self._mark.unlink(missing_ok=True)

    def renew(self) -> None:
        with contextlib.suppress(OSError), (self.folder / "heartbeat").open("r+b") as file:
            file.write(uuid.uuid4().bytes)

    def heartbeat(self) -> bytes | None:
        """Read the heartbeat, which changes for as long as the run lives.

        Content, not time: a network file system caches only the latter.
        """
        try:
            return (self.folder / "heartbeat").read_bytes()
        except OSError:
            return None

    def stage_file(self, stage: int) -> Path:
        return self.folder / f"stage-{stage}"

    def job_file(self, number: int) -> Path:
        return self.folder / f"job-{number}"

    def pickle_through_links(self, value: object) -> bytes:
        links = {folder: self.folder / f"link-{number}" for number, folder in enumerate(self.written)}

        class Pickler(pickle.Pickler):
            def reducer_override(self, path: Any) -> Any:
                if isinstance(path, Path):
                    for folder, link in links.items():
                        if path.is_relative_to(folder):
                            return Path, (str(link / path.relative_to(folder)),)
                return NotImplemented

        pickled = io.BytesIO()
        Pickler(pickled, 5).dump(value)
        return pickled.getvalue()

    def require_versions(self, worker: str, found: dict[str, str], names: Sequence[str] = ()) -> None:
        for name in names or self.versions:
            if found.get(name) != self.versions[name]:
                has = f"{name} {found[name]}" if name in found else f"no {name}"
                raise BuildError(
                    f"The Dask worker {worker} has {has}, and this machine has {self.versions[name]}. "
                    "Start the workers from the same environment as this command."
                )

    def require_fit(self, worker: str) -> None:
        """Runs on that worker."""
        self.require_versions(worker, versions())
        # Only this run has made these two files, so a worker's own folder of the same name does not pass.
        proofs = zip((*self.written, *self.read), (self.folder / "heartbeat", self._mark, *self.read), strict=True)
        for folder, proof in proofs:
            if not _appears(proof):
                raise BuildError(
                    f"The Dask worker {worker} can't see {folder}. The data dir, --work-dir and the inputs must be on "
                    "a file system that every worker has at the same path."
                )
        for folder in self.written:
            if not os.access(folder, os.W_OK):
                raise BuildError(f"The Dask worker {worker} may not write in {folder}. Run the workers as yourself.")

    @property
    def _mark(self) -> Path:
        return self.written[1] / f".{_NAME}-{self.folder.name}"


def _appears(path: Path) -> bool:
    deadline = time.monotonic() + _SECONDS_TO_APPEAR
    while not os.path.exists(path):
        if time.monotonic() > deadline:
            return False
        for folder in reversed(path.parents):
            # A network file system may remember that a name was missing. Opening its folder makes it ask again.
            with contextlib.suppress(OSError):
                os.close(os.open(folder, os.O_RDONLY))
        time.sleep(0.1)
    return True
