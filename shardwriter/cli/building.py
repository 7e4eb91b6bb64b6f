"""What the commands that build a dataset share: their options, their output and their exit status."""

import dataclasses
import json
import signal
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

import click

from shardwriter.errors import LockedError, ShardwriterError, UsageError
from shardwriter.options import Options, flag_of
from shardwriter.result import Result
from shardwriter.terminal import printable_lines, write_to_stderr

Command = TypeVar("Command", bound=Callable[..., Any])


class _Stopped(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def flags_for(declared: Any, names: Collection[str] | None = None) -> Callable[[Command], Command]:
    """Adds a flag for each of these fields of a dataclass of options, or for all."""

    def decorate(command: Command) -> Command:
        for field in reversed(dataclasses.fields(declared)):
            if names is None or field.name in names:
                flag = flag_of(field)
                if field.default is True:
                    flag += f"/--no-{flag[2:]}"
                command = click.option(flag, field.name, **_settings(field))(command)
        return command

    return decorate


def build_options(names: Collection[str] | None = None) -> Callable[[Command], Command]:
    """Adds --json, and a flag for each of these `Options`, or for all."""
    as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
    return lambda command: flags_for(Options, names)(as_json(command))


def _settings(option: "dataclasses.Field[Any]") -> dict[str, Any]:
    kind, settings = option.metadata["kind"], {"help": option.metadata["help"], "metavar": option.metadata["metavar"]}
    if kind is bool:
        return settings | {"is_flag": True, "default": option.default}
    if kind is list:
        return settings | {"multiple": True, "callback": lambda context, option, values: values or None}
    if isinstance(kind, tuple):
        return settings | {"type": click.Choice(kind)}
    return settings | {"type": str if kind is Path else kind, "metavar": settings["metavar"] or _METAVARS[kind]}


_METAVARS = {Path: "DIR", int: "N"}


def exit_status(error: ShardwriterError) -> int:
    return 2 if isinstance(error, UsageError) else 75 if isinstance(error, LockedError) else 1


def show_error(error: ShardwriterError) -> None:
    write_to_stderr(printable_lines(f"{error.details.rstrip()}\nError: {error}".lstrip("\n")) + "\n")


def run_builds(builds: Iterable[Callable[[], Result]], as_json: bool) -> None:
    """Run each build in turn, up to the first that fails, and exit."""

    def stop(number: int, frame: FrameType | None) -> None:
        signal.signal(number, signal.SIG_IGN)  # A second one must not cut short the ending of the workers.
        raise _Stopped(number)

    results: list[Result] = []
    status, failure = 0, None
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        for build in builds:
            result = build()
            results += [result, *result.other_configs]
    except ShardwriterError as error:
        status, failure = exit_status(error), error
    except _Stopped as stopped:
        text = f"Stopped by {signal.Signals(stopped.number).name}. Run the same command again to go on."
        status, failure = 128 + stopped.number, ShardwriterError(text)
    if failure:
        show_error(failure)
    if as_json:
        datasets = [{k: v for k, v in dataclasses.asdict(each).items() if k != "other_configs"} for each in results]
        fault = failure and {"type": type(failure).__name__, "message": str(failure), "details": failure.details}
        click.echo(json.dumps({"ok": not failure, "datasets": datasets, "error": fault}, default=str))
    sys.exit(status)
