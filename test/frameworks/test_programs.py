"""Whole programs train to the same losses and weights with the launcher and without it."""

import json
import math
from pathlib import Path

import isolated
import pytest
from ways import torchrun

PROGRAMS = Path(__file__).with_name("programs.py")
# With one step that must have been ours.
TAKEN = {
    "classification": "DataCollatorWithPadding",
    "masked": "DataCollatorForLanguageModeling",
    "causal": "DataCollatorForLanguageModeling",
    "seq2seq": "DataCollatorForSeq2Seq",
    "sft": "Dataset",
    "dpo": "Dataset",
    "whisper": "Dataset",
    "cifar": "RandomErasing",
    "image_folder": "ColorJitter",
}


def both_ways(tmp_path_factory, names, *starter):
    for launcher in ([], ["-m", "torch_dlpack_ext", "--image-cache", "9M"]):
        folder = tmp_path_factory.mktemp("run")
        env = {"HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}
        isolated.output(*launcher, *starter, PROGRAMS, folder, *names, env=env, timeout=900)
        yield {each.parent.name: json.loads(each.read_text()) for each in folder.glob("*/outcome.json")}


def assert_equal(plain, launched, step):
    assert plain["taken"] is None and step in launched["taken"]
    assert len(set(plain["losses"])) > 4 and all(map(math.isfinite, plain["losses"]))
    assert (launched["losses"], launched["weights"]) == (plain["losses"], plain["weights"])


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return list(both_ways(tmp_path_factory, TAKEN))


@pytest.mark.parametrize("name", TAKEN)
def test_one_process(name, outcomes):
    assert_equal(*(each[f"{name}-0"] for each in outcomes), TAKEN[name])


def test_two_ranks(tmp_path_factory):
    plain, launched = both_ways(tmp_path_factory, ["masked"], "-m", "torch.distributed.run", *torchrun())
    for rank in ("masked-0", "masked-1"):
        assert_equal(plain[rank], launched[rank], TAKEN["masked"])
