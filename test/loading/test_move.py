"""`move`, with the meta device. test/devices has the transfers themselves."""

import collections
import dataclasses
import types

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

import torch_dlpack_ext as tde

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Frozen:
    values: object
    name: str = "kept"


class Sub(torch.Tensor):
    pass


# Each makes a container of a tensor, and finds it again.
CONTAINERS = {
    "list": (lambda t: [t, t.clone()], lambda c: c[1]),
    "tuple": (lambda t: (1, t), lambda c: c[1]),
    "dict": (lambda t: {"a": {"b": [t]}}, lambda c: c["a"]["b"][0]),
    "OrderedDict": (lambda t: collections.OrderedDict(a=t), lambda c: c["a"]),
    "defaultdict": (lambda t: collections.defaultdict(list, a=t), lambda c: c["a"]),
    "UserDict": (lambda t: collections.UserDict(a=t), lambda c: c["a"]),
    "named tuple": (lambda t: Pair("text", t), lambda c: c.right),
    "frozen dataclass": (Frozen, lambda c: c.values),
    "deque": (lambda t: collections.deque([{"a": t}], 3), lambda c: c[0]["a"]),
    "UserList": (lambda t: collections.UserList([t]), lambda c: c[0]),
    "Packed": (lambda t: tde.Packed(t, torch.zeros(1)), lambda c: c.values),
}


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_container_keeps_its_class_and_the_original_its_tensors(name, non_blocking):
    make, find = CONTAINERS[name]
    batch = make(torch.ones(2, dtype=torch.int16))
    moved = tde.move(batch, "meta", non_blocking=non_blocking)
    assert type(moved) is type(batch)
    assert (find(moved).is_meta, find(moved).dtype, find(moved).shape) == (True, torch.int16, (2,))
    assert find(batch).is_cpu


def test_nothing_is_stacked_or_converted():
    others = [np.ones(2), [1, 2], 0.5, "text", None, torch.Size([1]), torch.Tensor, {1}]
    moved = tde.move([torch.ones(2), torch.ones(2), *others], "meta")
    assert [each.is_meta for each in moved[:2]] == [True, True]
    assert all(found is given for found, given in zip(moved[2:], others, strict=True))


def test_a_batch_that_is_there_already_is_returned():
    batch = {"a": [torch.ones(1)]}
    assert tde.move(batch, "cpu") is batch


@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_tensor_keeps_its_class_layout_and_graph(non_blocking):
    tensors = [
        torch.ones(2).as_subclass(Sub),
        torch.ones(2, requires_grad=True),
        torch.ones(1, 2, 3, 4).to(memory_format=torch.channels_last),
    ]
    sub, tracked, image = tde.move(tensors, "meta", non_blocking=non_blocking)
    assert (type(sub), sub.is_meta, image.stride()) == (Sub, True, tensors[2].stride())
    assert tracked.grad_fn is not None


def test_a_packed_sequence_keeps_its_batch_sizes_on_the_host():
    moved = tde.move(pack_sequence([torch.ones(2), torch.ones(1)]), "meta")
    assert moved.data.is_meta and moved.batch_sizes.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("to", "device", "expected"),
    [
        (lambda device: str(device), "meta", "meta"),
        (lambda device, non_blocking=False: non_blocking, "meta", True),
        (lambda *arguments, **options: options, "meta", {"non_blocking": True}),
        (lambda *arguments, **options: options, "cpu", {}),
    ],
)
def test_another_object_is_asked_with_the_arguments_that_it_takes(to, device, expected):
    assert tde.move([types.SimpleNamespace(to=to)], device, non_blocking=True) == [expected]


def test_a_dataclass_moves_by_its_own_method_or_else_with_the_tensors_that_are_no_fields():
    @dataclasses.dataclass
    class Derived:
        values: torch.Tensor

        def __post_init__(self):
            self.mask = self.values > 0

    class Asked(Derived):
        def to(self, device):
            return "asked"

    derived, knowing = tde.move([Derived(torch.ones(1)), Asked(torch.ones(1))], "meta")
    assert (derived.values.is_meta, derived.mask.is_meta, knowing) == (True, True, "asked")


class Knowing(dict):
    def to(self, device):
        return Knowing(self, values=self["values"].to(device))


@pytest.mark.parametrize("name", [name for name in CONTAINERS if name not in ("list", "Packed")])
def test_a_mapping_moves_by_its_own_method_wherever_it_is(name):
    make, find = CONTAINERS[name]
    batch = make(mapping := Knowing(values=torch.ones(1), lengths=torch.ones(1)))
    [moved] = tde.move([batch], "meta")
    assert type(moved) is type(batch) and find(batch) is mapping
    assert find(moved)["values"].is_meta and find(moved)["lengths"].is_cpu


def test_a_method_that_is_not_about_devices_is_passed_over():
    import astropy.units
    import pint

    others = [np.ones(2) * astropy.units.m, astropy.units.m, pint.Quantity(1, "m")]
    others.append(types.SimpleNamespace(to=lambda start, end: 1 / 0))
    assert all(found is given for found, given in zip(tde.move(others, "meta"), others, strict=True))


@pytest.mark.parametrize("to", [lambda where: len(where), lambda device, dtype: None])
def test_the_error_of_a_method_that_is_about_devices_is_raised(to):
    with pytest.raises(TypeError, match=r"has no len|dtype"):
        tde.move([types.SimpleNamespace(to=to)], "meta")


def test_an_object_that_moves_in_place_is_kept():
    asked = []
    mover = types.SimpleNamespace(to=asked.append)
    assert tde.move({"a": mover}, "meta")["a"] is mover and asked == [torch.device("meta")]


def test_bad_arguments_are_named():
    cycle = [torch.ones(1)]
    cycle.append(cycle)
    with pytest.raises(ValueError, match="cycle"):
        tde.move(cycle, "meta")
    with pytest.raises(RuntimeError, match="nowhere"):
        tde.move([], "nowhere")
    with pytest.raises(TypeError, match="device"):
        tde.move([], torch.float16)
