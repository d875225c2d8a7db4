"""register_device_type, is_device_type, device_type_of and DeviceAwareTensor."""

import copy
import inspect
import pickle
from types import SimpleNamespace

import isolated
import numpy as np
import pytest
import torch
from producers import Only
from reported_devices import BUILT_IN, ByProperty, ByTorchFunction
from torch.overrides import TorchFunctionMode

import torch_dlpack_ext as tde

IS_DEVICE_TYPE = {
    "function": tde.is_device_type,
    "operator": torch.ops.torch_dlpack_ext.is_device_type,
}


@pytest.fixture(autouse=True)
def registered():
    tde.register_device_type("foo")


def seen_by_subclass(use):
    seen = []

    class Spy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append((func, args, kwargs or {}))
            return "answer"

    tensor = torch.ones(1).as_subclass(Spy)
    return tensor, use(tensor), seen


def seen_by_mode(use):
    seen = []

    class Spy(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append((func, args, kwargs or {}))
            return "answer"

    tensor = torch.ones(1)
    with Spy():
        return tensor, use(tensor), seen


def claiming(base, name):
    return torch.ones(2).as_subclass(type("Claims", (base,), {"claim": name}))


watchers = pytest.mark.parametrize("watch", [seen_by_subclass, seen_by_mode])
overrides = pytest.mark.parametrize("base", [ByProperty, ByTorchFunction])
both_forms = pytest.mark.parametrize("is_device_type", IS_DEVICE_TYPE.values(), ids=IS_DEVICE_TYPE)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_plain_tensor_is_not_of_a_registered_type(device):
    assert torch.ones(1, device=device).is_foo is False
    assert torch.nn.Parameter(torch.ones(1, device=device)).is_foo is False


def test_registered_attributes_are_native_and_read_only():
    assert not isinstance(inspect.getattr_static(torch.Tensor, "is_foo"), property)
    assert not inspect.isfunction(torch.Tensor.foo)
    with pytest.raises(AttributeError):
        torch.ones(1).is_foo = True


@pytest.mark.parametrize("use", [lambda: torch.Tensor.is_foo.__get__(3), lambda: torch.Tensor.foo(3)])
def test_registered_attributes_refuse_a_non_tensor(use):
    with pytest.raises(TypeError):
        use()


@watchers
def test_property_reaches_torch_function(watch):
    tensor, result, [(func, args, kwargs)] = watch(lambda t: t.is_foo)
    assert result == "answer"
    assert func == torch.Tensor.is_foo.__get__
    assert func in {torch.Tensor.is_foo.__get__}
    assert len(args) == 1 and args[0] is tensor and kwargs == {}


@watchers
@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((), {}),
        ((1,), {}),
        ((0, True), {}),
        ((), {"non_blocking": True}),
        ((), {"device": 1, "memory_format": torch.channels_last}),
    ],
)
def test_method_reaches_torch_function_with_the_callers_arguments(watch, args, kwargs):
    tensor, result, [(func, seen_args, seen_kwargs)] = watch(lambda t: t.foo(*args, **kwargs))
    assert result == "answer"
    assert func is torch.Tensor.foo
    assert seen_args[0] is tensor
    assert (tuple(seen_args[1:]), seen_kwargs) == (args, kwargs)


