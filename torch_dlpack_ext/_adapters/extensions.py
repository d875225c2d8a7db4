"""Arrow's extension types."""

import json
import math
from typing import Any

from .. import _C

# The types whose values are their storage, although their libraries give `__array__` other objects for them.
_ONLY_STORAGE = ("datasets.features.features.Array", "pandas.period")


def is_only_storage(column: Any) -> bool:
    """Whether a column of an extension type means no more than the numbers in it."""
    if type(column).__module__.startswith("polars"):
        return True  # polars has no conversion of its own for one.
    arrow_type = getattr(column, "type", None)
    while not hasattr(arrow_type, "extension_name") and hasattr(arrow_type, "value_type"):
        arrow_type = arrow_type.value_type  # type: ignore[union-attr]
    return str(getattr(arrow_type, "extension_name", "")).startswith(_ONLY_STORAGE)


def rows_of_tensors(members: list[tuple[str, Any]], metadata: bytes) -> list[Any]:
    """The rows of a variable_shape_tensor, each a tensor or None, from the fields of its storage."""
    fields = dict(members)
    if fields.keys() != {"data", "shape"}:
        raise ValueError(f"expected a variable_shape_tensor to have data and shape, but found {list(fields)}")
    order = json.loads(metadata or b"{}").get("permutation")
    shapes = _C.pad(fields["shape"], nulls=-1, value=-1, device="cpu").tolist()
    values, offsets = _C.pack(fields["data"], nulls=0, device="cpu")
    if (_C.pack(fields["data"], nulls=1, device="cpu").values != values)[values == 0].any():
        raise ValueError("expected no nulls inside the tensors of a variable_shape_tensor; fill them first")
    rows: list[Any] = []
    for at, (row, shape) in enumerate(zip(values.split(offsets.diff().tolist()), shapes, strict=False)):
        if -1 in shape or not shape:
            rows.append(None)
        elif math.prod(shape) != len(row) or min(shape) < 0:
            raise ValueError(
                f"row {at} of a variable_shape_tensor has {len(row)} values for the shape {shape}"
            )
        else:
            rows.append(row.view(shape) if order is None else row.view(shape).permute(order))
    return rows
