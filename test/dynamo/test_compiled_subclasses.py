"""Compiled code sees the device that a subclass reports, and is generated for the real one."""

import pytest
import torch
from compiling import compiled
from reported_devices import ByTorchFunction, OnCuda, on

import torch_dlpack_ext as tde

pytestmark = pytest.mark.slow


def test_compiled_is_device_type_follows_a_subclass():
    class OnCuda(torch.Tensor):
        is_cuda = property(lambda self: True)

    function = compiled(lambda x, t: x + int(tde.is_device_type(t, "cuda")))
    assert function(torch.zeros(()), torch.ones(1).as_subclass(OnCuda)) == 1


@pytest.mark.parametrize(
    ("base", "expected"),
    [
        (tde.DeviceAwareTensor, (True, False, False, -1)),
        (OnCuda, (False, True, False, 0)),
        (ByTorchFunction, (False, True, False, 0)),
    ],
)
def test_compiles_whole_and_for_the_real_device(base, expected):
    tde.register_device_type("foo")

    def ask(tensor):
        result = tensor + 1
        return result, (tensor.is_cpu, result.is_cuda, tensor.is_foo, result.get_device())

    devices = []

    def backend(graph, inputs):
        devices.extend(
            node.meta["example_value"].fake_device for node in graph.graph.find_nodes(op="placeholder")
        )
        return graph

    result, answers = torch.compile(ask, fullgraph=True, backend=backend)(torch.ones(1).as_subclass(base))
    assert (type(result), result.tolist(), answers) == (base, [2], expected)
    assert devices == [torch.device("cpu")]


@pytest.mark.xfail(
    torch.__version__.startswith("2.13."),
    reason="this torch's aot_eager backend refuses every Tensor subclass",
    raises=TypeError,
    strict=True,
)
def test_compiled_code_follows_each_instance():
    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(tensor):
        result = tensor + 1
        return result + result.get_device(), result.cuda(5)

    for index in (1, 2):
        result, moved = step(on(f"cuda:{index}"))
        assert (result.tolist(), result.get_device(), moved.get_device()) == (
            [2 + index, 3 + index],
            index,
            5,
        )
