"""Under install(), a DataLoader gathers the batches of torch's own datasets whole."""

import random

import isolated
import numpy as np
import pytest
import torch
from batch_checks import table
from loader_checks import assert_unchanged, installed
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    StackDataset,
    Subset,
    TensorDataset,
    default_collate,
    random_split,
)
from torch.utils.data._utils import collate

import torch_dlpack_ext as tde
from torch_dlpack_ext import _C
from torch_dlpack_ext._planning import recognising


@pytest.fixture
def gathered(monkeypatch):
    """Whether each batch that was offered was gathered."""
    outcomes, gather = [], _C._gather_tensors

    def watch(*arguments):
        outcomes.append((batch := gather(*arguments)) is not None)
        return batch

    monkeypatch.setattr(_C, "_gather_tensors", watch)
    return outcomes


def assert_as_in_torch(dataset, **options):
    options = {"batch_size": 4, "shuffle": "sampler" not in options, **options}
    return assert_unchanged(lambda: DataLoader(dataset, **options))


X = torch.arange(60.0).view(10, 2, 3)
PLAIN = TensorDataset(X, torch.arange(10) > 4, X.transpose(1, 2), (X * 1j).conj(), X[:1].expand(10, 2, 3))


class Shifted(TensorDataset):
    def __getitem__(self, index):
        return super().__getitem__(index - 1)


@table(
    {
        "plain": (PLAIN, {}),
        "a split": (random_split(PLAIN, [7, 3], torch.Generator().manual_seed(0))[0], {"drop_last": True}),
        "subsets": (Subset(Subset(Subset(PLAIN, np.arange(10)[::-1]), torch.arange(1, 9)), range(7)), {}),
        "a split of two": (Subset(ConcatDataset([PLAIN, Subset(PLAIN, [9, 0, 4])]), [12, 0, 10, 3, 11]), {}),
        "stacked": (StackDataset(a=PLAIN, b=StackDataset(X, Subset(X, range(9, -1, -1)))), {}),
        "NumPy's integers": (Subset(PLAIN, list(np.arange(5))), {"sampler": list(np.arange(5)[::-1])}),
        "negative indices": (PLAIN, {"sampler": [-1, 0, -10]}),
    },
    ("dataset", "options"),
)
def test_batches_are_gathered_and_are_torchs(dataset, options, gathered):
    assert_as_in_torch(dataset, **options)
    assert set(gathered) == {True}
    assert tde.explain(DataLoader(dataset, 4)).left == {}


def random_dataset(rng, make_leaf, depth=0):
    kind = rng.choice(["leaf", "subset", "concat", "stack"][: 4 if depth < 3 else 1])
    if kind == "leaf":
        return make_leaf()
    if kind == "concat":
        return ConcatDataset([random_dataset(rng, make_leaf, depth + 1) for _ in range(rng.randint(1, 3))])
    inner = random_dataset(rng, make_leaf, depth + 1)
    if kind == "stack":
        other = torch.arange(len(inner))
        return StackDataset(inner, other) if rng.random() < 0.5 else StackDataset(x=inner, y=other)
    rows = rng.choices(range(-len(inner), len(inner) + (rng.random() < 0.05)), k=rng.randint(1, 12))
    return Subset(inner, rng.choice([list, tuple, np.array, torch.tensor])(rows))


@pytest.mark.parametrize("seed", range(30))
def test_random_nestings(seed):
    rng = random.Random(seed)
    for _ in range(10):
        shape = rng.choice([(), (3,), (0,), (2, 3), (200,)])
        dtype = rng.choice([torch.float32, torch.bfloat16, torch.bool, torch.int16])

        def make_leaf(shape=shape, dtype=dtype):
            rows, is_odd = rng.randint(1, 9), rng.random() < 0.1
            values = (torch.rand(rows * 2, *shape) * 9).to(
                rng.choice([dtype, torch.float64]) if is_odd else dtype
            )
            kind = Shifted if rng.random() < 0.05 else TensorDataset
            return kind(values[::2] if rng.random() < 0.5 else values[:rows], torch.arange(rows))

        assert_as_in_torch(random_dataset(rng, make_leaf), batch_size=rng.choice([1, 3, 50]))


@table(
    {
        "its tensors": lambda data: setattr(data.dataset.datasets[0], "tensors", (X + 1,)),
        "their values": lambda data: data.dataset.datasets[1].tensors[0].add_(1),
        "the indices": lambda data: data.indices.reverse(),
        "a part": lambda data: data.dataset.datasets.__setitem__(1, Shifted(X)),
        "a method": lambda data: setattr(data, "__getitems__", lambda rows: [(X[0],)] * len(rows)),
    },
    "change",
)
def test_a_change_between_batches_shows(change):
    def make():
        return DataLoader(Subset(ConcatDataset([TensorDataset(X), TensorDataset(-X)]), [*range(20)]), 4, True)

    unchanged = assert_unchanged(make)
    assert assert_unchanged(make, lambda loader: change(loader.dataset)) != unchanged


def test_a_gather_that_fails_its_probe_is_left_to_torch(monkeypatch):
    monkeypatch.setattr(_C, "_gather_tensors", lambda pieces: [torch.zeros(1)])
    kept = dict(recognising.verdicts)
    recognising.verdicts.clear()
    try:
        assert_as_in_torch(PLAIN)
        assert "probe" in tde.explain(DataLoader(PLAIN, 4)).left["TensorDataset"]
    finally:
        recognising.verdicts.clear()
        recognising.verdicts.update(kept)


