"""Products to two digits or more: in bfloat16 where that is quicker, and else in float32.

Sums are float32 and in a fixed order, so a row's result does not depend on the rows around it.
"""

from typing import Any

import numpy as np

from lista.kernels.cpu import amx, matmul, simd
from lista.kernels.cpu.arrays import Array, aligned_empty, scratch, whole_vectors
from lista.kernels.cpu.jit import allocating, inlined, kernel, routine
from lista.kernels.cpu.matmul import INNER_BLOCK
from lista.kernels.cpu.simd import LANES32, load, load_part, store

PANEL_TYPE, PAIRED = (np.uint32, 2) if simd.FAST_BFLOAT16 else (np.float32, 1)  # rows in an entry
PANEL_WIDTH, PANEL_STEP = (amx.BLOCK, amx.SIDE) if simd.AMX else (matmul.TILE_VECTORS * LANES32, 1)
SPEED_UP = 8 if simd.AMX else 2 if simd.FAST_BFLOAT16 else 1  # over a float32 product, roughly

_multiply = amx.multiply_tiles if simd.AMX else matmul.multiply


@allocating
def room_for_pairs(rows: int, inner: int) -> Array:
    """What `multiply_roughly` needs for a left side of this shape."""
    return scratch(
        rows, whole_vectors((min(inner, INNER_BLOCK) + 1) // 2) | LANES32, np.uint32
    )  # spreads cache sets


@inlined
def _part(matrix: Array, row: int, column: int, rows: int, columns: int) -> Any:
    """A vector of matrix[:rows, :columns], with zeros beyond it."""
    if row < rows and column < columns:
        return load_part(matrix, (row, column), columns - column)
    return simd.splat(matrix, 0)


def _shape_for(inner: int, columns: int) -> tuple[int, int, int]:
    return -(-columns // PANEL_WIDTH), -(-inner // (PAIRED * PANEL_STEP)) * PANEL_STEP, PANEL_WIDTH


_panel_shape = inlined(_shape_for)
_entry = simd.pair_up if simd.FAST_BFLOAT16 else inlined(lambda first, last: first)


@routine
def pack_into(panels: Array, matrix: Array, inner: int, columns: int) -> None:
    """Lay matrix[:inner, :columns] out in `panels`, which may be larger than it needs."""
    for k in range(_panel_shape(inner, columns)[1]):
        for j in range(0, columns, LANES32):
            first = _part(matrix, PAIRED * k, j, inner, columns)
            last = _part(matrix, PAIRED * (k + 1) - 1, j, inner, columns)
            store(panels, (j // PANEL_WIDTH, k, j % PANEL_WIDTH), _entry(first, last))


@kernel
def _pack(panels: Array, matrices: Array) -> None:
    for layer in range(len(matrices)):
        pack_into(panels[layer], matrices[layer], *matrices.shape[1:])


def empty_panels(*shape: int) -> Array:
    """Room for a matrix of this shape, or a stack of them."""
    return aligned_empty((*shape[:-2], *_shape_for(*shape[-2:])), PANEL_TYPE)


def pack_roughly(matrix: Array) -> Array:
    """`matmul.pack`, for `multiply_roughly`; it takes a stack of matrices too."""
    panels = empty_panels(*matrix.shape)
    if matrix.size:
        matrices = np.ascontiguousarray(matrix, np.float32).reshape(-1, *matrix.shape[-2:])
        _pack(panels.reshape(-1, *panels.shape[-3:]), matrices)
    return panels


if simd.FAST_BFLOAT16:

    @routine
    def multiply_roughly(
        out: Array, left: Array, panels: Array, shape: Any, add: bool, pairs: Array
    ) -> None:
        """Float32 out = left @ right, or += with `add`. `shape` is (rows, inner, columns)."""
        rows, inner, columns = shape
        for start in range(0, inner, INNER_BLOCK):
            end = min(inner, start + INNER_BLOCK)
            whole = end - end % (2 * LANES32)
            for i in range(rows):
                for j in range(start, whole, 2 * LANES32):
                    halves = load(left, (i, j)), load(left, (i, j + LANES32))
                    store(pairs, (i, (j - start) // 2), simd.narrow(*halves))
                if whole < end:
                    halves = (
                        _part(left, i, whole, rows, end),
                        _part(left, i, whole + LANES32, rows, end),
                    )
                    store(pairs, (i, (whole - start) // 2), simd.narrow(*halves))
            part = panels[:, start // 2 : _panel_shape(end, columns)[1]]
            _multiply(out, pairs, part, rows, columns, add or start > 0)

else:

    @inlined
    def multiply_roughly(
        out: Array, left: Array, panels: Array, shape: Any, add: bool, pairs: Array
    ) -> None:
        _multiply(out, left, panels[:, : shape[1]], shape[0], shape[2], add)
