"""What is done about work that gives nothing: a warning after a while, and with --task-timeout an error."""

from collections.abc import Callable

from shardwriter.errors import BuildError
from shardwriter.events import Message

STALL_SECONDS = 120.0


def judge_stall(
    seconds: float, timeout: float | None, was_reported: bool, describe: Callable[[], tuple[str, str]]
) -> BuildError | Message | None:
    """Decide whether silent work has timed out, or should be reported.

    `describe` gives the work's name and its stack.
    """
    if timeout and seconds > timeout:
        subject, stack = describe()
        return BuildError(f"{subject} gave nothing for {timeout:g} s, which is the --task-timeout.", stack)
    if seconds > STALL_SECONDS and not was_reported:
        subject, stack = describe()
        text = f"{subject} has given nothing for {seconds:.0f} s. --task-timeout would end it."
        return Message(f"{text}\n{stack}", warning=True)
    return None
