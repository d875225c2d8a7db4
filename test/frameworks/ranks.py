"""The programs that each rank runs. Usage: ranks.py PROGRAM FOLDER.

Each loads the same epochs in the usual way and in ours, requires equal batches, and leaves the rows that it
saw in a file.
"""

import json
import os
import sys
import threading
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler
from ways import ROWS, ours, plain, usual

import torch_dlpack_ext as tde

EPOCHS = 2


def with_ddp():
    def run(make, wrap, workers):
        torch.manual_seed(0)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Embedding(ROWS + 1, 1))
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        loader = wrap(make(sampler=DistributedSampler(range(ROWS)), num_workers=workers))
        seen = []
        for epoch in range(EPOCHS):
            loader.sampler.set_epoch(epoch)
            for batch in loader:
                model(batch["ids"]).square().mean().backward()
                optimiser.step()
                seen.append(plain(batch))
        return seen, model.module.weight.tolist()

    assert tde.is_installed()  # The launcher has started torchrun.
    dist.init_process_group("gloo")
    expected = run(usual, lambda loader: loader, 0)
    assert run(ours, tde.prefetch, 0) == run(ours, tde.prefetch, 1) == expected
    dist.destroy_process_group()
    return expected[0]


def with_accelerate():
    from accelerate import Accelerator, DataLoaderConfiguration

    def run(make, wrap, **configuration):
        options = DataLoaderConfiguration(**configuration)
        accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2, dataloader_config=options)
        assert accelerator.num_processes == 2
        torch.manual_seed(0)
        model, loader = accelerator.prepare(torch.nn.Embedding(ROWS + 1, 1), make(shuffle=True, length=8))
        seen = []
        for _ in range(EPOCHS):
            for batch in wrap(loader):
                with accelerator.accumulate(model):
                    accelerator.backward(model(batch["ids"]).sum())
                # Both of these depend on whether the loader says that it is at its last batch.
                gathered = accelerator.gather_for_metrics(batch["row"]).tolist()
                seen.append(plain(batch) | {"gathered": gathered, "steps": accelerator.sync_gradients})
        return seen

    for configuration in ({"dispatch_batches": True}, {"use_stateful_dataloader": True}, {}):
        expected = run(usual, lambda loader: loader, **configuration)
        assert run(ours, lambda loader: tde.prefetch(loader, "cpu"), **configuration) == expected
    assert run(ours, lambda loader: tde.prefetch((batch for batch in loader), "cpu")) == expected
    assert run(lambda **options: tde.prefetch(ours(**options)), lambda loader: loader) == expected
    assert sorted(row for batch in expected for row in batch["gathered"]) == sorted([*range(ROWS)] * EPOCHS)
    dist.destroy_process_group()
    return expected


def with_lightning():
    import lightning

    threads_seen = set()

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.table, self.seen = torch.nn.Embedding(ROWS + 1, 1), []

        def training_step(self, batch):
            self.seen.append(plain(batch))
            threads_seen.update({thread.name for thread in threading.enumerate()} & {"prefetch"})
            return self.table(batch["ids"]).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def run(loader):
        lightning.seed_everything(0)
        module = Module()
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=EPOCHS, **quiet).fit(
            module, loader
        )
        return module.seen, module.table.weight.tolist()

    expected = run(usual(shuffle=True))
    assert run(ours(shuffle=True)) == expected
    assert run(tde.prefetch(ours(shuffle=True))) == expected
    assert threads_seen == {"prefetch"}  # The loader that Lightning rebuilt still reads ahead.
    assert run(tde.prefetch(ours(sampler=DistributedSampler(range(ROWS))))) == expected
    return expected[0]


if __name__ == "__main__":
    program, folder = sys.argv[1:]
    rows = [row for batch in globals()[program]() for row in batch["row"]]
    Path(folder, os.environ["RANK"]).write_text(json.dumps(rows))
