"""Messages between two processes, over one socket."""

import mmap
import os
import pickle
import socket
import struct
import threading
from typing import Any

from shardwriter.runtime.shared_memory import memory_of

_COUNT = struct.Struct("<Q")
_PART = struct.Struct("<qQ")  # its offset in shared memory, and its size
_NOT_SHARED = -1


class Channel:
    """Large buffers, wrapped in `pickle.PickleBuffer`, travel without being copied into the pickle.

    One that lies in shared memory is not copied at all. The sender must keep it until the receiver is done with it.
    """

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)  # The caller may have set a default for all sockets.
        self._socket = connection
        self._sending = threading.Lock()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        body = pickle.dumps(message, 5, buffer_callback=buffers.append)
        views = [(view, memory_of(view)) for view in map(pickle.PickleBuffer.raw, buffers)]
        parts = [_PART.pack(memory.offset_of(view) if memory else _NOT_SHARED, len(view)) for view, memory in views]
        with self._sending:
            self._socket.sendall(
                b"".join([_COUNT.pack(len(parts) + 1), _PART.pack(_NOT_SHARED, len(body)), *parts, body])
            )
            for view, memory in views:
                if memory:
                    socket.send_fds(self._socket, [b"."], [memory.descriptor])
                else:
                    self._socket.sendall(view)

    def receive(self) -> Any:
        """Wait for the next message. Raises EOFError once the other side is gone."""
        try:
            (count,) = _COUNT.unpack(self._read(_COUNT.size))
            parts = _PART.iter_unpack(self._read(count * _PART.size))
            body, *buffers = [self._read(size) if at == _NOT_SHARED else self._map(at, size) for at, size in parts]
        except ConnectionResetError:
            raise EOFError from None
        return pickle.loads(body, buffers=buffers)

    def _read(self, size: int) -> bytes:
        parts = []
        while size:
            part = self._socket.recv(size, socket.MSG_WAITALL)
            if not part:
                raise EOFError
            parts.append(part)
            size -= len(part)
        return b"".join(parts)

    def _map(self, offset: int, size: int) -> memoryview:
        mark, descriptors, _, _ = socket.recv_fds(self._socket, 1, 1)
        if not mark:
            raise EOFError
        try:
            return memoryview(mmap.mmap(descriptors[0], offset + size, prot=mmap.PROT_READ))[offset:]
        finally:
            os.close(descriptors[0])

    def close(self) -> None:
        self._socket.close()
