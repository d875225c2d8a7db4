"""export: a DLPack producer in the type and layout that another runtime asks for."""

import ctypes
import gc
import itertools
import pickle
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from producers import IS_COPIED, READ_ONLY, DLManagedTensorVersioned, capsule_name

import torch_dlpack_ext as tde

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def head(producer, **keywords):
    capsule = producer.__dlpack__(max_version=(1, 0), **keywords)
    live = DLManagedTensorVersioned.from_address(capsule_pointer(capsule, b"dltensor_versioned"))
    return DLManagedTensorVersioned.from_buffer_copy(live)


def block():
    return torch.arange(24).reshape(2, 3, 4)


FITS = {
    "as it is": (block, {}),
    "own dtype": (block, {"dtype": torch.int64}),
    "own order": (block, {"dim_order": (0, 1, 2)}),
    "permuted": (lambda: block().permute(2, 0, 1), {"dim_order": [1, 2, 0]}),
    "stepped, no order asked": (lambda: block()[:, 1:, ::2], {}),
    "expanded, no order asked": (lambda: torch.arange(3).expand(2, 3), {}),
    "offset": (lambda: block()[1], {"dim_order": (0, 1)}),
    "order of a unit dimension": (lambda: torch.arange(3)[None], {"dim_order": (1, 0)}),
    "scalar": (lambda: torch.tensor(5), {"dim_order": ()}),
}
NEEDS_COPY = {
    "dtype": (block, {"dtype": torch.int32}),
    "order": (block, {"dim_order": (2, 1, 0)}),
    "both": (block, {"dtype": torch.float32, "dim_order": (1, 2, 0)}),
    "gaps": (lambda: torch.arange(6)[::2], {"dim_order": (0,)}),
    "expanded": (lambda: torch.arange(3).expand(2, 3), {"dim_order": (0, 1)}),
    "conj bit": (lambda: torch.tensor([1 + 2j, 3j]).conj(), {}),
    "neg bit": (lambda: torch.tensor([1 + 2j, 3j]).conj().imag, {}),
}
fitting = pytest.mark.parametrize(("make", "options"), FITS.values(), ids=FITS)
not_fitting = pytest.mark.parametrize(("make", "options"), NEEDS_COPY.values(), ids=NEEDS_COPY)


@fitting
@pytest.mark.parametrize("copy", [None, False])
def test_tensor_that_fits_is_shared(make, options, copy):
    tensor = make()
    array = np.from_dlpack(tde.export(tensor, copy=copy, **options))
    assert (array.ctypes.data, array.tolist()) == (tensor.data_ptr(), tensor.tolist())


@fitting
def test_copy_true_always_copies(make, options):
    tensor = make()
    array = np.from_dlpack(tde.export(tensor, copy=True, **options))
    assert array.ctypes.data != tensor.data_ptr()
    assert (array.ctypes.data % 64, array.tolist()) == (0, tensor.tolist())


@not_fitting
def test_anything_else_is_one_aligned_copy_made_at_once(make, options):
    tensor = make()
    values = tensor.tolist()
    producer = tde.export(tensor, **options)
    tensor.untyped_storage().fill_(0)
    first, second = np.from_dlpack(producer), torch.from_dlpack(producer)
    assert first.tolist() == values
    assert second.dtype == options.get("dtype", tensor.dtype)
    assert first.ctypes.data == second.data_ptr() != tensor.data_ptr()
    assert first.ctypes.data % 64 == 0


@not_fitting
def test_copy_false_refuses_to_copy(make, options):
    with pytest.raises(BufferError):
        tde.export(make(), copy=False, **options)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_dim_order_is_outermost_first(order):
    result = torch.from_dlpack(tde.export(block(), dim_order=order))
    assert result.dim_order() == order
    assert result.permute(order).is_contiguous()
    assert torch.equal(result, block())


