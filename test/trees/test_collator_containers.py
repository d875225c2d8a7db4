"""Samples and results whose containers are easily mistaken or damaged."""

import resource
from collections import defaultdict
from collections.abc import MutableMapping

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader

import torch_dlpack_ext as tde


class Wrapper(MutableMapping):
    def __init__(self, **items):
        self.inner = items

    def __getitem__(self, key):
        return self.inner[key]

    def __setitem__(self, key, value):
        self.inner[key] = value

    def __delitem__(self, key):
        del self.inner[key]

    def __iter__(self):
        return iter(self.inner)

    def __len__(self):
        return len(self.inner)


class Box(tuple):
    def __new__(cls, *corners):
        return super().__new__(cls, corners)

    def __getnewargs__(self):
        return tuple(self)


def test_a_list_of_arrays_of_different_dtypes_is_a_record():
    inputs, targets = tde.Collator()([[torch.zeros(3), torch.full([3], 2**40 + 1)]] * 4)
    assert inputs.shape == (4, 3) and targets.tolist() == [[2**40 + 1] * 3] * 4


def test_a_list_is_a_record_if_fields_names_a_position_in_it():
    batch = tde.Collator({0: tde.pad, 1: tde.pad})([[[1, 2], [3, 4]], [[1], [3]]])
    assert [field.tolist() for field in batch] == [[[1, 2], [1, 0]], [[3, 4], [3, 0]]]


def test_a_mapping_with_defaults_does_not_invent_values():
    with pytest.raises(ValueError, match=r"batch\[1\]"):
        tde.Collator()([defaultdict(int, a=1, b=2), defaultdict(int, a=1, c=7)])


def test_the_first_sample_is_left_as_it_was():
    samples = [Wrapper(a=1), Wrapper(a=2)]
    assert tde.Collator()(samples)["a"].tolist() == [1, 2]
    assert samples[0].inner == {"a": 1}


def test_a_packed_sequence_keeps_its_batch_sizes_on_the_host():
    packed = tde.Collator({"x": pack_sequence}, device="meta")([{"x": torch.ones(2)}, {"x": torch.ones(1)}])[
        "x"
    ]
    assert packed.data.is_meta and packed.batch_sizes.tolist() == [2, 1]


def test_what_a_function_returns_arrives_from_a_worker_as_it_was():
    fields = {"box": lambda _: Box(1, 2), "wide": lambda _: torch.ones(8).expand(64, -1)}
    samples = [{"box": 0, "wide": 0}]
    (batch,) = DataLoader(
        samples, collate_fn=tde.Collator(fields), num_workers=1, multiprocessing_context="fork"
    )
    assert batch["box"] == (1, 2) and batch["wide"].stride() == (0, 1)


@pytest.mark.slow
def test_keeping_many_large_tensors_does_not_use_up_a_workers_descriptors():
    def limit_descriptors(_):
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    samples = [{"image": torch.ones(2**20 + 1, dtype=torch.uint8)}] * 544
    loader = DataLoader(
        samples,
        32,
        collate_fn=tde.Collator({"image": list}),
        num_workers=1,
        worker_init_fn=limit_descriptors,
        multiprocessing_context="fork",
    )
    assert sum(int(image[-1]) for batch in list(loader) for image in batch["image"]) == len(samples)
