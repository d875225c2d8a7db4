"""A batch keeps the meaning of its samples' class."""

from functools import partial

import pytest
import torch
from libraries import library
from torch.utils.data import DataLoader

import torch_dlpack_ext as tde


class Scan(torch.Tensor):
    """Carries the names of its sources through torch.stack, as medical images carry their metadata."""

    sources = ()

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        if func.__name__ == "stack":
            result.sources = sum((scan.sources for scan in args[0]), ())
        return result


class Fleeting(torch.Tensor):
    """Gives plain results, as torchvision's classes do."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})


def scan(name):
    result = torch.ones(2).as_subclass(Scan)
    result.sources = (name,)
    return result


CALLS = {
    "stack": tde.stack,
    "cast": partial(tde.stack, dtype=torch.float64, scale=1),
    "pad": tde.pad,
    "pad with a mask": lambda rows: tde.pad(rows, return_mask=True)[0],
    "pack": lambda rows: tde.pack(rows).values,
    "as_tensors": partial(tde.as_tensors, float_dtype=torch.float16),
    "Collator": tde.Collator(),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_subclass_comes_out_as_from_torch_stack(call):
    batch = call([scan("a"), scan("b")])
    assert (type(batch), batch.sources, batch.flatten().tolist()) == (Scan, ("a", "b"), [1] * 4)
    assert type(call([torch.ones(2).as_subclass(Fleeting)] * 2)) is torch.Tensor
    assert type(call([torch.nn.Parameter(torch.ones(2))] * 2)) is torch.Tensor


def test_a_plain_first_sample_does_not_lose_the_class():
    Marked = type("Marked", (torch.Tensor,), {})
    assert type(tde.stack([torch.ones(2), torch.ones(2).as_subclass(Marked)])) is Marked


@pytest.fixture
def td():
    return library("tensordict")


@pytest.fixture
def steps(td):
    nested = {"reward": torch.arange(12.0).view(4, 3, 1)}
    return td.TensorDict(
        obs=torch.arange(24).view(4, 3, 2), next=nested, batch_size=[4, 3], names=[None, "time"]
    )


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("form", ["trajectories", "the dataset itself", "a lazy stack"])
def test_a_tensordict_keeps_its_class_and_batch_size(td, steps, form, workers):
    forms = {
        "trajectories": list(steps),
        "the dataset itself": steps,
        "a lazy stack": td.lazy_stack(list(steps)),
    }
    batches = list(DataLoader(forms[form], 2, collate_fn=tde.Collator(), num_workers=workers))
    for batch, expected in zip(batches, steps.split(2), strict=True):
        assert type(batch) is (td.LazyStackedTensorDict if form == "a lazy stack" else td.TensorDict)
        assert (batch.batch_size, batch["next"].batch_size, batch.names) == ((2, 3), (2, 3), [None, "time"])
        assert (batch == expected).all()


def test_ragged_trajectories_are_padded(td):
    samples = [td.TensorDict(obs=torch.ones(length), batch_size=[length]) for length in (1, 2)]
    for batch in (samples, td.lazy_stack(samples)):
        assert tde.Collator({"obs": tde.pad})(batch)["obs"].tolist() == [[1, 0], [1, 1]]
    assert tde.Collator({"obs": tde.pad})(samples).batch_size == (2, 2)


def test_options_reach_the_entries_of_a_tensordict(steps):
    result = tde.as_tensors(steps.to("cpu"), float_dtype=torch.float16, device="meta")
    assert (result["next", "reward"].dtype, result["obs"].dtype) == (torch.float16, torch.int64)
    assert (result.device.type, result.batch_size, steps["obs"].is_cpu) == ("meta", (4, 3), True)


def test_a_tensorclass_gets_the_size_of_its_batch(td):
    @td.tensorclass
    class Step:
        obs: torch.Tensor
        task: str
        extra: torch.Tensor | None = None

    batch = tde.Collator()([Step(obs=torch.full((2,), at), task=f"t{at}", batch_size=[]) for at in range(3)])
    assert (type(batch), batch.batch_size, batch.extra) == (Step, (3,), None)
    assert (batch[2].obs.tolist(), batch[2].task) == ([2, 2], "t2")


@pytest.mark.jobs
def test_a_batch_encoding_has_the_encodings_of_every_sample():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"a": 0, "b": 1}))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    samples = [*map(PreTrainedTokenizerFast(tokenizer_object=words), ["a a", "b a"])]
    batch = tde.Collator()(samples)
    assert (batch.tokens(0), batch.tokens(-1), batch["input_ids"].tolist()) == (
        ["a", "a"],
        ["b", "a"],
        [[0, 0], [1, 0]],
    )
    assert (len(samples[0].encodings), samples[0]["input_ids"]) == (1, [0, 0])


def test_text_and_unset_fields_of_a_tensorclass_are_fields_like_any_other(td):
    @td.tensorclass
    class Step:
        obs: torch.Tensor
        task: str | None = None

    steps = [Step(obs=torch.ones(1), batch_size=[]), Step(obs=torch.ones(2), task="b", batch_size=[])]
    for order in (steps, steps[::-1]):
        assert list(tde.Collator({"obs": tde.pad})(order).task) == [step.task for step in order]
    batch = tde.Collator({"obs": tde.pack}, categories={"task": ["a", "b"]}, nulls=-1)(steps)
    assert (batch.task.tolist(), batch.obs.offsets.tolist(), batch.batch_size) == ([-1, 1], [0, 1, 3], (2,))


def test_a_tensordict_keeps_its_text_and_a_function_s_pair(td):
    samples = [td.TensorDict(x=torch.ones(length), task=f"t{length}") for length in (1, 2)]
    batch = tde.Collator({"x": partial(tde.pad, return_mask=True)})(samples)
    assert [part.tolist() for part in batch["x"]] == [[[1, 0], [1, 1]], [[True, False], [True, True]]]
    assert list(tde.as_tensors(batch.select("task"))["task"]) == ["t1", "t2"]
    with pytest.raises(ValueError, match="task"):
        tde.Collator({"x": tde.pad})([samples[0].select("x"), samples[1]])
