"""COCO files as a dataset: one example for each image, with its objects."""

import collections
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tensorflow_datasets import features

from shardwriter.engine.source import Pair, Skip
from shardwriter.errors import BuildError, UsageError
from shardwriter.events import Message, Report
from shardwriter.packing.coco import index, places
from shardwriter.packing.coco.examples import Examples, is_in_doubt, turned_size
from shardwriter.packing.coco.stream import entries
from shardwriter.packing.folders.tasks import FileTasks
from shardwriter.packing.listing import LeftOut
from shardwriter.packing.packed_list import PackedList
from shardwriter.packing.settings import BOX_FORMATS, IMAGE_OPTIONS, Packer, Settings, Survey
from shardwriter.packing.splits import split_words
from shardwriter.units import counted
from shardwriter.writing.values import files
from shardwriter.writing.values.files import File
from shardwriter.writing.values.layout import describe_fields
from shardwriter.writing.values.photos import Photos
from shardwriter.writing.values.waste import spread, warnings_about

_OPTIONS = (*IMAGE_OPTIONS, "images", "masks", "keypoints", "box_format", "labels")
_FLAGS = {"segmentation": "--masks", "keypoints": "--keypoints"}


class _Entry(NamedTuple):
    path: str
    stamp: tuple[int, ...] | None  # the file's size and time, if it exists
    part: int  # which annotation file
    row: int


class Coco(Packer):
    examples: Examples

    def __init__(self, splits: dict[str, list[File]], settings: Settings) -> None:
        super().__init__(settings)
        settings.refuse_all_but(_OPTIONS, "a COCO file")
        self._parts = [(split, file.path) for split, its_files in splits.items() for file in its_files]
        self._splits = {name: PackedList(_Entry) for name in settings.holdout.origins(splits)}
        self._faults: dict[str, list[str]] = {name: [] for name in self._splits}
        self._labels: list[dict[int | str, str]] = []

    def named_files(self) -> Iterator[File]:
        for _, path in self._parts:
            names = filter(None, (index.file_name(image) for _, image in entries(path, ["images"])))
            first = list(itertools.islice(names, places.NAMES_TRIED))
            paths = map(places.find(path, first, self.settings.images).path_of, itertools.chain(first, names))
            yield from (file for _, file in files.map_files(files.file_at, paths) if file)

    def survey(self, survey: Survey) -> None:
        found = [self._read(part, survey) for part in range(len(self._parts))]
        self.settings.holdout.require_examples({name: len(each) for name, each in self._splits.items()})
        for name, flag in _FLAGS.items():
            if any(name in contents.unread for contents in found):
                survey.report(Message(f"The objects have {name}, which {flag} would store."))
        keypoints = max(contents.max_keypoints for contents in found) if self.settings.keypoints else 0
        if self.settings.masks and not any(contents.outlined for contents in found):
            raise UsageError("No annotation has a segmentation. Leave out --masks.")
        if self.settings.keypoints and not keypoints:
            raise UsageError("No annotation has keypoints. Leave out --keypoints.")
        photos = Photos(self.settings.image_options)
        photos.add_files(entry.path for entry in self._entries())
        some = spread((entry.path for entry in self._entries()), sum(map(len, self._splits.values())))
        self.questions += [*photos.questions(), *self._shared_images()]
        if photos.picture.bits == 8:
            self.warnings += warnings_about(some, self.settings.image_options)
        self.questions += [] if self.settings.exif_orientation else self._turned_photos(survey.scratch)
        # Labels are numbered as the training file has them, since files may give one class different ids.
        by_rank = sorted(range(len(self._parts)), key=lambda part: self._parts[part][0] != "train")
        classes = list(dict.fromkeys(name for part in by_rank for name in self._labels[part].values()))
        spellings = self.settle_classes({str(part): set(each.values()) for part, each in enumerate(self._labels)})
        self._labels = [{key: spellings.get(name, name) for key, name in each.items()} for each in self._labels]
        self.classes = self.settings.labels or classes
        self.split_sizes = {name: counted(len(each), "image") for name, each in self._splits.items()}
        self.examples = Examples(
            self.settings,
            photos.picture,
            list(self.classes),
            text_ids=any(each.text_ids for each in found),
            has_angles=any(each.rotated for each in found),
            keypoints=keypoints,
            has_captions=any(each.captions for each in found),
            lacks_masks=self.settings.masks and any(each.outlined < each.boxes for each in found),
        )

    def _shared_images(self) -> Iterator[str]:
        if len(self._parts) < 2:
            return
        parts: dict[int, int] = {}
        for entry in self._entries():
            if (other := parts.setdefault(hash(entry.path), entry.part)) != entry.part:
                yield (
                    f"{self._parts[other][1]} and {self._parts[entry.part][1]} both name {entry.path}. "
                    "Put the images of "
                    "each in a folder named for it, or pack one at a time, with --images DIR or --exclude."
                )
                return

    def _entries(self) -> Iterator[_Entry]:
        return itertools.chain(*self._splits.values())

    def _read(self, part: int, survey: Survey) -> index.Contents:
        (origin, path), database = self._parts[part], _database(survey.scratch, part)

        def skip(fault: str) -> None:
            if sum(map(len, self._faults.values())) >= survey.may_skip:
                raise BuildError(fault + ("" if survey.may_skip else "\n--skip-bad N would drop up to N like it."))
            self._faults[origin].append(fault)

        survey.report(Message(f"Reading {path}"))
        extras = ["segmentation"] * self.settings.masks + ["keypoints"] * self.settings.keypoints
        contents = index.build(path, database, extras, self.settings.box_format, skip)
        if not (first := [name for _, name in itertools.islice(index.names(database), places.NAMES_TRIED)]):
            raise BuildError(f'{path} has an empty list of "images".')
        place = places.find(path, first, self.settings.images)
        if place.kept_parts:
            _require_distinct(path, place, (name for _, name in index.names(database)))
            there_is_no, taken = f"{path}: there is no {first[0]}", place.path_of(first[0])
            named = set(split_words(os.path.dirname(first[0].replace("\\", "/"))))
            if named - set(split_words(taken)) and not self.settings.images:
                self.questions.append(
                    f"{there_is_no}, and {taken} may be another split's image. If it is the right one, give "
                    f"--images {place.folder}."
                )
            self.warnings.append(f"{there_is_no}, so {taken} is taken for it.")
        if not self.settings.box_format and (doubt := _doubt_about_boxes(contents)):
            self.questions.append(
                f"{path}: {doubt}. If each bbox is x, y, width and height in pixels, give --box-format xywh. "
                f"Otherwise give one of {', '.join(BOX_FORMATS[1:])}."
            )
        looked_at = files.map_files(files.file_at, (place.path_of(name) for _, name in index.names(database)))
        for (row, name), (image, file) in zip(index.names(database), looked_at, strict=True):
            self._splits[self.settings.holdout.split_of(origin, name)].append(
                _Entry(image, file and file[1:], part, row)
            )
        uses = collections.Counter(contents.categories.values())
        by_id = sorted(contents.categories.items(), key=lambda item: (isinstance(item[0], str), item[0]))
        self._labels.append({key: name if uses[name] == 1 else f"{name} ({key})" for key, name in by_id})
        self.warnings += [f"{path}: {count:,} {words}" for count, words in self._doubts(contents) if count]
        return contents

    def _doubts(self, contents: index.Contents) -> Iterator[tuple[int, str]]:
        yield contents.overhanging, "boxes reach past their image, and are cut at its edge."
        yield contents.rotated, "boxes are rotated. Their bbox is the box before it is turned by objects/angle."

    def _turned_photos(self, scratch: Path) -> list[str]:
        doubtful = LeftOut()
        sizes = files.map_files(turned_size, (entry.path for entry in self._entries()))
        for entry, (_, turned) in zip(self._entries(), sizes, strict=True):
            if turned and is_in_doubt(turned, self.annotated(entry, scratch)):
                doubtful.add(entry)
        return doubtful.warning(
            "The boxes may be drawn on the stored pixels, or on the photo turned upright by its EXIF orientation",
            "Give --exif-orientation ignore, or --exif-orientation apply.",
        )

    def splits(self, scratch: Path, report: Report) -> tuple[Any, dict[str, Any]]:
        fields = self.examples.fields()
        report(Message(describe_fields([(name, words) for name, (_, words) in fields.items()])))
        splits = {name: _Images(self, each, self._faults[name], scratch) for name, each in self._splits.items()}
        return features.FeaturesDict({name: feature for name, (feature, _) in fields.items()}), splits

    def annotated(self, entry: _Entry, scratch: Path) -> index.Annotated:
        """Return an image's annotations, with each class's name in place of its id."""
        image, labels = index.image_at(_database(scratch, entry.part), entry.row), self._labels[entry.part]
        return image._replace(boxes=[box._replace(category=labels[box.category]) for box in image.boxes])


