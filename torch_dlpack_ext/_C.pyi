from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Final, Literal, TypedDict, overload

import torch
from torch.types import Device
from typing_extensions import TypeVar, Unpack

from ._packed import Packed

_Out = TypeVar("_Out", default=torch.Tensor)

def tensor(
    data: object,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> torch.Tensor: ...
def as_tensor(data: object, *, dtype: torch.dtype | None = None, device: Device = None) -> torch.Tensor: ...
def asarray(
    obj: object,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> torch.Tensor: ...
def from_dlpack(ext_tensor: object, *, device: Device = None, copy: bool | None = None) -> torch.Tensor: ...
def from_numpy(ndarray: object, /) -> torch.Tensor: ...
def stack(
    arrays: object,
    *,
    nulls: complex | None = None,
    dtype: torch.dtype | None = None,
    permute: Sequence[int] | None = None,
    scale: float | None = None,
    mean: object = None,
    std: object = None,
    out: _Out = None,  # type: ignore[assignment]
    device: Device = None,
    pin_memory: bool = False,
    non_blocking: bool = False,
) -> _Out: ...

# A TypedDict cannot have defaults, so each is given as an annotation.
class _PadOptions(TypedDict, total=False):
    dim: Annotated[int | Sequence[int], 0]
    value: Annotated[complex, 0]
    side: Annotated[Literal["right", "left"], "right"]
    length: Annotated[int | Sequence[int] | None, None]
    multiple_of: Annotated[int | Sequence[int], 1]
    truncate: Annotated[bool | Literal["right", "left"], False]
    nulls: Annotated[complex | None, None]
    dtype: Annotated[torch.dtype | None, None]
    permute: Annotated[Sequence[int] | None, None]
    scale: Annotated[float | None, None]
    mean: Annotated[object, None]
    std: Annotated[object, None]
    device: Annotated[Device, None]
    pin_memory: Annotated[bool, False]
    non_blocking: Annotated[bool, False]

@overload
def pad(
    rows: object, *, return_mask: Literal[False] = False, **options: Unpack[_PadOptions]
) -> torch.Tensor: ...
@overload
def pad(
    rows: object, *, return_mask: Literal[True], **options: Unpack[_PadOptions]
) -> tuple[torch.Tensor, torch.Tensor]: ...
@overload
def pad(
    rows: object, *, return_mask: bool, **options: Unpack[_PadOptions]
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]: ...
def pack(
    rows: object,
    *,
    dtype: torch.dtype | None = None,
    nulls: complex | None = None,
    device: Device = None,
    pin_memory: bool = False,
    non_blocking: bool = False,
) -> Packed: ...
def as_tensors(
    data: object,
    fields: Mapping[Any, Callable[[Any], object]] | None = None,
    *,
    float_dtype: torch.dtype | None = None,
    nulls: complex | str | Mapping[Any, complex | str] | None = None,
    categories: Mapping[Any, Sequence[object]] | None = None,
    device: Device = None,
    pin_memory: bool = False,
    non_blocking: bool = False,
) -> Any: ...
def set_cache_limit(limit: int) -> int: ...
def copy_into(dst: object, src: object) -> None: ...
def export(
    tensor: torch.Tensor,
    *,
    dtype: torch.dtype | None = None,
    dim_order: Sequence[int] | None = None,
    read_only: bool = False,
    copy: bool | None = None,
) -> _Export: ...
def is_device_type(tensor: torch.Tensor, name: str) -> bool: ...

class _Export:
    shape: Final[tuple[int, ...]]
    dtype: Final[torch.dtype]
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

def _address_of(tensor: torch.Tensor) -> int: ...
def _built_in_device_types() -> list[str]: ...
def _choose_side(
    name: str, stock: Callable[..., Any], ours: Callable[..., Any], /, *args: Any, **keywords: Any
) -> Any: ...
def _collate(batch: Sequence[Any]) -> Any: ...
def _collate_for_parent(data: object, /, **options: Any) -> Any: ...
def _collate_here(data: object, /, **options: Any) -> Any: ...
def _follow_reference(
    reference: bytes, keeps_mapped: Callable[[int], bool], ask: Callable[[int, int], int], /
) -> torch.Tensor: ...
def _trim_idle_segments() -> None: ...
def _describe(obj: object, device: torch.device | None) -> tuple[Any, ...]: ...
def _force_portable(forced: bool) -> None: ...
def _forget_all_segments() -> None: ...
def _forget_segments_of(process: int, /) -> None: ...
def _from_dlpack_sharing(
    ext_tensor: object, *, device: Device = None, copy: bool | None = None
) -> torch.Tensor: ...
def _install(shares_read_only: bool, observer: Callable[..., None] | None) -> None: ...
def _is_plain_eager() -> bool: ...
def _make_device_type(name: str) -> tuple[object, object]: ...
def _make_reference(tensor: torch.Tensor, /) -> bytes | None: ...
def _move_to(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
def _uninstall() -> None: ...
