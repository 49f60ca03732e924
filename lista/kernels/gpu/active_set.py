"""The active-set finish, as `reference.pivot` defines it.

One program takes one row through every pivot. Its vectors stay in registers; its tableau is in
global memory, which no other program touches.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lista.kernels import reference
from lista.kernels.gpu.coordinate_descent import MAX_WIDTH

ROUNDING = tl.constexpr(reference.ROUNDING)
TILE_ENTRIES = 2048


@triton.jit
def _pick(vector, at):  # type: ignore[no-untyped-def]
    return tl.sum(tl.where(at, vector, 0.0), axis=0)


@triton.jit
def _sweep(  # type: ignore[no-untyped-def]
    tableau_ptr, line_ptr, size, swept, leaving, BLOCK: tl.constexpr, TILE: tl.constexpr
):
    atoms = tl.arange(0, BLOCK)
    real = atoms < size
    line = tl.load(tableau_ptr + swept * size + atoms, mask=real, other=0.0)
    weight = 1.0 / _pick(line, atoms == swept)
    line = tl.where(atoms == swept, tl.where(leaving, 1.0, -1.0).to(tl.float64), line)
    tl.store(line_ptr + atoms, line, mask=real)
    tl.debug_barrier()  # threads read each other's part of the line
    first = 0
    while first < size:
        rows = first + tl.arange(0, TILE)
        inside = (rows < size)[:, None] & real[None, :]
        cells = tableau_ptr + rows[:, None] * size + atoms[None, :]
        crossed = (rows == swept)[:, None] | (atoms == swept)[None, :]
        old = tl.load(cells, mask=inside & ~crossed, other=0.0)
        factors = tl.load(line_ptr + rows, mask=rows < size, other=0.0) * weight
        tl.store(cells, old - factors[:, None] * line[None, :], mask=inside)
        first += TILE
    tl.debug_barrier()  # and each other's part of the tableau


@triton.jit(do_not_specialize=["size", "steps"])
def pivot_kernel(  # type: ignore[no-untyped-def]
    tableau_ptr,
    line_ptr,
    codes_ptr,
    correlations_ptr,
    thresholds_ptr,
    size,
    slack,
    steps,
    POSITIVE: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
):
    start = tl.program_id(0).to(tl.int64) * size
    tableau_ptr += start * size
    atoms = tl.arange(0, BLOCK)
    real = atoms < size
    codes = tl.load(codes_ptr + start + atoms, mask=real, other=0.0)
    correlations = tl.load(correlations_ptr + start + atoms, mask=real, other=0.0)
    thresholds = tl.load(thresholds_ptr + start + atoms, mask=real, other=1.0)
    signs = (codes > 0).to(tl.float64) - (codes < 0).to(tl.float64)
    entering = size - 1
    heading = tl.full((), 1.0, tl.float64)
    left = steps
    while left > 0:
        line = tl.load(tableau_ptr + entering * size + atoms, mask=real, other=0.0)
        chosen = atoms == entering
        artificial = entering == size - 1
        curvature = _pick(line, chosen)
        excess = _pick(heading * correlations - thresholds, chosen)
        curved = curvature > ROUNDING
        limit = tl.where(curved, excess / tl.where(curved, curvature, 1.0), float("inf"))
        limit = tl.where(artificial, 1.0 - _pick(codes, chosen), limit)
        fall = heading * line
        falling = fall * signs > 0
        rooms = tl.where(falling, tl.abs(codes / tl.where(falling, fall, 1.0)), float("inf"))
        room, blocker = tl.min(rooms, axis=0, return_indices=True)
        blocked = room < limit
        length = tl.minimum(room, limit)
        running = length < float("inf")
        length = tl.where(running, length, 0.0)
        codes += length * (tl.where(chosen, heading, 0.0) - fall * tl.abs(signs))
        correlations -= tl.where(signs == 0, length * fall, 0.0)

        swept = tl.where(blocked, blocker, entering)
        sweeping = running & (blocked | (entering != size - 1))
        if sweeping:
            _sweep(tableau_ptr, line_ptr + start, size, swept, blocked, BLOCK, TILE)
        at = atoms == tl.where(sweeping, swept, -1)
        leaving = atoms == tl.where(sweeping & blocked, swept, -1)
        correlations = tl.where(leaving, signs * thresholds, correlations)
        codes = tl.where(leaving | (codes * signs < 0), 0.0, codes)
        signs = tl.where(at, tl.where(leaving, 0.0, heading), signs)

        pull = correlations if POSITIVE else tl.abs(correlations)
        outside = (signs == 0) & (atoms < size - 1)
        violations = tl.where(outside, pull - thresholds - slack * thresholds, 0.0)
        worst, violator = tl.max(violations, axis=0, return_indices=True)
        running = running & (blocked | (worst > ROUNDING))
        entering = tl.where(blocked, entering, tl.minimum(violator, size - 1))
        upward = _pick(correlations, atoms == violator) > 0
        heading = tl.where(blocked, heading, tl.where(upward, 1.0, -1.0).to(tl.float64))
        left = tl.where(running, left - 1, 0)
    tl.store(codes_ptr + start + atoms, codes, mask=real)


def pivot(
    tableau: Tensor,
    codes: Tensor,
    correlations: Tensor,
    thresholds: Tensor,
    positive: bool,
    slack: float,
    steps: int,
) -> Tensor | None:
    n_rows, size = codes.shape
    if size > MAX_WIDTH:
        return None
    codes = codes.clone(memory_format=torch.contiguous_format)
    block = triton.next_power_of_2(size)
    pivot_kernel[(n_rows,)](
        tableau.contiguous(),
        torch.empty_like(codes),
        codes,
        correlations.contiguous(),
        thresholds.contiguous(),
        size,
        slack,
        steps,
        POSITIVE=positive,
        BLOCK=block,
        # No tile is smaller than the program, or two threads would update the same cell.
        TILE=max(1, TILE_ENTRIES // block),
        num_warps=4 if block <= 512 else 8,
    )
    return codes
