"""From one element to 1 GB of float32, against torch's function of the same name."""

from collections.abc import Iterator

from case import Case

GIGABYTE_OF_FLOATS = 250_000_000
ARRAY_SIZES = (*(10**power for power in range(9)), GIGABYTE_OF_FLOATS)
LIST_SIZES = tuple(10**power for power in range(8))

# Name, input, call, sizes, and whether the call copies an array.
CURVES = (
    ("ndarray, shared", "sample({})", "as_tensor(x)", (1, 1000, 1_000_000, GIGABYTE_OF_FLOATS), False),
    ("ndarray, copied", "sample({})", "tensor(x)", ARRAY_SIZES, True),
    ("tensor, copied", "torch.from_numpy(sample({}))", "asarray(x, copy=True)", ARRAY_SIZES, True),
    ("list of floats", "sample({}).tolist()", "tensor(x)", LIST_SIZES, False),
)


def benchmarks() -> Iterator[Case]:
    for name, source, call, sizes, copies in CURVES:
        for count in sizes:
            yield Case(
                f"{name}: {count:,}",
                f"x = {source.format(count)}",
                f"tde.{call}",
                [f"torch.{call}"],
                bytes_read="x.nbytes" if copies else None,
                curve=(name, count),
                large=count > 1_000_000,
            )
