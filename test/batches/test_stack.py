"""stack(): any samples become one contiguous batch, permuted, normalised and rounded once."""

import array
import os
import pickle
import random
import re

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from batch_checks import Log, by_stack, by_torch, followed
from PIL import Image
from producers import HasArray, Only, contents, read_only
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import torch_dlpack_ext as tde

IMAGENET = {
    "permute": (2, 0, 1),
    "scale": 1 / 255,
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}


@pytest.fixture(autouse=True)
def restore_kernels():
    yield
    tde._C._force_portable(os.environ.get("TORCH_DLPACK_EXT_PORTABLE") == "1")


def model(batch, permute=None, scale=1.0, mean=0.0, std=1.0):
    """The plain meaning, in float64."""
    values = (np.asarray(batch).astype("f8") * scale - np.asarray(mean)) / np.asarray(std)
    return values if permute is None else values.transpose(0, *(axis + 1 for axis in permute))


def assert_near(result, expected, dtype=torch.float32):
    assert result.is_contiguous()
    torch.testing.assert_close(result, torch.from_numpy(expected.copy()).to(dtype))


PLAIN = {
    "numbers": ([1, 2], [1, 2], torch.int64),
    "floats": ([[True, 2.5]], [[1, 2.5]], torch.float32),
    "a tensor of one element is a row": ([torch.ones(1), np.zeros(1, "f4")], [[1], [0]], torch.float32),
    "an array keeps its own dtype": ([array.array("h", [1]), array.array("h", [2])], [[1], [2]], torch.int16),
    "bytes": ([b"ab", bytearray(b"cd")], [[97, 98], [99, 100]], torch.uint8),
    "mixed sources promote": (
        [
            np.array([1, 2], "i1"),
            pa.array([3, 4], "int16"),
            Only(np.ones(2, "u1")),
            jnp.array([5, 6]),
            pd.Series([7, 8], dtype="i2"),
        ],
        [[1, 2], [3, 4], [1, 1], [5, 6], [7, 8]],
        torch.int32,
    ),
    "one array": (np.arange(4, dtype="i2").reshape(2, 2).T, [[0, 2], [1, 3]], torch.int16),
    "one tensor": (torch.eye(2), [[1, 0], [0, 1]], torch.float32),
    "a table": (pa.table({"a": [1, 2], "b": [3, 4]}), [[1, 3], [2, 4]], torch.int64),
    "an empty list has no say": ([[], np.zeros(0, "i1"), ()], [[], [], []], torch.int8),
    "only empty lists": ([[], []], [[], []], torch.float32),
    "an array of no samples": (np.zeros((0, 2), "i1"), [], torch.int8),
}


@pytest.mark.parametrize("stack", [tde.stack, torch.ops.torch_dlpack_ext.stack], ids=["function", "operator"])
@pytest.mark.parametrize(("arrays", "values", "dtype"), PLAIN.values(), ids=PLAIN)
def test_samples_are_stacked(stack, arrays, values, dtype):
    result = stack(arrays)
    assert contents(result) == (values, dtype)
    assert result.is_contiguous()


def test_one_array_is_copied():
    source = np.ones((2, 2))
    tde.stack(source).zero_()
    assert source.all()


def scattered(rng, values):
    """The same values in memory of a random order, direction and spacing."""
    order = rng.sample(range(values.ndim), values.ndim)
    steps = [rng.choice([1, 1, 1, -1, 2]) for _ in order]
    memory = np.zeros(
        [values.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)], values.dtype
    )
    view = memory[(*(slice(None, None, step) for step in steps), ...)].transpose(
        np.argsort(order).astype(int)
    )
    view[...] = values
    return view


def as_source(rng, values):
    kind = rng.randrange(7)
    if kind == 0:
        return values.tolist()
    if kind == 1 and values.ndim:
        return [as_source(rng, np.asarray(row)) for row in values]
    if kind == 2 and values.dtype.isnative:
        return torch.from_numpy(values.copy())
    if kind == 3 and values.ndim == 1 and values.dtype.isnative:
        return pa.chunked_array([values[:1], values[1:]])
    if kind == 3 and values.ndim == 2 and values.dtype.isnative:
        return pa.table(
            {str(i): pa.chunked_array([c[:1].copy(), c[1:].copy()]) for i, c in enumerate(values.T)}
        )
    return HasArray(scattered(rng, values)) if kind == 4 else scattered(rng, values)


