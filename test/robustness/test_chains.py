"""Memory that has been handed on many times is freed without recursing through its holders."""

import threading
import weakref

import isolated
import numpy as np
import pytest
import torch
from producers import HasInterface, Only, read_only

import torch_dlpack_ext as tde

LINKS = 6000  # Even at 50 bytes of stack for each, they would overflow the thread's.
STEPS = {
    "slices": lambda x: tde.from_dlpack(x[1:]),
    "capsules": lambda x: tde.from_dlpack(torch.to_dlpack(x[1:])),
    "a wrapper": lambda x: tde.as_tensor(Only(x[1:])),
    "numpy": lambda x: tde.from_numpy(x.numpy()[1:]),
    "read-only numpy": lambda x: tde.as_tensor(read_only(x[:2].numpy())),
    "a buffer": lambda x: tde.asarray(memoryview(x.numpy())),
    "an interface": lambda x: tde.as_tensor(HasInterface(x.numpy())),
    "export": lambda x: tde.from_dlpack(tde.export(x[1:])),
    "export to torch": lambda x: torch.from_dlpack(tde.export(x[1:])),
    "export to numpy": lambda x: torch.from_numpy(np.asarray(tde.export(x))),
}


def free_chains():
    threading.stack_size(256 << 10)
    for name, step in STEPS.items():
        print(name, flush=True)
        root = np.zeros(LINKS + 1)
        alive, held = weakref.ref(root), [tde.as_tensor(root)]
        del root
        for _ in range(LINKS):
            held[0] = step(held[0])
        thread = threading.Thread(target=held.clear)
        thread.start()
        thread.join()
        assert alive() is None


@pytest.mark.slow
def test_a_long_chain_is_freed_on_a_small_stack():
    isolated.call(free_chains)


def test_a_slice_of_a_slice_holds_only_the_original():
    original = torch.arange(4)
    middle = tde.from_dlpack(original[1:])
    last = tde.from_dlpack(middle[1:])
    storage = weakref.ref(middle.untyped_storage())
    del original, middle
    assert (storage(), last.tolist()) == (None, [2, 3])
