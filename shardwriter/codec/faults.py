"""Why an example could not be encoded."""

import errno
import re
import reprlib
import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardwriter.errors import BuildError, ShardwriterError
from shardwriter.remedies import remedy_for_module

_LONGEST_MESSAGE = 240
_TRANSIENT_ERRORS = {errno.ESTALE, errno.EIO, errno.EAGAIN, errno.EBUSY, errno.EMFILE, errno.ENFILE, errno.ENOMEM}
_TRANSIENT_ERRORS |= {errno.ENOTCONN, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH}
# An address differs from run to run, and a reason can be part of a payload that must not.
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


@dataclass(frozen=True)
class BadExample:
    """Why an example can't be encoded. `field` is a path like "objects/bbox", or "" for the whole example.

    `details` is a traceback, given only where the user's own feature class or nested generator raised.
    """

    field: str
    reason: str
    details: str = ""


class EncodeError(Exception):
    """One example is bad."""

    def __init__(self, bad: BadExample) -> None:
        super().__init__(bad)
        self.bad = bad

    def __str__(self) -> str:
        return f"{self.bad.field}: {self.bad.reason}" if self.bad.field else self.bad.reason


class NeedsTensorFlow(Exception):
    """Only TensorFlow can encode a value of this batch, and this process may not use it."""


class Refusal(Exception):
    """A field refuses a value. The message is the whole reason; whoever catches this knows the field's path."""


# Example number, or element number within a sequence's column -> the first fault found in it.
Faults = dict[int, BadExample]


def is_transient(error: BaseException) -> bool:
    """Whether this is a fault of a disk or a network, which says nothing about the example and may not come again."""
    if isinstance(error, TimeoutError | ConnectionError):
        return True
    return isinstance(error, OSError) and error.errno in _TRANSIENT_ERRORS


def blame(field: str, error: Exception, *, users_code: bool = False) -> EncodeError:
    """Turns an error met in `field` into a bad example, or raises it if the example is not to blame."""
    if isinstance(error, EncodeError):
        return error
    if isinstance(error, ShardwriterError | NeedsTensorFlow | MemoryError) or is_transient(error):
        raise error
    if isinstance(error, ModuleNotFoundError) and error.name:
        module = error.name.partition(".")[0]
        raise BuildError(f"Encoding {field or 'examples'} needs {module}. {remedy_for_module(module)}") from error
    if isinstance(error, Refusal):
        return EncodeError(BadExample(field, str(error)))
    details = _users_traceback(error) if users_code else ""
    return EncodeError(BadExample(field, f"{type(error).__name__}: {gist(error)}", details))


def gist(error: Exception) -> str:
    """The error's message on one short line."""
    message = _ADDRESS.sub("", " ".join(str(error).split()))
    if len(message) <= _LONGEST_MESSAGE:
        return message
    return f"{message[: _LONGEST_MESSAGE // 2]} ... {message[-_LONGEST_MESSAGE // 2 :]}"


def shown(value: object) -> str:
    """A few words that let the user recognise a value, however big it is."""
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    if isinstance(value, bytes | bytearray) and len(value) > 24:
        return f"{len(value):,} bytes"
    shortener = reprlib.Repr()
    shortener.maxlevel, shortener.maxstring, shortener.maxother = 2, 60, 120
    return _ADDRESS.sub("", shortener.repr(value))[:_LONGEST_MESSAGE]


def _users_traceback(error: Exception) -> str:
    frames = error.__traceback__
    while frames and Path(frames.tb_frame.f_code.co_filename).is_relative_to(Path(__file__).parent):
        frames = frames.tb_next
    return _ADDRESS.sub("", "".join(traceback.format_exception(type(error), error, frames)))
