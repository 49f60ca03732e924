"""The five operations that have fast paths, defined in plain torch.

An encoder calls them on a `Layers` object. Other such objects fuse them on a GPU, or record them
for the CPU kernel, so each architecture is written once and gets every fast path.
Values are (rows, width); a factor or threshold is a vector of that width or of one entry.
"""

import torch
from torch import Tensor

from lista.kernels import reference

Term = tuple[Tensor | float, Tensor]

MAX_TERMS = 3
TRUSTED = 2.5  # in thresholds: `select` does not shrink an entry larger than this
# In thresholds. With `keep`, `select` jumps from zero at the threshold, and the exact gradient is
# blind to what that costs. Training spreads the jump over a window this wide, in the gradient only.
BLUR = 0.4


class Layers:
    blurs = False  # also for the subclasses that never take gradients

    def __init__(self, positive: bool, blurs: bool = False) -> None:
        self.positive, self.blurs = positive, blurs

    def linear(self, value: Tensor, matrix: Tensor) -> Tensor:
        return value @ matrix

    def mix(self, *terms: Term) -> Tensor:
        """The sum of up to MAX_TERMS values, each times its factor."""
        (factor, total), *rest = terms
        total = total if isinstance(factor, float | int) and factor == 1 else factor * total
        for factor, value in rest:
            if isinstance(factor, float | int):
                total = total + (value if factor == 1 else factor * value)
            else:
                total = torch.addcmul(total, factor, value)
        return total

    def shrink(
        self, *terms: Term, thresholds: Tensor, blend: tuple[Tensor, ...] = ()
    ) -> tuple[Tensor, Tensor]:
        """v = mix(terms), and z = its soft threshold, or blend[0] * z + blend[1] * v."""
        mixed = self.mix(*terms)
        codes = reference.shrink(mixed, thresholds, self.positive)
        return mixed, self.mix(*zip(blend, (codes, mixed), strict=False)) if blend else codes

    def select(
        self, value: Tensor, thresholds: Tensor, keep: int = 0, noise: Tensor | None = None
    ) -> Tensor:
        """Shrink all but each row's `keep` largest entries.

        With `noise`, thresholds are in units of its root mean square in the row, and the entries
        over TRUSTED thresholds are the ones kept.
        """
        size = value.relu() if self.positive else value.abs()
        if noise is None:
            bar = torch.maximum(size.topk(keep + 1).values[..., -1:], thresholds)
        else:
            thresholds = thresholds * noise.norm(dim=-1, keepdim=True) / noise.shape[-1] ** 0.5
            bar = TRUSTED * thresholds
        codes = torch.where(size > bar, value, reference.shrink(value, thresholds, self.positive))
        if self.blurs and noise is None:
            gate = (size / thresholds - 1).clamp(-BLUR / 2, BLUR / 2) / BLUR
            jumps = (bar <= thresholds).all(-1, keepdim=True)  # not where some entry is shrunk
            codes = codes + (gate - gate.detach()) * (value.detach() * jumps)
        return codes

    def descend(self, drive: Tensor, coupling: Tensor, thresholds: Tensor, steps: int) -> Tensor:
        """The drive after some steps of greedy coordinate descent."""
        return reference.coordinate_descent(coupling, drive, thresholds, self.positive, steps)[1]
