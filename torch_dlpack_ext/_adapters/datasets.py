"""Hugging Face's datasets, which wrap a pyarrow Table."""

from typing import Any

from . import pyarrow


def take_apart(data: Any) -> object:
    """A Hugging Face Dataset, with its selection of rows and columns, or the table under one."""
    if not hasattr(data, "with_format"):
        return pyarrow.take_apart(data.table)
    if data.format["type"] == "custom":
        raise TypeError("a Dataset's transform applies only to rows that are taken; pass dataset[:]")
    return pyarrow.take_apart(data.with_format("arrow", chosen_columns(data))[:])


def chosen_columns(data: Any) -> list[str]:
    chosen = data.format
    return [
        name
        for name in data.column_names
        if chosen["output_all_columns"] or chosen["columns"] is None or name in chosen["columns"]
    ]
