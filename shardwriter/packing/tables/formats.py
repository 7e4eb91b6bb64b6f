"""The packer for each table format that `packing.formats` lists."""

import os
from collections.abc import Sequence

from shardwriter.errors import BuildError
from shardwriter.packing.listing import Listing
from shardwriter.packing.settings import Settings
from shardwriter.packing.splits import by_split
from shardwriter.packing.tables import folder_names, hf_folders
from shardwriter.packing.tables.arrow import ArrowFiles
from shardwriter.packing.tables.delimited import Delimited
from shardwriter.packing.tables.hf_folders import MediaColumns
from shardwriter.packing.tables.json_rows import JsonRows
from shardwriter.packing.tables.npy import ArrayFiles, ArrayRows
from shardwriter.packing.tables.packer import Table
from shardwriter.packing.tables.parquet import Parquet
from shardwriter.packing.tables.reader import Reader
from shardwriter.packing.tables.text import TextFiles, TextLines
from shardwriter.writing.values.suffixes import suffix_of

Listings = Sequence[Listing]
_METADATA_READERS: dict[str, type[Reader]] = {".csv": Delimited, ".jsonl": JsonRows, ".parquet": Parquet}


def delimited(listings: Listings, settings: Settings) -> Table:
    return _table(listings, Delimited(settings))


def json_rows(listings: Listings, settings: Settings) -> Table:
    return _table(listings, JsonRows(settings))


def parquet(listings: Listings, settings: Settings) -> Table:
    return _table(listings, Parquet(settings))


def arrow(listings: Listings, settings: Settings) -> Table:
    return _table(listings, ArrowFiles(settings))


def saved_dataset(listings: Listings, settings: Settings) -> Table:
    return Table(hf_folders.saved_splits(listings), ArrowFiles(settings), {})


def text_lines(listings: Listings, settings: Settings) -> Table:
    return _table(listings, TextLines(settings))


def text_files(listings: Listings, settings: Settings) -> Table:
    return _one_row_a_file(listings, TextFiles(settings))


def array_rows(listings: Listings, settings: Settings) -> Table:
    table = _table(listings, ArrayRows(settings))
    if not settings.source_format and len(_paths(listings)) > len(table.split_sizes):
        raise BuildError(
            f"The first axis of {_paths(listings)[0]} and the other arrays may count examples, or each file may be "
            "one. Give --source-format numpy or --source-format numpy-files."
        )
    return table


def array_files(listings: Listings, settings: Settings) -> Table:
    return _one_row_a_file(listings, ArrayFiles(settings))


def _one_row_a_file(listings: Listings, reader: TextFiles | ArrayFiles) -> Table:
    places = [f"{each.place.rstrip('/')}/" if each.is_folder else each.place for each in listings]
    reader.root = os.path.commonprefix(places).rpartition("/")[0] + "/"  # noqa: RUF071  commonpath would mangle s3://
    splits, labels = folder_names.splits_and_classes(listings, reader.root)
    reader.columns = ({"label": "label"} if labels else {}) | reader.columns
    return Table(splits, reader, {path: {"label": label} for path, label in labels.items()})


def has_metadata(listings: Listings, settings: Settings) -> bool:
    """Whether folders hold images or audio, and a metadata table that names them."""
    if not all(each.is_folder for each in listings) or not any(map(hf_folders.media_kind, _paths(listings))):
        return False
    try:
        return bool(_metadata_reader(listings, settings)[1].sources)
    except BuildError:  # It is some other table, and is left out with a warning.
        return False


def metadata(listings: Listings, settings: Settings) -> Table:
    reader, media = _metadata_reader(listings, settings)
    if not media.sources:
        raise BuildError("The metadata table has no column file_name that names images or audio files. Add one.")
    reader.columns = dict(sorted((media.kinds | reader.columns).items()))
    reader.implied = media.values
    tables = hf_folders.metadata_files(listings)
    table = _table(tables, reader)
    table.expected_files = set(_paths(listings)) - set(_paths(tables))
    return table


def _metadata_reader(listings: Listings, settings: Settings) -> tuple[Reader, MediaColumns]:
    tables = _paths(hf_folders.metadata_files(listings))
    if len(set(map(suffix_of, tables))) != 1:
        raise BuildError("The source needs metadata.csv, metadata.jsonl or metadata.parquet files, all of one kind.")
    reader, folder = _METADATA_READERS[suffix_of(tables[0])](settings), os.path.dirname(tables[0]) + "/"
    first = next((batch for batch in reader.whole_file(tables[0], 1000) if batch.lines), None)
    if first is None:
        raise BuildError(f"{tables[0]} has no rows.")
    media = [path.removeprefix(folder) for path in _paths(listings) if path.startswith(folder)]
    return reader, MediaColumns.of(first, list(filter(hf_folders.media_kind, media)))


def _table(listings: Listings, reader: Reader) -> Table:
    return Table(by_split(listings), reader, folder_names.partitions(listings))


def _paths(listings: Listings) -> list[str]:
    return [file.path for each in listings for file in each.files]
