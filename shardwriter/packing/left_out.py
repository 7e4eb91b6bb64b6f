"""The files of a source that its format does not take: known not to be data, or the subject of a question."""

import collections
import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence

from shardwriter.errors import BuildError
from shardwriter.packing.formats import FORMATS, Format
from shardwriter.packing.listing import LeftOut, Listing
from shardwriter.packing.splits import split_words
from shardwriter.units import MIB, counted
from shardwriter.writing.values import files
from shardwriter.writing.values.files import File
from shardwriter.writing.values.suffixes import suffix_of

_NOTE = re.compile(
    r"(readme|licen[cs]e|copying|citation|changelog|notice|(md5|sha\d*|check)sums?|_committed_\d+|_started_\d+)\b.*"
    r"|(\d+_stats|dataset[-_](infos?|metadata)|datapackage|sizes|_info)\.json|_(common_)?metadata|.*\.(idx|index)"
    r"|.*\.(md|rst|pdf|html?|docx?|py|ipynb|sh|r|ya?ml|toml|cfg|ini|log|crc|md5|sha\d+|lock|url|bib)",
    re.DOTALL,
)
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xml", ".xlsx")
_EXCLUDE = "If they are not wanted, give --exclude '{}'."


def is_note(path: str) -> bool:
    return bool(_NOTE.fullmatch(os.path.basename(path).lower()))


class Others:
    def __init__(self, format: Format) -> None:
        self._format = format
        self.notes = LeftOut()
        self._by_suffix: dict[str, LeftOut] = collections.defaultdict(LeftOut)
        self._bytes = collections.Counter[str]()
        self._folders: dict[str, set[str]] = collections.defaultdict(set)

    def add(self, file: File) -> None:
        if is_note(file.path):
            self.notes.add(file)
        else:
            self._by_suffix[suffix := suffix_of(file.path)].add(file)
            self._bytes[suffix] += file.size
            self._folders[suffix].add(os.path.dirname(file.path))

    def warnings(self) -> list[str]:
        others = list(self._by_suffix.values())
        together = LeftOut(sum(each.count for each in others), others[0].first if others else "")
        return together.warning(f"Left out, as not {self._format.name}")

    def questions(self, taken: Sequence[Listing], is_chosen: bool) -> Iterator[str]:
        """Yield what must be asked about the files that are left out.

        With --source-format the user has chosen among formats, but not among the files of one.
        """
        if not self._by_suffix:
            return
        format = self._format
        data = [each.only(it for it in each.files if format.has(it.path, True)) for each in taken]
        count, size = sum(len(each.files) for each in data), sum(file.size for each in data for file in each.files)
        folders = {os.path.dirname(file.path) for each in data for file in each.files} - {each.place for each in data}
        has_classes = any(not split_words(os.path.basename(folder)) for folder in folders) and len(folders) > 1
        for suffix, left in sorted(self._by_suffix.items()):
            what = f"{counted(left.count, 'file')} such as {left.first}"
            exclude = _EXCLUDE.format(f"*{suffix}*" if suffix else os.path.basename(left.first))
            other = next((key for key, each in FORMATS.items() if each.is_guessed and each.has(left.first, True)), None)
            is_much = (left.count > 1 and 2 * left.count >= count) or self._bytes[suffix] > max(size, MIB)
            if suffix in format.unread:
                yield f"pack can't read {what}. Convert them to {format.suffixes[0]}. {exclude}"
            elif is_chosen:
                continue
            elif format.is_media and suffix in _TABLES and self._describes(left.first, data, has_classes):
                yield (
                    f"{left.first} may hold the labels of the {format.name}. To store those, pack it in place of the "
                    f"folder, for a table with --column NAME={format.column}. {exclude}"
                )
            elif other and (is_much or self._is_like_the_data(suffix, other, count, folders)):
                yield (
                    f"The source has {counted(count, 'file')} of {format.name}, and {what}. "
                    f"Choose with --source-format {_key_of(format)} or --source-format {other}."
                )
            elif is_much and format.is_media:
                yield f"{what} would be left out, beside {counted(count, 'file')} of {format.name}. {exclude}"

    def _is_like_the_data(self, suffix: str, other: str, count: int, folders: set[str]) -> bool:
        if FORMATS[other].is_media:
            return self._format.is_media and not folders.isdisjoint(self._folders[suffix])
        return suffix != ".json" and self._by_suffix[suffix].count >= count

    def _describes(self, table: str, data: Sequence[Listing], has_classes: bool) -> bool:
        """Where folders give the classes, a table that names the files mostly repeats them."""
        if os.path.basename(table).startswith("metadata.") and not table.endswith(".json"):
            return True
        if has_classes:
            return False
        with contextlib.suppress(BuildError), files.open_unzipped(table) as file:
            words = set(re.findall(rb"[^\s,;\"'/\\<>|]+", file.read(MIB)))
            names = [
                os.fsencode(os.path.basename(it.path)) for each in data for it in itertools.islice(each.files, 1000)
            ]
            return any(name in words or os.path.splitext(name)[0] in words for name in names)
        return False


def _key_of(format: Format) -> str:
    return next(key for key, each in FORMATS.items() if each is format)
