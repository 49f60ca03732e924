"""The one place that chooses among numba, Triton and plain torch.

A kernel is imported when it is first called. One that cannot load or run is not tried again.
"""

import functools
import importlib
import logging
from collections.abc import Callable
from typing import Any

import torch

from lista.kernels import reference

LIBRARIES = {"cpu": "numba", "cuda": "Triton"}
# For each type of device, the module that holds each kernel.
KERNELS = {
    "cpu": {
        "matmul": "cpu.matmul",
        "class_residuals": "cpu.classes",
        "run_program": "cpu.program",
        "teach": "cpu.launch",
    },
    "cuda": {
        "coordinate_descent": "gpu.coordinate_descent",
        "active_set": "gpu.active_set",
        "duality_gaps": "gpu.certificate",
        "run_program": "gpu.layers",
    },
}

failed: set[tuple[str, str]] = set()  # types of device, and kernels


@functools.cache
def _load(module: str, name: str) -> Callable[..., Any]:
    return getattr(importlib.import_module(f"lista.kernels.{module}"), name)


def has(name: str, device: torch.device) -> bool:
    return name in KERNELS.get(device.type, {}) and (device.type, name) not in failed


def attempt(name: str, first: Any, *args: Any) -> Any:
    """The result of a compiled kernel on the device of `first`, or None if torch has to serve."""
    kind = (device := first.device).type
    if not has(name, device):
        return None
    module = KERNELS[kind][name]
    try:
        if kind == "cpu":
            return _load(module, name)(first, *args)
        with torch.cuda.device(device):
            return _load(module, name)(first, *args)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # not installed, no C compiler, no writable cache, an old card
        if not any(kind == other for other, _ in failed):
            notice = "%s cannot run here, so plain torch takes over, more slowly: %s"
            logging.getLogger("lista").warning(notice, LIBRARIES[kind], error)
        failed.add((kind, name))
        return None


def run(name: str, *args: Any) -> Any:
    """The result of the kernel, or else of the function of that name in `reference`."""
    result = attempt(name, *args)
    return getattr(reference, name)(*args) if result is None else result