def _doubt_about_boxes(contents: index.Contents) -> str | None:
    far, boxes = contents.far_overhanging, contents.boxes
    if boxes and contents.like_fractions == boxes:
        return "no box is larger than a pixel"
    if far > 1 and (10 * far >= boxes or contents.like_corners == boxes):
        return f"{far:,} of {boxes:,} boxes reach far past their image"
    return None


def _require_distinct(path: str, place: places.Place, names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.setdefault(place.path_of(name), name)) != name:
            raise BuildError(f"{path}: {other} and {name} can't both be {place.path_of(name)}. Fix their file_name.")


def _database(scratch: Path, part: int) -> Path:
    return scratch / f"coco-3-{part}.sqlite"


@dataclass
class _Images(FileTasks):
    """The tasks that encode a split's images.

    If entries were left out as bad, one more task follows those of the images, and reports them.
    """

    coco: Coco
    entries: Sequence[_Entry]
    faults: list[str]
    scratch: Path

    def __len__(self) -> int:
        return len(self.entries) + bool(self.faults)

    def pairs(self, number: int, skip: Skip) -> Iterable[Pair]:
        if number < len(self.entries):
            return super().pairs(number, skip)
        for fault in self.faults:
            skip(BuildError(fault))
        return ()

    def describe(self, number: int) -> str:
        return super().describe(number) if number < len(self.entries) else "an entry of a COCO file"

    def identity(self, number: int) -> object:
        return super().identity(number) if number < len(self.entries) else ascii(self.faults).encode()

    def example(self, entry: _Entry) -> Any:
        return self.coco.examples.example(entry.path, self.coco.annotated(entry, self.scratch))

    def inputs(self, entry: _Entry) -> object:
        return entry.path, entry.stamp, self.coco.annotated(entry, self.scratch)

    def shared_identity(self) -> object:
        return self.coco.settings.identity()
