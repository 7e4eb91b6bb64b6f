"""Phase 1 for sources that can be cut up: which tasks are still to run, and in which jobs they are handed out."""

import bisect
import collections
import dataclasses
import functools
from collections.abc import Callable

from shardwriter.engine import skips
from shardwriter.engine.cache_trial import require_mere_caches
from shardwriter.engine.checkpoints import Checkpoint, StageJournal
from shardwriter.engine.context import BuildContext
from shardwriter.engine.faults import Fault, seconds_before_retry
from shardwriter.engine.job_log import JobLog, JobRecorder, LogWriter
from shardwriter.engine.last_build import LastBuild
from shardwriter.engine.map_stage import MapStage
from shardwriter.engine.signals import RunHere, Shortcut
from shardwriter.engine.stored_work import checked_last_build, keep_what_holds
from shardwriter.engine.task_run import Assignment, Failure, Outcome, TaskContext, run_tasks
from shardwriter.errors import BuildError
from shardwriter.events import Message
from shardwriter.runtime.executor import Executor, Inline, Job, Lost, Setup

_SECONDS_A_JOB = 1.0  # Long enough to hide the build process's cost for each, even with hundreds of workers.
_GROWTH = 8
_MAX_TASKS_A_JOB = 1 << 16


def run_task_stage(
    build: BuildContext,
    split: str,
    label: str,
    stage: StageJournal,
    context: TaskContext,
    describe: Callable[[], Callable[[], object]],
    last_build: LastBuild | None = None,
) -> int:
    """Leave a checkpoint in `stage` for every task, and return how many examples they yielded, bad ones too.

    `describe` is for workers that cannot inherit `context`.
    """
    try:
        if Shortcut.WORKERS not in build.shortcuts and context.tasks.users_state():
            raise RunHere("its function passes state on from one split to the next")
        setup = Setup(context, describe, runs_users_code=True)
        keep_what_holds(build, stage, setup)
        task_stage = _TaskStage(build, split, label, stage, context)
        last_build = checked_last_build(build, last_build, setup) if last_build and task_stage.gaps else None
        leaves_workers = build.has_later_split or not context.plan.encodes
        for_tasks = dataclasses.replace(setup, takes_kept_workers=True, leaves_workers=leaves_workers)
        task_stage.run(functools.partial(build.executor, for_tasks, timeout=build.options.task_timeout), last_build)
        require_mere_caches(build, stage, setup, task_stage.seconds_a_task)
    except RunHere as reason:
        build.report(Message(f"{split}: this runs on one core, because {reason}.", warning=True))
        stage.clear()
        build.skips.forget(stage.name)
        build.has_run_tasks_here = True
        here = dataclasses.replace(context, state=lambda: None, is_build_process=True, used={})
        here.plan = dataclasses.replace(here.plan, logs_tasks=False)
        task_stage = _TaskStage(build, split, label, stage, here)
        with build.observations.paused():
            task_stage.run(lambda: Inline(here), None)
    if len(task_stage.key_kinds) > 1:
        raise BuildError("Some keys are ints and some are not, which leaves their order open. Yield one kind.")
    build.counters.update(task_stage.counters)
    return task_stage.yielded


