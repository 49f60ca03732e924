"""The convolutional teacher: improve an image's tiles in turn, and cut it anew for each pass.

Memory grows with the image and with its code's support, never with the number of atoms. Tiles that
share no pixels run side by side, so the result is the same at any number of threads.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from lista.kernels.cpu.arrays import Array, aligned_zeros
from lista.kernels.cpu.matmul import pack
from lista.kernels.cpu.simd import VECTOR_BYTES
from lista.kernels.cpu.threads import run_chunks
from lista.kernels.cpu.tile_certificate import subtract_atoms, tile_sums
from lista.kernels.cpu.tile_descent import improve_tile
from lista.kernels.gap import borrowed_gap, is_settled, objective_and_gap
from lista.kernels.unit_filters import Code, Picture, UnitFilters

SIDE, LARGEST_SIDE = 64, 512  # of a tile, in places; a round takes at most as many sweeps
SLOW = 4  # tiles double if so many passes cut the worst violation by less than this factor
LEAST_TILE = 4  # filters' lengths along a side
OFFSETS = 0.618, 0.414  # of a tile: irrational steps, so that no cut stays where one has been
ROUNDS = 4  # for an image of one tile, between checks for Ctrl-C
ROUNDING = 1e-14  # a violation under this is noise
PATIENCE = 8  # passes without progress, after which only rounding is left

_NO_MASK, _NO_WEIGHTS = np.empty((0, 0, 0), bool), np.empty((0, 0))


def _bank(filters: Array, dtype: Any) -> tuple[Array, ...]:
    (n_filters, height, span), lanes = filters.shape, VECTOR_BYTES // np.dtype(dtype).itemsize
    vectors = aligned_zeros((n_filters, height, -(-span // lanes) * lanes), dtype)
    vectors[..., :span] = filters
    lines, columns = np.divmod(np.arange(0, vectors[0].size, lanes), vectors.shape[2])
    panels = pack(filters.reshape(n_filters, -1).T, dtype)
    return vectors.reshape(n_filters, -1), lines, columns, lines * span + columns, panels


class _Axis(NamedTuple):
    places: int
    reach: int  # the places on each side whose filters overlap a place's own
    n_tiles: int  # one, or an even number

    @classmethod
    def create(cls, places: int, taps: int, stride: int, side: float) -> "_Axis":
        reach = -(-taps // stride)
        tiles = places / max(side, LEAST_TILE * reach)
        return cls(places, reach, 1 if tiles < 1.5 else 2 * round(tiles / 2))

    def cuts(self, offset: float) -> list[tuple[int, int]]:
        """Each tile's first place and its length."""
        shift = int(offset % 1 * self.places / self.n_tiles) if self.n_tiles > 1 else 0
        ends = [shift + self.places * i // self.n_tiles for i in range(self.n_tiles + 1)]
        return [(start % self.places, end - start) for start, end in itertools.pairwise(ends)]


class _Tiling:
    """A way to cut the grid into tiles of about `side` places squared."""

    def __init__(self, filters: UnitFilters, side: int) -> None:
        (rows, columns), (down, across) = filters.grid, filters.stride
        self.side, area = side, side * side / (down * across) ** 0.5
        self.axes = (
            _Axis.create(rows, filters.sides[0], down, area / min(area**0.5, columns)),
            _Axis.create(columns, filters.sides[1], across, area / min(area**0.5, rows)),
        )
        self.whole = self.axes[0].n_tiles == self.axes[1].n_tiles == 1

    def split(self, code: Code, number: int) -> tuple[list[tuple[int, ...]], list[Code]]:
        """The tiles of a pass, in reading order, and the part of the code in each."""
        cuts = [axis.cuts(number * step) for axis, step in zip(self.axes, OFFSETS, strict=True)]
        tiles: list[tuple[int, ...]] = [(*a, *b) for a, b in itertools.product(*cuts)]
        if self.whole:
            return tiles, [code]
        down, across = (
            np.roll(np.arange(len(spans)).repeat([n for _, n in spans]), spans[0][0])
            for spans in cuts
        )
        rows, columns = np.divmod(code.atoms % (len(down) * len(across)), len(across))
        owners = (down[rows] * len(cuts[1]) + across[columns]).astype(
            np.min_scalar_type(len(tiles))
        )
        order, ends = owners.argsort(kind="stable"), np.bincount(owners, None, len(tiles)).cumsum()
        atoms, values = code.atoms[order], code.values[order]
        return tiles, [Code(atoms[a:b], values[a:b]) for a, b in itertools.pairwise([0, *ends])]

    def colours(self) -> list[Array]:
        """The tiles' numbers, in groups that share no pixels."""
        down, across = (axis.n_tiles for axis in self.axes)
        numbers = np.arange(down * across).reshape(down, across)
        return [numbers[i::2, j::2].ravel() for i in (0, 1) for j in (0, 1)]

    def around(self, tile: tuple[int, ...], reach: bool) -> list[tuple[slice, ...]]:
        """Blocks of the grid that hold a tile's places, or all that overlap them."""
        sides = []
        for axis, first, count in zip(self.axes, tile[::2], tile[1::2], strict=True):
            start = (first - reach * axis.reach) % axis.places
            end = start + count + 2 * reach * axis.reach
            sides.append(
                [slice(start, end), slice(max(0, end - axis.places))][: 1 + (end > axis.places)]
            )
        return list(itertools.product(*sides))


class _Search:
    """One image's."""

    def __init__(
        self, filters: UnitFilters, banks: Any, picture: Picture, threaded: bool, stop: list[bool]
    ) -> None:
        self.filters, self.banks, self.picture = filters, banks, picture
        self.tiling, self.threaded, self.stop = _Tiling(filters, SIDE), threaded, stop
        self.geometry = *filters.sides, *filters.stride, *filters.grid
        self.mask = _NO_MASK if picture.mask is None else picture.mask
        weights = _NO_WEIGHTS if picture.weights is None else picture.weights
        self.prices = picture.prices, weights, picture.ridges, 0.0 if picture.positive else -np.inf
        self.passes = 0

    def _each(self, work: Callable[[int], None], numbers: Any) -> None:
        def some(part: slice) -> None:
            for number in numbers[part]:
                work(number)

        run_chunks(some, len(numbers), 1 if self.threaded else max(1, len(numbers)))

    def residuals(self, code: Code) -> Array:
        left = self.picture.canvas.copy()
        subtract_atoms(left, self.filters.rows, self.geometry, *code)
        return left if self.picture.mask is None else np.multiply(left, self.mask, out=left)

    def certify(self, code: Code) -> tuple[float, float]:
        """The objective and the relative gap."""
        left, (tiles, parts) = self.residuals(code), self.tiling.split(code, 0)
        shared = left, self.mask, self.banks[0], self.prices, self.geometry
        sums = np.empty((len(tiles), 4))

        def add_up(number: int) -> None:
            sums[number] = tile_sums(*shared, tiles[number], *parts[number])

        self._each(add_up, range(len(tiles)))
        ridge, penalty, alignment, _ = sums.sum(0).tolist()
        loss, shrinkage = float(np.square(left).sum()) + ridge, 1 / max(1.0, sums[:, 3].max())
        objective, gap = objective_and_gap(loss, penalty, alignment, shrinkage)
        return objective, abs(gap) / objective if objective else 0.0

    def _pass(
        self, left: Array, code: Code, stale: Array, allowed: float, budget: int
    ) -> tuple[Code, float, int]:
        """Visit the tiles that have a `stale` place; also returns the most violation and sweeps."""
        tiling, self.passes = self.tiling, self.passes + 1
        (tiles, parts), worst, sweeps = tiling.split(code, self.passes), [0.0], [0]
        shared = left, self.mask, self.banks, self.prices, self.geometry
        if tiling.whole:
            limits = allowed, ROUNDS, tiling.side, budget
            atoms, values, violation, taken = improve_tile(*shared, tiles[0], *code, limits)
            return Code(atoms, values), violation, taken

        def visit(number: int) -> None:
            tile, limits = tiles[number], (allowed, 1, tiling.side, budget)
            if self.stop[0] or not any(stale[part].any() for part in tiling.around(tile, False)):
                return
            atoms, values, violation, taken = improve_tile(*shared, tile, *parts[number], limits)
            parts[number] = Code(atoms, values)
            for part in tiling.around(tile, taken > 0):
                stale[part] = taken > 0
            worst.append(violation)
            sweeps.append(taken)

        for numbers in tiling.colours():
            self._each(visit, numbers)
        return Code(*map(np.concatenate, zip(*parts, strict=True))), max(worst), max(sweeps)

    def _costs(self, left: Array, code: Code) -> tuple[float, float]:
        """The objective and its penalty, as the search has them."""
        prices, ridges = self.picture.costs(code.atoms)
        penalty = float((prices * abs(code.values)).sum())
        return float(np.square(left).sum() + (ridges * code.values**2).sum()) / 2 + penalty, penalty

    def improve(self, code: Code, aim: float, budget: int) -> tuple[Code, int]:
        """Go on until the gap should be about `aim`. The sweeps left are 0 if it stalls."""
        left, stale = self.residuals(code), np.ones(self.filters.grid, bool)
        least, lowest, patience = np.inf, np.inf, PATIENCE
        recent: list[float] = []
        while budget and patience and not self.stop[0]:
            objective, penalty = self._costs(left, code)
            # A violation v leaves a gap of about v * penalty + v * v * loss.
            allowed = min(aim * objective / penalty, aim**0.5 / 2) if penalty else aim
            code, worst, sweeps = self._pass(left, code, stale, allowed, budget)
            if worst <= allowed:
                return code, budget - sweeps
            patience = PATIENCE if worst < least or objective < lowest else patience - 1
            least, lowest = min(least, worst), min(lowest, objective * (1 - ROUNDING))
            budget, recent = budget - sweeps, [*recent[-SLOW:], worst]
            if len(recent) > SLOW and recent[0] < SLOW * worst and self.tiling.side < LARGEST_SIDE:
                self.tiling, recent = _Tiling(self.filters, 2 * self.tiling.side), []
        return code, 0

    def solve(self, tol: float, budget: int) -> tuple[Code, float]:
        """The code as it is returned, and its relative gap."""
        code, aim = self.picture.start, 0.8 * tol
        while True:
            code, budget = self.improve(code, max(aim, ROUNDING), budget)
            rounded = self.picture.rounded(code)
            objective, gap = own = self.certify(rounded)
            if gap <= tol:
                return rounded, gap
            exact = own if rounded is code else self.certify(code)
            if is_settled(gap, exact[1], tol) or not budget or aim <= ROUNDING:
                return rounded, min(gap, borrowed_gap(objective, objective, *exact, exact[0]))
            aim /= 8


def teach_tiles(
    filters: UnitFilters,
    picture: Callable[[int], Picture],
    n_images: int,
    stopping: tuple[float, int],
) -> list[tuple[Code, float]]:
    """Each image's code and relative gap. `picture` poses an image, on any thread."""
    rough, stop = _bank(filters.rows, np.float32), [False]
    squares = np.square(rough[0], out=aligned_zeros(rough[0].shape, np.float32))
    banks = _bank(filters.rows, np.float64), rough, squares
    together = not _Tiling(filters, SIDE).whole and n_images < 4 * torch.get_num_threads()

    found: list[Any] = [None] * n_images

    def work(images: slice) -> None:
        for number in range(images.start, images.stop):
            search = _Search(filters, banks, picture(number), together, stop)
            code, gap = search.solve(*stopping)
            found[number] = search.picture.returned(code), gap

    try:
        run_chunks(work, n_images, n_images if together else 1)
    finally:
        stop[0] = True
    return found
