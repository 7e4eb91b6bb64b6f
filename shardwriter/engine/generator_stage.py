"""Phase 1 for a plain generator: this process runs it, and workers encode and store its batches."""

import array
import functools
import itertools
import operator
import pickle
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardwriter.changes import samples
from shardwriter.changes.digest import digest_bytes
from shardwriter.changes.observer import stop_observing
from shardwriter.codec.encoder import Encoded, Encoder
from shardwriter.codec.faults import BadExample, NeedsTensorFlow, is_transient
from shardwriter.codec.handoff import Batcher
from shardwriter.engine import keys, skips
from shardwriter.engine.builder_state import features_state
from shardwriter.engine.checkpoints import Checkpoint, StageJournal
from shardwriter.engine.clock import GENERATOR
from shardwriter.engine.context import BuildContext
from shardwriter.engine.faults import blame, seconds_before_retry
from shardwriter.engine.map_stage import MapStage
from shardwriter.engine.signals import Restart
from shardwriter.engine.source import Pair
from shardwriter.engine.stored_work import keep_sound
from shardwriter.engine.watchdog import Watchdog
from shardwriter.events import Message
from shardwriter.format.frames import Bytes
from shardwriter.runtime.executor import Executor, Job, Lost, Setup, Worker
from shardwriter.runtime.forking import fork_hazard
from shardwriter.runtime.pool import Pool
from shardwriter.sort.buckets import BucketWriter, SortedRun
from shardwriter.sort.orders import Order


@dataclass(frozen=True)
class _Stored:
    identity: str
    runs: list[SortedRun]
    bad: list[tuple[Any, BadExample]]
    features: str  # The state of those that refused the bad ones.
    samples: list[tuple[int, str]]


class _BatchContext:
    """Each process that encodes makes its own encoder and writer."""

    def __init__(self, info: Any, folder: Path, order: Order, check_images: bool, *, inherited: bool) -> None:
        self._info = info
        self._folder = folder
        self._order = order
        self._check_images = check_images
        self._inherited = inherited

    @functools.cached_property
    def _parts(self) -> tuple[Encoder, BucketWriter]:
        if self._inherited:
            stop_observing()
        safe = not (self._inherited and fork_hazard())
        encoder = Encoder(self._info.features, check_images=self._check_images, may_use_tensorflow=safe)
        return encoder, BucketWriter(self._folder, self._order, 0)

    def store(self, payload: bytes, number: int, first: int) -> _Stored:
        encoder, writer = self._parts
        encoded = _encode_patiently(encoder, payload)
        given: list[Any] = encoded.keys
        positions: Iterable[int] = range(first, first + len(given))
        if encoded.bad:
            positions = [position for position in positions if position - first not in encoded.bad]
            given = [given[position - first] for position in positions]
        sampled = [] if number else [(samples.GENERATOR, samples.RecordSample().add(given, encoded.records).digest)]
        writer.add(keys.sort_keys(self._order, given, positions)[0], encoded.records, number)
        bad = [(encoded.keys[at], fault) for at, fault in encoded.bad.items()]
        features = features_state(self._info) if bad else ""
        return _Stored(_identity_of(payload, first), writer.finish(), bad, features, sampled)


def _identity_of(payload: Bytes, first: int) -> str:
    return f"{first} {digest_bytes(payload)}"


def _encode_patiently(encoder: Encoder, payload: bytes) -> Encoded:
    """Encoding reads the files that examples name."""
    failures = 0
    while True:
        try:
            return encoder.encode_batch(payload)
        except OSError as error:
            if not is_transient(error):
                raise
            failures += 1
            time.sleep(seconds_before_retry(blame(error, "Reading a file that an example names"), failures))


def _store_batch(worker: Worker, payload: Any, number: int, first: int) -> _Stored | None:
    try:
        stored: _Stored = worker.context.store(payload, number, first)
    except NeedsTensorFlow:
        return None
    return stored


