"""SciPy's sparse matrices as torch's sparse tensors."""

import warnings
from typing import Any

import torch

from .. import _C


def _shared(array: Any) -> torch.Tensor:
    return _C.asarray(array, device="cpu")


def to_sparse_tensor(matrix: Any) -> torch.Tensor:
    """CSR, CSC and COO keep their layout and share their values. Every other format becomes CSR.

    torch's kernels trust the indices, so those are copied and checked.
    """
    if matrix.ndim != 2:
        matrix = matrix.tocoo()
    elif matrix.format not in ("csr", "csc", "coo"):
        matrix = matrix.tocsr()
    if matrix.format == "coo":
        coordinates = matrix.coords if hasattr(matrix, "coords") else (matrix.row, matrix.col)
        indices = _C.stack(coordinates, dtype=torch.int64, device="cpu")
        if ((indices < 0) | (indices >= _C.tensor(matrix.shape, device="cpu")[:, None])).any():
            raise ValueError(f"expected sparse indices inside the shape {matrix.shape}")
        return torch.sparse_coo_tensor(
            indices, _shared(matrix.data), matrix.shape, device="cpu", check_invariants=False
        )
    # A new matrix over the same arrays has no stale flags, and checking it leaves the caller's as it is.
    matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
    matrix.check_format(full_check=True)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse .* tensor support is in beta")
        return torch.sparse_compressed_tensor(
            _C.stack(matrix.indptr, device="cpu"),
            _C.stack(matrix.indices, device="cpu"),
            _shared(matrix.data),
            matrix.shape,
            layout=torch.sparse_csr if matrix.format == "csr" else torch.sparse_csc,
            device="cpu",
            check_invariants=True,
        )
