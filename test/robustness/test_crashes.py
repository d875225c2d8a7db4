"""Inputs that could only fail by killing the process."""

import collections
import ctypes
import threading

import isolated
import pytest

import torch_dlpack_ext as tde

pytestmark = pytest.mark.slow


def convert_an_instance_of_an_unready_type():
    """Builds what a C module has when it makes an instance before calling PyType_Ready."""
    name = ctypes.create_string_buffer(b"module.Unready")
    kind = (ctypes.c_ssize_t * 200)(1 << 20, id(type), 0, ctypes.addressof(name), object.__basicsize__)
    instance = (ctypes.c_ssize_t * 2)(1 << 20, ctypes.addressof(kind))
    for memory in (name, kind, instance):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
    with pytest.raises(RuntimeError, match=r"Could not infer dtype of module\.Unready"):
        tde.tensor(ctypes.cast(instance, ctypes.py_object).value)


def test_a_type_that_is_not_ready_is_classified():
    isolated.call(convert_an_instance_of_an_unready_type)


def convert_deep_data_on_a_small_stack():
    def outcome(convert, container):
        data = 1
        for _ in range(120):
            data = container([data])
        try:
            convert(data)
        except RecursionError:
            return "refused"
        return "converted"

    def convert_all():
        for container in (collections.deque, collections.UserList, tuple):
            print(outcome(tde.tensor, container), outcome(tde.collate, container))

    threading.stack_size(128 << 10)
    thread = threading.Thread(target=convert_all)
    thread.start()
    thread.join()


@pytest.mark.unsanitized
def test_deep_data_does_not_overflow_a_small_stack():
    outcomes = isolated.call(convert_deep_data_on_a_small_stack).split()
    assert len(outcomes) == 6
    assert outcomes[::2] == ["converted"] * 3
