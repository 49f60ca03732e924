"""A product whose left side is mostly zeros, as codes are. It sums in the dense product's order."""

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array
from lista.kernels.cpu.jit import inlined, routine
from lista.kernels.cpu.simd import LANES32, fma, load, store

STRIP = 4 * LANES32
SCAN_COST, ENTRY_COST = 64, 3  # in multiply-adds of the dense product


@inlined
def is_quicker(left: Array, right: Array, rows: int) -> bool:
    depth, columns = right.shape
    if columns <= max(STRIP, 2 * SCAN_COST):
        return False
    count = 0
    for i in range(rows):
        for j in range(0, depth, LANES32):
            value = load(left, (i, j))
            count += simd.count_bits(simd.greater_bits(value * value, 0.0))
    return rows * depth * SCAN_COST + count * columns * ENTRY_COST < rows * depth * columns


@routine
def multiply_sparse(out: Array, left: Array, right: Array, rows: int, places: Array) -> None:
    """out[:rows] = left @ right, its padding zeroed; `places` is room, wider than `left`."""
    (depth, columns), zero = right.shape, simd.splat(out, 0)
    for i in range(rows):
        count, row, found = 0, left[i], places[i]
        for k in range(depth):
            found[count] = k
            count += row[k] != 0
        found[-1] = count
        store(out, (i, (columns - 1) // LANES32 * LANES32), zero)
    # Strip by strip, so that `right` stays in cache. The last one overlaps, to end in bounds.
    for start in range(0, columns, STRIP):
        j = min(start, columns - STRIP)
        for i in range(rows):
            a = b = c = d = zero
            for entry in range(places[i, -1]):
                k = places[i, entry]
                factor = simd.splat(out, left[i, k])
                a = fma(load(right, (k, j)), factor, a)
                b = fma(load(right, (k, j + LANES32)), factor, b)
                c = fma(load(right, (k, j + 2 * LANES32)), factor, c)
                d = fma(load(right, (k, j + 3 * LANES32)), factor, d)
            store(out, (i, j), a)
            store(out, (i, j + LANES32), b)
            store(out, (i, j + 2 * LANES32), c)
            store(out, (i, j + 3 * LANES32), d)