class _TaskStage(MapStage):
    def __init__(self, build: BuildContext, split: str, label: str, stage: StageJournal, context: TaskContext) -> None:
        super().__init__(build, split, label, stage)
        self._context = context
        self._tasks = context.tasks
        self._cap = build.options.max_examples_per_split if context.plan.encodes else None
        self._log_writer = LogWriter(stage.folder)
        self._failures: collections.Counter[int] = collections.Counter()
        self._waits: dict[int, float] = {}
        self._last_build: LastBuild | None = None
        self._running = 0
        self._tasks_a_job = 1
        self.seconds_a_task = 0.0
        self.gaps: list[tuple[int, int]] = []
        at = 0
        for checkpoint in stage.in_order():
            self._reopen(at, checkpoint.start)
            self._count(checkpoint)
            at = checkpoint.stop
        self._reopen(at, len(self._tasks))

    def run(self, make_executor: Callable[[], Executor], last_build: LastBuild | None) -> None:
        if self.gaps:
            self._last_build = last_build
            self._run_jobs(make_executor())
        self._progress.show(finished=True)

    def _reopen(self, start: int, stop: int) -> None:
        if start < stop:
            bisect.insort(self.gaps, (start, stop))

    def _next_job(self, executor: Executor) -> Job | None:
        wanted = None if self._cap is None else self._cap - self.yielded
        # A capped build takes the first examples by task and position, so it runs one job at a time.
        if not self.gaps or (wanted is not None and (self._running or wanted <= 0)):
            return None
        # Jobs shrink toward the end, so that the workers finish together.
        share = sum(stop - start for start, stop in self.gaps) // (2 * executor.workers)
        start, end = self.gaps.pop(0)
        stop = min(end, start + max(1, min(self._tasks_a_job, max(share, self._tasks_a_job // _GROWTH))))
        stop = min(end, stop + -stop % self._tasks.together)
        self._reopen(stop, end)
        self._running += 1
        wait = self._waits.get(start, 0.0)
        job = Assignment(
            start, stop, self._build.skips.allowance, executor.buffer_bytes, wanted, self._last_build, wait
        )
        return Job(run_tasks, (job,), self._tasks.describe, 2 * executor.buffer_bytes, start)

    def _take(self, job: Job, outcome: Outcome | Lost) -> None:
        start, stop = job.arguments[0].start, job.arguments[0].stop
        self._running -= 1
        if isinstance(outcome, Lost):
            outcome = Outcome(None, Failure(outcome.task, outcome.error, Fault.INPUT))
        if outcome.changed_builder:
            raise RunHere("its tasks change the builder's features or metadata")
        if outcome.carried_variable:
            raise RunHere(f"its function changes `{outcome.carried_variable}`, which later inputs can read")
        self._build.observations.add(outcome.shared)
        if checkpoint := outcome.checkpoint:
            self._commit(checkpoint)
            self.seconds_a_task = max(outcome.seconds, 1e-6) / (checkpoint.stop - start)
            paced = _SECONDS_A_JOB / self.seconds_a_task
            self._tasks_a_job = max(1, int(min(paced, _GROWTH * self._tasks_a_job, _MAX_TASKS_A_JOB)))
            start = checkpoint.stop
        if failure := outcome.failure:
            self._reopen(start, failure.task)
            start = failure.task if self._may_retry(failure) else self._skip_or_raise(failure)
        self._reopen(start, stop)

    def _may_retry(self, failure: Failure) -> bool:
        if failure.fault is Fault.SHARED_PIPE and not self._context.is_build_process:
            raise RunHere("its tasks use a pipe to another program, which workers can't share")
        if failure.fault is not Fault.TRANSIENT:
            return False
        self._failures[failure.task] += 1
        self._waits[failure.task] = seconds_before_retry(failure.error, self._failures[failure.task])
        self._build.report(Message(f"{failure.error} Trying it again."))
        return True

    def _skip_or_raise(self, failure: Failure) -> int:
        """The task to go on with."""
        build, task, error = self._build, failure.task, failure.error
        if not isinstance(error, BuildError):
            raise error
        fingerprint = self._context.fingerprint(task)
        if not (failure.fault is Fault.INPUT and build.skips.allowance):
            build.work.note_suspects([path for _, path, _ in fingerprint.files])
        if failure.fault is not Fault.INPUT:
            raise error
        entry = skips.admit(error, self._tasks.describe(task), build.skips.allowance, build.skips.limit)
        checkpoint = Checkpoint(task, task + 1, self._context.identity_of(task, task + 1), lengths=[0])
        checkpoint.skips = [entry]
        recorder = JobRecorder(task, [fingerprint], reusable=self._context.plan.logs_tasks, ints_are_text=False)
        recorder.must_rerun.add(task)
        # The task runs again in any later build. If another has used what this one read, that one's log says so.
        log = JobLog(recorder.part(task + 1), [*fingerprint.files, *failure.used], [], {})
        checkpoint.log = self._log_writer.write(log)
        checkpoint.is_logged = log.part is not None
        self._commit(checkpoint)
        return task + 1

    def _commit(self, checkpoint: Checkpoint) -> None:
        # What tasks do to the builder in its own process is in no checkpoint, and a capped task is cut short.
        if self._context.is_build_process or self._cap is not None:
            checkpoint.identity = None
        super()._commit(checkpoint)

    def _fraction_done(self) -> float:
        return self._tasks_done / len(self._tasks) if self._cap is None else min(self.yielded / self._cap, 1)

    def _count(self, checkpoint: Checkpoint) -> None:
        super()._count(checkpoint)
        if checkpoint.random:
            text = (
                f"The tasks draw from shared random state ({', '.join(checkpoint.random)}). It is seeded anew for each "
                "input, so a seed repeats the build on any number of workers, but not with a plain loop's numbers. "
                "To choose the numbers, and to have rebuilds reuse records, make a generator from each input."
            )
            self._build.warn_once("random", text)
