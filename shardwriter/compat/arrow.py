"""Record batches, in any version of pyarrow."""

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
