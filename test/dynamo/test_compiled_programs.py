"""Whole programs that compile: in either order of imports, and under the launcher."""

import isolated
import pytest

pytestmark = pytest.mark.slow


def test_import_loads_little_and_compile_still_works_afterwards():
    code = """
import sys, torch
before = set(sys.modules)
import torch_dlpack_ext as tde
tde.tensor([1]), tde.collate([1]), torch.ops.torch_dlpack_ext.tensor([1])
heavy = ("torch._dynamo", "torch._inductor", "sympy", "numpy", "pandas", "pyarrow", "jax", "PIL")
print([name for name in set(sys.modules) - before if name.startswith(heavy)], "torch._dynamo" in sys.modules)
function = torch.compile(lambda x: x + tde.tensor([1.0, 2.0]), fullgraph=True, backend="aot_eager")
print(function(torch.ones(2)).tolist())
"""
    assert isolated.output("-c", code).splitlines() == ["[] False", "[2.0, 3.0]"]


def test_compile_works_when_dynamo_was_imported_first():
    code = """
import torch, torch._dynamo
import torch_dlpack_ext as tde
function = torch.compile(lambda x: x + tde.tensor([1.0, 2.0]), fullgraph=True, backend="eager")
print(function(torch.ones(2)).tolist())
"""
    assert isolated.output("-c", code) == "[2.0, 3.0]\n"


TRAINING = """
import numpy as np, torch

def loss_of(model, x, y):
    return ((model(x * torch.tensor([1.0, 0.5, 2.0])) - torch.as_tensor(y, dtype=torch.float32)) ** 2).mean()

for step in (loss_of, torch.compile(loss_of, backend="aot_eager", fullgraph=True)):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    rows = [(random.random(3, "f4"), [float(random.random())]) for _ in range(16)]
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for x, (y,) in torch.utils.data.DataLoader(rows, batch_size=4, shuffle=True):
        x = x + torch.from_numpy(random.random(3, "f4")) + torch.asarray([0.1, 0.2, 0.3])
        loss = step(model, torch.from_dlpack(x.numpy()), torch.tensor([[value] for value in y.tolist()]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(loss.item().hex())
"""


def test_training_losses_are_identical_eager_and_compiled(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(TRAINING)
    stock = isolated.output(script).split()
    assert len(stock) == 8 and len(set(stock)) >= 4
    assert isolated.output("-m", "torch_dlpack_ext", script).split() == stock
