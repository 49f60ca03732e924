"""The five operations that every encoder is written in, defined in plain torch.

An encoder calls them on a `Layers` object. Other such objects fuse them on a GPU, or record them
for the CPU kernel, so each architecture is written once and gets every fast path.
"""

from typing import Any

import torch

from lista.kernels import reference

Value = Any  # (rows, width): a tensor, or a recorder's stand-in for one
Weight = Any  # likewise, for a matrix, or for a vector of the values' width or of one entry
Term = tuple[Weight | float, Value]

MAX_TERMS = 3
TRUSTED = 2.5  # in thresholds: `select` does not shrink an entry larger than this


class Layers:
    def __init__(self, positive: bool) -> None:
        self.positive = positive

    def linear(self, value: Value, matrix: Weight) -> Value:
        return value @ matrix

    def mix(self, *terms: Term) -> Value:
        """The sum of up to MAX_TERMS values, each times its factor."""
        total = None
        for factor, value in terms:
            if isinstance(factor, float | int):
                first = value if factor == 1 else factor * value
                total = first if total is None else total + first
            else:
                total = factor * value if total is None else torch.addcmul(total, factor, value)
        return total

    def shrink(
        self, *terms: Term, thresholds: Weight, blend: tuple[Weight, ...] = ()
    ) -> tuple[Value, Value]:
        """v = mix(terms), and z = its soft threshold, or blend[0] * z + blend[1] * v."""
        mixed = self.mix(*terms)
        codes = reference.shrink(mixed, thresholds, self.positive)
        return mixed, self.mix(*zip(blend, (codes, mixed), strict=False)) if blend else codes

    def select(self, value: Value, thresholds: Weight, keep: int = 0, noise: Value = None) -> Value:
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
        return torch.where(size > bar, value, reference.shrink(value, thresholds, self.positive))

    def descend(self, drive: Value, coupling: Weight, thresholds: Weight, steps: int) -> Value:
        """The drive after some steps of greedy coordinate descent."""
        return reference.coordinate_descent(coupling, drive, thresholds, self.positive, steps)[1]
