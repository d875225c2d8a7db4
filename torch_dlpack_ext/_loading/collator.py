"""`Collator`, the `collate_fn` for a DataLoader."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.types import Device
from torch.utils.data import get_worker_info

from .. import _C
from . import workers

_HOST = torch.device("cpu")


class Collator:
    """A `collate_fn` that turns samples into columns, and converts those as `as_tensors` does.

    `DataLoader(dataset, collate_fn=Collator({"input_ids": pad}))` is all that it takes. Arrays, numbers and
    lists of numbers are stacked, and strings and other objects are gathered in lists. A Python float that is
    a field of a sample is float64, as in `default_collate`. `fields` maps a key to the function that gets its
    column instead. A batch that is a table or a mapping of columns is converted as it is. In a worker, the
    batch is written once, to shared memory that is reused when its tensors are gone.

    The other arguments are those of `as_tensors`. A worker cannot use `device` or `pin_memory`.
    """

    def __init__(
        self,
        fields: Mapping[Any, Callable[[Any], object]] | None = None,
        *,
        float_dtype: torch.dtype | None = None,
        nulls: complex | str | Mapping[Any, complex | str] | None = None,
        categories: Mapping[Any, Sequence[object]] | None = None,
        device: Device = None,
        pin_memory: bool = False,
        non_blocking: bool = False,
    ) -> None:
        for name, mapping in (("fields", fields), ("categories", categories)):
            if not isinstance(mapping, Mapping | None):
                raise TypeError(
                    f"expected {name} to be a mapping from keys, but found {type(mapping).__name__}"
                )
        # Stored pickles have this dict under this name, with the arguments for keys.
        self._options: dict[str, Any] = {
            "fields": fields,
            "float_dtype": float_dtype,
            "nulls": nulls,
            "categories": categories,
            "device": None if device is None else torch.device(device),
            "pin_memory": pin_memory,
            "non_blocking": non_blocking,
        }
        # What earlier batches have shown of each key. Each process learns it for itself.
        self._precedents: dict[tuple[Any, ...], object] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_precedents"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _precedents={})

    def __call__(self, batch: object) -> Any:
        if get_worker_info() is None:
            return _C._run_collator(batch, precedents=self._precedents, **self._options)
        device = self._options["device"]
        if self._options["pin_memory"] or device not in (None, _HOST):
            raise ValueError(
                "a Collator in a DataLoader worker cannot use device or pin_memory; leave them out, and "
                "use prefetch(loader, device), or move(batch, device, non_blocking=True) in the training "
                "loop, or give the DataLoader pin_memory=True"
            )
        options = self._options | {"device": _HOST, "precedents": self._precedents}
        return workers.for_parent(lambda: _C._run_collator(batch, **options))

    def __repr__(self) -> str:
        given = (
            f"{name}={value!r}"
            for name, value in self._options.items()
            if value is not None and value is not False
        )
        return f"{type(self).__name__}({', '.join(given)})"
