"""One network for a range of alpha.

Scaling a signal and alpha together scales the code, so any alpha becomes the range's middle one on
a scaled signal. That alone leaves the network tuned for the middle's sparsity, so each parameter
also moves along a learned line in log(alpha).
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista._core import checks
from lista._core.errors import InputError

STOPS = 8  # on each half of that line, so that rows with any alphas need only so many networks
ROUNDING = 1 + 1e-6


class AlphaRange(NamedTuple):
    """Its ends are equal for a single alpha."""

    low: float
    high: float

    @classmethod
    def create(cls, alpha: Any) -> "AlphaRange":
        if not isinstance(alpha, tuple | list) and not getattr(alpha, "ndim", 0):
            return cls(*[checks.number(alpha, "alpha")] * 2)
        if len(alpha) != 2:
            raise InputError("alpha must be a number, or the ends of a range as (low, high)")
        low, high = (checks.number(end, "alpha") for end in alpha)
        if low > high:
            raise InputError(f"a range of alpha is (low, high), not ({low:g}, {high:g})")
        return cls(low, high)

    @property
    def varies(self) -> bool:
        return self.low < self.high

    @property
    def middle(self) -> float:
        return math.sqrt(self.low) * math.sqrt(self.high) if self.varies else self.low

    @property
    def reach(self) -> float:
        """From the middle to an end, in logarithms."""
        return math.log(self.high / self.low) / 2

    def spread(self, count: int) -> np.ndarray:
        return np.geomspace(self.low, self.high, count)

    def offset(self, alpha: Any) -> Any:
        """From -1 at the low end to 1 at the high one, for a number or a tensor."""
        return (torch.log if isinstance(alpha, Tensor) else math.log)(
            alpha / self.middle
        ) / self.reach

    def place(self, alpha: Any) -> Any:
        """The offset of the nearest stop."""
        stops = self.offset(alpha) * STOPS
        if isinstance(stops, Tensor):
            return (stops.round() / STOPS).clamp(-1, 1)
        return round(stops) / STOPS

    def checked(self, alpha: Any, x: Tensor) -> float | Tensor:
        """A call's alpha for the signals `x`: a number, or a column of one entry or one a row."""
        if isinstance(alpha, Tensor) and (not alpha.is_cpu or torch.compiler.is_compiling()):
            column = alpha.reshape(-1, 1)  # its values cannot be read without waiting
            if column.numel() != 1 and alpha.shape not in (x.shape[:-1], (*x.shape[:-1], 1)):
                raise InputError("alpha must be a number, or one for each row")
            return column.to(x.device)
        found = checks.for_each_row(alpha, "alpha", tuple(x.shape[:-1]))
        if isinstance(found, Tensor) and not len(found):
            return self.middle
        ends = [float(end) for end in found.aminmax()] if isinstance(found, Tensor) else [found]
        for end in ends:
            if not self.low / ROUNDING <= end <= self.high * ROUNDING:
                known = f"from {self.low:g} to {self.high:g}" if self.varies else f"{self.low:g}"
                raise InputError(
                    f"this encoder is for alpha {known}, not {end:g}; for another range, train it "
                    "with init=encoder and alpha=(low, high)"
                )
        if ends[0] == ends[-1] and not (isinstance(alpha, Tensor) and torch.jit.is_tracing()):
            return ends[0]
        return torch.as_tensor(found, device=x.device).reshape(-1, 1)
