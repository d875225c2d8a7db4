"""Hugging Face's datasets, which wrap a pyarrow Table."""

from typing import Any

from . import pyarrow


def take_apart(data: Any) -> object:
    """A Hugging Face Dataset, with its selection of rows and columns, or the table under one."""
    if not hasattr(data, "with_format"):
        return pyarrow.take_apart(data.table)
    chosen = data.format
    if chosen["type"] == "custom":
        raise TypeError("a Dataset's transform applies only to rows that are taken; pass dataset[:]")
    return pyarrow.take_apart(
        data.with_format("arrow", None if chosen["output_all_columns"] else chosen["columns"])[:]
    )
