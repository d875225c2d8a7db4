"""A compiled batch call promotes, refuses and takes its defaults as the native one does."""

import itertools

import numpy as np
import pytest
import torch
from compiling import compiled
from containers import outline
from torch._dynamo.testing import CompileCounter

import torch_dlpack_ext as tde

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Dynamo does not know")]
CALLS = [tde.stack, tde.pad, tde.pack, tde.as_tensors, tde.tensor, tde.as_tensor, tde.asarray]


def named(value):
    return getattr(value, "__name__", None)


def assert_same_error(call, *arguments, **options):
    with pytest.raises(Exception) as eager:
        call(*arguments)
    with pytest.raises(eager.type) as traced:
        compiled(call, **options)(*arguments)
    assert (traced.type, str(traced.value)) == (eager.type, str(eager.value))


@pytest.mark.parametrize("call", CALLS, ids=named)
def test_dtypes_that_torch_cannot_promote_are_promoted(call):
    dtypes = [torch.uint16, torch.int32, torch.uint64, torch.float8_e5m2]
    rows = [*(torch.tensor([1, 2]).to(dtype) for dtype in dtypes), [True, 3]]

    def promote(rows):
        return [call(list(pair)) for pair in itertools.combinations(rows, 2)]

    assert outline(compiled(promote, "eager", fullgraph=True)(rows)) == outline(promote(rows))


OVERFLOWS = {
    "stack": lambda x: tde.stack([x * 0, x], dtype=torch.uint8),
    "stack of one tensor": lambda x: tde.stack(x.float(), dtype=torch.int8),
    "pad": lambda x: tde.pad([[], x[:1], x], dtype=torch.uint8),
    "pad of numbers": lambda x: tde.pad([x[:1], [1, 256]], dtype=torch.uint8),
    "only constants": lambda x: x + tde.stack([1, 256], dtype=torch.uint8),
    "pack": lambda x: tde.pack([x[:1], x], dtype=torch.int8),
    "promotion": lambda x: tde.pad([x, x.to(torch.uint64)]),
    "as_tensors": lambda x: tde.as_tensors({"a key": [x, x.to(torch.uint64)]}),
    "tensor": lambda x: tde.tensor([x * 0, x], dtype=torch.int8),
    "tensor of scalars": lambda x: tde.tensor([x[0], x[1]], dtype=torch.int8),
    "tensor beyond int64": lambda x: tde.tensor([x.to(torch.uint64)] * 2, dtype=torch.int64),
    "a zero std": lambda x: tde.stack([x], std=x - 1),
    "an unused result": lambda x: (tde.stack([x], dtype=torch.uint8), x + 1)[1],
}


@pytest.mark.parametrize("call", OVERFLOWS.values(), ids=OVERFLOWS)
def test_a_whole_graph_raises_the_native_error(call):
    assert_same_error(call, torch.tensor([1, -300]), fullgraph=True)


def test_a_constructors_overflow_is_that_of_the_eager_call():
    def call(x):
        return tde.tensor([x, x], dtype=torch.uint64)

    assert_same_error(call, torch.tensor([1, -300]), fullgraph=True)


def test_inductor_keeps_the_check_of_an_unused_result():
    def call(x):
        tde.stack([x], dtype=torch.uint8)

    assert_same_error(call, torch.tensor([1, -300]), backend="inductor", fullgraph=True)


def test_the_check_is_made_under_vmap():
    call = compiled(torch.vmap(lambda x: tde.stack([x], dtype=torch.uint8)), fullgraph=True)
    assert call(torch.tensor([[1], [2]])).tolist() == [[[1]], [[2]]]
    with pytest.raises(OverflowError):
        call(torch.tensor([[1], [256]]))


