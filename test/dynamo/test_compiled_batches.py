"""The batch calls under torch.compile: what stays in the graph, and what is left to the native function."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from batch_checks import by_stack, by_torch
from containers import Frozen, outline
from producers import HasArray, contents
from ragged_rows import assert_packed

import torch_dlpack_ext as tde

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Dynamo does not know")]
ROWS = [[1], [2, 3]]


def test_stack_stays_in_a_compiled_graph_or_runs_eagerly():
    samples, mean = [torch.rand(2, 3), torch.rand(2, 3)], [1.0, 2.0, 3.0]
    compiled = torch.compile(by_stack, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(samples, mean), by_torch(samples, torch.tensor(mean)))
    lenient = torch.compile(by_stack, backend="eager")
    torch.testing.assert_close(lenient([HasArray(s.numpy()) for s in samples], mean), compiled(samples, mean))
    with pytest.raises(ValueError, match="mean"):
        lenient(samples, [1.0, 2.0])
    narrow = torch.compile(lambda x: tde.stack([x], dtype=torch.uint8), backend="eager", fullgraph=True)
    assert narrow(torch.tensor([255])).tolist() == [[255]]
    with pytest.raises(OverflowError, match="overflow"):
        narrow(torch.tensor([-1]))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: tde.stack([x + 2**24, x.float()], dtype=torch.float64),
        lambda x: tde.stack([x * 70_000, x.half()], scale=0.5),
        lambda x: x + tde.stack([1e9 + 0.5], mean=1e9),
        lambda x: x + tde.stack([0.1j], dtype=torch.complex128),
    ],
)
def test_a_compiled_call_rounds_no_earlier_than_an_eager_one(call):
    assert contents(torch.compile(call, backend="eager")(torch.tensor([1]))) == contents(
        call(torch.tensor([1]))
    )


def test_pad_stays_in_a_compiled_graph():
    def call(row, image):
        return (
            tde.pad([row, [], [0.1]], value=-1, side="left", length=2, multiple_of=4, truncate=True),
            tde.pad([row.long(), (1,)], value=2**63 - 1),
            *tde.pad([image, image[:1]], dim=(1, 0), permute=(2, 1, 0), mean=[1, 2], return_mask=True),
        )

    inputs = torch.arange(3, dtype=torch.float64), np.arange(12, dtype="u1").reshape(2, 3, 2)
    compiled = torch.compile(call, backend="eager", fullgraph=True)
    assert list(map(contents, compiled(*inputs))) == list(map(contents, call(*inputs)))


def test_pad_leaves_other_sources_and_errors_to_the_native_function():
    compiled = torch.compile(lambda rows, **options: tde.pad(rows, **options), backend="eager")
    assert compiled(pa.array(ROWS)).tolist() == [[1, 0], [2, 3]]
    for options, naming in [({"length": 1}, r"rows\[1\]"), ({"value": 0.5}, "value")]:
        with pytest.raises(ValueError, match=naming):
            compiled(ROWS, **options)


def test_pack_stays_in_a_compiled_graph_or_runs_eagerly():
    def call(rows):
        return tde.pack(rows)

    rows = [torch.ones(2, dtype=torch.float64), [], [0.1], np.arange(2)]
    packed = torch.compile(call, backend="eager", fullgraph=True)(rows)
    assert type(packed) is tde.Packed
    assert list(map(contents, packed)) == list(map(contents, call(rows)))
    lists = [[1], [], [2, 3]]
    assert_packed(torch.compile(call, backend="eager")(pa.array(lists)), lists)


def test_as_tensors_stays_in_a_compiled_graph_or_runs_eagerly():
    def call(data, fields=None):
        return tde.as_tensors(data, fields, float_dtype=torch.float64)

    data = {"x": torch.ones(1), "y": (np.arange(2), 0.1, [1, 2], [0.1], "text", None)}
    assert outline(torch.compile(call, backend="eager", fullgraph=True)(data)) == outline(call(data))
    lenient = torch.compile(call, backend="eager")
    for arguments in [({"x": Frozen(1, 2)},), ({"ids": ROWS}, {"ids": tde.pad})]:
        assert outline(lenient(*arguments)) == outline(call(*arguments))
