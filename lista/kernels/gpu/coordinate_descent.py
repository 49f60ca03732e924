"""Greedy coordinate descent, as `reference.coordinate_descent` defines it.

One program takes one row through every step, with its drive and codes in registers. A step
reads one row of the coupling matrix and writes nothing.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lista.kernels import backend
from lista.kernels.gpu import trials

MAX_WIDTH = 8192  # wider rows do not fit a program's registers


@triton.jit
def shrink(values, thresholds, POSITIVE: tl.constexpr):  # type: ignore[no-untyped-def]
    shrunk = tl.maximum(values - thresholds, 0.0)
    if not POSITIVE:
        shrunk += tl.minimum(values + thresholds, 0.0)
    return shrunk


@triton.jit(do_not_specialize=["steps"])
def descent_kernel(  # type: ignore[no-untyped-def]
    coupling_ptr,
    drive_ptr,
    thresholds_ptr,
    codes_ptr,
    n_atoms,
    threshold_stride,
    steps,
    POSITIVE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    atoms = tl.arange(0, BLOCK)
    real = atoms < n_atoms
    drive = tl.load(drive_ptr + row * n_atoms + atoms, mask=real, other=0.0)
    thresholds = tl.load(thresholds_ptr + row * threshold_stride + atoms, mask=real, other=1.0)
    codes = tl.zeros_like(drive)
    left = steps
    while left > 0:
        proposal = shrink(drive, thresholds, POSITIVE)
        changes = proposal - codes
        largest, atom = tl.max(tl.abs(changes), axis=0, return_indices=True)
        chosen = atoms == atom
        change = tl.sum(tl.where(chosen, changes, 0.0), axis=0)
        line = coupling_ptr + tl.minimum(atom, n_atoms - 1).to(tl.int64) * n_atoms
        drive += tl.load(line + atoms, mask=real, other=0.0) * change
        codes = tl.where(chosen, proposal, codes)
        left = tl.where(largest > 0, left - 1, 0)
    tl.debug_barrier()  # in a small block, several threads read each entry of the drive
    tl.store(drive_ptr + row * n_atoms + atoms, drive, mask=real)
    tl.store(codes_ptr + row * n_atoms + atoms, codes, mask=real)


def coordinate_descent(
    coupling: Tensor, drive: Tensor, thresholds: Tensor, positive: bool, steps: int
) -> tuple[Tensor, Tensor] | None:
    n_rows, n_atoms = drive.shape
    if n_atoms > MAX_WIDTH:
        return None
    drive = drive.clone(memory_format=torch.contiguous_format)
    codes = torch.empty_like(drive)
    shared = thresholds.ndim < 2
    variant = drive.device, n_atoms, shared, positive
    backend.vouch(trials.coordinate_descent, coordinate_descent, *variant)
    thresholds = thresholds.expand(1 if shared else n_rows, n_atoms).contiguous()
    block = triton.next_power_of_2(n_atoms)
    descent_kernel[(n_rows,)](
        coupling.contiguous(),
        drive,
        thresholds,
        codes,
        n_atoms,
        0 if shared else n_atoms,
        steps,
        POSITIVE=positive,
        BLOCK=block,
        num_warps=min(16, max(1, block // 512)),  # one warp reduces without a barrier
        enable_fp_fusion=True,
    )
    return codes, drive
