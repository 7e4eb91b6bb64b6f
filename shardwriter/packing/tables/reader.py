"""What the packer asks of each table format."""

import abc
import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from shardwriter.errors import BuildError
from shardwriter.packing.settings import Settings
from shardwriter.packing.tables.batch import Batch, Row
from shardwriter.writing.values import files, kinds, limits
from shardwriter.writing.values.kinds import ValueType
from shardwriter.writing.values.observe import INT64, Observer


class Reader(abc.ABC):
    """Workers call `batches` and `observe`, which change nothing in the reader. One process then calls `merge`.

    The reader pickles. The types of the columns in `columns` are given, and so are not its concern.
    """

    name: str
    line_word = "line"
    options: tuple[str, ...] = ()

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.columns = {name: kind for name, kind in settings.columns.items() if kind != "raw"}
        self.warnings: list[str] = []
        self.questions: list[str] = []
        self.scratch: Path | None = None
        self.implied: Callable[[Batch], dict[str, list[Any]]] | None = None  # gives columns that follow from others
        self._kind: ValueType = kinds.Nothing()

    def read_schema(self, path: str) -> None:  # noqa: B027
        """Add to `columns` what the first file says about itself."""

    def may_name_files(self, path: str, names: Iterable[str]) -> bool:
        """Whether these columns may name files.

        False if it is cheap to see that these columns hold files' bytes throughout, and no paths.
        """
        return True

    def chunks(self, path: str) -> Iterable[Any]:
        """Cut a file, quickly, into parts that different workers can read."""
        return [None]

    @abc.abstractmethod
    def batches(self, path: str, chunk: Any, may_skip: int) -> Iterator[Batch]:
        """A batch may end early once it has more faults than `may_skip`."""

    def whole_file(self, path: str, may_skip: int = 0) -> Iterator[Batch]:
        for chunk in self.chunks(path):
            yield from self.batches(path, chunk, may_skip)

    def complete(self, batch: Batch) -> None:
        """Add what is stored beside the rows. A hold-out has judged them by now, so this moves none of them."""
        for name, values in {**batch.beside, **(self.implied(batch) if self.implied else {})}.items():
            self.add_column(batch, name, list(values))

    def add_column(self, batch: Batch, name: str, values: list[Any]) -> None:
        batch.add_column(name, values)

    @abc.abstractmethod
    def observe(self, batch: Batch) -> Any:
        """What `merge` needs to know about a batch."""

    @abc.abstractmethod
    def merge(self, observed: Any, path: str, load: Callable[[], Batch]) -> None:
        """Add what was seen in a batch.

        Called for each batch in order. `load` gives the batch itself, to find the row for a message.
        """

    def kinds(self) -> dict[str, ValueType]:
        """Return each column's type, once everything has been merged."""
        return dict(self._kind.members) if isinstance(self._kind, kinds.Record) else {}

    def typed(self, data: Any) -> Any:
        """A batch's data with the values that `kinds` promised."""
        return data

    def identity(self) -> object:
        """What `typed` depends on."""
        return self.name

    def place(self, batch: Batch, row: int) -> str:
        return f"{batch.path}, {self.line_word} {batch.lines[row]}"

    def warn(self, warning: str) -> None:
        if warning not in self.warnings[-1000:]:
            self.warnings.append(warning)


class RowReader(Reader):
    """Reads a format whose batches are lists of rows."""

    remedy = " --column {}=text stores it as JSON text."

    def observe(self, batch: Batch) -> ValueType | None:
        try:
            return self._kind_of(batch)
        except kinds.Unstorable:
            return None

    def merge(self, observed: ValueType | None, path: str, load: Callable[[], Batch]) -> None:
        try:
            self._kind = kinds.join(self._kind, observed or self._kind_of(load()))
        except kinds.Unstorable as error:
            place = path if isinstance(error, kinds.TooManyKeys) else self._first_to_fail(load())
            raise BuildError(f"{place}: {error}{self.remedy.format(error.path[0]) if error.path else ''}") from None

    def _kind_of(self, batch: Batch) -> ValueType:
        # Most rows look alike, so each look is judged once.
        distinct = {_look(row, 0): row for row in self._without_given(batch)}
        return kinds.join_all(list(map(Observer().kind_of, distinct.values())))

    def _without_given(self, batch: Batch) -> list[Row]:
        given = self.columns
        return [{k: v for k, v in row.items() if k not in given} for row in batch.data] if given else batch.data

    def _first_to_fail(self, batch: Batch) -> str:
        kind = self._kind
        for at, row in enumerate(self._without_given(batch)):
            try:
                kind = kinds.join(kind, Observer().kind_of(row))
            except kinds.Unstorable:
                return self.place(batch, at)
        return batch.path


@contextlib.contextmanager
def open_seekable(path: str, scratch: Path | None) -> Iterator[IO[bytes]]:
    with files.open_unzipped(path) as file:
        if not files.is_compressed(path):
            yield file
            return
        with tempfile.TemporaryFile(dir=scratch) as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


def _look(value: Any, depth: int) -> object:
    """Equal for values of one type. The arrays of one column of a batch are all alike."""
    kind = type(value)
    if kind is int:
        return value in INT64
    if (kind is not dict and kind is not list) or depth > limits.NESTING:
        return kind
    if kind is list:
        return frozenset([_look(each, depth + 1) for each in value])
    return (*value, *[str if type(each) is str else _look(each, depth + 1) for each in value.values()])
