"""A convolution as its teacher sees it: of about unit size, on a canvas that wraps around.

Every scale is a power of two, so nothing is rounded on the way there or back.
"""

from typing import NamedTuple

import numpy as np
import torch


class Code(NamedTuple):
    """One image's, as its entries that are not zero."""

    atoms: np.ndarray  # numbers in the flattened (K, rows, columns)
    values: np.ndarray


class UnitFilters(NamedTuple):
    rows: np.ndarray  # (K, height, width * channels)
    sides: tuple[int, int]
    stride: tuple[int, int]
    grid: tuple[int, int]  # of places; the first one's filters start at the canvas's corner
    device: torch.device = torch.device("cpu")


class Picture(NamedTuple):
    """One image's problem."""

    n_places: int
    canvas: np.ndarray  # (rows, columns, channels), zero where it is not seen
    mask: np.ndarray | None
    prices: np.ndarray  # each filter's threshold
    weights: np.ndarray | None  # (K, places): factors on those
    ridges: np.ndarray  # each filter's l2
    positive: bool
    start: Code
    units: np.ndarray  # for each filter, what a value of 1 is in the user's code
    dtype: torch.dtype  # of that code

    def costs(self, atoms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These atoms' thresholds and l2."""
        filters = atoms // self.n_places
        factors = 1 if self.weights is None else self.weights.ravel()[atoms]
        return self.prices[filters] * factors, self.ridges[filters]

    def rounded(self, code: Code) -> Code:
        """With the values that the user's type can hold; the same object in float64."""
        if self.dtype is torch.float64:
            return code
        units = self.units[code.atoms // self.n_places]
        values = torch.from_numpy(code.values * units).to(self.dtype).double().numpy()
        return Code(code.atoms, values / units)

    def returned(self, code: Code) -> Code:
        """At the user's scale, with its atoms in order."""
        order = code.atoms.argsort()
        atoms = code.atoms[order]
        return Code(atoms, code.values[order] * self.units[atoms // self.n_places])
