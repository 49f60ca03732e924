"""`reference.class_residuals`, touching only the atoms that a code uses."""

import numpy as np

from lista.kernels.cpu.arrays import Array, dot, fill, scratch, subtract_rows
from lista.kernels.cpu.jit import kernel, routine


@routine
def _measure(
    signals: Array, codes: Array, atoms: Array, starts: Array, out: Array, room: tuple[Array, ...]
) -> None:
    (residual, weights, support), width = room, atoms.shape[1]
    # Class by class, so that its atoms stay in cache for all the rows.
    for group in range(len(starts) - 1):
        for row in range(len(signals)):
            count, size = 0, 0.0
            for atom in range(starts[group], starts[group + 1]):
                support[count], weights[count] = atom, codes[row, atom]
                count, size = count + (codes[row, atom] != 0), size + abs(codes[row, atom])
            fill(residual, width, 0.0)
            signal = signals[row]
            for f in range(len(signal)):
                residual[f] = signal[f]
            subtract_rows(residual, width, atoms, support, weights, count)
            out[row, 0, group], out[row, 1, group] = np.sqrt(dot(residual, residual, width)), size


@kernel
def class_residuals(signals: Array, codes: Array, atoms: Array, starts: Array, out: Array) -> None:
    """All float32, with `atoms` padded; out[row] gets the residuals and the l1 norms."""
    residual = scratch(np.int64(1), atoms.shape[1], np.float32)[0]
    room = residual, np.empty(len(atoms), np.float32), np.empty(len(atoms), np.int64)
    _measure(signals, codes, atoms, starts, out, room)
