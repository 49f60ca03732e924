"""`reference.class_residuals`, touching only the atoms that a code uses."""

import numpy as np
import torch
from torch import Tensor

from lista._core.conversion import to_numpy
from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, dot, fill, pad, scratch
from lista.kernels.cpu.jit import inlined, kernel, routine
from lista.kernels.cpu.simd import LANES32, fma, load
from lista.kernels.cpu.threads import run_among_torch, share_of

PADDED_ENTRIES = 2**17  # of the signals in a chunk, which stay in cache while all atoms pass


@inlined
def _left_over(signal: Array, atoms: Array, support: Array, weights: Array, count: int) -> float:
    """The squared norm of the signal plus the weighted atoms, which never leaves the registers."""
    total, width = simd.splat(signal, 0), atoms.shape[1]
    whole = width - width % (4 * LANES32)
    for j in range(0, whole, 4 * LANES32):
        a, b = load(signal, j), load(signal, j + LANES32)
        c, d = load(signal, j + 2 * LANES32), load(signal, j + 3 * LANES32)
        for entry in range(count):
            k, weight = support[entry], simd.splat(signal, weights[entry])
            a = fma(load(atoms, (k, j)), weight, a)
            b = fma(load(atoms, (k, j + LANES32)), weight, b)
            c = fma(load(atoms, (k, j + 2 * LANES32)), weight, c)
            d = fma(load(atoms, (k, j + 3 * LANES32)), weight, d)
        total = total + (fma(a, a, b * b) + fma(c, c, d * d))
    for j in range(whole, width, LANES32):
        a = load(signal, j)
        for entry in range(count):
            a = fma(load(atoms, (support[entry], j)), simd.splat(signal, weights[entry]), a)
        total = fma(a, a, total)
    return simd.lane_sum(total)


@routine
def _measure(
    signals: Array, codes: Array, atoms: Array, starts: Array, out: Array, room: tuple[Array, ...]
) -> None:
    (padded, weights, support), width = room, atoms.shape[1]
    for row in range(len(signals)):
        signal, source = padded[row], signals[row]
        fill(signal, width, 0.0)
        for f in range(len(source)):
            signal[f] = source[f]
        norm = np.sqrt(dot(signal, signal, width))
        for group in range(len(starts) - 1):
            out[row, 0, group], out[row, 1, group] = norm, 0.0
    # Class by class, so that its atoms stay in cache for all the rows.
    for group in range(len(starts) - 1):
        first, last = np.uint64(starts[group]), np.uint64(starts[group + 1])
        for row in range(len(signals)):
            code, count, size = codes[row], np.uint64(0), np.float32(0)
            for atom in range(first, last):
                support[count] = atom
                count += np.uint64(code[atom] != 0)
            for entry in range(count):
                weights[entry] = -code[support[entry]]
                size += abs(weights[entry])
            if count:
                left = _left_over(padded[row], atoms, support, weights, np.int64(count))
                out[row, 0, group], out[row, 1, group] = np.sqrt(left), size


@kernel
def _measure_rows(signals: Array, codes: Array, atoms: Array, starts: Array, out: Array) -> None:
    """All float32, with `atoms` padded; out[row] gets the residuals and the l1 norms."""
    padded = scratch(np.int64(len(signals)), atoms.shape[1], np.float32)
    room = padded, np.empty(len(atoms), np.float32), np.empty(len(atoms), np.int64)
    _measure(signals, codes, atoms, starts, out, room)


def class_residuals(
    signals: Tensor, codes: Tensor, atoms: Tensor, starts: Array, layouts: dict[str, Array]
) -> tuple[Tensor, ...]:
    if "cpu" not in layouts:
        layouts["cpu"] = pad(atoms.numpy(), np.float32)
    x, z = to_numpy(signals, np.float32), to_numpy(codes, np.float32)
    out = np.empty((len(x), 2, len(starts) - 1), np.float32)
    block = max(16, PADDED_ENTRIES // x.shape[1])
    chunk = min(block, share_of(len(x), 16 * len(atoms) + 256 * x.shape[1], block))
    run_among_torch(
        lambda i: _measure_rows(x[i], z[i], layouts["cpu"], starts, out[i]), len(x), chunk
    )
    return torch.from_numpy(out).unbind(1)
