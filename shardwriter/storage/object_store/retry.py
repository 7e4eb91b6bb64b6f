"""One bounded retry, one deadline and one kind of error for every request to a bucket."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from shardwriter.errors import ShardwriterError

CONNECTIONS = 64
TRIES = 8
FIRST_PAUSE = 0.2  # It doubles, so all pauses together take 25 s at most.
SILENT_SECONDS = 30.0
TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_SLOWEST_BYTES_A_SECOND = 32 << 10

_Answer = TypeVar("_Answer")


class ObjectStoreError(ShardwriterError):
    """A request failed. `status` is the HTTP status, or 0 if no answer came."""

    status = 0
    transient = False  # Trying again may help.
    absent = False  # The bucket is there, but the object or upload is not.
    needs_credentials = False  # Reading the credentials anew may help.

    @property
    def unmet(self) -> bool:
        """The object is not the one that a conditional request named."""
        return self.status == 412 or self.absent


def object_store_error(
    message: str, status: int = 0, *, transient: bool = False, absent: bool = False, needs_credentials: bool = False
) -> ObjectStoreError:
    error = ObjectStoreError(message)
    error.status, error.transient, error.absent = status, transient, absent
    error.needs_credentials = needs_credentials
    return error


def deadline_for(size: int) -> float:
    """The seconds that one try may take to move this many bytes."""
    return SILENT_SECONDS + size / _SLOWEST_BYTES_A_SECOND


def require_in_time(began: float, size: int) -> None:
    """A socket's timeout ends only silence. This ends an answer that trickles."""
    if time.monotonic() - began > deadline_for(size):
        raise TimeoutError("the time ran out")


def retrying(attempt: Callable[[], _Answer]) -> _Answer:
    for tries in range(TRIES - 1):
        try:
            return attempt()
        except ObjectStoreError as error:
            if not error.transient:
                raise
        time.sleep(FIRST_PAUSE * 2**tries * random.SystemRandom().uniform(0.5, 1))
    try:
        return attempt()
    except ObjectStoreError as error:
        if error.transient:
            error.args = (f"{error} That was the last of {TRIES} tries.",)
        raise


def unless_absent(request: Callable[[], _Answer]) -> _Answer | None:
    try:
        return request()
    except ObjectStoreError as error:
        if error.absent:
            return None
        raise
