"""Decoded frames that later windows will need. With n offsets, each frame lies in n windows."""

import collections
from collections.abc import Hashable
from typing import Any

from numpy.typing import NDArray

from shardwriter.units import MIB

_BYTES_OF_ALL_READERS = 256 * MIB
_BYTES_OF_AN_ENTRY = 400


class KeptFrames:
    """A frame goes at its last use. If there is no room, the oldest goes, which another reader may have been given."""

    def __init__(self, readers: int) -> None:
        self._room = _BYTES_OF_ALL_READERS // readers
        self._frames: collections.OrderedDict[Hashable, NDArray[Any]] = collections.OrderedDict()
        self._uses_left: dict[Hashable, int] = {}

    def keep(self, key: Hashable, frame: NDArray[Any], uses: int) -> None:
        self._frames[key], self._uses_left[key] = frame.copy(), uses
        self._room -= frame.nbytes + _BYTES_OF_AN_ENTRY
        while self._room < 0:
            self._drop(next(iter(self._frames)))

    def take(self, key: Hashable) -> NDArray[Any] | None:
        """Return the frame, which the caller must copy, or None if it is not here."""
        frame = self._frames.get(key)
        if frame is not None:
            self._uses_left[key] -= 1
            if not self._uses_left[key]:
                self._drop(key)
        return frame

    def _drop(self, key: Hashable) -> None:
        self._room += self._frames.pop(key).nbytes + _BYTES_OF_AN_ENTRY
        del self._uses_left[key]
