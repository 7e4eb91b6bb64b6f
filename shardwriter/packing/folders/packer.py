"""A folder of images, audio or video as a dataset: one example for each file."""

import abc
import collections
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardwriter.errors import BuildError
from shardwriter.events import Message, Report
from shardwriter.packing.folders.entries import Entry, entries
from shardwriter.packing.folders.tasks import FileTasks
from shardwriter.packing.left_out import is_note
from shardwriter.packing.listing import LeftOut, Listing
from shardwriter.packing.packed_list import PackedList
from shardwriter.packing.settings import IMAGE_OPTIONS, Packer, Settings, Survey
from shardwriter.units import counted
from shardwriter.writing.values import audio, files, images, kinds
from shardwriter.writing.values.files import File
from shardwriter.writing.values.layout import describe, layout
from shardwriter.writing.values.leaves import Storage
from shardwriter.writing.values.photos import Photos
from shardwriter.writing.values.text import decoded_text
from shardwriter.writing.values.waste import spread, warnings_about


class MediaFolder(Packer):
    field: str  # the name of the feature that holds the file
    noun: str
    options: tuple[str, ...] = ()

    def __init__(self, listings: Sequence[Listing], settings: Settings) -> None:
        super().__init__(settings)
        settings.refuse_all_but([*self.options, "encoding", "labels"], f"a folder of {self.noun}")
        self._listings = listings
        self._splits: dict[str, PackedList[Entry]] = {}
        self._kind = kinds.Record({})
        self._spellings: dict[str, str] = {}

    @abc.abstractmethod
    def media_type(self) -> kinds.ValueType:
        """A file that can't be read is passed over here, and reported when it is stored."""

    def paths(self) -> Iterator[str]:
        return (entry.path for split in self._splits.values() for entry in split)

    def named_files(self) -> Iterable[File]:
        return ()

    def survey(self, survey: Survey) -> None:
        holdout, left_out, unlabelled, uncaptioned = self.settings.holdout, LeftOut(), LeftOut(), LeftOut()
        origins: dict[str, set[str]] = collections.defaultdict(set)  # with their classes
        for origin, entry in entries(
            self._listings, self.noun, lambda it: None if is_note(it.path) else left_out.add(it)
        ):
            origins[origin].add(entry.label)
            if (split := holdout.split_of(origin, entry.name)) not in self._splits:
                self._splits[split] = PackedList(Entry)
            self._splits[split].append(entry)
            if not entry.label:
                unlabelled.add(entry)
            if not entry.caption:
                uncaptioned.add(entry)
        self._splits = {name: self._splits.get(name, PackedList(Entry)) for name in holdout.origins(sorted(origins))}
        holdout.require_examples({name: len(each) for name, each in self._splits.items()})
        self._listings = ()
        members = {"file_name": kinds.Text(), self.field: self.media_type()}
        self.split_sizes = {name: counted(len(each), "file") for name, each in self._splits.items()}
        self._spellings = self.settle_classes({origin: names - {""} for origin, names in origins.items()})
        if self.classes:
            members["label"] = kinds.Label(tuple(self.classes), optional=True)
            self.warnings += unlabelled.warning("The label is -1, as in no class's folder")
        if uncaptioned.count < sum(map(len, self._splits.values())):
            members["caption"] = kinds.Text(optional=bool(uncaptioned.count))
            self.warnings += uncaptioned.warning("No caption file lies beside")
        if left_out.count > 1 and 2 * left_out.count >= sum(map(len, self._splits.values())):
            self.questions.append(
                f"{left_out.count:,} text files such as {left_out.first} lie beside none of the {self.noun}, and would "
                "be left out. Move them there to store them as captions, or give --exclude for their folder."
            )
        self.warnings += left_out.warning(f"Left out, as neither {self.noun} nor a caption")
        self._kind = kinds.Record(members)

    def splits(self, scratch: Path, report: Report) -> tuple[Any, dict[str, Any]]:
        storage = layout(self._kind, self.settings.image_options)
        report(Message(describe(storage)))
        return storage.feature, {name: _Files(self, each, storage) for name, each in self._splits.items()}

    def example(self, entry: Entry) -> dict[str, Any]:
        example: dict[str, Any] = {self.field: entry.path, "file_name": entry.name}
        if "label" in self._kind.members:
            example["label"] = self._spellings.get(entry.label, entry.label) or None
        if entry.caption:
            path = entry.caption[0]
            text = decoded_text(images.read(path), self.settings.encoding, path)
            example["caption"] = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
        return example


class ImageFolder(MediaFolder):
    field, noun = "image", "images"
    options = IMAGE_OPTIONS

    def media_type(self) -> kinds.ValueType:
        photos = Photos(self.settings.image_options)
        photos.add_files(self.paths())
        some = spread(self.paths(), sum(map(len, self._splits.values())))
        self.questions += photos.questions()
        if photos.kind == kinds.Picture(3):
            self.warnings += warnings_about(some, self.settings.image_options)
        return photos.kind


class AudioFolder(MediaFolder):
    field, noun = "audio", "audio"

    def media_type(self) -> kinds.ValueType:
        joined: kinds.ValueType = kinds.Nothing()
        for path, kind in files.map_files(_audio_type, self.paths()):
            try:
                joined = kinds.join(joined, kind)
            except kinds.Mixed as error:
                raise BuildError(f"With {path}, {error} Pack each number of channels on its own.") from None
        return joined if isinstance(joined, kinds.Sound) else kinds.Sound(1, None, False)


def _audio_type(path: str) -> kinds.ValueType:
    with contextlib.suppress(kinds.Unstorable):
        return audio.kind_of(path)
    return kinds.Nothing()


class VideoFolder(MediaFolder):
    field, noun = "video", "video"

    def media_type(self) -> kinds.ValueType:
        return kinds.Video()


def has_no_table_options(listings: Sequence[Listing], settings: Settings) -> bool:
    """Whether no option asks for the source to be read as a table.

    With --column, the files are what a table beside them names.
    """
    return not settings.columns


@dataclass
class _Files(FileTasks):
    folder: MediaFolder
    entries: Sequence[Entry]
    storage: Storage

    def example(self, entry: Entry) -> Any:
        return self.storage.convert(self.folder.example(entry))

    def paths(self, entry: Entry) -> list[str]:
        return [entry.caption[0], entry.path] if entry.caption else [entry.path]

    def inputs(self, entry: Entry) -> object:
        return tuple(entry)

    def shared_identity(self) -> object:
        return self.folder.settings.identity()
