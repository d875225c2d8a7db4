"""VirtualDeviceTensor: a reported device for each instance."""

import copy
import io
import pickle

import pytest
import torch
from batch_checks import table
from reported_devices import Offloaded, on


def saved_and_loaded(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    file.seek(0)
    with torch.serialization.safe_globals([Offloaded]):
        return torch.load(file, weights_only=True)


def test_reports_the_real_device_until_it_is_moved():
    tensor = torch.ones(1, device="meta").as_subclass(Offloaded)
    assert ((tensor + 1).device, tensor.is_meta, tensor.get_device()) == (torch.device("meta"), True, -1)


@table(
    {
        "operation": lambda t: t * 1,
        "second operand": lambda t: torch.ones(2).as_subclass(Offloaded) * t,
        "keyword": lambda t: torch.mul(torch.ones(2), other=t),
        "list": lambda t: torch.cat([t[:1], t[1:]]),
        "named tuple": lambda t: t.sort().values,
        "data": lambda t: t.data,
        "dtype": lambda t: t.to(torch.float64).float(),
        "plain tensor moved to it": lambda t: torch.tensor([1, 2]).to(t),
        "parameter": torch.nn.Parameter,
        "copy": copy.copy,
        "deepcopy": lambda t: copy.deepcopy(torch.nn.Parameter(t)),
        "pickle": lambda t: pickle.loads(pickle.dumps(t)),
        "weights_only": saved_and_loaded,
    },
    "derive",
)
def test_each_instance_keeps_its_own_device(derive):
    results = [derive(tensor) for tensor in (on("cuda:1"), on("cuda:2"), on("cpu"))]
    assert [(each.is_cuda, each.get_device()) for each in results] == [(True, 1), (True, 2), (False, -1)]
    assert [(type(each), each.tolist()) for each in results] == [(Offloaded, [1, 2])] * 3


@pytest.mark.parametrize(
    ("move", "device", "dtype"),
    [
        (lambda t: t.to("xpu"), "xpu:0", torch.float32),
        (lambda t: t.to(device="cuda:2", dtype=torch.int8), "cuda:2", torch.int8),
        (lambda t: t.to("cuda:2", torch.int8, True, True), "cuda:2", torch.int8),
        (lambda t: t.to(None, torch.int8, False), "cuda:1", torch.int8),
        (lambda t: t.to(copy=True), "cuda:1", torch.float32),
        (lambda t: t.to(on("cuda:2").double()), "cuda:2", torch.float64),
        (lambda t: t.type_as(torch.ones(1, dtype=torch.int8)), "cpu", torch.int8),
        (lambda t: t.cuda(3), "cuda:3", torch.float32),
        (lambda t: t.cpu(), "cpu", torch.float32),
    ],
)
def test_move_gives_a_copy_whose_data_has_not_moved(move, device, dtype):
    source = on("cuda:1")
    moved = move(source)
    assert (str(moved.device), moved.dtype, moved.tolist()) == (device, dtype, [1, 2])
    assert moved.as_subclass(torch.Tensor).is_cpu and moved.data_ptr() != source.data_ptr()
    assert str(source.device) == "cuda:1"


def test_result_takes_the_first_virtual_device():
    assert str(torch.stack([on("cuda:2").cpu(), on("xpu:1"), on("cuda:1")]).device) == "xpu:1"


def test_move_to_its_own_device_does_nothing():
    tensor = on("cuda:1")
    assert tensor.to("cuda:1") is tensor and tensor.cuda() is tensor and tensor.to(torch.float32) is tensor


def test_unknown_device_is_refused():
    with pytest.raises(RuntimeError, match="nowhere"):
        on("nowhere")


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
def test_destination_keeps_its_device(device):
    tensor, other = on(device), on("cuda:2")
    tensor.copy_(other)
    tensor += other
    torch.add(other, other, out=tensor)
    assert (str(tensor.device), tensor.tolist()) == (device, [2, 4])


def test_call_that_names_a_device_is_really_there():
    assert on("cuda:1").new_zeros(1, device="meta").is_meta


def test_gradient_flows_through_a_move():
    leaf = on("cuda:1").requires_grad_()
    (leaf.cpu() ** 2).sum().backward()
    assert leaf.grad.tolist() == [2, 4]


@pytest.mark.parametrize("swaps", [False, True])
def test_module_moves_its_parameters_and_buffers(swaps, monkeypatch):
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", swaps)
    module = torch.nn.Module()
    module.weight = weight = torch.nn.Parameter(on("cpu"))
    module.register_buffer("mean", on("cpu"))
    for move, device in [
        (lambda: module.to("cuda:1"), "cuda:1"),
        (module.double, "cuda:1"),
        (module.cpu, "cpu"),
    ]:
        move()
        assert [str(each.device) for each in module.state_dict().values()] == [device] * 2
    assert module.weight is weight and (weight.dtype, weight.requires_grad) == (torch.float64, True)


def test_module_with_gradients_moves():
    module = torch.nn.Module()
    module.weight = torch.nn.Parameter(on("cuda:1"))
    module.weight.sum().backward()
    module.to("cuda:2")
    assert (module.weight.get_device(), module.weight.grad.get_device()) == (2, 2)
    module.double().weight.sum().backward()
    assert (module.weight.grad.dtype, module.weight.grad.tolist()) == (torch.float64, [2, 2])
