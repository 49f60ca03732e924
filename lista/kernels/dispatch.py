"""Pick the Triton kernel on CUDA, and the torch reference wherever Triton cannot run."""

import importlib
import logging
from typing import Any

import torch
from torch import Tensor

from lista.kernels import reference
from lista.kernels.layers import Layers, Term, Value, Weight

MAX_WIDTH = 8192  # wider rows do not fit a program's registers

_unavailable: set[str] = set()


def suits_triton(tensor: Tensor) -> bool:
    return tensor.is_cuda and tensor.shape[-1] <= MAX_WIDTH


def _in_triton(module: str, name: str, first: Tensor, *args: Any) -> Any:
    """The kernel's result, or None if it cannot run here."""
    if name in _unavailable or not suits_triton(first):
        return None
    try:
        kernel = getattr(importlib.import_module(f"lista.kernels.gpu.{module}"), name)
        with torch.cuda.device_of(first):
            return kernel(first, *args)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # no Triton, no C compiler, no writable cache, an old card
        _unavailable.add(name)
        logging.getLogger("lista").warning("%s runs without Triton: %s", name, error)
        return None


def coordinate_descent(*args: Any) -> tuple[Tensor, Tensor]:
    result = _in_triton("coordinate_descent", "coordinate_descent", *args)
    return result or reference.coordinate_descent(*args)


def pivot(*args: Any) -> Tensor:
    codes = _in_triton("active_set", "pivot", *args)
    return reference.pivot(*args) if codes is None else codes


class FusedLayers(Layers):
    """For inference on a GPU: no gradient flows through these."""

    def mix(self, *terms: Term) -> Value:
        result = _in_triton("layers", "mix_and_shrink", terms[0][1], terms, None, (), False)
        return result[0] if result else super().mix(*terms)

    def shrink(
        self, *terms: Term, thresholds: Weight, blend: tuple[Weight, ...] = ()
    ) -> tuple[Value, Value]:
        arguments = terms[0][1], terms, thresholds, blend, self.positive
        result = _in_triton("layers", "mix_and_shrink", *arguments)
        return result or super().shrink(*terms, thresholds=thresholds, blend=blend)

    def descend(self, drive: Value, coupling: Weight, thresholds: Weight, steps: int) -> Value:
        return coordinate_descent(coupling, drive, thresholds, self.positive, steps)[1]
