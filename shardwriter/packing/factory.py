"""The factory of `pack`: find the source's files, and the packer for their kind."""

import importlib.metadata
import os
import pkgutil
import re
from collections.abc import Collection, Mapping
from typing import Any, cast

import xxhash

from shardwriter.changes.digest import digest_bytes
from shardwriter.errors import BuildError, UsageError
from shardwriter.events import Message, Report
from shardwriter.format.recipe import Dependency, Kind
from shardwriter.options import Options
from shardwriter.packing.formats import FORMATS, JSON, LAYOUT, Format, kind_of_name
from shardwriter.packing.listing import LeftOut, Listing, by_split
from shardwriter.packing.settings import Packer, Settings, Survey
from shardwriter.writing.own_dataset import OwnDatasetFactory
from shardwriter.writing.split_names import require_split_name
from shardwriter.writing.values import files
from shardwriter.writing.values.files import File

_IN_A_DATASET = re.compile(r"/[0-9]+\.[0-9]+\.[0-9]+[^/]*/")


class PackFactory(OwnDatasetFactory):
    runs_users_code = False

    def __init__(self, source: Any, name: str, settings: Settings) -> None:
        super().__init__(name, settings.shuffle)
        self._settings = settings
        self._packer: Packer | None = None
        self._listings: list[Listing] = []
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
        self._packer = self._packer or self._find_packer(leave_out)
        self.has_partial_source = self._packer.has_partial_source
        digest = xxhash.xxh3_128(ascii(self._places).encode())
        listed = (file for each in self._listings for file in each.files)
        for path, size, version in self._packer.input_files(listed):
            if path not in leave_out:
                digest.update(f"{path}\0{size}\0{version}\0".encode(errors="surrogatepass"))
        return digest.hexdigest()

    def prepare(self, options: Options, report: Report) -> tuple[Any, dict[str, Any]]:
        def surveyed() -> Packer:
            assert self._packer
            self._packer.survey(Survey(self.scratch, report, options.skip_bad, self.executor))
            return self._packer

        self._packer = self.findings(surveyed)
        for warning in self._packer.warnings:
            report(Message(warning, warning=True))
        return self._packer.splits(self.scratch, report)

    def documentation(self) -> dict[str, Any]:
        return self._packer.documentation() if self._packer else {}

    def _find_packer(self, leave_out: Collection[str]) -> Packer:
        listings = [Listing.of(split, place, leave_out) for split, place in self._places]
        chosen = self._settings.source_format
        format = FORMATS[chosen] if chosen else _recognise(listings, self._settings)
        left_out = LeftOut()
        self._listings = [_narrowed(each, format, bool(chosen), left_out) for each in listings]
        hidden = _among_our_folders(listings, format, leave_out)
        if not any(each.files for each in self._listings):
            names = f"Its files' names end in {', '.join(format.suffixes)}."
            raise BuildError(f"The source holds no {format.name}. {' '.join(hidden) or names}")
        packer: Packer = _load(format.packer)(self._listings, self._settings)
        others = [
            key for key, other in FORMATS.items() if other.is_guessed and other.suffixes and _is_among(other, listings)
        ]
        others = [key for key in others if FORMATS[key].suffixes != format.suffixes and not chosen]
        advice = f"To pack those, give --source-format {' or '.join(others)}." if others else ""
        packer.warnings += left_out.warning(f"Left out, as not {format.name}", advice) + hidden
        packer.warnings += [warning for each in listings for warning in each.warnings]
        return packer


def _load(name: str) -> Any:
    return pkgutil.resolve_name(f"shardwriter.packing.{name}")


def _narrowed(listing: Listing, format: Format, is_chosen: bool, left_out: LeftOut) -> Listing:
    """A file that is given by name, with its format, may be called anything."""
    if not format.suffixes or (is_chosen and not listing.is_folder):
        return listing
    taken = {kind for kind, path in listing.one_of_each.items() if format.takes(path, listing.is_folder)}
    if len(taken) == len(listing.one_of_each):
        return listing

    def is_taken(file: File) -> bool:
        if not (found := kind_of_name(file.path) in taken):
            left_out.add(file)
        return found

    return listing.only(filter(is_taken, listing.files))


def _among_our_folders(listings: list[Listing], format: Format, ours: Collection[str]) -> list[str]:
    """A warning, if the user's own files lie in a folder that is passed over because the build writes there."""
    for folder in sorted(ours):
        if any(folder.startswith(each.place.rstrip("/") + "/") for each in listings) and files.is_folder(folder):
            for file in files.below(folder, ours):
                if format.has(file.path, True) and not _IN_A_DATASET.search(file.path, len(folder)):
                    return [
                        f"Left out, since the build keeps its own files in {folder}: {file.path} and any like it. "
                        "To pack them, put --data-dir outside the source."
                    ]
    return []


def _is_among(format: Format, listings: list[Listing]) -> bool:
    return any(format.has(path, each.is_folder) for each in listings for path in each.one_of_each.values())


def _recognise(listings: list[Listing], settings: Settings) -> Format:
    found = [
        format
        for format in FORMATS.values()
        if format.is_guessed
        and _is_among(format, listings)
        and (not format.confirm or _load(format.confirm)(listings, settings))
    ]
    if not found:
        raise BuildError(f"The source holds no files of a known format. Give --source-format: {', '.join(FORMATS)}.")
    in_folders = all(each.is_folder for each in listings)
    # Files that are given by name were all meant, so among them only the last rank gives way.
    rank = max(min(format.rank for format in found), LAYOUT if in_folders else JSON)
    first = [format for format in found if format.rank == LAYOUT][:1] or [each for each in found if each.rank <= rank]
    if FORMATS["images"] in first and not in_folders:
        raise UsageError("Give the folder that holds the images, not the image files.")
    if len(first) > 1:
        raise BuildError(
            f"The source mixes {' and '.join(sorted(format.name for format in first))}. "
            "Give files of one kind, or choose one with --source-format."
        )
    return first[0]


def json_files(listings: list[Listing], settings: Settings) -> Packer:
    """A .json file is a table if it starts with an array, or if one object ends a line and the next one follows."""
    with files.open_unzipped(next(file.path for each in listings for file in each.files)) as file:
        start = file.read(1 << 22)
    if re.search(rb"\}[ \t]*[\r\n]\s*\{", start) or start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"["):
        return cast(Packer, _load(FORMATS["jsonl"].packer)(listings, settings))
    from shardwriter.packing.coco.packer import Coco

    return Coco(by_split(listings), settings)
