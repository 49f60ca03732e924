"""`reference.class_residuals`, touching only the atoms that a code uses."""

import numpy as np
import torch
from torch import Tensor

from lista._core.conversion import to_numpy
from lista.kernels.cpu.arrays import Array, dot, fill, pad, scratch, subtract_rows
from lista.kernels.cpu.jit import kernel, routine
from lista.kernels.cpu.threads import run_chunks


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
def _measure_rows(signals: Array, codes: Array, atoms: Array, starts: Array, out: Array) -> None:
    """All float32, with `atoms` padded; out[row] gets the residuals and the l1 norms."""
    residual = scratch(np.int64(1), atoms.shape[1], np.float32)[0]
    room = residual, np.empty(len(atoms), np.float32), np.empty(len(atoms), np.int64)
    _measure(signals, codes, atoms, starts, out, room)


def class_residuals(
    signals: Tensor, codes: Tensor, atoms: Tensor, starts: Array, layouts: dict[str, Array]
) -> tuple[Tensor, ...]:
    if "cpu" not in layouts:
        layouts["cpu"] = pad(atoms.numpy(), np.float32)
    x, z = to_numpy(signals, np.float32), to_numpy(codes, np.float32)
    out = np.empty((len(x), 2, len(starts) - 1), np.float32)
    run_chunks(lambda i: _measure_rows(x[i], z[i], layouts["cpu"], starts, out[i]), len(x), 96)
    return torch.from_numpy(out).unbind(1)