@pytest.mark.parametrize("seed", range(8))
def test_any_call_matches_a_float64_model_with_the_same_bits_on_both_kernel_sets(seed):
    rng = random.Random(seed)
    numbers = np.random.default_rng(seed)
    for _ in range(60):
        shape = [rng.choice([1, 2, 3, 3, 4, 7]) for _ in range(rng.randrange(4))]
        if shape and rng.random() < 0.5:
            shape[rng.randrange(len(shape))] = rng.choice([33, 130, 1031])
        kind = rng.choice(["?", "u1", "u1", "i1", "u2", "i4", "i8", "f2", "f4", ">f4", "f8"])
        values = numbers.integers(0, 2 if kind == "?" else 128, [rng.randint(1, 3), *shape]).astype(kind)
        options = {"scale": rng.choice([1 / 255, 1.0, -3.0])}
        if rng.random() < 0.7:
            options["permute"] = rng.sample(range(len(shape)), len(shape))
        axis = rng.randrange(len(shape)) if shape else None
        for name in ("mean", "std"):
            varies = axis is not None and rng.random() < 0.7
            term_shape = [shape[axis]] + [1] * (len(shape) - axis - 1) if varies else []
            options[name] = rng.choice([np.asarray, np.ndarray.tolist])(
                np.asarray(numbers.uniform(0.5, 2, term_shape))
            )
        dtype = rng.choice([torch.float16, torch.bfloat16, torch.float32, torch.float64])
        arrays = as_source(rng, values)
        expected = model(values, **options)

        results = []
        for portable in (False, True):
            tde._C._force_portable(portable)
            results.append(tde.stack(arrays, dtype=dtype, **options))
            assert_near(results[-1], expected, dtype)
        assert torch.equal(*results)
        if dtype != torch.bfloat16:
            out = scattered(rng, np.zeros_like(results[0].numpy()))
            assert tde.stack(arrays, out=out, **options) is out
            assert np.array_equal(out, results[0].numpy())


@pytest.mark.parametrize("size", [(1, 1), (5, 3), (224, 224), (301, 223)])
@pytest.mark.parametrize("threads", [1, 3])
def test_images_become_model_input(size, threads):
    pixels = np.random.default_rng(0).integers(0, 256, (5, *size, 3), "u1")
    expected = model(pixels, **IMAGENET)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert_near(tde.stack([Image.fromarray(image) for image in pixels], **IMAGENET), expected)
        assert_near(tde.stack([bgr[..., ::-1] for bgr in pixels[..., ::-1].copy()], **IMAGENET), expected)
        assert_near(tde.stack(pixels, **IMAGENET), expected)
        assert_near(tde.stack(pixels, **IMAGENET | {"permute": None}), expected.transpose(0, 2, 3, 1))
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("kinds", "dtype"),
    [
        (["u1"], torch.float32),
        (["?"], torch.float32),
        (["f2"], torch.float16),
        (["i8", "f8"], torch.float64),
        (["f4", "c8"], torch.complex64),
    ],
)
def test_normalising_keeps_a_floating_dtype_and_gives_integers_the_default(kinds, dtype):
    assert contents(tde.stack([np.ones(1, kind) for kind in kinds], mean=3)) == ([[-2]] * len(kinds), dtype)


def test_a_range_and_numpy_scalars_are_normalised():
    mean = np.arange(2000.0)
    assert not tde.stack([range(2000), list(mean.astype("f4")), mean.tolist()], mean=mean).any()


def test_a_broadcast_source_is_normalised_along_its_repeats():
    source, mean = np.broadcast_to(np.uint8(7), (5, 3000)), np.arange(3000)
    assert_near(tde.stack(source, mean=mean), model(source, mean=mean))


def test_a_frame_of_several_blocks_is_normalised_by_column():
    frame = pd.DataFrame(np.arange(12.0).reshape(3, 4)).assign(n=[1, 2, 3], x=[4.0, 5, 6])
    mean = np.arange(6)
    assert_near(tde.stack(frame, mean=mean), model(frame, mean=mean), torch.float64)


def test_wide_values_are_not_rounded_before_the_arithmetic():
    assert tde.stack(np.array([2**40 + 1]), mean=2**40).tolist() == [1]
    assert tde.stack([1e9 + 0.5], mean=1e9).tolist() == [0.5]


