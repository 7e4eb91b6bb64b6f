"""The factory of `pack`: find the source's files, and the packer for their kind."""

import contextlib
import importlib.metadata
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import xxhash

from shardwriter.changes.digest import digest_bytes
from shardwriter.errors import BuildError, UsageError
from shardwriter.events import Message, Report
from shardwriter.format.input_list import Input
from shardwriter.format.recipe import Dependency, Kind
from shardwriter.options import Options
from shardwriter.packing.packed_list import PackedList
from shardwriter.packing.plan import Plan, plan_for
from shardwriter.packing.settings import Packer, Settings, Survey
from shardwriter.writing.own_dataset import OwnDatasetFactory
from shardwriter.writing.split_names import require_split_name
from shardwriter.writing.values import files
from shardwriter.writing.values.files import File

_MAX_QUESTIONS = 20


class PackFactory(OwnDatasetFactory):
    runs_users_code = False

    def __init__(self, source: Any, name: str, settings: Settings) -> None:
        super().__init__(name, settings.shuffle)
        self._settings, self.key_field = settings, settings.key
        self._inputs: Sequence[File] = ()
        self._packer: Packer | None = None
        self._plan: Plan | None = None
        self._places: list[tuple[str | None, str]] = []
        for split, places in source.items() if isinstance(source, Mapping) else [(None, source)]:
            for place in [places] if isinstance(places, str | os.PathLike) else places:
                if not (found := files.matches(files.absolute(place))):
                    raise UsageError(f"{place} does not exist, and matches no file.")
                self._places += [(None if split is None else require_split_name(split), path) for path in found]
        if not self._places:
            raise UsageError("There is no source. Give a file, a folder or a pattern.")
        self._places = list(dict.fromkeys(self._places))

    def declared_code(self, builder: Any) -> list[Dependency]:
        return [(Kind.CODE, "", f"pack {importlib.metadata.version('shardwriter')}")]

    def digest_config(self, builder: Any) -> str:
        return digest_bytes(ascii(self._settings.given()).encode())

    def digest_inputs(self, builder: Any, options: Options, leave_out: Collection[str]) -> str | None:
        plan = self._plan = self._plan or plan_for(self._places, self._settings, leave_out)
        with self._asking_too():
            self._packer = self._packer or plan.packer(self._settings)
        self.has_partial_source = self._packer.has_partial_source
        digest = xxhash.xxh3_128(ascii([self._places, plan.questions]).encode())
        listed = (file for each in plan.listings for file in each.files)
        self._inputs = PackedList(File, self._packer.input_files(listed))
        for path, size, version in self._inputs:
            if path not in leave_out:
                digest.update(f"{path}\0{size}\0{version}\0".encode(errors="surrogatepass"))
        return digest.hexdigest()

    def digest_code_alone(self, builder: Any, declared: list[Dependency]) -> str:
        return self.digest_config(builder)

    def list_inputs(self, builder: Any, options: Options, leave_out: Collection[str]) -> Iterable[Input]:
        return self._inputs

    def require_no_open_question(self) -> None:
        if self._plan and self._plan.questions:
            raise _asking(self._plan.questions)

    def prepare(self, options: Options, report: Report) -> tuple[Any, dict[str, Any]]:
        def surveyed() -> Packer:
            assert self._packer and self._plan
            with self._asking_too():
                self._packer.survey(Survey(self.scratch, report, options.skip_bad, self.executor))
            if questions := self._plan.questions + self._packer.questions:
                raise _asking(questions)
            return self._packer

        assert self._plan
        self._packer = self.findings(surveyed)
        report(Message(self._plan.describe(self._packer)))
        for warning in self._packer.warnings:
            report(Message(warning, warning=True))
        return self._packer.splits(self.scratch, report)

    @contextlib.contextmanager
    def _asking_too(self) -> Iterator[None]:
        """An error may come of a reading that was only tried, so the open questions go with it."""
        try:
            yield
        except (BuildError, UsageError) as error:
            questions = [
                *(self._plan.questions if self._plan else ()),
                *(self._packer.questions if self._packer else ()),
            ]
            if questions:
                raise _asking([*questions, str(error)]) from None
            raise

    def documentation(self) -> dict[str, Any]:
        return self._packer.documentation() if self._packer else {}


def _asking(questions: list[str]) -> BuildError:
    distinct = list(dict.fromkeys(questions))
    if len(distinct) == 1:
        return BuildError(distinct[0])
    more = [f"And {len(distinct) - _MAX_QUESTIONS:,} more."] if len(distinct) > _MAX_QUESTIONS else []
    listed = [f"- {question}" for question in distinct[:_MAX_QUESTIONS]]
    return BuildError("\n".join(["The source can be read in more than one way:", *listed, *more]))
