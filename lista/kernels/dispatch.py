"""Pick the Triton kernel on CUDA, and the torch reference wherever Triton cannot run."""

import functools
import importlib
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lista.kernels import reference

MAX_WIDTH = 8192  # wider rows do not fit a program's registers

_unavailable: set[str] = set()


def _run(module: str, name: str, first: Tensor, *args: Any) -> Any:
    if first.is_cuda and first.shape[-1] <= MAX_WIDTH and name not in _unavailable:
        try:
            kernel = getattr(importlib.import_module(f"lista.kernels.gpu.{module}"), name)
            with torch.cuda.device(first.device):
                return kernel(first, *args)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # no Triton, no C compiler, no writable cache, an old card
            _unavailable.add(name)
            logging.getLogger("lista").warning("%s runs without Triton: %s", name, error)
    return getattr(reference, name)(first, *args)


coordinate_descent: Callable[..., tuple[Tensor, Tensor]] = functools.partial(
    _run, "coordinate_descent", "coordinate_descent"
)
pivot: Callable[..., Tensor] = functools.partial(_run, "active_set", "pivot")
