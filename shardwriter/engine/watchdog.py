"""A thread that watches a plain generator: it shows progress within a batch, and reports or ends a stall."""

import contextlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator

from shardwriter.engine.context import BuildContext, ProgressTracker
from shardwriter.engine.faults import is_ours
from shardwriter.errors import BuildError
from shardwriter.events import Failed
from shardwriter.runtime.stalls import judge_stall

_SECONDS_BETWEEN_LOOKS = 0.5


class Watchdog:
    def __init__(
        self, subject: str, yielded: Callable[[], int], progress: ProgressTracker, build: BuildContext
    ) -> None:
        self._subject = subject
        self._yielded = yielded
        self._progress = progress
        self._build = build
        self._watched = threading.get_ident()
        self._waiting_since: float | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        stopping = threading.Event()
        thread = threading.Thread(target=self._watch, args=(stopping,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Time a wait for the generator.

        Only the time spent inside the generator counts. No fork happens in it, so the thread may then report.
        """
        self._waiting_since = time.monotonic()
        try:
            yield
        finally:
            self._waiting_since = None

    def _watch(self, stopping: threading.Event) -> None:
        count, counted_at, warned_at = 0, 0.0, -1
        while not stopping.wait(_SECONDS_BETWEEN_LOOKS):
            if (since := self._waiting_since) is None:
                continue
            if count != self._yielded():
                count, counted_at = self._yielded(), time.monotonic()
                self._progress.show(examples=count)
            seconds, timeout = time.monotonic() - max(since, counted_at), self._build.options.task_timeout
            verdict = judge_stall(seconds, timeout, warned_at == count, self._describe)
            if isinstance(verdict, BuildError):
                self._build.report(Failed(verdict))
                os._exit(1)  # Nothing else gets a thread out of a blocking call.
            if verdict:
                warned_at = count
                self._build.report(verdict)

    def _describe(self) -> tuple[str, str]:
        return f"{self._subject}, after {self._yielded():,} examples,", self._stack()

    def _stack(self) -> str:
        frames = traceback.extract_stack(sys._current_frames()[self._watched])
        last_of_ours = max(at for at, frame in enumerate(frames) if is_ours(frame.filename))
        return "".join(traceback.format_list(frames[last_of_ours + 1 :] or frames[-5:]))
