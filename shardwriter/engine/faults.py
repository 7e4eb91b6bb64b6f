"""Turning an exception in the user's code into an error that shows their traceback and none of ours."""

import enum
import errno
import traceback

from shardwriter.codec.faults import is_transient
from shardwriter.engine.signals import FeaturesTooNarrow
from shardwriter.errors import BuildError, DownloadError, ShardwriterError
from shardwriter.owners import OUR_FOLDER
from shardwriter.remedies import remedy_for

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
RETRY_WAITS = (0.5, 2.0, 6.0)  # in seconds, before each further try after a transient error


class Fault(enum.Enum):
    INPUT = enum.auto()  # The only kind that --skip-bad may drop.
    TRANSIENT = enum.auto()  # A disk or a network failed, and may work in a moment.
    SHARED_PIPE = enum.auto()  # A worker used a descriptor that was closed in it.
    FATAL = enum.auto()  # It would sink any input: a missing package, no memory, no room.


def is_ours(filename: str) -> bool:
    return filename.startswith((OUR_FOLDER, "<frozen importlib"))


def user_traceback(error: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = summary
    while link:
        link.stack[:] = [frame for frame in link.stack if not is_ours(frame.filename)]
        link = link.__cause__ or link.__context__
    return "".join(summary.format()) if summary.stack else ""


def blame(error: BaseException, place: str = "") -> BaseException:
    """The error to raise for one that came out of the user's code while it worked on `place`."""
    if is_out_of_room(error):
        return error
    remedy = remedy_for(error.__cause__ or error) if isinstance(error, ShardwriterError) else remedy_for(error)
    if isinstance(error, ShardwriterError):
        return type(error)(f"{error} {remedy}") if remedy and remedy not in str(error) else error
    text = f"{place} failed: {type(error).__name__}: {str(error)[:1000]}".strip()
    blamed = BuildError(f"{text}\n{remedy}") if remedy else BuildError(text, user_traceback(error))
    blamed.__cause__ = error
    return blamed


def is_out_of_room(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _NO_ROOM


def fault_of(error: BaseException) -> Fault:
    cause = error.__cause__ or error
    if isinstance(error, DownloadError | FeaturesTooNarrow) or (
        isinstance(error, ShardwriterError) and not isinstance(error, BuildError)
    ):
        return Fault.FATAL
    if is_transient(error) or is_transient(cause):
        return Fault.TRANSIENT
    if isinstance(cause, OSError) and cause.errno == errno.EBADF:
        return Fault.SHARED_PIPE
    is_fatal = isinstance(cause, ImportError | MemoryError) or is_out_of_room(cause) or remedy_for(cause)
    return Fault.FATAL if is_fatal else Fault.INPUT


def is_fault_of_input(error: BaseException) -> bool:
    return fault_of(error) is Fault.INPUT


def seconds_before_retry(error: BaseException, failures: int) -> float:
    """How long to wait after so many transient errors in a row. Raises if that was the last try."""
    if failures <= len(RETRY_WAITS):
        return RETRY_WAITS[failures - 1]
    advice = f"It was tried {failures} times. An I/O error is never skipped: run again once it has passed."
    raise BuildError(f"{error}\n{advice}", getattr(error, "details", "")) from None
