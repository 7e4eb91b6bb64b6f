"""A file's content as a stream of chunks. Unlike Beam, we take a compressed file that is cut short for an error."""

import bz2
import importlib
import lzma
from collections.abc import Callable, Iterator
from typing import IO, Any

from isal import igzip_lib

CHUNK_BYTES = 1 << 20
_INPUT_BYTES = 64 << 10


class _Zstd:
    """Gives zstandard the interface of the standard library's decompressors."""

    needs_input = True

    def __init__(self) -> None:
        zstandard = importlib.import_module("zstandard")  # Beam requires it.
        self._frame = zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj()

    def decompress(self, data: bytes, max_bytes: int) -> Any:
        return self._frame.decompress(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._frame, name)


# By the names in Beam's CompressionTypes.
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP),
    "deflate": lambda: igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB),
    "bzip2": bz2.BZ2Decompressor,
    "lzma": lzma.LZMADecompressor,
    "zstd": _Zstd,
}


def decompressed(file: IO[bytes], compression: str) -> Iterator[bytes]:
    """A file may hold several compressed streams, one after the other."""
    data = b""
    while data or (data := file.read(_INPUT_BYTES)):
        stream = _DECOMPRESSORS[compression]()
        while True:
            chunk = stream.decompress(data, CHUNK_BYTES)
            yield chunk
            if stream.eof:
                break
            data = file.read(_INPUT_BYTES) if stream.needs_input else b""
            if stream.needs_input and not data and not chunk:
                raise EOFError(f"the {compression} data is cut short")
        data = stream.unused_data
