"""The constructors under torch.compile: what stays in the graph, and that it gives the eager result."""

import pytest
import torch
from compiling import compiled
from constructor_calls import SOME_CALLS, assert_values, each, grid, ops
from producers import Only

import torch_dlpack_ext as tde

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Dynamo does not know")]


@each(SOME_CALLS)
def test_compile_is_right_for_any_source(construct, make):
    function = compiled(lambda x, source: (x + 1) * construct(source))
    assert_values(function(torch.ones(2, 2), make()), scale=2)


@pytest.mark.parametrize("construct", [tde.tensor, tde.from_dlpack, ops.tensor])
def test_compile_does_not_freeze_a_source(construct):
    values = grid()
    source = Only(values)
    function = compiled(lambda x: x * construct(source))
    assert_values(function(torch.ones(2, 2)))
    values *= 3
    assert_values(function(torch.ones(2, 2)), scale=3)


WHOLE_GRAPHS = {
    "list": lambda m, x, a: x + m.tensor([1.0, 2.0]),
    "scalar": lambda m, x, a: x + m.tensor(3),
    "keywords": lambda m, x, a: x + m.tensor(((1, 2), (3, 4)), dtype=torch.float64, device="cpu"),
    "symbolic size": lambda m, x, a: x + m.tensor([x.shape[0], 1]),
    "scalar tensors": lambda m, x, a: m.tensor([x[1], x[0]]),
    "as_tensor of a list": lambda m, x, a: x + m.as_tensor([1, 2]),
    "as_tensor of a tensor": lambda m, x, a: m.as_tensor(x, dtype=torch.float64) + 1,
    "as_tensor of an ndarray": lambda m, x, a: x + m.as_tensor(a),
    "asarray": lambda m, x, a: x + m.asarray([1, 2]),
    "from_numpy": lambda m, x, a: x + m.from_numpy(a),
}


@pytest.mark.parametrize("body", WHOLE_GRAPHS.values(), ids=WHOLE_GRAPHS)
def test_fullgraph_compiles_what_torch_compiles(body):
    x = torch.tensor([5.0, 6.0])
    function = compiled(lambda x, a: body(tde, x, a), fullgraph=True, dynamic=True)
    torch.testing.assert_close(function(x, grid()), body(torch, x, grid()), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["list", "keywords", "as_tensor of a tensor"])
def test_fullgraph_compiles_the_operators(name):
    body, x = WHOLE_GRAPHS[name], torch.tensor([5.0, 6.0])
    function = compiled(lambda x: body(ops, x, None), fullgraph=True)
    torch.testing.assert_close(function(x), body(torch, x, None), rtol=0, atol=0)


LISTS_OF_TENSORS = {
    "numbers beside a row": lambda x: tde.tensor([[0.1, 2], x.double()]),
    "a Python type as dtype": lambda x: tde.tensor([x, x], dtype=float),
    "narrowed": lambda x: tde.tensor([x, -x], dtype=torch.int8),
    "ndarrays to integers": lambda x: tde.tensor([x.numpy(), x.numpy()], dtype=torch.int64),
    "as_tensor": lambda x: tde.as_tensor([x.sum(), x.mean()]),
    "asarray": lambda x: tde.asarray([x.sum(), x.mean()]),
}


@pytest.mark.parametrize("body", LISTS_OF_TENSORS.values(), ids=LISTS_OF_TENSORS)
def test_fullgraph_stacks_tensors_as_eager_does(body):
    x = torch.tensor([5.0, 6.0])
    torch.testing.assert_close(compiled(body, fullgraph=True)(x), body(x), rtol=0, atol=0)


def test_compiled_stack_is_row_major():
    x = torch.ones(2, 2, 2, 2).to(memory_format=torch.channels_last)
    assert compiled(lambda x: tde.tensor([x, x]), fullgraph=True)(x).is_contiguous()


def test_compiled_narrowing_checks_its_values():
    with pytest.raises(OverflowError, match="overflow"):
        compiled(lambda x: tde.tensor([x, x], dtype=torch.uint64), fullgraph=True)(torch.tensor([-1, 2]))
    with pytest.raises(RuntimeError, match="overflow"):
        compiled(LISTS_OF_TENSORS["narrowed"], fullgraph=True)(torch.tensor([5.0, 128.0]))
