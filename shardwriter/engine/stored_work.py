"""Which stored work still holds: an interrupted run's checkpoints, and the last build's records."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shardwriter.changes import samples
from shardwriter.changes.dependencies import Prober
from shardwriter.changes.observations import NO_REASON_TO_START_OVER
from shardwriter.engine.checkpoints import Checkpoint, StageJournal
from shardwriter.engine.clock import CHECKING
from shardwriter.engine.context import BuildContext
from shardwriter.engine.job_log import read_log
from shardwriter.engine.last_build import LastBuild
from shardwriter.engine.task_run import TaskContext
from shardwriter.engine.task_samples import rerun_samples, stored_samples
from shardwriter.errors import DamageError
from shardwriter.events import Message
from shardwriter.runtime.executor import Job, Lost, Setup, Worker, run_all
from shardwriter.sort.buckets import SortedRun, is_sound


def keep_what_holds(build: BuildContext, stage: StageJournal, setup: Setup) -> None:
    if not stage:
        return
    context: TaskContext = setup.inherited
    tasks, prober = context.tasks, Prober(context.plan.scope.ours)
    kept: dict[int, int] = {}  # start and stop
    stored: dict[int, str] = {}
    skipped = end = total = 0
    reason = None
    for checkpoint in stage.in_order():
        total += checkpoint.stop - checkpoint.start
        skips_hold = build.skips.would_repeat(checkpoint.skips, checkpoint.skipped_under, skipped)
        in_reach = checkpoint.identity and end <= checkpoint.start and checkpoint.stop <= len(tasks)
        in_reach = in_reach and checkpoint.copied_from in (None, build.published_build)  # It refers to those files.
        if skips_hold and in_reach and context.identity_of(checkpoint.start, checkpoint.stop) == checkpoint.identity:
            try:
                log = read_log(stage.folder, checkpoint.log)
            except DamageError:
                continue
            shared = next(prober.changes(log.shared, NO_REASON_TO_START_OVER), None)
            reason = reason or (shared and f"{shared} since the last run")
            if not (shared or (checkpoint.skips and next(prober.changes(log.named), None))):
                kept[checkpoint.start] = end = checkpoint.stop
                stored |= dict(checkpoint.samples[:1])
                skipped += len(checkpoint.skips)
    if build.options.resume == "auto" and (reason := reason or _sample_differs(build, setup, stored)):
        build.report(Message(f"{stage.name}: starting over, since {reason}. --resume always would have kept its work."))
        stage.clear()
        return
    done = sum(stop - start for start, stop in kept.items())
    if done < total:
        build.report(
            Message(f"{stage.name}: {total - done:,} finished tasks run again, as their inputs may have changed.")
        )
    if not (stage.consumed and done == total == len(tasks)):
        keep_sound(build, stage, lambda checkpoint: checkpoint.start in kept)
    if done := sum(checkpoint.stop - checkpoint.start for checkpoint in stage.in_order()):
        build.report(Message(f"{stage.name}: resuming, with {done:,} of {len(tasks):,} tasks done."))


def keep_sound(build: BuildContext, stage: StageJournal, is_wanted: Callable[[Checkpoint], bool]) -> None:
    """Forget the checkpoints that are not wanted, and those whose buckets fail their checksums."""
    jobs = (
        Job(_check, (stage.folder, checkpoint.start, checkpoint.runs), lambda _: CHECKING)
        for checkpoint in filter(is_wanted, stage.in_order())
    )
    with build.clock.stage(CHECKING):
        verdicts = run_all(build.executor(Setup()), jobs)
    if damaged := set(verdicts) - {None}:
        text = f"{stage.name}: {len(damaged):,} of {len(verdicts):,} stored pieces are damaged or gone"
        build.report(Message(f"{text}, and are done again."))
    stage.keep_only(lambda checkpoint: is_wanted(checkpoint) and checkpoint.start not in damaged)


def _check(worker: Worker, folder: Path, start: int, runs: list[SortedRun]) -> int | None:
    return None if all(is_sound(folder, run) for run in runs) else start


def checked_last_build(build: BuildContext, last_build: LastBuild, setup: Setup) -> LastBuild | None:
    """Return the last build if a sample of the records to be copied is what their tasks give now, and else None."""
    if not build.checks_samples:
        return last_build
    stored: dict[int, str] | None = run_apart(build, setup, stored_samples, last_build)
    digests = run_apart(build, setup, rerun_samples, list(stored)) if stored else None
    if stored and digests and digests == list(stored.values())[: len(digests)]:
        return last_build
    build.report(Message("Every input is run, since a sample does not show that the stored records still hold."))
    return None


def _sample_differs(build: BuildContext, setup: Setup, stored: dict[int, str]) -> str | None:
    """Inputs that differ even from themselves, as by a time of day, would do so within one build too."""
    if not (build.checks_samples and stored):
        return None
    numbers = list(stored)
    tasks = [numbers[at] for at in samples.spread(len(numbers))]
    now = zip(tasks, run_apart(build, setup, rerun_samples, tasks) or (), strict=False)
    if not (differing := {task: digest for task, digest in now if digest not in (None, stored[task])}):
        return None
    time.sleep(1)  # A time of day in the examples then shows.
    again = run_apart(build, setup, rerun_samples, list(differing)) or []
    if again != list(differing.values())[: len(again)]:
        return None
    return f"{setup.inherited.tasks.describe(next(iter(differing)))} now gives other examples"


def run_apart(build: BuildContext, setup: Setup, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a function on a worker of its own, so that the workers for the tasks start as they would have.

    None if it is lost.
    """
    jobs, answers = [Job(function, arguments, setup.inherited.tasks.describe)], []
    with build.clock.stage(CHECKING):
        executor = build.executor(setup, timeout=build.options.task_timeout)
        executor.run(lambda: jobs.pop() if jobs else None, lambda _, answer: answers.append(answer))
    return None if isinstance(answers[0], Lost) else answers[0]
