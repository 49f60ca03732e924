"""A product whose left side is mostly zeros, as codes are. It sums in the dense product's order."""

import numpy as np

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array
from lista.kernels.cpu.jit import inlined, routine
from lista.kernels.cpu.simd import LANES32, fma, load, store

STRIP = 4 * LANES32
SCAN_COST, ENTRY_COST = 64, 3  # in multiply-adds of the dense product
COPY_FROM = 3  # uses of each row of the matrix, on average, that repay copying it
PAGE = 1024  # entries; shorter rows share pages, and gain nothing from a copy


@inlined
def is_quicker(left: Array, right: Array, rows: int) -> bool:
    inner, columns = right.shape
    if columns <= max(STRIP, 2 * SCAN_COST):
        return False
    count = 0
    for i in range(rows):
        for j in range(0, inner, LANES32):
            value = load(left, (i, j))
            count += simd.count_bits(simd.greater_bits(value * value, 0.0))
    return rows * inner * SCAN_COST + count * columns * ENTRY_COST < rows * inner * columns


@inlined
def _sum_strip(
    out: Array, start: int, right: Array, j: int, rows: int, places: Array, factors: Array
) -> None:
    for i in range(rows):
        a = b = c = d = simd.splat(out, 0)
        for entry in range(places[i, -1]):
            k, factor = np.int64(places[i, entry]), simd.splat(out, factors[i, entry])
            a = fma(load(right, (k, j)), factor, a)
            b = fma(load(right, (k, j + LANES32)), factor, b)
            c = fma(load(right, (k, j + 2 * LANES32)), factor, c)
            d = fma(load(right, (k, j + 3 * LANES32)), factor, d)
        store(out, (i, start), a)
        store(out, (i, start + LANES32), b)
        store(out, (i, start + 2 * LANES32), c)
        store(out, (i, start + 3 * LANES32), d)


@routine
def multiply_sparse(
    out: Array, left: Array, right: Array, rows: int, room: tuple[Array, ...]
) -> None:
    """out[:rows] = left @ right, its padding zeroed.

    `room` is for each row's places and values, both wider than `left`, and a strip of `right`.
    """
    (inner, columns), (places, factors, strip), total = right.shape, room, 0
    for i in range(rows):
        count = 0
        for first in range(0, inner, LANES32):
            sizes = simd.absolute(load(left, (i, first)))
            # NaN fails every comparison, but must count as an entry.
            bits = simd.greater_bits(simd.where_greater(np.inf, sizes, sizes, 1), 0.0)
            while bits:
                k, bits = first + simd.lowest_bit(bits), bits & (bits - 1)
                places[i, count], factors[i, count] = k, left[i, k]
                count += k < inner
        places[i, -1], total = count, total + count
        store(out, (i, (columns - 1) // LANES32 * LANES32), simd.splat(out, 0))
    # Strip by strip, so that `right` stays in cache. The last one overlaps, to end in bounds.
    for start in range(0, columns, STRIP):
        j = min(start, columns - STRIP)
        if total < COPY_FROM * inner or columns < PAGE:
            _sum_strip(out, j, right, j, rows, places, factors)
            continue
        # A copy is aligned, and on far fewer pages.
        for k in range(inner):
            for lane in range(0, STRIP, LANES32):
                store(strip, (k, lane), load(right, (k, j + lane)))
        _sum_strip(out, j, strip, np.int64(0), rows, places, factors)
