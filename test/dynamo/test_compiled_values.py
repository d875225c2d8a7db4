"""A list of tensors is stored by the same rules in a compiled graph as outside one."""

import pytest
import torch

import torch_dlpack_ext as tde

pytestmark = pytest.mark.slow
EDGES = [
    (torch.uint64, torch.int64, [2**63 - 1, 2**63]),
    (torch.int64, torch.uint8, [-255, -256, 255, 256]),
    (torch.int64, torch.int32, [2**31 - 1, 2**31, -(2**31)]),
    (torch.float32, torch.uint8, [-0.5, 255.0, 255.5, 256.0, float("nan")]),
    (torch.float64, torch.int64, [-(2.0**63), 2.0**63]),
    (torch.int64, torch.float32, [2**60 + 2**36 + 1]),
]


@pytest.mark.parametrize(("source", "dtype", "values"), EDGES, ids=str)
def test_compiled_call_takes_and_refuses_what_the_eager_one_does(source, dtype, values):
    def convert(row):
        return tde.tensor([row, row], dtype=dtype)

    def outcome(function, value):
        try:
            return function(torch.tensor([value, value], dtype=source)).tolist()
        except (RuntimeError, ValueError) as error:
            assert "overflow" in str(error)
            return type(error)

    torch.compiler.reset()
    compiled = torch.compile(convert, backend="eager", fullgraph=True)
    assert [outcome(compiled, value) for value in values] == [outcome(convert, value) for value in values]
