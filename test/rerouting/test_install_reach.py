"""What install() reroutes beyond the five functions, its read_only option, and its safety among threads."""

import array
import collections
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader, default_collate

import torch_dlpack_ext as tde
from torch_dlpack_ext import _C


class Early(torch.Tensor):
    pass


class OwnNew(torch.Tensor):
    def __new__(cls, *args, **keywords):
        return super().__new__(cls, *args, **keywords)


FLIPPED = np.arange(2)[::-1]  # torch refuses it.
FLOATS = np.arange(4, dtype="f4").reshape(2, 2)
CONSTRUCTORS = {
    "Tensor": torch.Tensor,
    "subclass": Early,
    "subclass with __new__": OwnNew,
    "FloatTensor": torch.FloatTensor,
    "LongTensor": torch.LongTensor,
    "ByteTensor": torch.ByteTensor,
    "BFloat16Tensor": torch.BFloat16Tensor,
    "bound new_tensor": torch.ones(1, dtype=torch.int16).new_tensor,
    "new_tensor": lambda *args, **keywords: torch.ones(1).new_tensor(*args, **keywords),
    "new_tensor of a subclass": Early([1]).new_tensor,
}
MORE_CONSTRUCTORS = {
    "BoolTensor": torch.BoolTensor,
    "new_tensor of a sparse tensor": torch.ones(1).to_sparse().new_tensor,
}
DATA = [
    *([], (), [[]], [1, 2], (2, 3), [[1.5], [2.5]], [True], range(3), [300], [-1], [[1], [2, 3]], [None]),
    *(FLOATS, FLOATS.T, FLOATS.astype("i8"), np.array(2.0), array.array("h", [1]), bytearray(2)),
    *(
        [torch.tensor([1])] * 2,
        torch.ones(2),
        collections.deque([1]),
        1.5,
        np.float64(1),
        None,
        "a",
        b"a",
        {1: 2},
    ),
]
KEYWORDS = [
    *({"device": device} for device in (None, "cpu", "cpu:0", "meta", 1.5)),
    *({"dtype": torch.float64}, {"requires_grad": True}, {"requires_grad": None}, {"data": [1]}, {"x": 1}),
]
every_constructor = pytest.mark.parametrize("make", CONSTRUCTORS.values(), ids=CONSTRUCTORS)


@pytest.fixture(autouse=True)
def uninstall_afterwards():
    yield
    tde.uninstall()


def outcome(call):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        try:
            made = call()
        except Exception as error:
            return type(error)
    layout = (type(made), made.dtype, made.device, made.shape, made.stride(), made._is_view())
    values = None if made.is_meta else (made.tolist(), made.data_ptr() == FLOATS.ctypes.data)
    return layout, values, made.requires_grad, [each.category for each in seen]


def assert_as_in_torch(calls):
    for call in calls.values():
        outcome(call)  # This uses up the warnings that torch gives only once.
    expected = {name: outcome(call) for name, call in calls.items()}
    tde.install()
    assert {name: outcome(call) for name, call in calls.items()} == expected


@pytest.mark.parametrize("name", [*CONSTRUCTORS, *MORE_CONSTRUCTORS])
def test_data_and_keywords_give_what_torch_gives(name):
    make = {**CONSTRUCTORS, **MORE_CONSTRUCTORS}[name]
    calls = {f"{i} {data!r}": lambda data=data: make(data) for i, data in enumerate(DATA)}
    calls |= {repr(each): lambda each=each: make(FLOATS, **each) for each in KEYWORDS}
    assert_as_in_torch({**calls, "by keyword": lambda: make(data=[1, 2])})


def test_the_device_is_that_of_the_class_or_the_tensor():
    like = torch.ones(1, device="meta")
    calls = {
        "cuda": lambda: torch.cuda.FloatTensor([1]),  # An error without a GPU.
        "list": lambda: like.new_tensor([1]),
        "ndarray": lambda: like.new_tensor(FLOATS),
        "chosen": lambda: like.new_tensor([1], device="cpu"),
        "producer": lambda: like.new_tensor(tde.export(torch.ones(2))),
    }
    assert_as_in_torch(calls)


@every_constructor
def test_defaults_apply_as_in_torch(make):
    def under_defaults():
        torch.set_default_dtype(torch.float64)
        try:
            with torch.device("meta"), torch.inference_mode():
                return make([1, 2])
        finally:
            torch.set_default_dtype(torch.float32)

    assert_as_in_torch({"call": under_defaults})


