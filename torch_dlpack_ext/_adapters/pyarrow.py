"""pyarrow's tables and struct columns."""

from typing import Any

import pyarrow as pa


def take_apart(data: Any) -> object:
    if isinstance(data, (pa.Table, pa.RecordBatch)):
        return list(zip(data.schema.names, data.columns, strict=True))
    if isinstance(data, (pa.ChunkedArray, pa.StructArray)) and can_be_flattened(data.type):
        return list(zip((field.name for field in data.type), data.flatten(), strict=True))
    return data


def can_be_flattened(arrow_type: Any) -> bool:
    """Whether it is a struct whose every field has a validity buffer to take on the null rows."""
    return isinstance(arrow_type, pa.StructType) and not any(
        str(field.type).startswith(("run_end_encoded", "dense_union", "sparse_union")) for field in arrow_type
    )
