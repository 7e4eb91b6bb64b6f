"""What `pack` was told about its source, and what each kind of source gives back."""

import abc
import codecs
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping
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
    return (given,) if isinstance(given, str) else tuple(dict.fromkeys(map(str, given)))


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
    split: tuple[str, ...] = option(
        list,
        "From a dataset, take only this split or slice, such as train[:10%]. Repeatable.",
        metavar="[NAME=]SLICE",
        default=(),
        parse=_slices,
        takes=str | Iterable[str] | Mapping[str, str] | None,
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
    masks: bool = option(bool, "Store each COCO object's segmentation as a mask.")
    keypoints: bool = option(bool, "Store each COCO object's keypoints.")
    exif_orientation: str | None = option(
        str,
        "apply if COCO boxes were drawn on photos turned upright, ignore if on the pixels as stored.",
        metavar="apply|ignore",
    )
    source_format: str | None = option(
        str, f"One of {', '.join(FORMATS)}. Default: what the files' names suggest.", metavar="FORMAT"
    )

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Settings":
        """None stands for the default."""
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
        _ = self.dialect, self.image_options  # Each checks its own values.

    @functools.cached_property
    def dialect(self) -> Dialect:
        return Dialect(self.delimiter, self.quote, self.decimal, self.encoding, self.header_line)

    @functools.cached_property
    def image_options(self) -> ImageOptions:
        return ImageOptions(self.max_side, self.jpeg_quality, photos=True, bits=self.image_bits)

    def given(self) -> dict[str, Any]:
        """The options that are not at their defaults, by flag."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {flag_of(field): value for field, value in values if value not in (field.default, {}, ())}

    def identity(self) -> str:
        """The options that can change a record. Those that only decide its split and place are left out."""
        return ascii({flag: value for flag, value in self.given().items() if flag not in ("--shuffle", "--holdout")})

    def refuse_all_but(self, used: Iterable[str], source: str) -> None:
        """An option that would do nothing is a mistake that the user should hear of. `used` has flags' names."""
        allowed = {f"--{name.replace('_', '-')}" for name in (*used, "shuffle", "holdout", "source_format")}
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
        self.warnings: list[str] = []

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
