"""The speed limit: a plain copy that moves as many bytes as the work under test."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


@contextmanager
def memcpy_statements(names: dict[str, Any], traffic: int, *, fresh: bool) -> Iterator[list[str]]:
    """Statements that read and write `traffic` bytes in all, with what they need bound in `names`.

    No one way is best at every size, so there are three and the fastest counts: libc's memcpy on one
    thread, the same on as many threads as torch has, and ATen's contiguous copy on its own pool. A fresh
    destination comes from NumPy, which asks for huge pages.
    """
    source = np.ones(traffic // 2, np.uint8)
    threads = torch.get_num_threads()
    bounds = [len(source) * part // threads for part in range(threads + 1)]
    own, *others = (slice(bounds[part], bounds[part + 1]) for part in range(threads))

    with ThreadPoolExecutor(max(len(others), 1)) as pool:

        def threaded_memcpy(target: NDArray[np.uint8]) -> None:
            pending = [pool.submit(np.copyto, target[part], source[part]) for part in others]
            np.copyto(target[own], source[own])
            for future in pending:
                future.result()

        names.update(plain=source, plain_tensor=torch.from_numpy(source), threaded_memcpy=threaded_memcpy)
        if fresh:
            array, tensor = "np.empty_like(plain)", "torch.from_numpy(np.empty_like(plain))"
        else:
            array, tensor = "kept", "kept_tensor"
            names[array] = source.copy()
            names[tensor] = torch.from_numpy(names[array])
        yield [f"np.copyto({array}, plain)", f"threaded_memcpy({array})", f"{tensor}.copy_(plain_tensor)"]