def test_a_mode_sees_the_calls_that_torch_makes(gathered):
    with torch.device("cpu"):
        assert_as_in_torch(PLAIN)
    assert gathered == []


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(X)


@table(
    {
        "a subclass": (Shifted(X), {}, {"Shifted": "__getitem__"}),
        "one part": (ConcatDataset([PLAIN, Shifted(X)]), {}, {"Shifted": "__getitem__"}),
        "grad": (TensorDataset(X.clone().requires_grad_()), {}, {"TensorDataset": "grad"}),
        "a list": ([1, 2], {}, {"list": "use a Dataset"}),
        "a stream": (Stream(), {}, {"Stream": "iterable"}),
        "no batches": (PLAIN, {"batch_size": None}, {"TensorDataset": "batch_size"}),
        "a function": (PLAIN, {"collate_fn": len}, {"TensorDataset": "collate_fn", "len": "not a collator"}),
    },
    ("dataset", "options", "left"),
)
def test_explain_says_why_a_step_is_left(dataset, options, left):
    found = tde.explain(DataLoader(dataset, **{"batch_size": 4} | options))
    assert found.left.keys() == left.keys() and "TensorDataset" not in found.taken
    assert all(words in found.left[name] and found.left[name] in str(found) for name, words in left.items())


def test_explain_names_what_is_taken_and_draws_nothing():
    loader, state = DataLoader(Subset(ConcatDataset([PLAIN] * 2), [0]), 4, True), torch.get_rng_state()
    for each in (loader, tde.prefetch(loader)):
        assert tde.explain(each).taken == ["Subset", "ConcatDataset", "TensorDataset", "default_collate"]
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(TypeError, match="expected a DataLoader, but found TensorDataset"):
        tde.explain(PLAIN)


@pytest.mark.parametrize("persistent", [False, True])
def test_in_workers_too(persistent):
    data = ConcatDataset([TensorDataset(X, X.transpose(1, 2))] * 2)
    options = {"num_workers": 2, "multiprocessing_context": "fork", "persistent_workers": persistent}
    assert_unchanged(lambda: DataLoader(data, 4, True, **options), epochs=2)
    with installed():  # torch's own batches are shared, each in a file of its own.
        assert not any(batch[0].is_shared() for batch in DataLoader(data, 4, **options))


@pytest.mark.slow
def test_a_spawned_worker_installs_and_no_other_process_does(tmp_path):
    (tmp_path / "job.py").write_text(
        "import multiprocessing, torch, torch_dlpack_ext as tde\n"
        "from torch.utils.data import DataLoader, TensorDataset\n"
        "def say(*_): print(tde.is_installed(), flush=True)\n"
        "if __name__ == '__main__':\n"
        "    tde.install()\n"
        "    spawn, data = multiprocessing.get_context('spawn'), TensorDataset(torch.arange(3))\n"
        "    print(*DataLoader(data, 3, num_workers=1, worker_init_fn=say, multiprocessing_context=spawn))\n"
        "    print(end='', flush=True)\n"
        "    (other := spawn.Process(target=say)).start(), other.join()\n"
    )
    assert isolated.output(tmp_path / "job.py").split("\n")[:3] == ["True", "[tensor([0, 1, 2])]", "False"]


@table(
    {
        "a subclass": (Shifted(X), {}),
        "a subset of one": (Subset(Shifted(X), [1, 2]), {}),
        "a collate_fn": (PLAIN, {"collate_fn": lambda batch: default_collate(batch[::-1])}),
        "no batches": (PLAIN, {"batch_size": None}),
        "grad": (TensorDataset(X.clone().requires_grad_()), {}),
        "channels last": (TensorDataset(torch.rand(4, 2, 3, 3, 2).permute(0, 1, 4, 2, 3)), {}),
        "a bad index": (PLAIN, {"sampler": [0, 10]}),
        "indices that are slices": (PLAIN, {"sampler": [slice(2), slice(2, 4)]}),
        "indices that are bools": (PLAIN, {"sampler": [True, True]}),
    },
    ("dataset", "options"),
)
def test_anything_else_goes_torchs_way(dataset, options, gathered):
    assert_as_in_torch(dataset, **options)
    assert True not in gathered


def test_what_a_program_has_patched_is_respected(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(collate.default_collate_fn_map, torch.Tensor, lambda batch, **_: batch[0])
        assert_as_in_torch(PLAIN)
    monkeypatch.setattr(TensorDataset, "__getitem__", lambda self, index: (X[0],))
    assert_as_in_torch(PLAIN)


@pytest.mark.slow
def test_check_compares_the_batches(tmp_path):
    (tmp_path / "job.py").write_text(
        "import torch\nfrom torch.utils.data import DataLoader, TensorDataset\n"
        "print(len(list(DataLoader(TensorDataset(torch.ones(9, 2)), 4))))\n"
    )
    done = isolated.python("-m", "torch_dlpack_ext", "--check", tmp_path / "job.py")
    assert (done.returncode, done.stdout) == (0, "3\n")
    assert "3 calls compared, 0 differed" in done.stderr
    assert "DataLoader of a TensorDataset\n    Taken over: TensorDataset, default_collate." in done.stderr
