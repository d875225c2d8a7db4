"""A model whose weights stay on the CPU while each reports the device that it was assigned to.

Code that plans by `device`, `is_cuda` or `get_device()` sees two GPUs, though none is needed.
"""

import copy
import io

import torch

import torch_dlpack_ext as tde


class OffloadedTensor(tde.VirtualDeviceTensor):
    def data_on_host(self) -> torch.Tensor:
        return self.detach().as_subclass(torch.Tensor)


def offloaded_model() -> torch.nn.Sequential:
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 1))
    for layer in model:
        for name, weight in list(layer.named_parameters()):
            setattr(layer, name, torch.nn.Parameter(weight.detach().as_subclass(OffloadedTensor)))
    return model


def devices(model: torch.nn.Module) -> list[str]:
    return [str(weight.device) for weight in model.parameters()]


def main() -> None:
    weights = tde.tensor([1.0, 2.0, 3.0]).as_subclass(OffloadedTensor).to("cuda:1")
    result = weights + 1
    assert isinstance(result, OffloadedTensor) and result.is_cuda and result.get_device() == 1
    print(f"weights + 1 reports {result.device}, and its data is on {result.data_on_host().device}")
    assert torch.nn.Parameter(weights).device == weights.device

    model = offloaded_model()
    model[0].to("cuda:0")
    model[1].cuda(1)
    placement = ["cuda:0", "cuda:0", "cuda:1", "cuda:1"]
    print(f"after moving the layers: {devices(model)}")
    assert devices(model) == devices(copy.deepcopy(model)) == placement

    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.ones(3)).sum().backward()
    optimizer.step()
    assert devices(model) == placement

    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    with torch.serialization.safe_globals([OffloadedTensor]):
        state = torch.load(file, weights_only=True)
    restored = offloaded_model()
    restored.load_state_dict(state, assign=True)  # Without assign, only the values are loaded.
    print(f"after saving and loading: {devices(restored)}")
    assert devices(restored) == placement
    assert torch.equal(restored(torch.ones(3)), model(torch.ones(3)))


if __name__ == "__main__":
    main()
