"""The caller's side of a build: start its process, show what it reports, and leave nothing of it running."""

import contextlib
import dataclasses
import functools
import os
import time
from multiprocessing.connection import wait
from typing import Any, cast

from shardwriter.changes.randomness import saved_globals
from shardwriter.engine.factory import BuilderFactory
from shardwriter.engine.signals import NotPublished, RefusedExample, Restart, Shortcut
from shardwriter.errors import BuildError, ShardwriterError
from shardwriter.events import Failed, Message, Working
from shardwriter.options import Options
from shardwriter.preparation.display import Display
from shardwriter.preparation.process import Finished, run_build
from shardwriter.preparation.summary import summarise
from shardwriter.result import Result
from shardwriter.runtime.budget import Budget, Meter
from shardwriter.runtime.child import Child
from shardwriter.runtime.descriptors import reserve_standard_descriptors
from shardwriter.runtime.flusher import Flusher
from shardwriter.runtime.forking import fork_hazard, pickle_for_fresh_process
from shardwriter.units import format_size

_MAX_RESTARTS = 12


def supervise(factory: BuilderFactory, options: Options) -> Result:
    """Build one dataset or, with `all_configs`, each of its configs in turn."""
    reserve_standard_descriptors()
    first = _build_one(factory, options)
    others = [dataclasses.replace(options, all_configs=False, config=name) for name in first.config_names[1:]]
    return dataclasses.replace(first.result, other_configs=[_build_one(factory, each).result for each in others])


def _build_one(factory: BuilderFactory, options: Options) -> Finished:
    began = time.monotonic()
    budget = Budget.here(options.memory, options.workers)
    with contextlib.closing(Display(quiet=options.quiet, verbose=options.verbose)) as display:
        shortcuts = Shortcut.ALL
        outcome = _Attempt(factory, options, budget, display, shortcuts).run()
        for _ in range(_MAX_RESTARTS):
            if isinstance(outcome, Failed) and isinstance(restart := outcome.error, Restart):
                is_routine = restart.wider_type or restart.without is Shortcut.REUSE
                display.show(Message(str(restart), warning=not is_routine))
                shortcuts &= ~restart.without
                factory = factory.widened(restart.wider_type) if restart.wider_type else factory
                # The new process loads the code anew, so it keeps this one's work only if that code is the same.
                options = dataclasses.replace(options, resume="auto") if options.resume == "never" else options
                outcome = _Attempt(factory, options, budget, display, shortcuts).run()
        if isinstance(outcome, Failed):
            raise _public(outcome.error)
        seconds, warnings, peak = time.monotonic() - began, display.warnings, display.peak_memory
        result = dataclasses.replace(outcome.result, seconds=seconds, warnings=warnings, peak_memory=peak)
        display.say(summarise(result))
    return Finished(result, outcome.config_names)


def _public(error: BaseException) -> ShardwriterError:
    if isinstance(error, Restart):
        return BuildError(f"{error} This keeps happening, so the disk or the builder may be at fault.")
    if isinstance(error, ShardwriterError) and not isinstance(error, RefusedExample | NotPublished):
        return error
    return BuildError(str(error), getattr(error, "details", ""))


class _Attempt:
    def __init__(
        self, factory: BuilderFactory, options: Options, budget: Budget, display: Display, shortcuts: Shortcut
    ) -> None:
        self._main = functools.partial(run_build, factory, options, budget, shortcuts, saved_globals())
        self._budget = budget
        self._display = display

    def run(self) -> Finished | Failed:
        with contextlib.ExitStack() as stack:
            output, theirs = os.pipe()
            stack.callback(os.close, output)
            os.set_blocking(output, False)
            try:
                child = self._start(theirs)
            finally:
                os.close(theirs)
            flushers = stack.enter_context(contextlib.ExitStack())
            stack.callback(child.kill)
            try:
                return self._follow(child, output, flushers)
            finally:
                self._relay(output)

    def _start(self, output: int) -> Child:
        if hazard := fork_hazard():
            try:
                return Child.spawn(pickle_for_fresh_process(self._main), output)
            except Exception as error:
                text = f"{hazard} has already run here, but the work cannot be sent to a fresh process ({error})."
                self._display.show(Message(f"{text} It is forked instead, and will stall if it uses {hazard}.", True))
        return Child.fork(self._main, output)

    def _follow(self, child: Child, output: int, flushers: contextlib.ExitStack) -> Finished | Failed:
        meter, channel = Meter(self._budget, child.pid), cast(Any, child.channel)
        sources = [channel, output]
        while True:
            ready = wait(sources, max(0.0, min(meter.due - time.monotonic(), 0.25)))
            if output in ready and not self._relay(output):
                sources.remove(output)
            if channel in ready:
                try:
                    event = channel.receive()
                except EOFError:
                    return self._died(child)
                if isinstance(event, Finished | Failed):
                    return event
                if isinstance(event, Working):
                    for folder in event.folders:
                        flushers.enter_context(Flusher(folder).running())
                self._display.show(event)
            elif child.ending() and not wait([channel], 0):
                return self._died(child)
            if time.monotonic() >= meter.due:
                meter.sample()
                self._display.tick(meter.used)
                if failure := self._check_builder_size(meter, child.pid):
                    return failure

    def _relay(self, output: int) -> bool:
        """Show what the builder has printed. False once the pipe has closed."""
        with contextlib.suppress(BlockingIOError):
            for _ in range(16):
                if not (data := os.read(output, 1 << 16)):
                    return False
                self._display.relay(data)
        return True

    def _check_builder_size(self, meter: Meter, pid: int) -> Failed | None:
        """The pool sees to its workers. What the build process holds, nothing can shrink."""
        budget = self._budget
        held = sum(meter.footprints[each].shared_out for each in (pid, budget.caller)) - budget.exempt
        if not budget.strict or held <= budget.limit:
            return None
        return Failed(
            BuildError(
                f"The builder alone holds {format_size(held)} and may need more, which is over the budget of "
                f"{format_size(budget.limit)}. That is its own data and imports (TensorFlow takes about 600 MiB). "
                "Raise --memory."
            )
        )

    def _died(self, child: Child) -> Failed:
        time.sleep(0.05)  # Its socket closes a moment before its status is known.
        text = (
            f"The build process {child.kill()}. SIGKILL mostly means that the machine ran out of memory. "
            "Finished work is kept for the next run."
        )
        return Failed(BuildError(text, self._display.unshown_output()))
