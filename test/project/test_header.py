"""The installed C++ header, compiled into a client that links neither torch nor Python."""

import ctypes
import os
import shlex
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

import torch_dlpack_ext as tde

CLIENT = Path(__file__).resolve().parents[1] / "support" / "header_client.cpp"
READ_ONLY = 1
# A capsule keeps a pointer to its name, so the names live as long as this module.
NAMES = {False: b"dltensor", True: b"dltensor_versioned"}
USED_NAMES = {False: b"used_dltensor", True: b"used_dltensor_versioned"}


def python_api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = python_api("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
capsule_pointer = python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
rename_capsule = python_api("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)


def torch_headers():
    folders = [Path(torch.__file__).parent / "include", Path(sys.prefix) / "include"]
    return next(folder for folder in folders if (folder / "ATen" / "dlpack.h").is_file())


@pytest.fixture(scope="module", params=["torch", "standalone"])
def library(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    headers = torch_headers()
    if request.param == "standalone":
        (folder / "dlpack").mkdir()
        shutil.copy(headers / "ATen" / "dlpack.h", folder / "dlpack")
        headers = folder
    command = [
        *shlex.split(os.environ.get("CXX", "c++")),
        *["-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-shared", "-fPIC"],
        *["-I", tde.get_include(), "-isystem", headers],
        *[CLIENT, "-o", folder / "client.so"],
    ]
    done = subprocess.run(command, env={**os.environ, "LD_PRELOAD": ""}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    loaded = ctypes.CDLL(str(folder / "client.so"))
    loaded.produce.restype = ctypes.c_void_p
    loaded.produce.argtypes = [ctypes.c_int, ctypes.c_bool, ctypes.c_int]
    loaded.consume.argtypes = [ctypes.c_void_p, ctypes.c_bool, ctypes.c_void_p]
    return loaded


@pytest.fixture
def client(library):
    library.take_freed_count()
    return library


def test_get_include_holds_the_header():
    assert (Path(tde.get_include()) / "torch_dlpack_ext" / "managed_tensor.h").is_file()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("behaviour", "freed"),
    [
        ("empty_owner_has_nothing", 0),
        ("versioned_flags_can_be_replaced", 1),
        ("legacy_has_no_flags_or_version", 1),
        ("moving_transfers_ownership", 1),
        ("assignment_frees_the_old_tensor", 2),
        ("release_does_not_free", 1),
        ("null_deleters_are_fine", 0),
        ("foreign_major_version_is_freed_unread", 1),
    ],
)
def test_owner(client, behaviour, freed):
    check = getattr(client, behaviour)
    check.restype = ctypes.c_bool
    assert check()
    assert client.take_freed_count() == freed


@pytest.mark.slow
@pytest.mark.parametrize("versioned", [False, True])
def test_client_hands_a_tensor_to_python(client, versioned):
    tensor = tde.from_dlpack(new_capsule(client.produce(4, versioned, 0), NAMES[versioned], None))
    assert (tensor.dtype, tensor.tolist()) == (torch.int32, [0, 1, 2, 3])
    assert client.take_freed_count() == 0
    del tensor
    assert client.take_freed_count() == 1


@pytest.mark.slow
def test_clients_read_only_flag_is_seen(client):
    capsule = new_capsule(client.produce(4, True, READ_ONLY), NAMES[True], None)
    assert tde.describe(capsule).read_only
    assert tde.tensor(capsule).tolist() == [0, 1, 2, 3]
    assert client.take_freed_count() == 1


@pytest.mark.slow
@pytest.mark.parametrize(("versioned", "read_only"), [(False, False), (True, False), (True, True)])
def test_python_hands_a_tensor_to_the_client(client, versioned, read_only):
    memory = np.arange(6, dtype="i4").reshape(2, 3)
    alive = weakref.ref(memory)
    producer = tde.export(torch.from_numpy(memory).T[1:], read_only=read_only)
    capsule = producer.__dlpack__(max_version=(1, 0) if versioned else None)
    pointer = capsule_pointer(capsule, NAMES[versioned])
    rename_capsule(capsule, USED_NAMES[versioned])
    del memory, producer, capsule
    assert alive() is not None

    values = (ctypes.c_int32 * 4)()
    assert client.consume(pointer, versioned, values) == (READ_ONLY if read_only else 0)
    assert list(values) == [1, 4, 2, 5]
    assert alive() is None
