"""One job of phase 1, in a worker: run or copy consecutive tasks, store what they give, and report a checkpoint.

`run_tasks` is the job. `task_stage` hands such jobs out, in the build process.
"""

import bisect
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardwriter.changes.files import NamedFiles
from shardwriter.changes.fingerprints import Fingerprint, Fingerprinter, digest_fingerprints
from shardwriter.changes.modules import ModuleObserver
from shardwriter.changes.observer import Observer, Scope, stop_observing
from shardwriter.changes.randomness import TaskSeeding
from shardwriter.changes.samples import RecordSample, spread
from shardwriter.changes.task_state import StateReport, TaskState
from shardwriter.codec.encoder import Encoded, Encoder
from shardwriter.codec.faults import is_transient
from shardwriter.engine import keys, skips
from shardwriter.engine.checkpoints import Checkpoint
from shardwriter.engine.factory import BuilderFactory
from shardwriter.engine.faults import Fault, blame, fault_of
from shardwriter.engine.job_log import JobLog, JobRecorder, LogWriter
from shardwriter.engine.keys import POSITION_BITS
from shardwriter.engine.last_build import LastBuild
from shardwriter.engine.reuse import PlacedRecords, Reuser
from shardwriter.engine.source import EncodedBatch, Pair, Tasks
from shardwriter.errors import BuildError
from shardwriter.format.frames import Frames
from shardwriter.format.recipe import Dependency
from shardwriter.format.references import Record, record_size
from shardwriter.options import Options
from shardwriter.runtime.executor import CAREFUL, HEARTBEAT, SETTING_UP, TASK, WRAP_UP, Worker, portable
from shardwriter.sort.buckets import BucketWriter
from shardwriter.sort.orders import HashOrder, Keys, Order

_LONGEST_SECONDS = 5.0  # A job then hands in what it has, so that a fault costs little.
_MAX_ENCODED_AT_ONCE = 4 << 20
_LARGE_BATCH = 1024
_LARGE_BUFFER = 256 << 10


@dataclass(frozen=True)
class StagePlan:
    """How a stage's tasks are run and their records stored. A worker that is started afresh gets it by pickle."""

    name: str
    folder: Path
    order: Order
    scope: Scope
    random_states: dict[str, str]
    by_position: bool = False  # Keys are ignored.
    encodes: bool = True  # False for a spill, whose tasks yield bytes.
    keeps_lengths: bool = False
    logs_tasks: bool = False  # for the next build to reuse
    references: bool = False
    key_field: str | None = None  # Its stored values are the keys. In an unshuffled split they only tell repeats.


