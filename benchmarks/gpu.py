"""Times host-to-device batches against torch, and against a pinned copy of the same bytes."""

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from timing import FULL, QUICK, Effort, median_seconds
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, default_collate

import torch_dlpack_ext as tde

GOAL = 0.9
# A loader sends batch after batch, so one can be assembled while the last is on its way.
BATCHES_IN_A_ROW = 4
BATCHES_IN_AN_EPOCH = 16

Tensors = torch.Tensor | dict[str, torch.Tensor]


@dataclass(frozen=True)
class Transfer:
    work: str
    ours: Callable[[], Tensors]
    peers: dict[str, Callable[[], Tensors]]


def leaves(result: Tensors) -> list[torch.Tensor]:
    return list(result.values()) if isinstance(result, dict) else [result]


def each_leaf(function: Callable[[torch.Tensor], torch.Tensor], result: Tensors) -> Tensors:
    if isinstance(result, dict):
        return {key: function(leaf) for key, leaf in result.items()}
    return function(result)


def transfers(device: torch.device, size: int) -> Iterator[Transfer]:
    """Each result has about `size` bytes."""
    pins = device.type != "cpu"
    place: dict[str, Any] = {"device": device, "non_blocking": True}
    random = np.random.default_rng(0)

    def send(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(**place)

    def pin_and_send(tensor: torch.Tensor) -> torch.Tensor:
        return send(tensor.pin_memory() if pins else tensor)

    def staging(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, pin_memory=pins)

    def built_then_sent(name: str, build: Callable[[], Tensors]) -> dict[str, Callable[[], Tensors]]:
        return {
            f"{name}, to": lambda: each_leaf(send, build()),
            f"{name}, pin_memory, to": lambda: each_leaf(pin_and_send, build()),
        }

    def stack_into_pinned(arrays: list[Any]) -> torch.Tensor:
        tensors = [torch.from_numpy(array) for array in arrays]
        return send(torch.stack(tensors, out=staging((len(tensors), *tensors[0].shape), tensors[0].dtype)))

    count = max(2, size // (3 * 224 * 224 * 4))
    images = [random.random((3, 224, 224), dtype=np.float32) for _ in range(count)]
    yield Transfer(
        f"stack of {count} float32 images",
        lambda: tde.stack(images, **place),
        built_then_sent("stack", lambda: torch.stack([torch.from_numpy(image) for image in images]))
        | {"stack into pinned memory, to": lambda: stack_into_pinned(images)},
    )

    lengths = random.integers(512, 1025, max(2, size // (1024 * 80 * 4)))
    rows = [random.random((length, 80), dtype=np.float32) for length in lengths]
    yield Transfer(
        f"pad of {len(rows)} spectrograms",
        lambda: tde.pad(rows, **place),
        built_then_sent(
            "pad_sequence", lambda: pad_sequence([torch.from_numpy(row) for row in rows], batch_first=True)
        ),
    )

    columns = {f"column {number}": random.random(size // 16, dtype=np.float32) for number in range(4)}
    yield Transfer(
        "as_tensors of 4 columns",
        lambda: tde.as_tensors(columns, **place),
        built_then_sent("from_numpy", lambda: {key: torch.from_numpy(each) for key, each in columns.items()}),
    )

    samples = [{"image": image, "label": label} for label, image in enumerate(images)]
    collator = tde.Collator(**place)
    yield Transfer(
        f"Collator of {count} labelled images",
        lambda: collator(samples),
        built_then_sent("default_collate", lambda: default_collate(samples))
        | {
            "stack into pinned memory, to": lambda: {
                "image": stack_into_pinned([sample["image"] for sample in samples]),
                "label": pin_and_send(torch.tensor([sample["label"] for sample in samples])),
            }
        },
    )

    # The constructors have torch's signatures, and so no non_blocking.
    doubles = random.random(size // 4)
    yield Transfer(
        "tensor of float64 as float32",
        lambda: tde.tensor(doubles, dtype=torch.float32, device=device),
        {
            "tensor": lambda: torch.tensor(doubles, dtype=torch.float32, device=device),
            "to, float": lambda: send(torch.from_numpy(doubles)).float(),
            "copy_ into pinned memory, to": lambda: send(
                staging(doubles.shape).copy_(torch.from_numpy(doubles))
            ),
        },
    )


def measure(transfer: Transfer, device: torch.device, effort: Effort) -> list[str]:
    """The cells of one row of the table."""
    expected = transfer.ours()
    for peer in transfer.peers.values():
        torch.testing.assert_close(peer(), expected, rtol=0, atol=0)
    size = sum(leaf.nbytes for leaf in leaves(expected))
    source = torch.ones(size, dtype=torch.uint8, pin_memory=device.type != "cpu")
    target = torch.empty(size, dtype=torch.uint8, device=device)

    def run(call: Callable[[], object]) -> None:
        for _ in range(BATCHES_IN_A_ROW):
            call()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)

    calls = [lambda: target.copy_(source, non_blocking=True), transfer.ours, *transfer.peers.values()]
    for call in calls:  # Fills torch's cache of pinned memory.
        run(call)
    statements = [f"run(calls[{number}])" for number in range(len(calls))]
    link, ours, *peers = (
        seconds / BATCHES_IN_A_ROW
        for seconds in median_seconds(statements, {"run": run, "calls": calls}, effort)
    )
    theirs, peer_name = min(zip(peers, transfer.peers, strict=True))
    return [
        transfer.work,
        f"{size / 1e6:.0f} MB",
        f"{size / link / 1e9:.1f} GB/s",
        peer_name,
        f"{theirs * 1e3:.2f} ms, {link / theirs:.0%}",
        f"{ours * 1e3:.2f} ms, {link / ours:.0%}",
        f"{theirs / ours:.2f}x",
        "yes" if link / ours >= GOAL else "no",
    ]


def measure_epochs(device: torch.device, size: int, effort: Effort) -> list[str]:
    """An epoch under prefetch, against the stock way of overlapping transfers, with a step for each batch."""
    images = torch.rand(max(2, size // (3 * 224 * 224 * 4)), 3, 224, 224)
    layer = torch.nn.Conv2d(3, 64, 7, stride=2).to(device)
    data: Any = [{"image": image, "label": 1} for image in images] * BATCHES_IN_AN_EPOCH

    def loader(**options: Any) -> DataLoader[Any]:
        options |= {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "fork"}
        return DataLoader(data, len(images), collate_fn=tde.Collator(), **options)

    def epoch(batches: Iterable[Any]) -> float:
        """Reading the total waits for the device."""
        with torch.no_grad():
            return float(sum(layer(batch["image"]).mean() + batch["label"].sum() for batch in batches))

    def send(batch: Tensors) -> Tensors:
        return each_leaf(lambda tensor: tensor.to(device, non_blocking=True), batch)

    ahead, pinning = tde.prefetch(loader(), device, thread=True), loader(pin_memory=device.type != "cpu")
    calls = [lambda: epoch(ahead), lambda: epoch(map(send, pinning))]
    torch.testing.assert_close(calls[0](), calls[1](), rtol=1e-4, atol=0)
    ours, theirs = median_seconds(["calls[0]()", "calls[1]()"], {"calls": calls}, effort)
    return [
        f"{images.nbytes / 1e6:.0f} MB",
        f"{theirs * 1e3:.1f} ms",
        f"{ours * 1e3:.1f} ms",
        f"{theirs / ours:.2f}x",
    ]


def print_row(cells: Sequence[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_headings(*headings: str) -> None:
    print_row(headings)
    print("|---" * len(headings) + "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", default="cuda", help="default cuda; cpu only checks this script")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[16, 256], help="the sizes of a batch")
    parser.add_argument("--quick", action="store_true", help="take few samples")
    arguments = parser.parse_args()
    device = torch.device(arguments.device)

    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{name}, torch {torch.__version__}, {torch.get_num_threads()} threads")
    print(f"Times are for one batch of {BATCHES_IN_A_ROW} in a row, waited for at the end.")
    print("The link is a pinned copy of as many bytes, and percentages are of its bandwidth.\n")
    effort = QUICK if arguments.quick else FULL
    print_headings(
        "Work", "Size", "Link", "Best torch code", "torch", "Ours", "Speed-up", f"Reaches {GOAL:.0%}"
    )
    for megabytes in arguments.megabytes:
        for transfer in transfers(device, megabytes * 1_000_000):
            print_row(measure(transfer, device, effort))

    print(f"\nAn epoch of {BATCHES_IN_AN_EPOCH} batches from two workers, with a convolution for each.\n")
    print_headings("Batch", "pin_memory=True, to(non_blocking=True)", "prefetch", "Speed-up")
    for megabytes in arguments.megabytes:
        print_row(measure_epochs(device, megabytes * 1_000_000, effort))


if __name__ == "__main__":
    main()
