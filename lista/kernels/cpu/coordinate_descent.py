"""Greedy coordinate descent, as `reference.coordinate_descent` defines it."""

import numpy as np

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, first_of_largest, lanes, shrink
from lista.kernels.cpu.jit import inlined, routine
from lista.kernels.cpu.simd import fma, load, store

INTERLEAVED_ROWS = 4  # one row's step is a chain of latencies, which other rows can fill


@inlined
def _step(
    coupling: Array,
    drive: Array,
    codes: Array,
    thresholds: Array,
    floor: float,
    atom: int,
    change: float,
) -> tuple[int, float]:
    """Pass one atom's change on to the drive and, in the same loop, find the next change."""
    largest, positions = simd.splat(drive, -1), simd.splat(drive, 0)
    here = simd.lane_numbers(drive)
    for i in range(0, coupling.shape[1], lanes(drive)):
        value = fma(load(coupling, (atom, i)), change, load(drive, i))
        store(drive, i, value)
        size = simd.absolute(shrink(value, load(thresholds, i), floor) - load(codes, i))
        positions = simd.where_greater(size, largest, here, positions)
        largest = simd.maximum(size, largest)
        here = here + lanes(drive)
    atom, _ = first_of_largest(largest, positions)
    atom = min(atom, len(coupling) - 1)
    value, threshold = drive[atom], thresholds[atom]
    return atom, max(value - min(max(value, -threshold), threshold), floor)


@routine
def coordinate_descent(
    coupling: Array, drive: Array, codes: Array, thresholds: Array, floor: float, control: Array
) -> None:
    """Update the padded rows `drive` and `codes` in place.

    control[row] is: the steps left, which it counts down; the change at or under which the row
    stops early; and two cells for the step in flight.
    """
    for first in range(0, len(control), INTERLEAVED_ROWS):
        group = range(first, min(first + INTERLEAVED_ROWS, len(control)))
        for row in group:
            control[row, 2] = control[row, 3] = 0
        running = True
        while running:
            running = False
            for row in group:
                if control[row, 2] < 0:
                    continue
                running, state = True, (coupling, drive[row], codes[row], thresholds[row], floor)
                atom, value = _step(*state, np.int64(control[row, 2]), control[row, 3])
                change = value - codes[row, atom]
                if control[row, 0] > 0 and abs(change) > control[row, 1]:
                    control[row, 2], control[row, 3], codes[row, atom] = atom, change, value
                    control[row, 0] -= 1
                else:
                    control[row, 2] = -1