@pytest.mark.parametrize(("dtype", "step"), [(torch.float16, 2**-10), (torch.bfloat16, 2**-7)])
def test_the_result_is_rounded_once(dtype, step):
    # By way of the nearest float32, each would become a tie, and go to its even neighbour.
    values = np.array([1 + step / 2 + 2**-40, 1 + 3 * step / 2 - 2**-40, np.inf, 1e300, 0])
    assert tde.stack(values, scale=-1, dtype=dtype).tolist() == [-1 - step, -1 - step, -np.inf, -np.inf, 0]


SAMPLES = [np.ones((2, 2, 3))] * 2
BAD = {
    "unequal samples": ([np.ones((2, 2, 3)), np.ones((2, 2))], {}, ValueError, "arrays[1]"),
    "a tensor with an axis more": ([SAMPLES[0], torch.ones(2, 2, 3, 1)], {}, ValueError, "arrays[1]"),
    "None for a sample": ([SAMPLES[0], None], {}, TypeError, "arrays[1]"),
    "no samples": ([], {}, ValueError, "at least one sample"),
    "one number": (1.5, {}, TypeError, "arrays"),
    "complex into real": ([SAMPLES[0], SAMPLES[0] * 1j], {"dtype": torch.float32}, TypeError, "arrays[1]"),
    "mean of another length": (SAMPLES, {"mean": [1, 2, 3, 4]}, ValueError, "mean"),
    "mean with the batch axis": (SAMPLES, {"mean": np.ones((2, 1, 1, 1))}, ValueError, "mean"),
    "mean along two axes": (SAMPLES, {"mean": np.ones((2, 3))}, ValueError, "one axis"),
    "mean and std along different axes": (
        SAMPLES,
        {"mean": [1, 2, 3], "std": [[1], [2]]},
        ValueError,
        "one axis",
    ),
    "mean of strings": (SAMPLES, {"mean": "a"}, TypeError, "mean"),
    "a zero std": (SAMPLES, {"std": [1, 0, 1]}, ValueError, "std"),
    "several scales": (SAMPLES, {"scale": [1, 2, 3]}, TypeError, "scale"),
    "a repeated axis": (SAMPLES, {"permute": (0, 0, 1)}, ValueError, "permute"),
    "too few axes": (SAMPLES, {"permute": (1, 0)}, ValueError, "permute"),
    "an axis out of range": (SAMPLES, {"permute": (0, 1, 2**70)}, ValueError, "permute"),
    "axes that are no integers": (SAMPLES, {"permute": "abc"}, TypeError, "permute"),
    "a dtype that is none": (SAMPLES, {"dtype": "float32"}, TypeError, "dtype"),
}


@pytest.mark.parametrize(("arrays", "options", "error", "naming"), BAD.values(), ids=BAD)
def test_bad_input_is_named_and_leaves_out_untouched(arrays, options, error, naming):
    out = torch.zeros(2, 2, 2, 3)
    for destination in ({}, {"out": out}, {"out": out.numpy()}):
        with pytest.raises(error, match=re.escape(naming)):
            tde.stack(arrays, **options, **destination)
    assert not out.any()


def test_narrowing_is_checked():
    out = np.zeros((2, 2), "u1")
    for options in ({"dtype": torch.uint8}, {"out": out}):
        with pytest.raises(OverflowError, match=r"arrays\[1\]\[1\]"):
            tde.stack([np.array([1, 2]), np.array([3, -1])], **options)
    assert not out.any()


@pytest.mark.parametrize(
    ("options", "error", "naming"),
    [
        ({"dtype": torch.int32, "scale": 2}, TypeError, "floating"),
        ({"out": np.zeros((1, 2), "i4"), "mean": 2}, TypeError, "floating"),
        ({"out": np.zeros((2, 1))}, ValueError, r"out.*\(1, 2\)"),
        ({"out": read_only(np.zeros((1, 2)))}, ValueError, "out is read-only"),
        ({"out": [[0, 0]]}, TypeError, "out"),
        ({"out": np.zeros((1, 2)), "dtype": torch.float32}, TypeError, "dtype"),
        ({"out": np.zeros((1, 2)), "device": "meta"}, ValueError, "device"),
    ],
)
def test_a_result_that_cannot_be_had_is_refused(options, error, naming):
    with pytest.raises(error, match=naming):
        tde.stack([np.ones(2)], **options)


def test_out_may_hold_the_samples():
    out = np.arange(8.0).reshape(2, 2, 2)
    expected = model(out[::-1], permute=(1, 0), mean=[1, 2])
    tde.stack(list(out[::-1]), out=out, permute=(1, 0), mean=[1, 2])
    assert np.array_equal(out, expected)


