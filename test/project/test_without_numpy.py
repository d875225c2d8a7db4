"""Other libraries are optional, even NumPy: whatever takes no ndarray works where it cannot be imported."""

import isolated
import pytest

PROGRAM = """
import sys
sys.modules["numpy"] = None
import array, torch
import torch_dlpack_ext as tde

grid = torch.arange(4).reshape(2, 2)
assert tde.tensor([grid, [range(2), (2, 3)]]).tolist() == [grid.tolist()] * 2
assert tde.asarray(array.array("h", [1, 2])).dtype == torch.int16
assert tde.from_dlpack(tde.export(grid, dtype=torch.int32, dim_order=(1, 0))).stride() == (1, 2)
assert tde.collate([{"x": grid, "y": 1}] * 3)["x"].shape == (3, 2, 2)
tde.copy_into(shorts := array.array("h", [0, 0]), grid[1])
assert tde.describe(shorts).protocol == "buffer" and list(shorts) == [2, 3]
try:
    tde.from_numpy([1])
except TypeError as error:
    print(error)
"""


@pytest.mark.slow
def test_package_works_without_numpy():
    assert "expected np.ndarray" in isolated.output("-c", PROGRAM)


@pytest.mark.slow
def test_only_the_module_for_transformers_needs_it_and_says_what_to_install():
    code = "import sys; sys.modules['transformers'] = None; import torch_dlpack_ext; print('imported')\n"
    done = isolated.python("-c", code + "import torch_dlpack_ext.huggingface")
    assert done.stdout == "imported\n"
    assert "needs transformers: run `pip install transformers`" in done.stderr


@pytest.mark.slow
def test_importing_and_installing_import_no_library_that_torch_has_not():
    code = """
import sys, torch
before = set(sys.modules)
import torch_dlpack_ext as tde
tde.install()
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(4)), 2)
assert len(list(loader)) == 2 and tde.explain(loader)
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - before)
"""
    assert isolated.output("-c", code).split() == ["torch_dlpack_ext"]