@every_constructor
def test_hot_call_sites_follow_install_and_uninstall(make):
    def hot(data):
        return [make(data) for _ in range(200)][-1].tolist()

    hot([1])
    tde.install()
    assert hot(FLIPPED) == [1, 0]
    assert hot(Image.new("L", (1, 1), 7)) == [[7]]
    tde.uninstall()
    with pytest.raises(ValueError):
        hot(FLIPPED)


@pytest.mark.parametrize("make", [torch.Tensor, Early, torch.FloatTensor])
def test_other_forms_stay_torchs(make):
    tde.install()
    assert make().shape == (0,)
    assert make(2, 3).shape == make(torch.Size([2, 3])).shape == make(size=(2, 3)).shape == (2, 3)
    assert make(3).shape == make(np.int64(3)).shape == make(np.array(3)).shape == (3,)
    source = torch.ones(2)
    assert make(source).data_ptr() == make(source.untyped_storage()).data_ptr() == source.data_ptr()


def test_a_subclass_defined_while_installed_follows_both_ways():
    tde.install()

    class Late(Early):
        def __init__(self, data):
            self.given = data

    class LateWithNew(Late):
        def __new__(cls, data):
            return torch.Tensor.__new__(cls, data)

    for kind in (Late, LateWithNew):
        assert type(made := kind(FLIPPED)) is kind and made.given is FLIPPED
    tde.uninstall()
    for kind in (Late, LateWithNew):
        assert kind([1]).tolist() == [1]
        with pytest.raises(ValueError):
            kind(FLIPPED)


def test_modes_see_what_they_see_in_torch():
    seen = []

    class Log(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    like = torch.ones(1)
    tde.install()
    with Log():
        made = [torch.Tensor(FLIPPED), torch.LongTensor(FLIPPED), like.new_tensor(FLIPPED)]
    assert seen == [torch.Tensor.new_tensor]
    assert [each.tolist() for each in made] == [[1, 0]] * 3
    with FakeTensorMode():
        kind = type(torch.ones(1))
        assert type(torch.LongTensor([1])) is type(torch.ones(1).new_tensor([1])) is kind


def test_default_collate_follows_through_earlier_references():
    loader = DataLoader([{"x": FLIPPED}])
    tde.install()
    assert torch.utils.data.default_collate is default_collate
    assert next(iter(loader))["x"].tolist() == default_collate(batch=[FLIPPED]).tolist() == [[1, 0]]
    with pytest.raises(KeyError):
        default_collate({"x": [1]})
    with pytest.raises(TypeError):
        default_collate(iter([1]))
    tde.uninstall()
    with pytest.raises(ValueError):
        next(iter(loader))


@pytest.mark.filterwarnings("ignore:.*writable")
@pytest.mark.parametrize("name", ["as_tensor", "asarray", "from_dlpack", "Tensor", "FloatTensor"])
def test_share_reaches_the_rerouted_calls_alone(name):
    def write_reaches_source(make):
        owner = np.zeros(2, "f4")
        view = owner.view()
        view.flags.writeable = False
        make(view).fill_(1)
        return owner.any()

    class Pass(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    tde.install(read_only="share")
    assert write_reaches_source(getattr(torch, name))
    assert not write_reaches_source(tde.as_tensor)
    with Pass():
        assert write_reaches_source(getattr(torch, name))
        assert not write_reaches_source(tde.as_tensor)
    tde.install()
    assert not write_reaches_source(getattr(torch, name))


def test_a_wrong_read_only_changes_nothing():
    with pytest.raises(ValueError, match="'protect' or 'share'"):
        tde.install(read_only=True)
    assert not tde.is_installed()


def test_threads_may_install_and_uninstall_at_once(monkeypatch):
    native = _C._install

    def install_then_yield(*arguments):
        native(*arguments)
        sum(range(1000))

    def toggle():
        for _ in range(200):
            tde.install()
            assert default_collate([1]).tolist() == Early([1]).tolist()
            tde.uninstall()

    monkeypatch.setattr(_C, "_install", install_then_yield)
    codes = default_collate.__code__, torch.from_dlpack.__code__
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            for future in [pool.submit(toggle) for _ in range(4)]:
                future.result()
    finally:
        sys.setswitchinterval(interval)
    assert not tde.is_installed()
    assert (default_collate.__code__, torch.from_dlpack.__code__) == codes
    tde.install()
    assert tde.is_installed()