class GeneratorStage(MapStage):
    """A resumed run replays the generator, and keeps each stored batch that comes again byte for byte."""

    def __init__(
        self, build: BuildContext, split: str, stage: StageJournal, order: Order, pairs: Iterable[Pair]
    ) -> None:
        super().__init__(build, split, f"{split}: encoding", stage)
        self._expected = operator.length_hint(pairs) or build.options.max_examples_per_split
        self._counter = itertools.count(1)
        self._pairs: Iterator[Pair] = itertools.compress(pairs, self._counter)
        context = functools.partial(_BatchContext, build.builder.info, stage.folder, order, build.options.check_images)
        self._for_workers, self._here = context(inherited=True), context(inherited=False)
        self._batcher: Batcher | None = None
        self._firsts = array.array("q", [0])  # the position of each batch's first example
        self._stored: Iterator[Checkpoint] = iter(())  # by an earlier run, and still to be compared
        self._next_stored: Checkpoint | None = None
        self._has_differed = False
        self._references = build.references and not build.cluster  # Its files may be on this machine alone.
        self._watchdog = Watchdog(f"{split}: {GENERATOR}", self._yielded, self._progress, build)

    @property
    def count(self) -> int:
        return self._firsts[-1]

    def run(self) -> None:
        build, stage = self._build, self._journal
        if stage and not stage.consumed:
            keep_sound(build, stage, lambda _: True)
        if stored := sum(checkpoint.count for checkpoint in stage.in_order()):
            build.report(
                Message(f"{self._split}: resuming. The generator is checked against {stored:,} stored examples.")
            )
        self._stored = stage.in_order()
        self._next_stored = next(self._stored, None)
        # Workers are forked from the running generator's process, so no other kind of executor will do.
        pool = Pool(
            Setup(self._for_workers),
            build.budget,
            build.store.scratch,
            build.options.task_timeout,
            build.report,
            build.kept_workers,
        )
        with self._watchdog.watching():
            self._run_jobs(pool)
        if self._next_stored:
            self._require_open_stage()
            stage.keep_only(lambda checkpoint: checkpoint.start < len(self._firsts) - 1)
        self._progress.show(finished=True)

    def describe(self, number: int) -> str:
        return f"examples {self._firsts[number] + 1:,} to {self._firsts[number + 1]:,} of the generator"

    def _yielded(self) -> int:
        return int(repr(self._counter)[len("count(") : -1]) - 1  # The only way to read it without advancing it.

    def _next_job(self, executor: Executor) -> Job | None:
        while True:
            with self._build.clock.stage(GENERATOR), self._watchdog.waiting():
                try:
                    batch = self._started_batcher().take(self._pairs)
                except (Exception, SystemExit) as error:
                    raise blame(error, f"After {self._yielded():,} examples, the generator") from None
            self._build.observations.record()
            if batch is None:
                return None
            number, first = len(self._firsts) - 1, self.count
            self._firsts.append(first + batch.count)
            if not self._reuse(number, batch.payload):
                arguments = pickle.PickleBuffer(batch.payload), number, first
                return Job(_store_batch, arguments, self.describe, 3 * batch.weight, number)

    def _started_batcher(self) -> Batcher:
        if self._batcher is None:
            started = time.time_ns()
            # The features are final only once the generator has yielded.
            first = list(itertools.islice(self._pairs, 1))
            self._pairs = itertools.chain((first.pop() for _ in range(len(first))), self._pairs)  # Not kept alive.
            self._batcher = Batcher(
                self._build.builder.info.features,
                references=self._references,
                started_ns=started,
                check_images=self._build.options.check_images,
            )
        return self._batcher

    def _reuse(self, number: int, payload: Bytes) -> bool:
        build, checkpoint = self._build, None
        if self._next_stored and self._next_stored.start == number:
            checkpoint, self._next_stored = self._next_stored, next(self._stored, None)
        if (
            checkpoint
            and checkpoint.identity == _identity_of(payload, self._firsts[number])
            and build.skips.would_repeat(checkpoint.skips, checkpoint.skipped_under)
        ):
            self._count(checkpoint)
            return True
        self._require_open_stage()
        if checkpoint and not self._has_differed:
            self._has_differed = True
            build.report(
                Message(f"{self._split}: {self.describe(number)} differ from the stored ones, and replace them.")
            )
        return False

    def _require_open_stage(self) -> None:
        if self._journal.consumed:
            self._journal.clear()
            raise Restart(f"{self._split}: starting over, since the generator no longer gives what was stored.")

    def _take(self, job: Job, stored: _Stored | Lost | None) -> None:
        build, (payload, number, first) = self._build, job.arguments
        if isinstance(stored, Lost):
            raise stored.error
        # A worker's features are as they were when it was forked, and it may not be able to use TensorFlow.
        if stored is None or (stored.bad and stored.features != features_state(build.builder.info)):
            stored = self._here.store(bytes(payload), number, first)
        checkpoint = Checkpoint(number, number + 1, stored.identity, stored.runs, samples=stored.samples)
        for error in itertools.starmap(skips.refusal, stored.bad):
            room = build.skips.allowance - len(checkpoint.skips)
            checkpoint.skips.append(skips.admit(error, "", room, build.skips.limit))
        self._commit(checkpoint)

    def _fraction_done(self) -> float | None:
        return min(self.yielded / self._expected, 1) if self._expected else None
