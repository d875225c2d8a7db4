"""`Dataset`, `Collator` and `prefetch` give the usual code's batches under the real frameworks."""

import json
import pickle
from itertools import islice
from pathlib import Path

import isolated
import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torchdata.stateful_dataloader import StatefulDataLoader
from ways import ROWS, ours, plain, torchrun, usual

import torch_dlpack_ext as tde

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*set_vital")


@pytest.mark.parametrize("program", ["with_ddp", "with_accelerate", "with_lightning"])
def test_two_ranks_under_torchrun(program, tmp_path):
    script = Path(__file__).with_name("ranks.py")
    isolated.output(
        "-m",
        "torch_dlpack_ext",
        "torchrun",
        *torchrun(),
        script,
        program,
        tmp_path,
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )

    first, second = (json.loads((tmp_path / rank).read_text()) for rank in "01")
    half = len(first) // 2
    assert set(first[:half] + second[:half]) == set(range(ROWS))
    assert first[:half] != first[half:] and first != second


def epochs(loader, count=2):
    return [plain(batch) for _ in range(count) for batch in loader]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("done", [0, 3, 10])
def test_a_stateful_loader_resumes_after_the_last_batch_delivered(workers, done):
    def run(make, wrap):
        def loader():
            return wrap(make(StatefulDataLoader, shuffle=True, num_workers=workers))

        torch.manual_seed(0)
        interrupted = loader()
        batches = iter(interrupted)
        before = [plain(batch) for batch in islice(batches, done)]
        state = pickle.dumps(interrupted.state_dict())
        del batches, interrupted
        resumed = loader()
        resumed.load_state_dict(pickle.loads(state))
        return before + epochs(resumed)

    expected = run(usual, lambda loader: loader)
    assert sorted(row for batch in expected[:10] for row in batch["row"]) == [*range(ROWS)]
    assert run(ours, lambda loader: loader) == run(ours, tde.prefetch) == expected
    assert run(ours, lambda loader: tde.prefetch(loader, thread=True)) == expected


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen.append(plain(batch))
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize("thread", [False, True])
def test_lightning_checkpoints_the_state_of_a_prefetched_loader(thread, tmp_path):
    def fit(steps, **options):
        module, saving = Recorder(), ModelCheckpoint(tmp_path, "saved", every_n_train_steps=steps)
        trainer = lightning.Trainer(accelerator="cpu", max_steps=steps, logger=False, callbacks=saving)
        trainer.fit(module, tde.prefetch(ours(StatefulDataLoader), thread=thread), **options)
        return module.seen

    assert fit(3) + fit(10, ckpt_path=tmp_path / "saved.ckpt") == epochs(usual(), 1)


def test_a_dict_of_ndarrays_is_collated_and_prefetched_as_ray_would_give_it():
    rows = np.array([np.array([1, 2]), np.array([3])], object)
    batches = map(tde.Collator({"ids": tde.pad}), [{"ids": rows, "row": np.arange(2)}] * 3)
    assert epochs(tde.prefetch(batches, "cpu"), 1) == [{"ids": [[1, 2], [3, 0]], "row": [0, 1]}] * 3
