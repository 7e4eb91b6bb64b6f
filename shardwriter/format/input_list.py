"""The inputs of a build, one by one, so that --dry-run can say which have changed. It only informs."""

import contextlib
import io
import struct
from collections.abc import Iterable
from pathlib import Path

import msgpack
from isal import isal_zlib

from shardwriter.format.recipe import compress, decompressing, pack

VERSION = 1
_HEADER = struct.pack("<8sQ", b"SHARDINP", VERSION)

Input = tuple[str, int, int | str]  # Its name, its bytes where it is a file, and what tells whether it has changed.


def write_input_list(path: Path, inputs: Iterable[Input]) -> None:
    with path.open("wb") as file:
        file.write(_HEADER)
        compress(map(pack, inputs), file, path.parent)


def parse_input_list(content: bytes) -> list[Input] | None:
    """Return the listed inputs, or None if it is damaged or of another version."""
    if content.startswith(_HEADER):
        with contextlib.suppress(OSError, EOFError, ValueError, isal_zlib.error):  # type: ignore[arg-type]
            stream = decompressing(io.BytesIO(content[len(_HEADER) :]))
            return list(msgpack.Unpacker(stream, use_list=False, unicode_errors="surrogatepass"))
    return None
