"""A square R whose R.T @ R is the inverse of the support's Gram matrix, as atoms come and go.

Each atom of the support has a slot, which is a row and a column of R; the rest is zero. An inverse
kept in float32 would lose all of a face's curvature to rounding, but its factor loses little.

R is in registers if TILE is all of it. Otherwise `factor` is a pointer, and only the first `height`
rows have been written.

In registers, R has the shape (SPAN, rows, columns / SPAN). Triton then gives each thread a small
block of it, not a column, so that most of a product's sums stay within threads.
"""

import triton
import triton.language as tl

SPAN = tl.constexpr(8)  # the columns of a thread's block


@triton.jit
def empty(factor_ptr, SLOTS: tl.constexpr, TILE: tl.constexpr):  # type: ignore[no-untyped-def]
    if TILE == SLOTS:
        factor = tl.zeros((SPAN, SLOTS, SLOTS // SPAN), factor_ptr.dtype.element_ty)
    else:
        factor = factor_ptr
    return factor


@triton.jit
def _across(vector):  # type: ignore[no-untyped-def]
    """A row, to broadcast against R in registers."""
    return tl.reshape(vector, (SPAN, vector.shape[0] // SPAN))[:, None, :]


@triton.jit
def _sum_of_rows(cells):  # type: ignore[no-untyped-def]
    return tl.reshape(tl.sum(cells, axis=1), (cells.shape[1],))


@triton.jit
def _sum_of_columns(cells):  # type: ignore[no-untyped-def]
    return tl.sum(tl.sum(cells, axis=0), axis=1)[None, :, None]


@triton.jit
def _tile(factor, first, height, SLOTS: tl.constexpr, TILE: tl.constexpr):  # type: ignore[no-untyped-def]
    rows, slots = first + tl.arange(0, TILE)[:, None], tl.arange(0, SLOTS)[None, :]
    written = (rows < height) & (slots < (height + 15) // 16 * 16)  # in whole vectors
    return factor + rows * SLOTS + slots, written


@triton.jit
def solve(factor, vector, height, SLOTS: tl.constexpr, TILE: tl.constexpr):  # type: ignore[no-untyped-def]
    """R.T @ R @ vector, and |R @ vector|^2."""
    if TILE == SLOTS:
        image = _sum_of_columns(factor * _across(vector))
        solved = _sum_of_rows(factor * image)
    else:
        products = tl.zeros((TILE, SLOTS), vector.dtype)
        for first in range(0, height, TILE):
            cells, written = _tile(factor, first, height, SLOTS, TILE)
            tile = tl.load(cells, mask=written, other=0.0)
            image = tl.sum(tile * vector[None, :], axis=1)
            products = tl.fma(tile, image[:, None], products)
        solved = tl.sum(products, axis=0)
    return solved, tl.sum(solved * vector)


@triton.jit
def append(factor, slot, solved, curvature, SLOTS: tl.constexpr, TILE: tl.constexpr):  # type: ignore[no-untyped-def]
    """A Gram-Schmidt step; `solved` is from `solve`, for the atom's Gram entries."""
    slots = tl.arange(0, SLOTS)
    line = tl.where(slots == slot, 1.0, -solved) * (1.0 / tl.sqrt(curvature))
    if TILE == SLOTS:
        factor = tl.where(slots[None, :, None] == slot, _across(line), factor)
    else:
        tl.debug_barrier()
        tl.store(factor + slot * SLOTS + slots, line)
        tl.debug_barrier()
    return factor


@triton.jit
def remove(factor, slot, height, SLOTS: tl.constexpr, TILE: tl.constexpr):  # type: ignore[no-untyped-def]
    """Reflect the slot's column onto the slot's row, and clear both."""
    slots = tl.arange(0, SLOTS)
    at = slots == slot
    if TILE == SLOTS:
        line = _sum_of_rows(tl.where(at[None, :, None], factor, 0.0))
    else:
        line = tl.load(factor + slot * SLOTS + slots)
    overlaps, square = solve(factor, at.to(line.dtype), height, SLOTS, TILE)
    corner, norm = tl.sum(tl.where(at, line, 0.0)), tl.sqrt(square)
    norm = tl.where(corner < 0, -norm, norm)
    shares = (overlaps + norm * line) * (-1.0 / (square + norm * corner))
    if TILE == SLOTS:
        column = _sum_of_columns(tl.where(_across(at), factor, 0.0))
        factor = tl.fma(column, _across(shares), factor)
        factor = tl.where(at[None, :, None] | _across(at), 0.0, factor)
    else:
        for first in range(0, height, TILE):
            rows = first + tl.arange(0, TILE)[:, None]
            cells, written = _tile(factor, first, height, SLOTS, TILE)
            column = tl.load(factor + rows * SLOTS + slot, mask=rows < height, other=0.0)
            tile = tl.fma(column, shares[None, :], tl.load(cells, mask=written, other=0.0))
            tl.debug_barrier()  # every thread has read the column
            tl.store(cells, tl.where((rows == slot) | at[None, :], 0.0, tile), mask=written)
        tl.debug_barrier()
    return factor
