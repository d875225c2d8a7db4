"""Normalising through ATen gives the bits that the copy engine gives."""

import pytest
import torch
from batch_checks import followed, table
from normalising import FLOATS, SOURCES, TERMS, assert_same_bits, samples
from torch.fx.experimental.proxy_tensor import make_fx

import torch_dlpack_ext as tde


@pytest.mark.parametrize("call", [tde.stack, tde.pad])
@table(TERMS, "terms")
def test_a_gradient_changes_no_bit(call, terms):
    for source in SOURCES:
        rows = list(samples(source))
        for dtype in [None, *FLOATS]:
            native = call(rows, dtype=dtype, **terms)
            for name, term in terms.items():
                result = call(rows, dtype=dtype, **terms | {name: followed(term, torch.float64)})
                assert result.requires_grad
                assert_same_bits(result, native)
            if source.is_floating_point:
                assert_same_bits(
                    call([rows[0].clone().requires_grad_(), rows[1]], dtype=dtype, **terms), native
                )


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@table(TERMS, "terms")
def test_a_trace_follows_terms_that_it_has_not_seen(terms, dtype):
    def call(rows, terms):
        return tde.stack(rows, dtype=dtype, **terms)

    rows, terms = (
        samples(torch.float32),
        {name: followed(term, torch.float64) for name, term in terms.items()},
    )
    traced = make_fx(call)(rows, {name: torch.ones_like(term) for name, term in terms.items()})
    assert_same_bits(traced(rows, terms), call(rows, {name: term.detach() for name, term in terms.items()}))


@pytest.mark.parametrize("call", [tde.stack, tde.pad])
@pytest.mark.parametrize("source", [torch.float32, torch.float64])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_gradients_reach_the_rows_and_every_term(call, source, dtype):
    inputs = row, scale, mean, std = [
        followed(x, source) for x in ([[1.0, 2], [3, 5]], 0.5, [1.0, 3], [2.0, 7])
    ]
    ours = call([row], dtype=dtype, scale=scale, mean=mean, std=std)
    theirs = ((row * scale - mean) / std).to(dtype)
    torch.testing.assert_close(*(torch.autograd.grad(batch.sum(), inputs) for batch in (ours, theirs)))


def test_an_extreme_term_in_a_trace_has_finite_gradients():
    row, std = followed([1.0]), followed(1e-50, torch.float64)
    traced = make_fx(lambda row, std: tde.stack([row], scale=1e-20, std=std))(row, std)
    assert torch.autograd.grad(traced(row, std), row)[0].item() == pytest.approx(1e30)


@pytest.mark.parametrize("call", [tde.stack, tde.pad])
def test_a_gradient_changes_no_bit_of_narrow_rows_that_differ_in_dtype(call):
    terms = {"scale": 1 / 255, "mean": 0.485, "std": 0.229}
    whole, real = torch.arange(256).byte(), torch.arange(256.0)
    assert_same_bits(call([whole, real.clone().requires_grad_()], **terms), call([whole, real], **terms))
