"""The launcher's --check. All but the last test observe calls in this process."""

import re
import time
import warnings

import isolated
import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import default_collate

import torch_dlpack_ext as tde
from torch_dlpack_ext._reroute import install
from torch_dlpack_ext._reroute.check.compare import difference
from torch_dlpack_ext._reroute.check.observer import Observer
from torch_dlpack_ext._reroute.check.saving import saving
from torch_dlpack_ext._reroute.check.tally import Span, read_tallies

FLIPPED = np.arange(2)[::-1]
LIKE = torch.ones(1)


class Sub(torch.Tensor):
    pass


class Once:
    def __init__(self):
        self.asked = 0

    def __dlpack__(self, **keywords):
        self.asked += 1
        return np.ones(2).__dlpack__(**keywords)

    def __dlpack_device__(self):
        return 1, 0


@pytest.fixture
def counts(tmp_path, monkeypatch):
    """Starts checking. The result gives the calls compared, differing, served by us alone, and skipped."""

    def read():
        tallies = read_tallies(str(tmp_path))
        assert all(tally.site.startswith(__file__) for tally in tallies)
        names = ("compared", "differed", "served", "skipped")
        return tuple(sum(getattr(tally, name) for tally in tallies) for name in names)

    monkeypatch.setattr(install, "_observer", Observer(str(tmp_path)))
    tde.install()
    yield read
    tde.uninstall()


@pytest.mark.parametrize(
    "make",
    [
        *(torch.tensor, torch.as_tensor, torch.asarray, torch.from_numpy, torch.from_dlpack),
        *(
            torch.Tensor,
            Sub,
            torch.FloatTensor,
            LIKE.new_tensor,
            lambda x: default_collate([{"x": x}])["x"][0],
        ),
    ],
)
def test_every_rerouted_call_is_compared_once(make, counts):
    assert make(np.array([1, np.nan], "f4"))[0] == 1
    with torch.device("cpu"):
        make(np.ones(1, "f4"))
    assert counts() == (2, 0, 0, 0)


@pytest.mark.parametrize(
    "make", [torch.tensor, torch.Tensor, LIKE.new_tensor, lambda x: default_collate([x])]
)
def test_what_torch_refuses_is_still_refused(make, counts):
    with pytest.raises(ValueError, match="negative"):
        make(FLIPPED)
    assert counts() == (1, 0, 1, 0)


def test_errors_on_our_side_count_only_if_torch_has_none(counts):
    with pytest.raises(ValueError):
        torch.tensor([[1], [2, 3]])
    assert counts() == (1, 0, 0, 0)
    assert torch.tensor([[], [1]]).shape == (2, 0)
    assert counts() == (2, 1, 0, 0)


def test_direct_calls_and_size_forms_are_not_checked(counts):
    assert tde.tensor(FLIPPED).tolist() == [1, 0]
    torch.Tensor(2, 3)
    assert counts() == (0, 0, 0, 0)


def test_one_shot_inputs_are_read_once(counts):
    producer, items = Once(), iter([1])
    stream = pa.table({"x": [1]}).to_reader()
    assert torch.from_dlpack(producer).tolist() == torch.from_dlpack(np.ones(2).__dlpack__()).tolist()
    for data in (stream, [stream], items):
        with pytest.raises(RuntimeError):
            torch.tensor(data)
    assert (producer.asked, next(items), stream.read_all().num_rows) == (1, 1, 1)
    assert counts() == (0, 0, 0, 5)


def test_a_mode_sees_one_call(counts):
    seen = []

    class Log(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    with Log():
        torch.tensor([1])
    assert (seen, counts()) == ([torch.tensor], (0, 0, 0, 1))


def test_only_torchs_warnings_show_and_they_point_at_the_caller(counts):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("default")
        for _ in range(2):
            torch.tensor(LIKE)
    assert [(each.filename, "recommended" in str(each.message)) for each in seen] == [(__file__, True)]
    assert counts() == (2, 0, 0, 0)


@pytest.mark.parametrize(
    ("theirs", "ours", "words"),
    [
        (torch.zeros(2), -torch.zeros(2), "element 0"),
        (torch.ones(2), torch.ones(2).double(), "dtype"),
        (torch.ones(2), torch.ones(1, 2), "shape"),
        (torch.ones(2, 2), torch.ones(2, 2).T, "strides"),
        (torch.from_numpy(np.ones(2, "f4")), torch.ones(2), "shares"),
        ({"x": [torch.tensor(1)]}, {"x": [torch.tensor(2)]}, "['x'] [0] element 0 is 1 in torch and 2"),
        (["a"], ("a",), "a tuple"),
        (TypeError(), ValueError(), "ValueError"),
    ],
)
def test_a_difference_is_named(theirs, ours, words):
    assert words in difference(theirs, ours, [])


def test_what_only_a_first_call_costs_is_no_saving(counts, tmp_path, monkeypatch):
    """On a clock that only the item moves, and torch's side, which keeps the real one, by sleeping."""
    clock = [0.0]

    class Lazy:
        def __float__(self):
            if not clock[0]:
                time.sleep(0.05)
            clock[0] += 1e-6
            return 1.0

    monkeypatch.setattr("torch_dlpack_ext._reroute.check.observer.perf_counter", lambda: clock[0])
    torch.tensor([Lazy()], dtype=torch.float32)
    [tally] = read_tallies(str(tmp_path))
    assert tally.compared == 1 and 0 < tally.torch_seconds < 1e-4


@pytest.mark.parametrize(
    ("spans", "words"),
    [
        ([(0, 9, 2, 3, 1)], "25.0% of the run's time: 2.000 s of 8.00 s."),
        (
            [(0, 9, 2, 3, 1), (1, 8, 2, 2, 1)],
            "25.0% of the run's time: 2.000 s of 8.00 s. That is for the busiest",
        ),
        (
            [(0, 4, 1, 2, 0), (0, 4, 1, 1, 0), (5, 9, 1, 2, 0), (0, 9, 0, 3, 0)],
            "50.0% of the run's time: 4.000 s",
        ),
        ([(0, 9, 2, 1, 3)], "none of the run's 8.00 s."),
        ([], "none of the run's 10.00 s."),
    ],
)
def test_the_share_leaves_out_the_check_and_adds_up_only_threads_that_follow_each_other(spans, words):
    assert words in saving([Span("", *span) for span in spans], 10)


PROGRAM = """\
import os, torch

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 3
    def __getitem__(self, index):
        return torch.tensor([[], [1]])

print([tuple(batch.shape) for batch in torch.utils.data.DataLoader(Data(), num_workers=1)], flush=True)
os._exit(0)
"""


@pytest.mark.slow
def test_a_difference_in_a_worker_is_reported_and_fails_the_run(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    done = isolated.python("-m", "torch_dlpack_ext", "--check", "-m", "train", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, f"{[(1, 2, 0)] * 3}\n"), done.stderr
    assert "train.py:7 torch.tensor, 3 of 3 calls: torch gives a Tensor; we give ValueError" in done.stderr
    assert "default_collate" in done.stderr.partition("Costliest")[2]
    assert re.search(r"^install\(\) would save (about [\d.]+%|none) of the run's", done.stderr, re.MULTILINE)
