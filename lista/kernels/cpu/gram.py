"""A matrix times its own transpose: one triangle is computed, and the other copied."""

import numpy as np
import torch
from torch import Tensor

from lista.kernels.cpu.arrays import Array, aligned_zeros, lanes, padded
from lista.kernels.cpu.jit import kernel
from lista.kernels.cpu.matmul import INNER_BLOCK, pack, strip
from lista.kernels.cpu.threads import run_chunks


@kernel
def _gram_rows(out: Array, rows: Array, panels: Array, first: int, end: int) -> None:
    """The entries of these rows from the diagonal on, and their mirror images."""
    inner, width, zero = panels.shape[1], panels.shape[2], np.int64(0)
    for start in range(0, inner, INNER_BLOCK):
        for column in range(first, len(out), width):
            vectors = (min(width, len(out) - column) + lanes(out) - 1) // lanes(out)
            place = column, start, min(INNER_BLOCK, inner - start), vectors, start, zero
            strip(out[first:], rows[first:], panels[column // width], end - first, place, start > 0)
    for column in range(end, len(out)):
        for row in range(first, end):
            out[column, row] = out[row, column]


def padded_gram(rows: Array, panels: Array) -> Array:
    """`panels` is pack(rows.T). The bits do not depend on the number of threads."""
    out = aligned_zeros((len(rows), padded(len(rows))), np.float64)
    chunk = 3 * panels.shape[2]  # whole tiles and panels
    run_chunks(lambda part: _gram_rows(out, rows, panels, part.start, part.stop), len(rows), chunk)
    return out


def gram(rows: Tensor) -> Tensor:
    matrix = np.ascontiguousarray(rows.numpy())
    return torch.from_numpy(padded_gram(matrix, pack(matrix.T, np.float64)))[:, : len(rows)]
