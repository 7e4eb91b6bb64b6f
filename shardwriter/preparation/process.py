"""The build's own process. The builder runs here, so the caller's imports, logging and memory stay as they are."""

import inspect
import os
import sys
import traceback
from dataclasses import dataclass
from typing import Any

from shardwriter.changes.randomness import restore_globals
from shardwriter.engine.clock import Clock
from shardwriter.engine.factory import BuilderFactory
from shardwriter.engine.signals import FeaturesTooNarrow, Restart, Shortcut
from shardwriter.errors import BuildError
from shardwriter.events import Event, Failed, Report
from shardwriter.options import Options
from shardwriter.owners import is_users_module
from shardwriter.preparation.environment import prepare_process, seldom_collecting
from shardwriter.result import Result
from shardwriter.runtime.budget import Budget
from shardwriter.runtime.channel import Channel
from shardwriter.runtime.descriptors import unshare_open_files
from shardwriter.runtime.executor import portable


@dataclass(frozen=True)
class Finished:
    result: Result
    config_names: list[str]


def run_build(
    factory: BuilderFactory, options: Options, budget: Budget, shortcuts: Shortcut, random_state: Any, channel: Channel
) -> None:
    """Run a build in the build process, and report to the caller.

    `random_state` is the caller's, so that a seed set there holds here.
    """
    restore_globals(random_state)
    pid = os.getpid()

    def report(event: Event) -> None:
        if os.getpid() == pid:  # A fork of this process would write into the middle of our messages.
            channel.send(event)

    try:
        outcome: Finished | Failed = _build(factory, options, budget, report, shortcuts)
    except BaseException as error:
        outcome = Failed(portable(error))
    sys.stdout.flush()
    channel.send(outcome)


def _build(factory: BuilderFactory, options: Options, budget: Budget, report: Report, shortcuts: Shortcut) -> Finished:
    clock = Clock()
    unshare_open_files()

    with seldom_collecting():
        prepare_process(options)

        from shardwriter.engine.faults import blame
        from shardwriter.preparation import tfds_options
        from shardwriter.preparation.dataset import DatasetBuild

    try:
        build = DatasetBuild(factory, options, budget, clock, report, shortcuts)
        result = tfds_options.run(build, factory, options, budget.caller, report)
    except FeaturesTooNarrow:
        if (wider_type := factory.wider_type()) is None:
            raise
        raise Restart("Starting over with wider features.", wider_type=wider_type) from None
    except (Exception, SystemExit) as error:
        if isinstance(error, OSError) and error.filename and not _is_in_users_code(error):
            raise BuildError(f"{error.filename}: {error.strerror}. Put that right, or use another folder.") from None
        blamed = blame(error, "The build")
        if options.verbose and isinstance(blamed, BuildError):
            blamed.details = blamed.details or "".join(traceback.format_exception(error))
        raise blamed from None
    return Finished(result, factory.config_names())


def _is_in_users_code(error: BaseException) -> bool:
    modules = (inspect.getmodule(frame) for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(map(is_users_module, modules))
