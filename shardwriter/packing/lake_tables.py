"""Table formats whose log says which data files count. The files alone would bring back deleted and replaced rows."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from shardwriter.errors import BuildError
from shardwriter.packing.listing import Listing
from shardwriter.writing.values import files

# By the folder that holds the log: the format, and how its own library gives the current rows.
_LOGS = {
    "_delta_log": ("a Delta Lake", "deltalake.DeltaTable(path).to_pyarrow_table()"),
    ".hoodie": ("a Hudi", 'spark.read.format("hudi").load(path)'),
    "_spark_metadata": ("a Spark streaming", "spark.read.parquet(path)"),
    "metadata": ("an Iceberg", "pyiceberg's table.scan().to_arrow()"),
}


def refuse_lake_tables(listings: Sequence[Listing]) -> None:
    for folder in sorted({each for listing in listings for each in _possible_roots(listing)}):
        for log, (name, export) in _LOGS.items():
            if _has_log(folder, log):
                raise BuildError(
                    f"{folder} is {name} table. pack does not read its log, which says which rows are current. "
                    f"Export those to plain Parquet files, as with {export}, and pack these."
                )


def _has_log(folder: str, log: str) -> bool:
    with contextlib.suppress(BuildError):  # A role may not be allowed to look above its source.
        if files.is_folder(f"{folder}/{log}"):
            return log != "metadata" or any(
                ".metadata.json" in each.path for each in files.below(f"{folder}/{log}", ())
            )
    return False


def _possible_roots(listing: Listing) -> Iterator[str]:
    """The folders that lead to its files, but for partitions. Above the source, only as far as a table could reach."""
    top = listing.place.rstrip("/") if listing.is_folder else listing.place.rpartition("/")[0]
    for folder in {file.path.rpartition("/")[0] for file in listing.files}:
        while folder.strip("/") and not folder.endswith(":/"):
            above, _, name = folder.rpartition("/")
            if "=" not in name:
                yield folder
            if len(folder) <= len(top) and not re.fullmatch(r".*=.*|data|\d+", name):
                break
            folder = above
