"""From the host to a device: pinned staging, and transfers that do not block."""

from functools import partial

import numpy as np
import pytest
import simulator
import torch
from passive_modes import DispatchMode, FunctionMode
from producers import Only
from samples import HOST_SOURCES, VALUES, backwards, grid, table

import torch_dlpack_ext as tde

LEAST_STAGED = 256 * 1024

# name: (a call on two rows, the values of each of its results)
BATCH_CALLS = {
    "stack": (lambda rows, **place: [tde.stack(rows, **place)], [VALUES]),
    "stack, normalised": (
        lambda rows, **place: [tde.stack(rows, scale=2, mean=2, std=2, dtype=torch.float16, **place)],
        [(grid() - 1).tolist()],
    ),
    "pad": (
        lambda rows, **place: tde.pad(rows, length=4, return_mask=True, **place),
        [[[*row, 0] for row in VALUES], [[True, True, True, False]] * 2],
    ),
    "pack": (tde.pack, [[1, 2, 3, 4, 5, 6], [0, 3, 6]]),
    "as_tensors": (
        lambda rows, **place: tde.as_tensors({"a": rows, "b": rows}, {"b": tde.pad}, **place).values(),
        [VALUES, VALUES],
    ),
    "Collator": (
        lambda rows, **place: tde.Collator({"b": partial(tde.pad, value=-1)}, **place)(
            [{"a": row, "b": row, "label": 7} for row in rows]
        ).values(),
        [VALUES, VALUES, [7, 7]],
    ),
}
batch_calls = pytest.mark.parametrize(("call", "expected"), BATCH_CALLS.values(), ids=BATCH_CALLS)
row_kinds = table(
    "make_rows",
    {
        "lists": lambda: grid().tolist(),
        "arrays": lambda: list(grid()),
        "tensors": lambda: list(torch.tensor(VALUES)),
        "pinned tensors": lambda: list(torch.tensor(VALUES).pin_memory()),
    },
)
writable_arrays = table(
    "make",
    {
        "ndarray": grid,
        "flipped": lambda: backwards(grid()),
        "tensor": lambda: torch.tensor(VALUES),
        "pinned tensor": lambda: torch.tensor(VALUES).pin_memory(),
        "ndarray over pinned memory": lambda: torch.tensor(VALUES).pin_memory().numpy(),
    },
)


def values_on(device, results):
    assert all(result.device == device for result in results)
    return [result.tolist() for result in results]


@table("make", HOST_SOURCES)
@pytest.mark.parametrize(
    "construct", [tde.tensor, tde.as_tensor, tde.asarray, torch.ops.torch_dlpack_ext.tensor]
)
def test_every_host_source_reaches_the_device(backend, make, construct):
    source = make()
    with torch.device(backend.type):
        by_default = construct(source)
    assert values_on(backend.device(), [construct(source, device=backend.type), by_default]) == [VALUES] * 2


def test_copy_false_refuses_to_change_device(backend):
    with pytest.raises(ValueError):
        tde.asarray(Only(grid()), device=backend.type, copy=False)


@pytest.mark.parametrize("kind", ["list", "rows", "dlpack", "buffer", "image", "arrow"])
def test_constructor_pins_memory(backend, kind):
    tensor = tde.tensor(HOST_SOURCES[kind](), pin_memory=True)
    assert (tensor.is_pinned(), tensor.tolist()) == (True, VALUES)


def test_pinned_memory_is_shared_as_cpu_memory(backend):
    pinned = torch.tensor(VALUES).pin_memory()
    tensor = tde.from_dlpack(Only(pinned))
    assert (tensor.is_cpu, tensor.is_pinned(), tensor.data_ptr()) == (True, True, pinned.data_ptr())


@batch_calls
@row_kinds
def test_batch_is_pinned(backend, call, expected, make_rows):
    results = call(make_rows(), pin_memory=True)
    assert all(result.is_pinned() for result in results)
    assert values_on(torch.device("cpu"), results) == expected


@batch_calls
def test_batch_reaches_the_second_device(backend, two_devices, call, expected):
    results = call(list(grid()), device=backend.device(1), non_blocking=True)
    assert values_on(backend.device(1), results) == expected


@batch_calls
def test_blocking_batch_is_ready_for_any_stream(backend, call, expected):
    backend.hold(backend.module.current_stream())
    results = call(list(grid()), device=backend.type)
    with backend.new_stream():
        assert values_on(backend.device(), results) == expected


@batch_calls
@row_kinds
def test_non_blocking_batch_returns_at_once_and_frees_its_source(backend, call, expected, make_rows):
    rows = make_rows()
    with backend.new_stream():
        with backend.never_waiting():
            results = call(rows, device=backend.type, non_blocking=True)
            for row in rows:
                row[0] = -1
        assert values_on(backend.device(), results) == expected


