"""Brings one URL's bytes into a part file, over as many tries and runs as it takes."""

import hashlib
import itertools
import json
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from shardwriter.compat.tfds_downloads import Identity
from shardwriter.download import disk
from shardwriter.download.remote import Interrupted, Refused, Revision, TimedOut, is_web_page, open_url
from shardwriter.download.thread_pool import ThreadPool
from shardwriter.download.wanted import Wanted
from shardwriter.units import MIB, format_duration

_LONGEST_PAUSE = 60
_LONGEST_RETRY_AFTER = 3600
_TRICKLE = 1024


@dataclass(frozen=True)
class RetryPolicy:
    """How often a download is tried.

    `tries` counts tries in a row that get no further into the file. The pause doubles after each.

    The pauses add up to 243 s, and TFDS's to 204 s. A try that times out is slow, so fewer of those are made.
    """

    timeout: float = 120
    tries: int = 11
    silent_tries: int = 5
    first_pause: float = 0.5


@dataclass(frozen=True)
class Part:
    """The files of an unfinished download. `note` says which revision of the file the bytes belong to."""

    data: Path
    note: Path
    lock: Path

    @classmethod
    def beside(cls, path: Path) -> "Part":
        return cls(*(path.with_name(path.name + suffix) for suffix in (".part", ".part.json", ".lock")))

    def size(self) -> int:
        try:
            return self.data.stat().st_size
        except FileNotFoundError:
            return 0

    def revision(self) -> Revision | None:
        try:
            return Revision(**json.loads(self.note.read_text()))
        except (FileNotFoundError, ValueError, TypeError):
            return None

    def discard(self) -> None:
        self.note.unlink(missing_ok=True)
        self.data.unlink(missing_ok=True)


class Transfer:
    """The caller holds the part's lock."""

    def __init__(self, wanted: Wanted, part: Part, retries: RetryPolicy, verify_ssl: bool, threads: ThreadPool) -> None:
        self._url = wanted.url
        self._part = part
        self._required = wanted.required
        self._verify_ssl = verify_ssl
        self._retries = retries
        self._threads = threads
        self._revision = part.revision()
        self._digest = hashlib.sha256()
        self._size = 0
        self._pieced = False

    @property
    def tag(self) -> str | None:
        """The server's tag for the revision that arrived."""
        return self._revision.tag if self._revision else None

    def run(self) -> Identity:
        self._read_earlier_bytes()
        identity = self._keep_trying()
        if self._pieced and self._required and not identity.same_bytes(self._required):
            # The file may have changed between two pieces with no sign of it in the headers.
            self._start_over()
            identity = self._keep_trying()
        return identity

    def _read_earlier_bytes(self) -> None:
        if not (self._can_resume() and self._part.size()):
            self._start_over()
            return
        with open(self._part.data, "rb") as file:
            while block := file.read(MIB):
                self._count(block)

    def _can_resume(self) -> bool:
        """Whether the partial file may be continued.

        Only a validator or a checksum can show that two pieces are of one file.
        """
        return self._revision is not None and bool(self._revision.validator or self._required)

    def _start_over(self) -> None:
        self._part.discard()
        self._revision, self._digest, self._size, self._pieced = None, hashlib.sha256(), 0, False

    def _keep_trying(self) -> Identity:
        furthest, failures, timeouts = self._size, 0, 0
        while True:
            try:
                revision = self._try_once()
                return Identity(self._size, self._digest.hexdigest(), revision.filename)
            except Interrupted as error:
                if self._size >= furthest + _TRICKLE:
                    failures = timeouts = 0
                failures, timeouts = failures + 1, timeouts + isinstance(error, TimedOut)
                furthest = max(furthest, self._size)
                if failures >= self._retries.tries or timeouts >= self._retries.silent_tries:
                    arrived = f", with {furthest:,} bytes received" if furthest else ""
                    raise Refused(f"{error}; gave up after {failures} tries{arrived}") from error
                self._wait(error, failures)

    def _wait(self, error: Interrupted, failures: int) -> None:
        asked = f"and asks for a pause of {format_duration(error.retry_after)}"
        if error.retry_after > _LONGEST_RETRY_AFTER:
            raise Refused(f"{error}, {asked}") from error
        if error.retry_after >= 10:
            self._threads.say(f"{self._url}: {error}, {asked}. Waiting.")
        elif failures == 3 or isinstance(error, TimedOut):
            self._threads.say(f"{self._url}: {error}. Trying again, for a few minutes.")
        backoff = min(self._retries.first_pause * 2 ** (failures - 1), _LONGEST_PAUSE)
        self._threads.pause(max(backoff, error.retry_after))

    def _try_once(self) -> Revision:
        held = self._revision if self._can_resume() else None
        if held and self._size == held.size and self._required:
            self._pieced = True
            return held
        start, validator = (self._size, held.validator) if held else (0, None)
        with open_url(self._url, start, validator, self._retries.timeout, self._verify_ssl) as body:
            first = next(body.blocks, b"")
            is_page = body.start == 0 and is_web_page(first)
            if is_page and start and not self._holds_a_page():
                # A sign-in page or an outage notice must not cost the gigabytes that are already here.
                raise Refused(f"an HTML page in place of the bytes from {start:,} on")
            if body.start == 0:
                self._start_over()
                self._revision = body.revision
                disk.write_json(self._part.note, asdict(body.revision))
            elif held and (body.start, body.revision.size, body.revision.validator) == (start, held.size, validator):
                self._pieced = True
            else:
                self._start_over()
                raise Interrupted("the server sent a part that does not fit the bytes before it")
            self._receive(itertools.chain([first], body.blocks), body.revision.size)
        assert self._revision
        announced = self._revision.size
        if announced is not None and self._size > announced:
            self._start_over()
            raise Interrupted("the server sent more than it announced")
        due = self._required.size if self._required and not (body.end_is_marked or is_page) else announced
        if due is not None and self._size < due:
            raise Interrupted("the connection was cut")
        return self._revision

    def _holds_a_page(self) -> bool:
        with open(self._part.data, "rb") as file:
            return is_web_page(file.read(MIB))

    def _receive(self, blocks: Iterable[bytes], announced: int | None) -> None:
        since, size_then, required = time.monotonic(), self._size, self._required
        # A small file of the wrong size is read anyway, so that the error can say whether it is a web page.
        if required and announced is not None and announced != required.size and announced > MIB:
            self._start_over()
            raise Refused(f"a file of {announced:,} bytes. If it has changed for good, --skip-checksums accepts it")
        with open(self._part.data, "ab") as file:
            for block in blocks:
                file.write(block)
                file.flush()
                self._count(block)
                if required and self._size > required.size + MIB:
                    self._start_over()
                    raise Refused(f"more than {required.size + MIB:,} bytes")
                if self._size >= size_then + _TRICKLE:
                    since, size_then = time.monotonic(), self._size
                elif time.monotonic() - since > self._retries.timeout:
                    raise TimedOut(f"the server sent under {_TRICKLE} bytes in {self._retries.timeout:g} s")

    def _count(self, block: bytes) -> None:
        self._threads.check()
        self._digest.update(block)
        self._size += len(block)
        announced = self._revision.size if self._revision else None
        total = self._required.size if self._required else announced
        self._threads.downloading.set(self._url, self._size, total)
