"""Record batches, in any version of pyarrow."""

import sys
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

VERSION = int(pa.__version__.partition(".")[0])
TENSOR_TYPE = getattr(pa, "FixedShapeTensorType", ())
CHECKING_PAGES = {"page_checksum_verification": True} if VERSION >= 15 else {}  # for ParquetFile


def record_batch(columns: Mapping[str, Any]) -> Any:
    return pa.RecordBatch.from_pydict(dict(columns))


def with_column(batch: Any, name: str, column: Any) -> Any:
    """Return the batch with a column put in the place of the column of this name, or else at the end."""
    return record_batch(dict(zip(batch.schema.names, batch.columns, strict=True)) | {name: column})


def keep_arrow_from_pandas() -> None:
    """Arrow imports pandas at its first Python value, which costs 0.3 s and 40 MiB.

    If that fails once, it tries again only for a call that needs pandas.
    """
    if "pandas" not in sys.modules:
        sys.meta_path.insert(0, finder := _WithoutPandas())
        try:
            pa.scalar(0)
        finally:
            sys.meta_path.remove(finder)


class _WithoutPandas:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
