"""Run an encoder's layers on a GPU, fusing what its recorded program shows can be fused."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lista.kernels import backend
from lista.kernels.gpu.layers import Form, kind_of, launch
from lista.kernels.layers import MAX_TERMS, Layers, Term
from lista.kernels.program import LINEAR, MIX, Program

# Fusing saves writing and reading each entry of a product once. Over longer sums than these,
# cuBLAS's quicker arithmetic should be worth more; docs/gpu.md has the reckoning.
LONGEST_SUM, LONGEST_SUM_ON_TENSOR_CORES = 128, 512


class _Product(NamedTuple):
    """left @ right, left for the mix that reads it to compute."""

    left: Tensor
    right: Tensor


class _Use(NamedTuple):
    """What later steps do with a step's results."""

    wanted: tuple[bool, bool]
    only_mixed: bool  # it is a product that goes into one mix, and is that mix's first such
    last: bool


def _uses(program: Program) -> list[_Use]:
    steps = program.recorded.steps
    readers = Counter([program.result.number, *(n for step in steps for n in step["inputs"])])
    products = {step["outputs"][0] for step in steps if step["operation"] == LINEAR}
    only_mixed = {
        next((n for n in step["inputs"] if n in products and readers[n] == 1), None)
        for step in steps
        if step["operation"] == MIX
    }
    results = (step["outputs"] for step in steps)
    return [
        _Use((first in readers, second in readers), first in only_mixed, at == len(steps) - 1)
        for at, (first, second) in enumerate(results)
    ]


def _fusing(device: torch.device) -> tuple[torch.dtype, int]:
    """The type that products are taken in, and the longest sum to take from cuBLAS."""
    if torch.is_autocast_enabled("cuda"):
        ampere = torch.cuda.get_device_capability(device)[0] >= 8  # Triton's oldest tensor cores
        return torch.get_autocast_dtype("cuda"), LONGEST_SUM_ON_TENSOR_CORES * ampere
    return torch.float32, LONGEST_SUM * (torch.backends.cuda.matmul.fp32_precision != "tf32")


class _FusedLayers(Layers):
    """For one pass, without gradients. Each call is the program's next step."""

    def __init__(
        self, positive: bool, uses: Iterator[_Use], device: torch.device, scale: float
    ) -> None:
        self.positive, self.uses, self.scale = positive, uses, scale
        self.dtype, self.longest_sum = _fusing(device)

    def linear(self, value: Tensor, matrix: Tensor) -> Any:
        if next(self.uses).only_mixed and len(matrix) <= self.longest_sum:
            return _Product(value, matrix)
        return (value @ matrix).float()

    def mix(self, *terms: Term) -> Tensor:
        return self.shrink(*terms, thresholds=None)[0]

    def shrink(self, *terms: Any, thresholds: Any, blend: tuple[Tensor, ...] = ()) -> Any:
        use = next(self.uses)
        ordered = sorted(terms, key=lambda term: not isinstance(term[1], _Product))
        factors, values = map(list, zip(*ordered, strict=True))
        factors += [None] * (MAX_TERMS - len(terms)) + [thresholds, *blend, None, None][:3]
        if isinstance(values[0], _Product):
            values[0], right = values[0]
            sizes = right.shape[1], len(right), self.dtype
        else:
            right, sizes = None, (values[0].shape[1], 0, torch.float32)
        form = Form(tuple(map(kind_of, factors)), use.wanted, self.positive, *sizes)
        return launch(form, right, values, factors, self.scale if use.last else 1.0)

    def select(self, *args: Any, **options: Any) -> Tensor:
        next(self.uses)
        return super().select(*args, **options)

    def descend(self, drive: Tensor, coupling: Tensor, thresholds: Tensor, steps: int) -> Tensor:
        next(self.uses)
        arguments = coupling, drive, thresholds, self.positive, steps
        return backend.run("coordinate_descent", *arguments)[1]


def run_program(
    x: Tensor, weights: dict[str, Tensor], program: Program, scale_in: float, scale_out: float
) -> Tensor:
    if "gpu" not in program.layouts:
        program.layouts["gpu"] = _uses(program)
    layers = _FusedLayers(program.positive, iter(program.layouts["gpu"]), x.device, scale_out)
    codes = program.unroll(layers, x if scale_in == 1 else x * scale_in, weights)
    return codes if program.recorded.steps[-1]["operation"] == MIX else codes * scale_out