@pytest.mark.parametrize(
    "dtype",
    [
        *[torch.bool, torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.uint32],
        *[torch.uint64, torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64],
        *[torch.complex128, torch.float8_e4m3fn, torch.float8_e5m2],
    ],
)
def test_every_dtype_arrives(dtype):
    result = torch.from_dlpack(tde.export(torch.tensor([0, 1, 1]), dtype=dtype))
    assert (result.dtype, result.tolist()) == (dtype, [0, 1, 1])


def test_empty_tensor():
    array = np.from_dlpack(tde.export(torch.ones(2, 0, 3), dtype=torch.int8, dim_order=(2, 1, 0)))
    assert (array.shape, array.dtype) == ((2, 0, 3), np.int8)


REFUSED = {
    "overflow": (lambda: tde.export(torch.tensor([1, 2**40]), dtype=torch.int32), OverflowError, str(2**40)),
    "nan": (lambda: tde.export(torch.tensor([torch.nan]), dtype=torch.int32), OverflowError, "(?i)nan"),
    "complex": (lambda: tde.export(torch.tensor([1j]), dtype=torch.float32), TypeError, "(?i)complex"),
    "requires grad": (lambda: tde.export(torch.ones(1, requires_grad=True)), BufferError, "detach"),
    "sparse": (lambda: tde.export(torch.eye(2).to_sparse()), BufferError, None),
    "meta": (lambda: tde.export(torch.ones(1, device="meta")).__dlpack__(), BufferError, None),
    "not a tensor": (lambda: tde.export([1]), TypeError, None),
    "short order": (lambda: tde.export(block(), dim_order=(0, 1)), ValueError, "dim_order"),
    "repeated order": (lambda: tde.export(block(), dim_order=(0, 1, 1)), ValueError, "dim_order"),
    "order out of range": (lambda: tde.export(block(), dim_order=(0, 1, 3)), ValueError, "dim_order"),
    "foreign device": (lambda: tde.export(block()).__dlpack__(dl_device=(4, 0)), BufferError, None),
    "stream on the CPU": (lambda: tde.export(block()).__dlpack__(stream=5), ValueError, "stream"),
    "positional": (lambda: tde.export(block()).__dlpack__(None), TypeError, None),
}


@pytest.mark.parametrize(("call", "error", "naming"), REFUSED.values(), ids=REFUSED)
def test_refusals(call, error, naming):
    with pytest.raises(error, match=naming):
        call()


@pytest.mark.parametrize(
    ("max_version", "name"),
    [
        (None, b"dltensor"),
        ((0, 8), b"dltensor"),
        ((1, 0), b"dltensor_versioned"),
        ((2, 0), b"dltensor_versioned"),
    ],
)
def test_serves_both_abis(max_version, name):
    tensor = block()
    producer = tde.export(tensor)
    capsule = producer.__dlpack__(stream=None, max_version=max_version, dl_device=(1, 0), copy=False)
    assert producer.__dlpack_device__() == (1, 0)
    assert capsule_name(capsule) == name
    assert torch.from_dlpack(capsule).data_ptr() == tensor.data_ptr()


@pytest.mark.parametrize(
    ("options", "copy", "flags"),
    [
        ({}, None, 0),
        ({}, False, 0),
        ({}, True, IS_COPIED),
        ({"read_only": True}, None, READ_ONLY),
        ({"dtype": torch.int32}, None, 0),
        ({"dtype": torch.int32}, True, IS_COPIED),
        ({"dtype": torch.int32, "read_only": True}, None, READ_ONLY),
        ({"copy": True}, None, 0),
    ],
)
def test_flags_tell_the_truth(options, copy, flags):
    found = head(tde.export(block(), **options), copy=copy)
    assert (found.major, found.flags) == (1, flags)


def test_consumer_that_asks_for_a_copy_owns_it_alone():
    producer = tde.export(block(), dtype=torch.int32, dim_order=(2, 1, 0))
    private = np.from_dlpack(producer, copy=True)
    assert (private.tolist(), private.strides) == (block().tolist(), (4, 8, 24))
    assert private.ctypes.data % 64 == 0
    private[...] = -1
    assert np.from_dlpack(producer).tolist() == block().tolist()


