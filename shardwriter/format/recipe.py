"""A recipe: what a dataset was made from, so that a later run can tell whether it still holds.

It names files, so it lies beside the version folder and not in it. After the magic and the version comes one gzip
stream of MessagePack values: the header, each dependency that all inputs share, nil, and each of the others.
"""

import dataclasses
import enum
import io
import itertools
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import msgpack
from isal import igzip, isal_zlib

VERSION = 1
_MAGIC = b"SHARDRCP"
_HEADER = struct.Struct("<8sQ")
_GzipFile: Callable[..., IO[bytes]] = igzip.IGzipFile  # type: ignore[assignment]


class Kind(enum.IntEnum):
    # Declared: each run works these out before it starts.
    CODE = 0
    VALUE = 1  # a variable that the code refers to
    CONFIG = 2
    OPTIONS = 3
    INPUTS = 4
    WATCHED = 5
    # Observed: the build notes these as it goes, and a later run looks at them again.
    FILE = 10
    PLACE = 11  # a folder with all below it, or an address in a bucket
    LISTING = 12
    TESTED = 13  # a file whose existence, size or time was asked for
    JOURNAL = 14  # SQLite's write-ahead log
    WORKING_FOLDER = 15
    ENVIRONMENT = 16
    MODULE = 17
    LIBRARY = 18
    DOWNLOAD = 19
    PROGRAM = 20  # one whose reads can't be seen
    NAMED = 21  # a file that the code names, and may not have read
    RANDOM = 22  # a random generator that inputs share


# A kind, a name, and its state. A state of None could not be told, and equals no other.
Dependency = tuple[int, str, str | None]


@dataclass
class SplitRecipe:
    samples: list[tuple[int, str]] = field(default_factory=list)  # a task's number, and a digest of its first records
    carried_state: str | None = None  # a variable that the split changed, which later splits may depend on
    shared: str | None = None  # a digest of what all its tasks depend on
    task_log: str | None = None  # the log's file. None if no record may be copied.


@dataclass
class Recipe:
    declared: list[Dependency]
    splits: dict[str, SplitRecipe]
    python: str  # whose bytecode the digests of values rest on
    saw_files: bool  # whether the build named or was seen to read any file
    unnamed_inputs: str | None  # a digest of the manual files that no task names
    settings: str = ""  # a digest of the code and the options, without the values that may come from inputs
    input_list: str | None = None  # the file that lists its inputs


def pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, unicode_errors="surrogatepass")
    return packed


def unpack(data: bytes | memoryview) -> Any:
    return msgpack.unpackb(data, use_list=False, unicode_errors="surrogatepass", strict_map_key=False)


def compress(parts: Iterable[bytes], target: IO[bytes], scratch: Path) -> None:
    """The compressor's output depends on how its input is cut, so that goes through a file and is cut evenly."""
    with tempfile.TemporaryFile(dir=scratch) as whole:
        whole.writelines(parts)
        whole.seek(0)
        with _GzipFile("", "wb", 1, target, mtime=0) as stream:
            shutil.copyfileobj(whole, stream, 1 << 20)


def decompressing(source: IO[bytes]) -> IO[bytes]:
    return _GzipFile("", "rb", fileobj=source)


def write_recipe(path: Path, recipe: Recipe, shared: Iterable[Dependency], others: Iterable[Dependency]) -> None:
    with path.open("wb") as file:
        file.write(_HEADER.pack(_MAGIC, VERSION))
        compress(map(pack, itertools.chain([dataclasses.asdict(recipe)], shared, [None], others)), file, path.parent)


@dataclass(frozen=True)
class StoredRecipe:
    """There may be millions of dependencies, so they are parsed as they are asked for."""

    header: Recipe
    content: bytes

    @classmethod
    def parse(cls, content: bytes) -> "StoredRecipe | None":
        """Return the recipe, or None if it is damaged or of another version.

        A recipe only saves work, so that is no error.
        """
        if not content.startswith(_HEADER.pack(_MAGIC, VERSION)):
            return None
        try:
            stream = decompressing(io.BytesIO(content[_HEADER.size :]))
            while stream.read(1 << 20):  # The stream's checksum is at its end.
                pass
            fields = next(_values(content))
            splits = {name: SplitRecipe(**split) for name, split in fields["splits"].items()}
            return cls(Recipe(**fields | {"splits": splits}), content)
        except (OSError, EOFError, ValueError, TypeError, KeyError, isal_zlib.error):  # type: ignore[misc]
            return None

    def shared(self) -> Iterator[Dependency]:
        return itertools.takewhile(bool, itertools.islice(_values(self.content), 1, None))

    def others(self) -> Iterator[Dependency]:
        return filter(None, itertools.dropwhile(bool, _values(self.content)))


def _values(content: bytes) -> Iterator[Any]:
    stream = decompressing(io.BytesIO(content[_HEADER.size :]))
    values: Iterator[Any] = msgpack.Unpacker(stream, use_list=False, unicode_errors="surrogatepass")
    return values
