"""The one place that chooses among numba, Triton and plain torch.

A kernel is imported when it is first called. One that cannot load or run is not tried again.
Nor is a GPU kernel that fails its trial against plain torch: its launcher calls `vouch` first.
"""

import functools
import importlib
import logging
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from lista._core.devices import ignores_default_device
from lista.kernels import reference

LIBRARIES = {"cpu": "numba", "cuda": "Triton"}
# For each type of device, the module that holds each kernel.
KERNELS = {
    "cpu": {
        "matmul": "cpu.matmul",
        "steady_product": "cpu.matmul",
        "gram": "cpu.gram",
        "class_residuals": "cpu.classes",
        "unroll_convolutions": "cpu.conv_network",
        "crop_gradients": "cpu.conv_network",
        "run_program": "cpu.program",
        "run_for_gradients": "cpu.backward",
        "run_backward": "cpu.backward",
        "teach": "cpu.launch",
        "teach_tiles": "cpu.tiles",
        "pursue": "cpu.pursuit",
        "support_gradients": "cpu.gradients",
    },
    "cuda": {
        "coordinate_descent": "gpu.coordinate_descent",
        "active_set": "gpu.active_set",
        "duality_gaps": "gpu.certificate",
        "run_program": "gpu.program",
    },
}

failed: set[tuple[str, str]] = set()  # types of device, and kernels
TOLERANCE = 1e-4  # of a result's norm, for a kernel on made-up input

# Gives a kernel's results and plain torch's, on the same device.
Trial = Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]]
passed: set[tuple[Hashable, ...]] = set()  # trials, with their arguments
_on_trial = threading.local()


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


def vouch(trial: Trial, *variant: Hashable) -> None:
    """Raise unless `trial(*variant)` agrees with itself; `attempt` then drops the kernel.

    `variant` is the device and whatever picks a binary. A trial makes up its own input, so a user's
    is never held against a kernel. It runs once, and may call the launcher that vouches with it.
    """
    if (trial, *variant) in passed or getattr(_on_trial, "now", False):
        return
    _on_trial.now = True
    try:
        with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
            found, expected = ignores_default_device(trial)(*variant)
    finally:
        _on_trial.now = False
    if not agree(found, expected, TOLERANCE):
        raise ArithmeticError("a kernel's results differ from plain torch's")
    passed.add((trial, *variant))


def agree(found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> bool:
    pairs = zip(found, expected, strict=True)
    close = [ours.dist(plain) <= tolerance * plain.norm() for ours, plain in pairs]
    return not close or bool(torch.stack(close).all())


def run(name: str, *args: Any) -> Any:
    """The result of the kernel, or else of the function of that name in `reference`."""
    result = attempt(name, *args)
    return getattr(reference, name)(*args) if result is None else result