@dataclass
class TaskContext:
    tasks: Tasks
    plan: StagePlan
    factory: BuilderFactory
    builder: Any
    options: Options
    state: Callable[[], str | None]  # of what a task might change in the builder, where a worker must not
    # The build process has observers already. There, tasks draw from its random generators in turn.
    is_build_process: bool = False
    # By task: what it used that its input does not name. That is kept if its job is dropped, since a cache may hold it.
    used: dict[int, list[Dependency]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.first_state = self.state()
        self.read_to_set_up: list[Dependency] = []
        self.modules = ModuleObserver() if self.factory.runs_users_code else None
        self.seeding: TaskSeeding | None = None
        self.task_state: TaskState | None = None
        self._is_started = False

    def start(self, worker: Worker, buffer_bytes: int) -> None:
        """Called in the worker before each job, and does its work once."""
        if self._is_started:
            return
        self._is_started = True
        self.writer = BucketWriter(self.plan.folder, self.plan.order, buffer_bytes)
        self.log_writer = LogWriter(self.plan.folder)
        self.observer = Observer(self.plan.scope)
        stop_observing()
        if self.factory.runs_users_code:
            self.observer.start()
        worker.flags[HEARTBEAT] = SETTING_UP
        try:
            self.tasks.set_up()
        except (Exception, SystemExit) as error:
            raise blame(error, "Setting a worker up") from None
        self.read_to_set_up = self.observer.take()
        if self.factory.runs_users_code and not self.is_build_process:
            state = self.tasks.users_state()
            roots = [*state.items(), ("the source", self.tasks), ("self", self.builder)]
            self.seeding = TaskSeeding(roots, self.plan.random_states, f"{self.builder.name} {self.plan.name}")
            self.task_state = TaskState(state) if state else None
        worker.flags[HEARTBEAT] = 0

    def fingerprint(self, task: int) -> Fingerprint:
        return self._fingerprinter.of_task(self.tasks.identity, task)

    def identity_of(self, start: int, stop: int) -> str | None:
        return digest_fingerprints(map(self.fingerprint, range(start, stop)))

    def note_use(self, task: int, fingerprint: Fingerprint) -> list[Dependency]:
        """Lay what was seen since the last call to this task, and return all that it has used."""
        used = self.used.setdefault(task, [])
        first = task - task % self.tasks.together
        others = set(range(first, min(first + self.tasks.together, len(self.tasks)))) - {task}
        used += self.observer.take_unnamed(
            [*fingerprint.files, *(it for n in others for it in self.fingerprint(n).files)]
        )
        return used

    @functools.cached_property
    def _fingerprinter(self) -> Fingerprinter:
        return Fingerprinter(NamedFiles(self.plan.scope.ours, remote=self.plan.scope.looks_at_remote_files))

    @functools.cached_property
    def encoder(self) -> Encoder:
        """The features are final only once a task has yielded."""
        return Encoder(
            self.builder.info.features,
            check_images=self.options.check_images,
            references=self.plan.references,
            started_ns=self.plan.scope.started_ns,
        )

    @property
    def may_serve_again(self) -> bool:
        """A random generator that tasks drew from is left in a state that depends on which tasks ran here."""
        return self._is_started and not (self.seeding and self.seeding.moved)

    def close(self) -> None:
        try:
            self.tasks.close()
        except Exception as error:
            raise blame(error, "Closing the source") from None


@dataclass(frozen=True)
class Assignment:
    start: int
    stop: int
    allowance: int  # how many more skips the build may take
    buffer_bytes: int
    max_examples: int | None = None  # what a capped build still wants
    last_build: LastBuild | None = None
    wait_seconds: float = 0.0  # before trying again after an I/O error


@dataclass(frozen=True)
class Failure:
    task: int
    error: BaseException
    fault: Fault
    used: Sequence[Dependency] = ()  # by the task, beside what its input names


@dataclass(frozen=True)
class Outcome:
    checkpoint: Checkpoint | None  # for the tasks that were finished, if any
    failure: Failure | None
    seconds: float = 0.0
    shared: list[Dependency] = field(default_factory=list)  # newly loaded code, and what was read to set up
    changed_builder: bool = False
    carried_variable: str | None = None  # that a later input would read


def run_tasks(worker: Worker, job: Assignment) -> Outcome:
    context: TaskContext = worker.context
    context.start(worker, job.buffer_bytes)
    time.sleep(job.wait_seconds)
    began = time.monotonic()
    fingerprints = _fingerprints(worker, job.start, job.stop)  # Taken first, since a task may change its input.
    while True:
        run = _TaskRun(worker, job, fingerprints)
        stop = run.run()
        if not (context.seeding and context.seeding.needs_rerun()):
            break
        context.writer.finish()  # No checkpoint names these records.
    context.tasks.after_job()
    state = context.task_state.report() if context.task_state else StateReport()
    checkpoint = run.checkpoint(stop, state) if stop > job.start else None
    shared, context.read_to_set_up = context.read_to_set_up, []
    shared += context.modules.look() if context.modules else []
    changed_builder = context.state() != context.first_state
    return Outcome(checkpoint, run.failure, time.monotonic() - began, shared, changed_builder, state.carried)


def _fingerprints(worker: Worker, start: int, stop: int) -> list[Fingerprint]:
    """Getting an input may itself run the user's code, as with a PyTorch dataset."""
    context: TaskContext = worker.context
    fingerprints = []
    for task in range(start, stop):
        worker.flags[TASK] = task
        fingerprints.append(context.fingerprint(task))
        if context.observer.seen:
            context.note_use(task, fingerprints[-1])
    worker.flags[TASK] = start
    return fingerprints


class _TaskRun:
    """The pairs of many tasks pass through the encoder as one stream, so that small tasks cost little each."""

    def __init__(self, worker: Worker, job: Assignment, fingerprints: Sequence[Fingerprint]) -> None:
        self._context: TaskContext = worker.context
        self._flags = worker.flags
        self._job = job
        self._fingerprints = fingerprints
        self._chunk_bytes = min(job.buffer_bytes // 2, _MAX_ENCODED_AT_ONCE)
        plan, last = self._context.plan, job.last_build
        self._reuser = last and Reuser(last, job.start, fingerprints, self._chunk_bytes, plan.references)
        is_hashed = isinstance(plan.order, HashOrder)
        self._recorder = JobRecorder(job.start, fingerprints, reusable=plan.logs_tasks, ints_are_text=is_hashed)
        sampled = (job.start, *spread(len(self._context.tasks))) if self._context.factory.runs_users_code else ()
        self._samples = {task: RecordSample() for task in sampled if job.start <= task < job.stop}
        self._positions: list[int] = []  # of the pairs on their way through the encoder
        self._skips: list[tuple[int, skips.Skipped]] = []
        self._reused: list[tuple[int, int]] = []  # runs of tasks
        self._key_kinds: set[str] = set()
        self._wanted = job.max_examples
        self._refused_to_skip = False
        self._next_task = job.start
        self._is_over = False
        self.failure: Failure | None = None

    def run(self) -> int:
        """The number of the first task that is not done."""
        options, deadline = self._context.options, time.monotonic() + _LONGEST_SECONDS
        # What is dropped for a timeout must be the very input that caused it.
        careful = self._flags[CAREFUL] or (options.skip_bad and options.task_timeout)
        # In the build process, tasks carry state on. So none may run ahead of one that fails, and then run again.
        careful = careful or (options.skip_bad and self._context.is_build_process)
        reuser, numbers = self._reuser, range(self._job.start, self._job.stop)
        self._context.tasks.note_copied(lambda number: bool(reuser and number in numbers and reuser.has(number)))
        self._context.tasks.before_job(number for number in numbers if not (reuser and reuser.has(number)))
        try:
            while self._next_task < self._job.stop and not self._is_over:
                self._store(self._items(self._next_task + 1 if careful else self._job.stop, deadline))
        except OSError as error:  # From a file that an example names.
            if not is_transient(error):
                raise
            self._fail(self._positions[0] >> POSITION_BITS if self._positions else self._next_task, error)
        if self.failure:
            return self.failure.task if self._context.writer.take_back(self.failure.task) else self._job.start
        return self._next_task

    def checkpoint(self, stop: int, state: StateReport) -> Checkpoint:
        context, start, recorder = self._context, self._job.start, self._recorder
        identity = digest_fingerprints(self._fingerprints[: stop - start])
        checkpoint = Checkpoint(start, stop, identity, context.writer.finish(), key_kinds=sorted(self._key_kinds))
        checkpoint.skips = [entry for task, entry in sorted(self._skips, key=lambda each: each[0]) if task < stop]
        checkpoint.reused = sum(context.tasks.count_inputs(a, min(b, stop)) for a, b in self._reused if a < stop)
        if self._reused and self._reuser and self._job.last_build:
            checkpoint.copied_from, checkpoint.in_place = self._job.last_build.build, self._reuser.in_place(stop)
        checkpoint.samples = [(task, each.digest) for task, each in self._samples.items() if task < stop]
        for task, counted in recorder.counters.items():
            if task < stop:
                for name, value in counted.items():
                    checkpoint.counters[name] = checkpoint.counters.get(name, 0) + value
        if context.plan.keeps_lengths:
            checkpoint.lengths = [recorder.lengths[task] for task in range(start, stop)]
        checkpoint.random = sorted(context.seeding.drawn_from) if context.seeding else []
        checkpoint.caches, checkpoint.unwatched, checkpoint.writers = state.caches, state.unwatched, state.writers
        named = list(dict.fromkeys(file for each in self._fingerprints[: stop - start] for file in each.files))
        checkpoint.names_files = bool(named)
        done = [task for task in context.used if not stop <= task < self._job.stop]
        shared = list(dict.fromkeys(each for task in done for each in context.used.pop(task)))
        log = JobLog(
            recorder.part(stop),
            [] if context.factory.digests_named_files else named,
            shared,
            state.entries,
            recorder.keyed(stop),
        )
        checkpoint.log, checkpoint.is_logged = context.log_writer.write(log), log.part is not None
        return checkpoint

    def _items(self, stop: int, deadline: float) -> Iterator[Any]:
        """Pairs, and `PlacedRecords`."""
        context, flags, note, reuser = self._context, self._flags, self._positions.append, self._reuser
        tasks, observer, seeding, state = context.tasks, context.observer, context.seeding, context.task_state
        while (number := self._next_task) < stop:
            flags[TASK] = number
            if reuser and reuser.has(number):
                yield from self._copy(reuser, number, stop)
            else:
                if seeding and seeding.moved:
                    seeding.seed_for(number)
                position = number << POSITION_BITS
                try:
                    items = tasks.pairs(number, self._skip)
                    for item in items if self._wanted is None else self._capped(items):
                        flags[HEARTBEAT] += 1
                        if type(item) is EncodedBatch:
                            position += len(item.keys)
                            yield PlacedRecords(item.keys, item.records, range(position - len(item.keys), position))
                        else:
                            note(position)
                            position += 1
                            yield item
                except (Exception, SystemExit) as error:
                    self._fail(number, error)
                    return
                if observer.seen:
                    self._note_use(number)
                if state and state.is_polled:
                    state.poll(number)
                if counted := tasks.take_counters():
                    self._recorder.counters[number] = counted
                self._next_task = number + 1
            if flags[WRAP_UP] or self._wanted == 0 or time.monotonic() > deadline:
                self._is_over = True
                return

    def _capped(self, items: Any) -> Iterator[Any]:
        assert self._wanted is not None
        for item in items:
            if type(item) is EncodedBatch:
                item = EncodedBatch(item.keys[: self._wanted], item.records[: self._wanted])
            self._wanted -= len(item.keys) if type(item) is EncodedBatch else 1
            yield item
            if not self._wanted:
                return

    def _copy(self, reuser: Reuser, first: int, stop: int) -> Iterator[PlacedRecords]:
        copied = yield from reuser.copy(first, stop)
        for number, details in enumerate(copied, first):
            if details.counters:
                self._recorder.counters[number] = details.counters
        self._next_task = first + len(copied)
        self._reused.append((first, self._next_task))

    def _note_use(self, task: int) -> list[Dependency]:
        return self._context.note_use(task, self._fingerprints[task - self._job.start])

    def _store(self, items: Iterator[Any]) -> None:
        for kind, group in itertools.groupby(items, type):
            if kind is PlacedRecords:
                while not self.failure and (placed := _gather(group, self._chunk_bytes)).positions:
                    self._add(*placed)
            else:
                take = self._context.encoder.encode_pairs if self._context.plan.encodes else _take_records
                while not self.failure and (encoded := take(group, self._chunk_bytes)):
                    self._add_encoded(encoded)
            if self.failure:
                return

    def _fail(self, task: int, error: BaseException) -> None:
        blamed = blame(error, self._context.tasks.describe(task))
        fault = Fault.FATAL if self._refused_to_skip else fault_of(blamed)
        self.failure = Failure(task, portable(blamed), fault, self._note_use(task))
        self._is_over = True
        self._context.tasks.take_counters()

    def _skip(self, error: BuildError, task: int | None = None) -> None:
        context, task = self._context, self._next_task if task is None else task
        if fault_of(error) is not Fault.INPUT:
            raise error
        room = self._job.allowance - len(self._skips)
        self._refused_to_skip = room <= 0
        self._skips.append((task, skips.admit(error, context.tasks.describe(task), room, context.options.skip_bad)))
        self._recorder.must_rerun.add(task)

    def _add_encoded(self, encoded: Encoded) -> None:
        given, positions = encoded.keys, self._positions[: len(encoded.keys)]
        del self._positions[: len(given)]
        for at, bad in encoded.bad.items():
            task = positions[at] >> POSITION_BITS
            try:
                if not self.failure or task < self.failure.task:
                    self._skip(skips.refusal(given[at], bad, self._context.tasks.describe(task)), task)
            except BuildError as error:
                self._fail(task, error)
        if encoded.bad or self.failure:
            end = bisect.bisect_left(positions, self.failure.task << POSITION_BITS) if self.failure else None
            kept = [at for at in range(len(positions))[:end] if at not in encoded.bad]
            given, positions = [given[at] for at in kept], [positions[at] for at in kept]
        self._add(given, encoded.records[: len(given)], positions)

    def _add(self, yielded: Sequence[Any], records: Sequence[Record], positions: Sequence[int]) -> None:
        context, plan = self._context, self._context.plan
        self._flags[HEARTBEAT] += 1
        if not len(positions):
            return
        tasks = keys.as_array(positions) >> POSITION_BITS
        first, last = int(tasks[0]), int(tasks[-1])
        for task, sample in self._samples.items():
            if first <= task <= last and not sample.is_full:
                these = slice(*tasks.searchsorted([task, task + 1]))
                sample.add(yielded[these], map(self._readable, records[these]))
        named = keys.keys_in(map(self._readable, records), plan.key_field, positions) if plan.key_field else None
        if named and isinstance(plan.order, HashOrder):
            final: Keys = named
        elif plan.by_position:
            final = list(positions)
        else:
            final, kinds = keys.sort_keys(plan.order, context.tasks.final_keys(tasks, yielded), positions)
            self._key_kinds |= kinds
        ranks = plan.order.ranks(final)
        self._recorder.add(tasks, yielded, ranks)
        if named and not isinstance(plan.order, HashOrder):
            self._recorder.note_keys(named, ranks)
        context.writer.add(final, records, tasks, ranks)

    def _readable(self, record: Record) -> Record:
        return self._job.last_build.readable(record) if self._job.last_build else record


def _gather(batches: Iterator[PlacedRecords], max_bytes: int) -> PlacedRecords:
    """Small batches are joined, since storing one has a fixed cost."""
    keys: list[Any] = []
    records: list[Record] = []
    positions: list[int] = []
    for batch in batches:
        fills_a_buffer = isinstance(batch.records, Frames) and len(batch.records.framed) >= _LARGE_BUFFER
        if (fills_a_buffer or len(batch.keys) >= _LARGE_BATCH) and not keys:
            return batch
        keys += batch.keys
        records += batch.records
        positions += batch.positions
        max_bytes -= sum(map(record_size, batch.records))
        if max_bytes <= 0 or len(keys) >= _LARGE_BATCH:
            break
    return PlacedRecords(keys, records, positions)


def _take_records(pairs: Iterator[Pair], max_bytes: int) -> Encoded | None:
    keys, records = [], []
    for key, record in pairs:
        keys.append(key)
        records.append(record)
        max_bytes -= len(key) + len(record) + 200
        if max_bytes <= 0:
            break
    return Encoded(keys, records, {}) if keys else None
