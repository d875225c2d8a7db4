"""The constructors under everything that can watch or redirect torch: modes, tracers and transforms."""

import contextlib

import numpy as np
import pytest
import torch
from constructor_calls import (
    ALL_CALLS,
    CALLS,
    PLACED_BY_SOURCE,
    SOME_CALLS,
    SOURCES,
    VALUES,
    assert_values,
    each,
    grid,
    ops,
)
from producers import NeverIterate, Only
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

import torch_dlpack_ext as tde

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*")


@contextlib.contextmanager
def default_device(device):
    torch.set_default_device(device)
    try:
        yield
    finally:
        torch.set_default_device(None)


class FunctionLog(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.calls.append((func, args, kwargs))
        return func(*args, **(kwargs or {}))


class DispatchLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.append(func)
        return func(*args, **(kwargs or {}))


class Wrapper(torch.Tensor):
    """A subclass with no storage."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        wrapper.inner = inner
        return wrapper

    def __repr__(self):
        return f"Wrapper({self.inner})"

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda t: t.inner, (args, kwargs or {}))
        return func(*args, **kwargs)


class Decoy(Wrapper):
    """A subclass whose storage holds the wrong values."""

    def __new__(cls, inner):
        decoy = torch.Tensor._make_subclass(cls, torch.full_like(inner, -1))
        decoy.inner = inner
        return decoy


class Plain(torch.Tensor):
    pass


@each(CALLS)
@pytest.mark.parametrize("default", [torch.device, default_device])
def test_default_device_places_the_result_unless_one_is_given(construct, make, default):
    source = make()
    with default("meta"):
        placed, explicit = construct(source), construct(source, device="cpu")
    assert (placed.device.type, placed.shape, placed.dtype) == ("meta", (2, 2), torch.float32)
    assert_values(explicit)


@each(PLACED_BY_SOURCE)
def test_default_device_does_not_move_shared_memory(construct, make):
    with torch.device("meta"):
        result = construct(make())
    assert_values(result)


@pytest.mark.parametrize("name", ["tensor", "as_tensor", "asarray"])
@pytest.mark.filterwarnings("ignore:To copy construct")
def test_default_device_treats_a_tensor_as_torch_does(name):
    source = torch.ones(2)
    with torch.device("meta"):
        assert getattr(tde, name)(source).device == getattr(torch, name)(source).device


def test_default_device_keeps_sharing_and_bulk_reads():
    source = grid()
    with default_device("cpu"):
        assert tde.as_tensor(Only(source)).data_ptr() == source.ctypes.data
        assert_values(tde.tensor([NeverIterate(row) for row in source]))


@each(ALL_CALLS)
@pytest.mark.parametrize("mode", [FunctionLog, DispatchLog, torch.no_grad])
def test_values_are_right_under_a_mode(construct, make, mode):
    source = make()
    with mode():
        result = construct(source)
    assert_values(result)


@pytest.mark.parametrize("name", ["tensor", "as_tensor", "asarray"])
@pytest.mark.parametrize("kind", ["list", "ndarray", "dlpack", "arrow"])
def test_function_mode_sees_torchs_function_once(name, kind):
    source = SOURCES[kind]()
    with FunctionLog() as log:
        result = getattr(tde, name)(source, dtype=torch.float64)
    assert [kwargs["dtype"] for func, _, kwargs in log.calls if func is getattr(torch, name)] == [
        torch.float64
    ]
    assert (result.dtype, result.tolist()) == (torch.float64, VALUES)


@pytest.mark.parametrize("kind", ["list", "flipped", "arrow"])
def test_function_mode_can_change_the_arguments(kind):
    class Halves(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            extra = {"dtype": torch.float16} if func is torch.tensor else {}
            return func(*args, **{**(kwargs or {}), **extra})

    source = SOURCES[kind]()
    with Halves():
        result = tde.tensor(source)
    assert (result.dtype, result.tolist()) == (torch.float16, VALUES)


@pytest.mark.parametrize("kind", SOURCES)
def test_dispatch_mode_sees_a_fresh_constant(kind):
    source = SOURCES[kind]()
    with DispatchLog() as log:
        tde.tensor(source)
    assert torch.ops.aten.lift_fresh.default in log.calls


@each(ALL_CALLS)
def test_fake_mode_gives_a_fake_tensor(construct, make):
    source = make()
    with FakeTensorMode():
        result = construct(source) + torch.ones(2, 2)
    assert isinstance(result, FakeTensor)
    assert (result.shape, result.dtype, result.device.type) == ((2, 2), torch.float32, "cpu")


@pytest.mark.parametrize("construct", [tde.tensor, ops.tensor, tde.collate])
def test_fake_tensors_in_a_list_stay_fake(construct):
    with FakeTensorMode():
        result = construct([torch.ones(3), torch.ones(3)])
    assert isinstance(result, FakeTensor)
    assert result.shape == (2, 3)


@each(ALL_CALLS)
def test_inference_mode_gives_an_inference_tensor(construct, make):
    source = make()
    with torch.inference_mode():
        result = construct(source)
    assert result.is_inference()
    assert_values(result)


TRANSFORMS = {
    "grad": lambda f, x: torch.func.grad(lambda x: f(x).sum())(x) * 2,
    "vmap": lambda f, x: torch.func.vmap(f)(x.expand(3, 2, 2))[1],
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x,))[1],
    "functionalize": lambda f, x: torch.func.functionalize(f)(x),
    "make_fx": lambda f, x: make_fx(f)(torch.ones(2, 2))(x),
    # The newest torch keeps the tracer, but not under its public name.
    "jit.trace": lambda f, x: torch.jit._trace.trace(f, torch.ones(2, 2), check_trace=False)(x),
}


@each(ALL_CALLS)
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_constant_is_right_when_transformed_or_traced(construct, make, transform):
    source = make()
    assert_values(transform(lambda x: x * construct(source), torch.full((2, 2), 2.0)), scale=2)


@pytest.mark.parametrize("construct", [tde.as_tensor, tde.asarray, ops.as_tensor])
@pytest.mark.parametrize("transform", ["vmap", "functionalize", "make_fx", "jit.trace"])
@pytest.mark.filterwarnings("ignore:torch.asarray")
def test_traced_input_is_not_frozen(construct, transform):
    result = TRANSFORMS[transform](lambda x: construct(x, dtype=torch.float64), torch.full((2, 2), 2.0))
    assert (result.dtype, result.tolist()) == (torch.float64, [[2, 2], [2, 2]])


@pytest.mark.parametrize("construct", [tde.tensor, ops.tensor, tde.collate])
@pytest.mark.parametrize("transform", ["vmap", "functionalize", "make_fx", "jit.trace"])
def test_traced_inputs_in_a_list_are_not_frozen(construct, transform):
    result = TRANSFORMS[transform](lambda x: construct([x[0], x[1] * 3]), torch.full((2, 2), 2.0))
    assert result.tolist() == [[2, 2], [6, 6]]


@pytest.mark.parametrize(
    "hand_over",
    [
        pytest.param(lambda out, x: tde.export(x), id="export"),
        pytest.param(tde.copy_into, id="copy_into"),
        pytest.param(lambda out, x: tde.copy_into(out, list(x)), id="copy_into from a list"),
    ],
)
@pytest.mark.parametrize("transform", ["vmap", "functionalize"])
def test_values_cannot_leave_a_transform(hand_over, transform):
    out = np.zeros((2, 2), np.float32)
    with pytest.raises(BufferError, match="vmap or functionalize"):
        TRANSFORMS[transform](lambda x: hand_over(out, x), torch.ones(2, 2))
    assert not out.any()


@pytest.mark.parametrize("kind", ["list", "dlpack", "rows"])
def test_replayed_graph_starts_from_a_fresh_constant(kind):
    source = SOURCES[kind]()
    graph = make_fx(lambda x: tde.tensor(source).mul_(x))(torch.full((2, 2), 2.0))
    for _ in range(2):
        assert_values(graph(torch.full((2, 2), 2.0)), scale=2)


@pytest.mark.slow
@each(SOME_CALLS)
def test_export_keeps_the_constant(construct, make):
    source = make()

    class Scale(torch.nn.Module):
        def forward(self, x):
            return x * construct(source)

    program = torch.export.export(Scale(), (torch.ones(2, 2),))
    assert_values(program.module()(torch.full((2, 2), 2.0)), scale=2)


def test_list_of_tensors_under_a_mode_is_no_view_and_ignores_autocast():
    x = torch.tensor([1.0, 2.0], dtype=torch.float16)
    with FlopCounterMode(display=False), torch.autocast("cpu"):
        result = tde.tensor([x[0], x[1]]).detach_()
    torch.testing.assert_close(result, x)


def test_real_tensor_in_a_list_is_a_constant_under_fake_mode():
    real = torch.tensor(1.0)
    with FakeTensorMode():
        assert isinstance(tde.tensor([real]), FakeTensor)


SUBCLASSES = {
    "plain": lambda t: t.as_subclass(Plain),
    "parameter": torch.nn.Parameter,
    "no storage": Wrapper,
    "misleading storage": Decoy,
}


@pytest.mark.parametrize("construct", [tde.tensor, tde.as_tensor, tde.asarray, ops.tensor])
@pytest.mark.parametrize("wrap", SUBCLASSES.values(), ids=SUBCLASSES)
@pytest.mark.parametrize(
    "nest",
    [
        pytest.param(lambda wrap, t: [wrap(t[0]), wrap(t[1])], id="rows"),
        pytest.param(lambda wrap, t: [t[0].numpy(), wrap(t[1])], id="after an array"),
        pytest.param(lambda wrap, t: [[1.0, wrap(t[0, 1])], [wrap(t[1, 0]), 4.0]], id="scalars"),
    ],
)
def test_subclass_in_a_list_is_read_through_torch(construct, wrap, nest):
    result = construct(nest(wrap, torch.tensor(VALUES)))
    assert_values(result)
    assert not result.requires_grad


@pytest.mark.parametrize("wrap", [Wrapper, Decoy])
def test_subclass_is_never_raw_memory_to_collate_or_copy_into(wrap):
    assert_values(tde.collate([wrap(row) for row in torch.tensor(VALUES)]))
    target = wrap(torch.zeros(2, 2))
    tde.copy_into(target, grid())
    assert_values(target.inner)
    array = np.zeros((2, 2), "f4")
    tde.copy_into(array, target)
    assert array.tolist() == VALUES