def test_a_tensor_out_is_an_in_place_write():
    out = torch.zeros(1, 2)
    assert torch.ops.torch_dlpack_ext.stack([[1, 2]], out=out, scale=2) is out
    assert (out.tolist(), out._version) == ([[2, 4]], 1)


@pytest.mark.parametrize("with_out", [False, True])
def test_gradients_reach_the_samples_and_the_mean(with_out):
    inputs = [torch.rand(shape, requires_grad=True) for shape in [(2, 3), (3,)]]
    samples, weights = [torch.ones(2, 3), inputs[0]], torch.rand(2, 3, 2)
    ours = by_stack(
        [np.ones((2, 3), "f4"), inputs[0]], inputs[1], out=torch.zeros(2, 3, 2) if with_out else None
    )
    theirs = by_torch(samples, inputs[1])
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(result, inputs, weights) for result in (ours, theirs)))


@pytest.mark.parametrize("options", [{}, {"scale": 1}, {"dtype": torch.float64}])
def test_a_later_sample_keeps_its_history(options):
    sample = torch.ones(2, requires_grad=True)
    tde.stack([[1.0, 2.0], sample], **options).sum().backward()
    assert sample.grad.tolist() == [1, 1]


def test_a_tensor_laid_out_like_the_one_before_keeps_its_history():
    sample, mean = torch.ones(2, requires_grad=True), torch.ones((), requires_grad=True)
    tde.stack([torch.ones(2), sample], mean=[torch.ones(()), mean]).sum().backward()
    assert (sample.grad.tolist(), mean.grad.item()) == ([1, 1], -2)


def test_atens_route_rounds_no_earlier_than_the_engine():
    assert tde.stack([1e9 + 0.5], mean=followed(1e9)).tolist() == [0.5]
    assert tde.stack([0.1], scale=1, dtype=torch.complex128).tolist() == [0.1]
    mixed = tde.stack([np.array([2**17]), followed([1.0], torch.float16)], scale=0.25)
    assert contents(mixed) == ([[2**15], [0.25]], torch.float32)
    assert tde.stack(torch.ones(1, 2), scale=followed([[[2.0]]])).tolist() == [[2, 2]]


@pytest.mark.parametrize(
    ("name", "term", "error"),
    [
        ("scale", followed(1j), TypeError),
        ("scale", followed([1.0, 2.0]), TypeError),
        ("scale", np.complex64(2 + 1j), TypeError),
        ("std", followed([0.0, 1.0]), ValueError),
    ],
)
def test_terms_are_checked_on_either_route(name, term, error):
    with pytest.raises(error, match=name):
        tde.stack([[1.0, 2.0]], **{name: term})


def test_terms_with_no_values_are_left_to_aten():
    assert tde.stack(torch.ones(1, 2, device="meta"), mean=torch.ones(2, device="meta")).is_meta
    assert torch.vmap(lambda s: tde.stack([[1.0]], scale=s))(torch.tensor([2.0, 3])).tolist() == [
        [[2]],
        [[3]],
    ]


def test_tracers_and_transforms_follow_it():
    mean, first, second = torch.rand(3), torch.rand(2, 3), torch.rand(2, 3)
    traced = make_fx(lambda x, m: by_stack([x, x], m))(first, torch.zeros(3))
    torch.testing.assert_close(traced(second, mean), by_torch([second, second], mean))
    mapped = torch.vmap(lambda x: by_stack([x, first], mean))(torch.stack([first, second]))
    torch.testing.assert_close(mapped[1], by_torch([second, first], mean))
    with FakeTensorMode():
        assert by_stack([torch.ones(2, 3), np.ones((2, 3))], [1, 2, 3]).shape == (2, 3, 2)


def test_default_device_and_modes_apply():
    with torch.device("meta"):
        for stack in (tde.stack, torch.ops.torch_dlpack_ext.stack):
            result = stack([np.ones((4, 5, 3), "u1")], **IMAGENET)
            assert (result.is_meta, result.shape, result.dtype) == (True, (1, 3, 4, 5), torch.float32)
            assert stack([[1]], out=torch.zeros(1, 1, device="cpu")).tolist() == [[1]]
        assert tde.stack([[1]], out=np.zeros((1, 1))).tolist() == [[1]]
    with Log() as log:
        tde.stack([[1]])
    assert log.seen == [tde.stack]


def test_the_function_can_be_sent_to_a_worker():
    assert pickle.loads(pickle.dumps(tde.stack)) is tde.stack