def test_read_only_export_is_not_writable_and_refuses_a_legacy_consumer():
    producer = tde.export(block(), read_only=True)
    assert not np.from_dlpack(producer).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        producer.__dlpack__()


@pytest.mark.skipif(torch.__version__ < "2.13", reason="older torch copies read-only sources at once")
def test_read_only_export_does_not_trigger_copy_on_first_write():
    source = np.frombuffer(bytes([1, 2, 3]), "u1")
    tensor = tde.as_tensor(source)
    array = np.from_dlpack(tde.export(tensor, read_only=True))
    assert array.ctypes.data == tensor.const_data_ptr() == source.ctypes.data
    tensor.zero_()
    del source, tensor
    assert array.tolist() == [1, 2, 3]


def test_writable_export_never_reaches_a_read_only_source():
    source = np.frombuffer(bytes([1, 2, 3]), "u1")
    tensor = tde.as_tensor(source)
    torch.from_dlpack(tde.export(tensor)).zero_()
    assert (source.tolist(), tensor.tolist()) == ([1, 2, 3], [0, 0, 0])


@pytest.mark.filterwarnings("ignore:.*not writable")
def test_read_only_memory_is_never_offered_as_writable():
    source = np.frombuffer(bytes(3), "u1")
    found = head(tde.export(tde.from_numpy(source)))
    assert (found.flags, found.tensor.data) == (READ_ONLY, source.ctypes.data)


@pytest.mark.parametrize(
    "hold",
    [
        pytest.param(lambda producer: producer, id="producer"),
        pytest.param(lambda producer: producer.__dlpack__(), id="legacy capsule"),
        pytest.param(lambda producer: producer.__dlpack__(max_version=(1, 0)), id="versioned capsule"),
        pytest.param(np.from_dlpack, id="consumer"),
    ],
)
def test_memory_lives_exactly_as_long_as_its_holder(hold):
    memory = np.arange(3)
    alive = weakref.ref(memory)
    holder = hold(tde.export(torch.from_numpy(memory)))
    del memory
    gc.collect(0)
    assert alive() is not None
    del holder
    assert alive() is None


def test_no_producer_exists_without_a_tensor():
    kind = type(tde.export(block()))
    for make in (kind, lambda: kind.__new__(kind), lambda: type("Derived", (kind,), {})()):
        with pytest.raises(TypeError):
            make()


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickling_is_refused(protocol):
    with pytest.raises(TypeError, match="send the tensor instead"):
        pickle.dumps(tde.export(block()), protocol)


def test_later_changes_of_shape_do_not_reach_a_capsule():
    tensor = block()
    capsule = tde.export(tensor).__dlpack__(max_version=(1, 0))
    tensor.transpose_(0, 2).unsqueeze_(0)
    assert torch.equal(torch.from_dlpack(capsule), block())


@pytest.mark.parametrize(
    "make",
    [block, lambda: block().permute(2, 0, 1), lambda: block()[:, ::2]],
    ids=["plain", "permuted", "stepped"],
)
def test_jax_runs_a_jitted_function_on_the_export_and_hands_it_back(make):
    tensor = make()
    producer = tde.export(tensor, dtype=torch.int32, dim_order=(0, 1, 2))
    array = jnp.from_dlpack(producer)
    assert array.unsafe_buffer_pointer() == head(producer).tensor.data
    result = tde.from_dlpack(jax.jit(lambda x: x * 2 + 1)(array))
    assert (result.dtype, result.tolist()) == (torch.int32, (tensor * 2 + 1).tolist())


def test_jax_shares_a_tensor_that_fits():
    tensor = torch.ones(4, 4)
    assert jnp.from_dlpack(tde.export(tensor, dim_order=(0, 1))).unsafe_buffer_pointer() == tensor.data_ptr()
