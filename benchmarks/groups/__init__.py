"""The benchmarks, one module a table. A module's docstring is the caption of its table."""

from types import ModuleType

from groups import (
    busy,
    casts,
    cliffs,
    constructors,
    copies,
    gathering,
    integration,
    jobs,
    kernels,
    libraries,
    loaders,
    mapped,
    memory,
    prefetching,
    ragged,
    resizing,
    scaling,
    stack,
    tables,
    wrapping,
)

GROUPS: dict[str, ModuleType] = {
    "constructors": constructors,
    "copies": copies,
    "libraries": libraries,
    "stack": stack,
    "resizing": resizing,
    "ragged": ragged,
    "tables": tables,
    "loaders": loaders,
    "gathering": gathering,
    "wrapping": wrapping,
    "prefetching": prefetching,
    "jobs": jobs,
    "busy": busy,
    "integration": integration,
    "mapped": mapped,
    "memory": memory,
    "kernels": kernels,
    "casts": casts,
    "cliffs": cliffs,
    "scaling": scaling,
}