@writable_arrays
@table(
    "call",
    {
        "stack": tde.stack,
        "pad": tde.pad,
        "leaf": lambda array, **place: tde.as_tensors({"a": (array,)}, **place)["a"][0],
        "converted leaf": lambda array, **place: tde.as_tensors(array, float_dtype=torch.half, **place),
        "a function's result": lambda array, **place: tde.as_tensors(
            {"a": array}, {"a": tde.as_tensor}, **place
        )["a"],
        "column": lambda array, **place: tde.Collator(**place)({"a": array})["a"],
    },
)
def test_whole_array_may_be_changed_at_once(backend, make, call):
    source = make()
    with backend.never_waiting():
        result = call(source, device=backend.type, non_blocking=True)
        source[:] = -1
    assert values_on(backend.device(), [result]) == [VALUES]


@batch_calls
@row_kinds
@pytest.mark.parametrize("mode", [DispatchMode, FunctionMode])
def test_source_may_be_changed_at_once_under_a_mode(backend, call, expected, make_rows, mode):
    rows = make_rows()
    backend.hold(backend.module.current_stream())
    with mode():
        results = call(rows, device=backend.type, non_blocking=True)
    for row in rows:
        row[0] = -1
    assert values_on(backend.device(), results) == expected


@pytest.mark.parametrize(
    ("name", "on_host"),
    # A function in `fields` is given no device, so its result goes to that of its first row.
    [(name, 1) for name in BATCH_CALLS]
    + [(name, 0) for name in ("stack", "stack, normalised", "pad", "pack")],
)
def test_rows_on_the_host_and_on_the_device_are_joined(backend, name, on_host):
    call, expected = BATCH_CALLS[name]
    rows = [torch.tensor(row, device=backend.type) for row in VALUES]
    rows[on_host] = torch.tensor(VALUES[on_host]).pin_memory()
    with backend.never_waiting():
        results = call(rows, device=backend.type, non_blocking=True)
        rows[on_host][0] = -1
    assert values_on(backend.device(), results) == expected


def test_arrow_table_is_moved_without_blocking(backend):
    import pyarrow as pa

    columns = pa.table({"number": [1, 2], "ids": [[1], [2, 3]], "name": ["a", "b"]})
    with backend.never_waiting():
        moved = tde.as_tensors(columns, {"ids": tde.pad}, device=backend.type, non_blocking=True)
    assert moved.pop("name") == ["a", "b"]
    assert values_on(backend.device(), moved.values()) == [[1, 2], [[1, 0], [2, 3]]]


def test_many_batches_can_be_in_flight(backend):
    row = np.zeros(LEAST_STAGED, "u1")
    batches = []
    with backend.never_waiting():
        for number in range(4):
            row[:] = number
            batches.append(tde.stack([row, row], device=backend.type, non_blocking=True))
    assert [batch.cpu().unique().item() for batch in batches] == [0, 1, 2, 3]


@pytest.mark.simulated
@batch_calls
@row_kinds
@pytest.mark.parametrize("non_blocking", [False, True])
def test_each_result_is_one_transfer_from_pinned_memory(backend, call, expected, make_rows, non_blocking):
    with simulator.counting() as counts:
        call(make_rows(), device=backend.type, non_blocking=non_blocking)
    assert (counts.pinned_uploads, counts.pageable_uploads, counts.downloads) == (len(expected), 0, 0)


@pytest.mark.simulated
@table(
    "convert",
    {
        "flipped": backwards,
        "big-endian": lambda values: values.astype(">f4"),
        "another dtype": lambda values: values.astype("f8"),
        "strided": lambda values: values.repeat(2, axis=1)[:, ::2],
        "rows": list,
        "lists": np.ndarray.tolist,
    },
)
@pytest.mark.parametrize(("size", "pinned"), [(LEAST_STAGED, 1), (1024, 0)])
def test_constructor_stages_a_large_input_that_needs_converting(backend, convert, size, pinned):
    values = np.arange(size // 4, dtype="f4").reshape(4, -1)
    with simulator.counting() as counts:
        tensor = tde.tensor(convert(values), dtype=torch.float32, device=backend.type)
    assert (counts.pinned_uploads, counts.pageable_uploads) == (pinned, 1 - pinned)
    assert np.array_equal(tensor.cpu(), values)


@pytest.mark.simulated
def test_constructor_sends_an_array_that_needs_no_work_from_where_it_is(backend):
    with simulator.counting() as counts:
        tde.as_tensor(Only(np.zeros(LEAST_STAGED, "f4")), device=backend.type)
    assert (counts.pinned_uploads, counts.pageable_uploads) == (0, 1)
