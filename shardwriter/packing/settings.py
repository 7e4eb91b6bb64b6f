"""What `pack` was told about its source, and what each kind of source gives back."""

import abc
import codecs
import dataclasses
import fnmatch
import functools
import itertools
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardwriter.errors import UsageError
from shardwriter.events import Report
from shardwriter.options import flag_of, option
from shardwriter.packing.formats import FORMATS
from shardwriter.packing.holdout import Holdout
from shardwriter.writing.values.image_options import ImageOptions

if TYPE_CHECKING:  # `--help` imports this module, and must not wait for NumPy or Pillow.
    from shardwriter.runtime.executor import Executor, Setup
    from shardwriter.writing.values.files import File

Place = str | os.PathLike[str]

BOX_FORMATS = tuple(each + scale for scale in ("", "-relative") for each in ("xywh", "xyxy", "cxcywh"))
IMAGE_OPTIONS = ("max_side", "jpeg_quality", "image_bits", "background", "palette", "exif_orientation")
_NOT_IN_RECORDS = ("--shuffle", "--holdout", "--exclude", "--partial", "--subset")
COLUMN_KINDS = ("text", "int", "float", "bool", "label", "image", "audio", "video", "raw", "drop")


@dataclass(frozen=True)
class Dialect:
    delimiter: str | None = None
    quote: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_line: int | None = None

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in ("\r", "\n", self.quote)):
            raise UsageError(f"--delimiter must be one character, not {self.delimiter!r}.")
        if len(self.quote or "") > 1:
            raise UsageError(f"--quote must be one character, or empty for a file without quoting, not {self.quote!r}.")
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"--decimal must be . or , and not {self.decimal!r}.")
        if self.header_line is not None and not (type(self.header_line) is int and self.header_line >= 0):
            raise UsageError(f"--header-line must be a line's number, or 0 for none, not {self.header_line!r}.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise UsageError(f"--encoding {self.encoding} is unknown. Try cp1252, latin-1 or utf-16.") from None


def _absolute(place: Place) -> str:
    from shardwriter.writing.values import files

    return files.absolute(place)


def _slices(given: str | Iterable[str] | Mapping[str, str]) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        return tuple(f"{name}={text}" for name, text in given.items())
    return _texts(given)


def _texts(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(dict.fromkeys(map(str, given)))


def _labels(given: Place | Iterable[str]) -> tuple[str, ...]:
    from shardwriter.packing.classes import read_labels

    return read_labels(given)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `pack`. The command's flags and the function's signature are both made from these fields."""

    shuffle: bool = option(bool, "--no-shuffle keeps the order of the files and rows.", default=True)
    holdout: Holdout = option(
        list,
        "Move a share of train there. Repeatable.",
        metavar="SPLIT=SHARE",
        default=Holdout(),
        parse=Holdout.parse,
        takes=Mapping[str, float] | None,
    )
    holdout_by: str | None = option(str, "Keep rows with the same value in the same split.", metavar="COLUMN")
    key: str | None = option(str, "A field that tells examples apart, for --ignore-duplicates.", metavar="COLUMN")
    split: tuple[str, ...] = option(
        list,
        "From a dataset, take only this split or slice, such as train[:10%]. Repeatable.",
        metavar="[NAME=]SLICE",
        default=(),
        parse=_slices,
        takes=str | Iterable[str] | Mapping[str, str] | None,
    )
    exclude: tuple[str, ...] = option(
        list,
        "Leave out files and folders whose name, or path below the source, matches. Repeatable.",
        metavar="PATTERN",
        default=(),
        parse=_texts,
        takes=str | Iterable[str] | None,
    )
    partial: bool = option(bool, "Pack numbered shards although some are missing, and record the result as partial.")
    subset: str | None = option(str, "Of a Hugging Face repository whose card declares several.", metavar="NAME")
    labels: tuple[str, ...] | None = option(
        str,
        "The classes' names, one a line, in the order of their numbers.",
        metavar="FILE",
        parse=_labels,
        takes=Place | Iterable[str] | None,
    )
    images: str | None = option(
        str,
        "Where the files are that a COCO file or a table names.",
        metavar="DIR",
        parse=_absolute,
        takes=Place | None,
    )
    max_side: int | None = option(int, "Shrink images to at most N pixels a side.")
    jpeg_quality: int | None = option(int, "Store images as JPEG of this quality, from 1 to 100.")
    image_bits: int | None = option(int, "8 or 16 bits a sample. Default: 16 if all images have more than 8.")
    background: str | None = option(
        str, "Lay transparent images on white, black or #RRGGBB. keep gives all an alpha channel.", metavar="COLOUR"
    )
    palette: str | None = option(("indices", "colours"), "What to store of palette images that may be masks.")
    columns: Mapping[str, str] = option(
        list,
        f"KIND is one of {', '.join(COLUMN_KINDS)}. Repeatable.",
        metavar="NAME=KIND",
        flag="--column",
        parse=lambda columns: dict(sorted(columns.items())),
        takes=Mapping[str, str] | None,
    )
    delimiter: str | None = option(str, r"Between cells; \t for a tab. Default: detected.", metavar="CHAR")
    quote: str | None = option(str, "Around cells; '' if there is none. Default: \".", metavar="CHAR")
    decimal: str | None = option(str, "The decimal mark, . or , where the numbers leave it open.", metavar="CHAR")
    encoding: str | None = option(str, "Of tables and other text files. Default: UTF-8.", metavar="NAME")
    header_line: int | None = option(int, "The line with the columns' names; 0 if there is none.")
    totals: str | None = option(("drop", "keep"), "What to do with a last row that looks like totals.")
    time_unit: str | None = option(("s", "ms", "us", "ns"), "Store durations in this unit. Default: the files' own.")
    key_ends: str | None = option(("first-dot", "last-dot"), "Where a tar member's suffix starts. Default: first-dot.")
    box_format: str | None = option(BOX_FORMATS, "The four numbers of a COCO bbox. Default: xywh, in pixels.")
    masks: bool = option(bool, "Store each COCO object's segmentation as a mask.")
    keypoints: bool = option(bool, "Store each COCO object's keypoints.")
    exif_orientation: str | None = option(
        str,
        "Turn photos upright by their tag, or leave the pixels as stored. Default: apply, or as COCO's sizes show.",
        metavar="apply|ignore",
    )
    source_format: str | None = option(
        str, f"One of {', '.join(FORMATS)}. Default: what the files' names suggest.", metavar="FORMAT"
    )

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Settings":
        """Check the options of `pack`. None stands for the default."""
        parsers = {field.name: field.metadata.get("parse") for field in dataclasses.fields(cls)}
        values = {name: value for name, value in given.items() if value is not None}
        return cls(**{name: parse(value) if (parse := parsers[name]) else value for name, value in values.items()})

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", self.columns or {})
        for name, kind in self.columns.items():
            if kind not in COLUMN_KINDS:
                raise UsageError(f"--column {name}={kind}: the kind must be one of {', '.join(COLUMN_KINDS)}.")
        if self.holdout_by is not None and not self.holdout.shares:
            raise UsageError("--holdout-by needs --holdout, such as --holdout validation=0.1.")
        if self.source_format is not None and self.source_format not in FORMATS:
            raise UsageError(f"--source-format must be one of {', '.join(FORMATS)}, not {self.source_format!r}.")
        if self.exif_orientation not in (None, "apply", "ignore"):
            raise UsageError(f"--exif-orientation must be apply or ignore, not {self.exif_orientation!r}.")
        for field in dataclasses.fields(self):
            if isinstance(choices := field.metadata["kind"], tuple) and getattr(self, field.name) not in (
                None,
                *choices,
            ):
                raise UsageError(f"{flag_of(field)} must be one of {', '.join(choices)}.")
        _ = self.dialect, self.image_options  # Each checks its own values.

    @functools.cached_property
    def dialect(self) -> Dialect:
        return Dialect(self.delimiter, self.quote, self.decimal, self.encoding, self.header_line)

    @functools.cached_property
    def image_options(self) -> ImageOptions:
        return ImageOptions(
            self.max_side,
            self.jpeg_quality,
            photos=True,
            bits=self.image_bits,
            upright=self.exif_orientation != "ignore",
            background=self.background,
            palette=self.palette,
        )

    def excludes(self, name: str) -> bool:
        """Whether --exclude leaves a file out. `name` is a path below the source."""
        patterns = (each.removeprefix("./").rstrip("/") for each in self.exclude)
        return any(fnmatch.fnmatchcase(f"/{name}/", f"*/{each}/*") for each in patterns)

    def given(self) -> dict[str, Any]:
        """The options that are not at their defaults, by flag."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {flag_of(field): value for field, value in values if value not in (field.default, {}, ())}

    def identity(self) -> str:
        """The options that can change a record. Those that only decide its split and place are left out."""
        return ascii({flag: value for flag, value in self.given().items() if flag not in _NOT_IN_RECORDS})

    def refuse_all_but(self, used: Iterable[str], source: str) -> None:
        """An option that would do nothing is a mistake that the user should hear of. `used` has flags' names."""
        allowed = {
            f"--{name.replace('_', '-')}"
            for name in (*used, "shuffle", "holdout", "source_format", "exclude", "partial", "subset", "key")
        }
        if unused := self.given().keys() - allowed:
            raise UsageError(f"{min(unused)} does not apply to {source}. Leave it out.")


@dataclass(frozen=True)
class Survey:
    scratch: Path
    report: Report
    may_skip: int
    executor: "Callable[[Setup], Executor]"


class Packer(abc.ABC):
    """One kind of source. After `survey` it is pickled, and its copy makes the splits."""

    has_partial_source = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.warnings: list[str] = []  # about data that is right under every reading
        self.questions: list[str] = []  # Each names two readings, and the option that chooses. Any stops the build.
        self.split_sizes: dict[str, str] = {}  # for the plan, such as "3 files"
        self.classes: Sequence[str] = ()

    def settle_classes(self, by_split: Mapping[str, Collection[str]]) -> dict[str, str]:
        """Sets `classes`. Gives the class of each name that --labels spells otherwise."""
        from shardwriter.packing.classes import in_class_order, lookalikes, spellings

        found, labels = set[str]().union(*by_split.values()), self.settings.labels
        if not labels:
            for text, are_apart in lookalikes(by_split):
                (self.warnings if are_apart else self.questions).append(text)
        self.classes = labels or in_class_order(found)
        return spellings(found, labels)

    @abc.abstractmethod
    def named_files(self) -> Iterable["File"]:
        """The files that the listed ones refer to, since a change to one is a change to the source."""

    def input_files(self, listed: Iterable["File"]) -> Iterable["File"]:
        """The files whose change calls for a new build."""
        return itertools.chain(listed, self.named_files())

    def documentation(self) -> dict[str, Any]:
        """Fields of `dataset_info.json` that the source brings along, such as its citation."""
        return {}

    @abc.abstractmethod
    def survey(self, survey: Survey) -> None:
        """Read as much as it takes to know the features and the tasks."""

    @abc.abstractmethod
    def splits(self, scratch: Path, report: Report) -> tuple[Any, dict[str, Any]]:
        """The features, which this reports, and the splits."""
