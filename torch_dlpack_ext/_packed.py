"""The result of `pack`."""

from typing import NamedTuple

import torch


class Packed(NamedTuple):
    """Rows joined along their first axis: row i is `values[offsets[i] : offsets[i + 1]]`."""

    values: torch.Tensor
    offsets: torch.Tensor
