"""A dataset's place in a bucket, as the build sees it.

A child process does the talking. The build forks workers, so it must have no I/O threads, and a builder that holds
the interpreter's lock for a minute must not cost it the lease.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import socket
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

from shardwriter.errors import BuildError, LockedError
from shardwriter.events import Message, Report
from shardwriter.format import durable
from shardwriter.runtime.channel import Channel
from shardwriter.runtime.child import Child
from shardwriter.runtime.executor import portable
from shardwriter.storage.interface import Storage
from shardwriter.storage.lock import build_lock, describe_run
from shardwriter.storage.object_store.folder import NoDatasetError, RemoteFolder
from shardwriter.storage.object_store.lease import SECONDS
from shardwriter.storage.object_store.publisher import Publisher
from shardwriter.storage.object_store.storage import ObjectStorage
from shardwriter.storage.store import Store

_Answer = TypeVar("_Answer")


class RemoteStore(Store):
    place: ObjectStorage

    def __init__(self, folder: ObjectStorage, work_dir: Path) -> None:
        self.place = folder
        place = hashlib.sha256(f"{os.environ.get(folder.endpoint_variable, '')} {folder}".encode()).hexdigest()[:12]
        self._work = work_dir / f"shardwriter-{folder.parent.name}-{place}"
        self.staged, self.scratch = self._work / "staged", self._work / "scratch"
        self._child: Child | None = None

    @contextlib.contextmanager
    def lock(self, *, pid: int, wait: bool, report: Report) -> Iterator[None]:
        # The local lock proves that the run which left this file is dead, so its lease needn't be waited out.
        owner_file = self._work.with_name(f"{self._work.name}.owner")
        with build_lock(self._work.with_name(f"{self._work.name}.lock"), pid=pid, wait=wait, report=report):
            if not owner_file.exists():
                durable.replace_file(owner_file, os.urandom(16).hex())
            try:
                self._take_lease(f"{socket.gethostname()} {owner_file.read_text()}", pid, wait, report)
                try:
                    yield
                finally:
                    if self._child:
                        self._call(Publisher.release_lease)
            finally:
                self._stop()
                if not self._work.exists():
                    owner_file.unlink(missing_ok=True)

    def _take_lease(self, owner: str, pid: int, wait: bool, report: Report) -> None:
        told = None
        while True:
            other = self._call(Publisher.take_lease, owner, describe_run(pid))
            if other is None:
                return
            if not wait:
                raise LockedError(
                    f"This dataset is being built by {other}. Run again later, or pass --wait. "
                    f"If that run was killed, its lease ends within {SECONDS} s."
                )
            if other != told:
                report(Message(f"Waiting for {other}."))
            told = other
            time.sleep(1)

    def is_idle(self) -> bool:
        return self._call(Publisher.is_idle)

    def recover(self) -> None:
        self._call(Publisher.recover)

    def sizes(self) -> dict[str, int]:
        return self._call(Publisher.sizes)

    def read(self, name: str) -> bytes:
        return self._call(Publisher.read, name)

    def published(self) -> RemoteFolder | None:
        with contextlib.suppress(NoDatasetError):
            return RemoteFolder(self.place)
        return None

    def read_private(self, name: str) -> bytes:
        return self._call(Publisher.read_private, name)

    def write_private(self, name: str, source: Path) -> None:
        self._call(Publisher.write_private, name, source)

    def prune_private(self, keep: Collection[str]) -> None:
        self._call(Publisher.prune_private, keep)

    def open_work(self) -> None:
        self._call(Publisher.require_free_names)
        for folder in (self.staged, self.scratch):
            folder.mkdir(parents=True, exist_ok=True)
        for folder in (self._work, self._work.parent):
            durable.sync(folder)

    def discard_work(self) -> None:
        self._call(Publisher.discard_work)

    def hand_over(self, name: str) -> None:
        self._call(Publisher.hand_over, name)

    def holds(self, name: str, sha256: str) -> bool:
        return self._call(Publisher.holds, name, sha256)

    def carry_over(self, name: str, source: Storage | None = None, sha256: str = "") -> None:
        self._call(Publisher.carry_over, name, source, sha256)

    def note_default_config(self, content: str) -> None:
        self._call(Publisher.note_default_config, content)

    def publish(self, keep: int | None = None) -> None:
        self._call(Publisher.publish, keep)

    def _call(self, method: Callable[..., _Answer], *arguments: Any) -> _Answer:
        if self._child is None:
            self._child = Child.spawn(pickle.dumps(functools.partial(_serve, self.place, self._work)))
            self._kill = weakref.finalize(self, _kill, self._child, os.getpid())
        child = self._child
        try:
            child.channel.send((method, arguments))
            answer = child.channel.receive()
        except BaseException as error:  # An answer that comes late would be taken for the next call's.
            self._stop()
            if isinstance(error, EOFError | ConnectionError):
                raise BuildError(
                    f"The process that talks to the bucket {child.ending()}. Run again to resume."
                ) from None
            raise
        if isinstance(answer, BaseException):
            raise answer
        return cast(_Answer, answer)

    def _stop(self) -> None:
        if self._child:
            self._kill()
            self._child = None


def _kill(child: Child, parent: int) -> None:
    if os.getpid() == parent:
        child.kill()


def _serve(folder: ObjectStorage, work: Path, channel: Channel) -> None:
    publisher = Publisher(folder, work)
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = channel.receive()
            try:
                answer = method(publisher, *arguments)
            except Exception as error:
                answer = portable(error)
            channel.send(answer)
