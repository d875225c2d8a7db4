"""The benchmarks, one module a table. A module's docstring is the caption of its table."""

from types import ModuleType

from groups import casts, constructors, copies, integration, jobs, kernels, libraries, mapped, memory, scaling

GROUPS: dict[str, ModuleType] = {
    "constructors": constructors,
    "copies": copies,
    "libraries": libraries,
    "jobs": jobs,
    "integration": integration,
    "mapped": mapped,
    "memory": memory,
    "kernels": kernels,
    "casts": casts,
    "scaling": scaling,
}
