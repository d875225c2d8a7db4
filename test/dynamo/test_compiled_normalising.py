"""Normalising in a compiled graph gives the bits that the copy engine gives."""

import pytest
import torch
from batch_checks import table
from compiling import compiled
from normalising import FLOATS, SOURCES, TERMS, assert_same_bits, samples

import torch_dlpack_ext as tde

pytestmark = pytest.mark.slow


def assert_compiles_to_the_same_bits(call, *arguments):
    results = compiled(call, "eager", fullgraph=True)(*arguments)
    for found, expected in zip(results, call(*arguments), strict=True):
        assert_same_bits(found, expected)


def test_every_source_and_every_result():
    def call(batches):
        pairs = [(batch, None) for batch in batches]
        pairs += [
            (batch, dtype)
            for batch in batches
            if batch.dtype in (torch.uint8, torch.float64)
            for dtype in FLOATS
        ]
        return [tde.stack(batch, dtype=dtype, **TERMS["ImageNet"]) for batch, dtype in pairs]

    assert_compiles_to_the_same_bits(call, [samples(source) for source in SOURCES])


@table(TERMS, "terms")
def test_terms_as_numbers_and_as_tensors(terms):
    def call(narrow, wide, tensors):
        return [
            tde.stack(narrow, **terms),
            tde.stack(narrow, **tensors),
            tde.stack([narrow[0], wide[0].int()], permute=(1, 0), **terms),
            tde.pad([narrow[0], wide[0, :9], [[1, 0.1, 3]]], dtype=torch.float16, **terms),
        ]

    tensors = {name: torch.tensor(term, dtype=torch.float64) for name, term in terms.items()}
    assert_compiles_to_the_same_bits(call, samples(torch.uint8), samples(torch.float64), tensors)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiler_keeps_the_bits_and_the_gradients(backend):
    def call(pixels, wide):
        return tde.stack(pixels, **TERMS["ImageNet"]), tde.stack(wide, scale=-1, dtype=torch.float16)

    wide = samples(torch.float64).requires_grad_()
    pixels, negated = compiled(call, backend, fullgraph=True)(samples(torch.uint8), wide)
    for found, expected in zip((pixels, negated), call(samples(torch.uint8), wide.detach()), strict=True):
        assert_same_bits(found, expected)
    assert (torch.autograd.grad(negated.sum(), wide)[0] == -1).all()
