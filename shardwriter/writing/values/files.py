"""Every listing, stat and opening of the files that `pack` reads. A path is a string, and may be a bucket's address."""

import bz2
import contextlib
import io
import itertools
import lzma
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, TypeVar, cast

from isal import igzip, isal_zlib

from shardwriter.errors import BuildError
from shardwriter.storage.backends import is_remote as is_remote
from shardwriter.storage.backends import storage_at
from shardwriter.storage.input_files import File as File
from shardwriter.storage.input_files import file_at as file_at
from shardwriter.storage.input_files import input_files
from shardwriter.storage.object_store import inputs

Found = TypeVar("Found")
UNPACKING_ERRORS: tuple[Any, ...] = (OSError, EOFError, isal_zlib.error, lzma.LZMAError)
_REQUESTS_AT_ONCE = 16
_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "Zstandard": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
}
_LITTER = frozenset(["__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini", "_success", "icon\r"])


def absolute(place: "str | os.PathLike[str]") -> str:
    found = storage_at(place)
    return str(found) if found.remote else os.path.abspath(str(found))


def beside(folder: str, name: str) -> str:
    """The file that a table or COCO file names, perhaps with the backslashes of Windows."""
    name = name.replace("\\", "/")
    if not is_remote(folder):
        # A local table can't send the build to a bucket by itself. `--images s3://...` allows that.
        return os.path.normpath(os.path.join(folder, name))
    scheme, _, rest = folder.partition("://")
    if re.match(rf"{scheme}://[\w.-]+/", name):
        return name
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}/{os.path.normpath(os.path.join(f'/{key}', name)).lstrip('/')}".rstrip("/")


def is_compressed(path: str) -> bool:
    with _open_as_stored(path) as file:
        return _compression_of(file) is not None


def _compression_of(file: IO[bytes]) -> str | None:
    """Tell the compression by the first bytes. A name may say .tgz, or nothing, as after `gcloud storage cp -Z`."""
    start = file.read(10)
    file.seek(0)
    return next((name for name, magic in _MAGIC.items() if re.match(magic, start, re.DOTALL)), None)


def is_folder(path: str) -> bool:
    return storage_at(path).is_dir()


def matches(pattern: str) -> list[str]:
    """The path itself if it exists, whatever brackets it holds."""
    return list(map(str, storage_at(pattern).matches()))


def below(folder: str, leave_out: Collection[str]) -> Iterator[File]:
    """Yield the files below a folder, without hidden files, or what file managers leave behind."""
    return input_files(folder, leave_out, _is_litter)


def _is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def map_files(look_at: Callable[[str], Found], paths: Iterable[str]) -> Iterator[tuple[str, Found]]:
    """Look at each file, and yield the results in order.

    Files in a bucket are looked at several at a time, since each costs a request.
    """
    for are_remote, some in itertools.groupby(paths, is_remote):
        if not are_remote:
            yield from ((path, look_at(path)) for path in some)
            continue
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            while batch := list(itertools.islice(some, 4 * _REQUESTS_AT_ONCE)):
                yield from zip(batch, pool.map(look_at, batch), strict=True)


def read_ahead(paths: Iterable[str]) -> contextlib.AbstractContextManager[None]:
    """Within this, `read` and `open_stored` of these files, in about this order, need not wait for a bucket."""
    return inputs.reading_ahead(map(storage_at, filter(is_remote, paths)))


def read(path: str) -> bytes:
    """A bucket may hold any file in gzip's encoding, and serves it as the plain one."""
    data = inputs.read_input(storage_at(path))
    if is_remote(path) and re.match(_MAGIC["gzip"], data):
        with contextlib.suppress(*UNPACKING_ERRORS):  # Whoever parses it will report a damaged one.
            return _unpacking(io.BytesIO(data), "gzip").read()
    return data


def open_stored(path: str) -> IO[bytes]:
    return inputs.open_input(storage_at(path))


def open_media(path: str) -> IO[bytes]:
    """What `read` gives, as a file of which the header alone is cheap."""
    file = open_stored(path)
    if is_remote(path) and _compression_of(file) == "gzip":
        file.close()
        return io.BytesIO(read(path))
    return file


def _open_as_stored(path: str) -> IO[bytes]:
    try:
        return open_stored(path)
    except OSError as error:
        raise BuildError(f"{path} can't be opened: {error.strerror}.") from None


@contextlib.contextmanager
def open_unzipped(path: str) -> Iterator[IO[bytes]]:
    with _open_as_stored(path) as stored:
        if not (compression := _compression_of(stored)):
            yield stored
            return
        try:
            yield _unpacking(stored, compression)
        except UNPACKING_ERRORS as error:
            if getattr(error, "errno", None):  # The disk failed, and not the file.
                raise
            if "too much memory" in str(error):
                remedy = "Unpack it first, with `zstd -d --long=31`."
                raise BuildError(f"{path} needs a window of over 128 MiB to unpack. {remedy}") from None
            raise BuildError(f"{path} is not a whole {compression} file ({error}). Fetch it again.") from None


def _unpacking(file: IO[bytes], compression: str) -> IO[bytes]:
    if compression == "Zstandard":
        import pyarrow

        return io.BufferedReader(pyarrow.CompressedInputStream(file, "zstd"))
    opener: Any = {"gzip": igzip.open, "bzip2": bz2.open, "xz": lzma.open}[compression]
    return cast(IO[bytes], opener(file))