def test_pass_through_overrides_get_the_plain_answer():
    class Plain(torch.Tensor):
        pass

    class PassThrough(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    assert torch.ones(1).as_subclass(Plain).is_foo is False
    with PassThrough():
        assert torch.ones(1).is_foo is False
        assert tde.is_device_type(torch.ones(1), "cpu") is True


@pytest.mark.parametrize("name", ["foo", "cpu", "cuda", "xpu", "meta", "mps"])
def test_registering_a_known_type_changes_nothing(name):
    def attributes():
        return [inspect.getattr_static(torch.Tensor, each, None) for each in (name, f"is_{name}")]

    before = attributes()
    assert tde.register_device_type(name) is None
    assert all(old is new for old, new in zip(before, attributes(), strict=True))


@pytest.mark.parametrize("name", ["", "two words", "1st", "a-b", "foo:0", "a\0b", "sparse", "leaf", "add"])
def test_bad_or_colliding_name_is_refused_and_adds_nothing(name):
    before = dir(torch.Tensor)
    with pytest.raises(ValueError):
        tde.register_device_type(name)
    assert dir(torch.Tensor) == before


@both_forms
@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("name", ["cpu", "meta", "cuda", "foo"])
def test_is_device_type_of_a_plain_tensor(is_device_type, device, name):
    assert is_device_type(torch.ones(1, device=device), name) is (device == name)


def test_is_device_type_refuses_a_non_tensor():
    with pytest.raises(TypeError):
        tde.is_device_type(np.ones(1), "cpu")


@pytest.mark.parametrize("name", [*BUILT_IN, "foo"])
def test_device_type_of_a_property(name):
    assert tde.device_type_of(getattr(torch.Tensor, f"is_{name}").__get__) == name


@pytest.mark.parametrize("name", ["cpu", "cuda", "xpu", "foo"])
def test_device_type_of_a_method(name):
    assert tde.device_type_of(getattr(torch.Tensor, name)) == name


@pytest.mark.parametrize(
    "func",
    [
        torch.add,
        torch.Tensor.to,
        torch.Tensor.device.__get__,
        torch.Tensor.is_sparse.__get__,
        torch.Tensor.is_leaf.__get__,
        torch.nn.Module.cuda,
        torch.ops.aten.add.Tensor,
        None,
        [],
    ],
)
def test_device_type_of_anything_else_is_none(func):
    assert tde.device_type_of(func) is None


def test_one_branch_handles_every_device_type():
    class Named(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return tde.device_type_of(func)

    t = torch.ones(1).as_subclass(Named)
    assert [t.is_cpu, t.is_cuda, t.is_foo, t.cuda(), t.foo(), t.sum()] == [
        *["cpu", "cuda", "foo", "cuda", "foo"],
        None,
    ]


@overrides
@pytest.mark.parametrize("claim", ["cpu", "cuda", "xpu", "mps", "meta", "foo"])
def test_every_property_follows_the_claimed_device(base, claim):
    tensor = claiming(base, claim)
    assert [name for name in [*BUILT_IN, "foo"] if getattr(tensor, f"is_{name}")] == [claim]


@overrides
@both_forms
@pytest.mark.parametrize("claim", ["cuda", "foo"])
def test_is_device_type_follows_the_claimed_device(base, is_device_type, claim):
    tensor = claiming(base, claim)
    assert [name for name in ["cpu", "cuda", "foo"] if is_device_type(tensor, name)] == [claim]


@overrides
def test_type_registered_after_the_subclass_follows_too(base):
    name = f"late_{base.__name__.lower()}"
    tensor = claiming(base, name)
    tde.register_device_type(name)
    assert getattr(tensor, f"is_{name}") is True
    assert tensor.is_foo is False


def test_without_an_override_the_real_device_shows():
    tensor = torch.ones(2).as_subclass(tde.DeviceAwareTensor)
    assert (tensor.is_cpu, tensor.is_cuda, tensor.is_foo) == (True, False, False)
    assert tensor.cpu().tolist() == [1, 1]


@overrides
@pytest.mark.parametrize(
    ("move", "target", "options"),
    [
        (lambda t: t.cpu(), "cpu", {}),
        (lambda t: t.cuda(), "cuda", {}),
        (lambda t: t.cuda(1), "cuda:1", {}),
        (lambda t: t.cuda(torch.device("cuda", 1)), "cuda:1", {}),
        (lambda t: t.cuda(non_blocking=True), "cuda", {"non_blocking": True}),
        (lambda t: t.cpu(memory_format=torch.channels_last), "cpu", {"memory_format": torch.channels_last}),
        (lambda t: t.foo(), "foo", {}),
        (lambda t: t.foo(non_blocking=True), "foo", {"non_blocking": True}),
    ],
)
def test_moves_go_through_the_subclass_to(base, move, target, options):
    class Moves(base):
        def to(self, device, **kwargs):
            return str(device), kwargs

    assert move(torch.ones(2).as_subclass(Moves)) == (target, options)


@overrides
@pytest.mark.parametrize(
    "derive",
    [
        pytest.param(lambda t: t * 1, id="operation"),
        pytest.param(lambda t: t[:], id="view"),
        pytest.param(lambda t: torch.cat([t[:1], t[1:]]), id="function"),
        pytest.param(copy.deepcopy, id="deepcopy"),
        pytest.param(lambda t: pickle.loads(pickle.dumps(t)), id="pickle"),
        pytest.param(torch.nn.Parameter, id="parameter"),
        pytest.param(lambda t: copy.deepcopy(torch.nn.Parameter(t)), id="deepcopied parameter"),
    ],
)
def test_claim_survives(base, derive):
    result = derive(torch.tensor([1.0, 2.0]).as_subclass(base))
    assert type(result) is base
    assert (result.is_cuda, result.is_cpu, result.tolist()) == (True, False, [1, 2])


@overrides
def test_trains_as_a_parameter(base):
    module = torch.nn.Module()
    module.weight = torch.nn.Parameter(torch.tensor([1.0, 2.0]).as_subclass(base))
    (module.weight**2).sum().backward()
    assert [parameter.grad.tolist() for parameter in module.parameters()] == [[2, 4]]
    assert module.weight.is_cuda


@overrides
@pytest.mark.parametrize(("claim", "index"), [("cpu", -1), ("meta", -1), ("cuda", 0), ("foo", 0)])
def test_get_device_of_a_device_with_no_index(base, claim, index):
    tensor = claiming(base, claim)
    assert (tensor.get_device(), torch.get_device(tensor), torch.get_device(input=tensor)) == (index,) * 3


@pytest.mark.parametrize("device", [torch.device("cuda:3"), "foo:3", SimpleNamespace(type="foo", index=3)])
def test_get_device_gives_the_reported_index(device):
    assert (
        torch.ones(1).as_subclass(type("At", (tde.DeviceAwareTensor,), {"device": device})).get_device() == 3
    )


def test_subclass_can_still_answer_a_property_itself():
    class Answers(ByProperty):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            answers = {torch.Tensor.is_cpu.__get__: "mine", torch.Tensor.is_xpu.__get__: NotImplemented}
            return (
                answers.get(func)
                if func in answers
                else super().__torch_function__(func, types, args, kwargs)
            )

    tensor = torch.ones(1).as_subclass(Answers)
    assert (tensor.is_cpu, tensor.is_cuda) == ("mine", True)
    with pytest.raises(TypeError):
        _ = tensor.is_xpu


def test_property_of_a_later_base_is_not_hidden():
    later = type("Later", (torch.Tensor,), {"is_cpu": property(lambda self: "later")})
    assert torch.ones(1).as_subclass(type("Both", (ByProperty, later), {})).is_cpu == "later"


@overrides
def test_mode_sees_the_property_of_a_subclass(base):
    tensor = claiming(base, "cuda")
    assert seen_by_mode(lambda _: tensor.is_cuda)[2][0][0] == torch.Tensor.is_cuda.__get__


@overrides
def test_property_is_real_while_overrides_are_disabled(base):
    tensor = claiming(base, "cuda")
    with torch._C.DisableTorchFunctionSubclass():
        assert (tensor.is_cpu, tensor.is_cuda) == (True, False)


def test_module_method_moves_parameters_and_buffers():
    moves = []

    class Moves(tde.DeviceAwareTensor):
        def to(self, device):
            moves.append(device)
            return self

    module = torch.nn.Sequential(torch.nn.Module())
    module[0].weight = torch.nn.Parameter(torch.ones(1).as_subclass(Moves))
    module.register_buffer("mean", torch.ones(1).as_subclass(Moves))
    assert module.foo() is module and torch.nn.Module.foo(module, 1) is module
    assert list(map(str, moves)) == ["foo", "foo", "foo:1", "foo:1"]


MEMBERS = {
    "assigned parameter": (setattr, lambda: torch.nn.Parameter(torch.ones(1))),
    "parameter": (torch.nn.Module.register_parameter, lambda: torch.nn.Parameter(torch.ones(1))),
    "absent parameter": (torch.nn.Module.register_parameter, lambda: None),
    "buffer": (torch.nn.Module.register_buffer, lambda: torch.ones(1)),
    "submodule": (torch.nn.Module.add_module, torch.nn.Identity),
}


@pytest.mark.parametrize(("add", "make"), MEMBERS.values(), ids=MEMBERS)
def test_a_member_may_have_the_name_of_the_method(add, make):
    module, member = torch.nn.Module(), make()
    add(module, "foo", member)
    assert module.foo is member
    del module.foo
    assert module.foo() is module


class Scales(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.foo = torch.nn.Parameter(torch.tensor(2.0))
        self.inner = torch.nn.ModuleDict({"foo": torch.nn.Sequential(torch.nn.ReLU())})

    def forward(self, x):
        return self.inner.foo(x) * self.foo


def parametrized(module):
    return torch.nn.utils.parametrize.register_parametrization(module, "foo", torch.nn.Identity())


REBUILDERS = {
    "parametrize": parametrized,
    "fx": torch.fx.symbolic_trace,
    "export": lambda module: torch.export.export(module, (torch.ones(2),)).module(),
    "compile": lambda module: torch.compile(module, backend="eager", fullgraph=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("rebuild", REBUILDERS.values(), ids=REBUILDERS)
def test_torch_can_rebuild_a_module_with_members_of_that_name(rebuild):
    module = rebuild(Scales())
    assert (module(torch.tensor([-1.0, 3.0])).tolist(), module.foo.item()) == ([0, 6], 2)


def test_a_wrapper_has_its_own_method_and_the_members_that_it_forwards():
    class Wrapper(torch.nn.Module):
        def __getattr__(self, name):
            return getattr(inner, name)

    inner, wrapper = torch.nn.Module(), Wrapper()
    assert wrapper.foo() is wrapper
    inner.register_buffer("foo", torch.ones(1))
    assert wrapper.foo is inner.foo


def test_module_method_hides_nothing():
    module = torch.nn.Module()
    module.foo = child = torch.nn.Identity()
    assert module.foo is child

    zero_grad = torch.nn.Module.zero_grad
    tde.register_device_type("zero_grad")
    assert torch.nn.Module.zero_grad is zero_grad


def set_up_backend():
    """A real PrivateUse1 backend called foo. Each tensor keeps its values in a CPU tensor, `host`."""
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("foo")

    def empty(size, *_, dtype=None, **__):
        tensor = torch._C._acc.create_empty_tensor(tuple(size), dtype or torch.get_default_dtype())
        tensor.host = torch.empty(tuple(size), dtype=dtype, device="cpu")
        return tensor

    def copy_from(source, target, non_blocking=False):
        getattr(target, "host", target).copy_(getattr(source, "host", source))
        return target

    library = torch.library.Library("aten", "IMPL")
    library.impl("empty.memory_format", empty, "PrivateUse1")
    library.impl("empty_strided", empty, "PrivateUse1")
    library.impl("_copy_from", copy_from, "PrivateUse1")
    return library


def use_backend(order):
    if order == "before":
        tde.register_device_type("foo")
    library = set_up_backend()
    if order == "after":
        tde.register_device_type("foo")

    values = np.arange(3.0)
    for source in [values, values[::-1].copy()[::-1], values.astype(">f8"), Only(values), [0.0, 1.0, 2.0]]:
        for construct in [tde.tensor, tde.as_tensor, tde.asarray, torch.ops.torch_dlpack_ext.tensor]:
            tensor = construct(source, device="foo")
            assert (tensor.device.type, tensor.is_foo, tensor.is_cpu) == ("foo", True, False)
            assert tensor.cpu().tolist() == [0, 1, 2]

    for moved in [torch.ones(2).foo(), torch.ones(2).foo(0), torch.ones(2).foo("foo:0", non_blocking=True)]:
        assert moved.is_foo is True
        assert moved.cpu().tolist() == [1, 1]
        assert all(is_type(moved, "foo") and not is_type(moved, "cpu") for is_type in IS_DEVICE_TYPE.values())
    assert torch.ones(1).is_foo is False
    with pytest.raises(RuntimeError):
        torch.ones(1).foo("cpu")

    destination = np.zeros(2, "f4")
    tde.copy_into(moved, np.array([3, 4], ">f4"))
    tde.copy_into(destination, moved)
    assert destination.tolist() == [3, 4]

    class Claims(ByTorchFunction):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func == torch.Tensor.device.__get__:
                return torch.device("foo")
            return super().__torch_function__(func, types, args, kwargs)

    assert torch.ones(1).as_subclass(Claims).is_foo is True
    assert tde.device_type_of(torch.Tensor.is_foo.__get__) == tde.device_type_of(torch.Tensor.foo) == "foo"
    assert seen_by_subclass(lambda t: t.foo(non_blocking=True))[2][0][2] == {"non_blocking": True}
    module = torch.nn.Module()
    module.register_buffer("mean", torch.ones(2))
    assert module.foo().mean.is_foo
    assert hasattr(torch.nn.utils.rnn.PackedSequence, "foo"), "torch's other generated methods are missing"
    del library


@pytest.mark.slow
@pytest.mark.parametrize("order", ["before", "after"])
def test_real_backend_registered_before_or_after_torch_generates_its_methods(order):
    isolated.call(use_backend, order)
