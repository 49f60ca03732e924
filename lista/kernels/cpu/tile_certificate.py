"""The sums behind a convolutional code's duality gap, in float64, with nothing from the search."""

import numpy as np

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, pull
from lista.kernels.cpu.jit import kernel
from lista.kernels.cpu.simd import LANES64, load
from lista.kernels.cpu.tile_descent import Prices, invert_prices, price_of
from lista.kernels.cpu.window import (
    RUN,
    Bank,
    Geometry,
    Tile,
    blank,
    chains,
    correlate_run,
    correlation_room,
    cut,
)


@kernel
def subtract_atoms(
    canvas: Array, filters: Array, geometry: tuple[int, ...], atoms: Array, values: Array
) -> None:
    """`canvas` -= the code's image, for `filters` of (K, height, width * channels)."""
    shape, (n_rows, n_columns, channels) = Geometry(*geometry), canvas.shape
    rows, span = canvas.reshape(n_rows, n_columns * channels), filters.shape[2]
    for entry in range(len(atoms)):
        k, place = divmod(atoms[entry], shape.rows * shape.columns)
        top = place // shape.columns * shape.down
        left, value = place % shape.columns * shape.across * channels, values[entry]
        inside = min(span, rows.shape[1] - left)
        for i in range(shape.height):
            row, taps = rows[top + i - n_rows * (top + i >= n_rows)], filters[k, i]
            for j in range(inside):
                row[np.uint64(left + j)] -= value * taps[j]
            for j in range(inside, span):
                row[j - inside] -= value * taps[j]


@kernel
def tile_sums(
    residuals: Array,
    mask: Array,
    bank_arrays: tuple[Array, ...],
    price_parts: tuple[Array, Array, Array, float],
    geometry: tuple[int, ...],
    places: tuple[int, ...],
    atoms: Array,
    values: Array,
) -> tuple[float, float, float, float]:
    """The ridge's loss, the penalty, the alignment, and the largest pull over its threshold."""
    bank, prices = Bank(*bank_arrays), Prices(*price_parts)
    shape, tile = Geometry(*geometry), Tile(*places)
    window, exact = cut(residuals, mask, shape, tile, bank)
    firsts, nexts = chains(atoms, shape, tile)
    patches, correlations = correlation_room(bank.panels, len(prices.by_filter))
    inverses = blank(correlations.shape[1], np.float64)
    loss, penalty, alignment, largest = 0.0, 0.0, 0.0, simd.splat(inverses, 0)
    for place in range(len(firsts)):
        if place % RUN == 0:
            correlate_run(window, exact, bank, place, bank.panels, patches, correlations)
        if place == 0 or len(prices.by_atom):
            invert_prices(prices, window.places[place], inverses)
        slopes, entry = correlations[place % RUN], firsts[place]
        while entry >= 0:
            k, value = atoms[entry] // (shape.rows * shape.columns), values[entry]
            slopes[k] -= prices.ridges[k] * value
            loss += prices.ridges[k] * value * value
            penalty += price_of(prices, k, window.places[place]) * abs(value)
            alignment, entry = alignment + value * slopes[k], nexts[entry]
        for j in range(0, len(slopes), LANES64):
            largest = simd.maximum(pull(load(slopes, j), prices.floor) * load(inverses, j), largest)
    return loss, penalty, alignment, simd.lane_max(largest)