TAKEN = {
    "what is cut off": lambda x: tde.pad(
        [x.long() * 200, [1, 256]], length=1, truncate=True, dtype=torch.uint8
    ),
    "rows that are cut off": lambda x: tde.pad([[x, x * 999]], length=1, truncate=True, dtype=torch.uint8),
    "empty rows": lambda x: tde.pad([[], x.char(), x[:0], range(0), ()], side="left", return_mask=True),
    "only rows with no values": lambda x: tde.pack([x.char().expand(0, 2), x.expand(0, 2)]),
    "a value that rounds down to fit": lambda x: tde.pad([x.half(), []], value=65510),
    "a complex value": lambda x: tde.pad([x * 1j, [2]], value=2j),
    "nulls": lambda x: (tde.pad([x, []], nulls=0.5), tde.pack([x, []], nulls=-1)),
    "float_dtype before promotion": lambda x: tde.as_tensors([x.double(), x * 1j], float_dtype=torch.float32),
    "defaults that are given": lambda x: tde.stack(arrays=[x], out=None, pin_memory=0, device=None),
    "a range and ndarrays": lambda x: tde.stack([range(2), x.numpy()], permute=range(1)),
    "terms of any source": lambda x: tde.stack([x], scale=np.float64(2), mean=[x[0], 2], std=range(1, 3)),
    "integers that count as floats": lambda x: tde.pad([x.half(), x.byte()], scale=2),
    "bools beside numbers": lambda x: tde.stack([x > 1, [True, False]], scale=0.1),
    "meta tensors": lambda x: tde.stack([x.to("meta")], dtype=torch.int8).shape,
    "a device": lambda x: tde.pack([x], device="cpu", non_blocking=True),
}


@pytest.mark.parametrize("call", TAKEN.values(), ids=TAKEN)
def test_a_whole_graph_gives_the_native_result(call):
    x = torch.tensor([1.0, 2.0])
    assert outline(compiled(call, "eager", fullgraph=True)(x)) == outline(call(x))


MISTAKES = {
    "an unknown option": (tde.pad, {"sides": "left"}),
    "another call's option": (tde.pack, {"value": 1}),
    "permute": (tde.stack, {"permute": (0, 0)}),
    "a repeated dim": (tde.pad, {"dim": (0, -2)}),
    "a bool for dim": (tde.pad, {"dim": True}),
    "side": (tde.pad, {"side": "both"}),
    "multiple_of": (tde.pad, {"multiple_of": 0}),
    "value": (tde.pad, {"value": 256}),
    "nulls": (tde.pack, {"nulls": "0"}),
    "a mean along the padded axis": (tde.pad, {"mean": [[1], [2]]}),
    "a mean of another length": (tde.stack, {"mean": [1, 2]}),
    "terms along two axes": (tde.stack, {"mean": [1, 2, 3], "std": [[1], [2]]}),
    "a zero std": (tde.stack, {"std": [1, 0, 1]}),
    "several scales": (tde.stack, {"scale": [1, 2, 3]}),
    "normalising into integers": (tde.stack, {"scale": 2, "dtype": torch.int32}),
    "a complex mean": (tde.stack, {"mean": 1j}),
    "a dtype that is none": (tde.pack, {"dtype": "float32"}),
    "float_dtype": (tde.as_tensors, {"float_dtype": torch.int8}),
}


@pytest.mark.parametrize(("call", "options"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_left_to_the_native_function(call, options):
    assert_same_error(lambda x: call([x, x], **options), torch.ones(2, 3, dtype=torch.uint8), backend="eager")


@pytest.mark.parametrize("call", [tde.stack, tde.pad, tde.pack], ids=named)
def test_complex_values_are_not_stored_as_real(call):
    assert_same_error(lambda x: call([x, x * 1j], dtype=torch.float32), torch.ones(2), backend="eager")


def test_one_dynamic_graph_serves_other_sizes_and_numbers():
    def call(x, y, length, scale):
        return (
            tde.pad([x, y], length=length, value=x.shape[0], dtype=torch.uint8, return_mask=True),
            tde.pack([x, y], dtype=torch.int8),
            tde.stack([x, x], scale=scale, mean=scale, std=scale),
        )

    counter = CompileCounter()
    dynamic = compiled(call, counter, fullgraph=True, dynamic=True)
    for size in (5, 6, 9):
        arguments = torch.arange(size), torch.arange(size - 2), size + 3, size / 7
        assert outline(dynamic(*arguments)) == outline(call(*arguments))
    with pytest.raises(OverflowError, match="value"):
        dynamic(torch.ones(256).long(), torch.arange(3), 300, 0.3)
    assert counter.frame_count == 1
