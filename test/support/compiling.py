"""Compiles a function with nothing remembered from earlier tests."""

import torch


def compiled(function, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, **options)
