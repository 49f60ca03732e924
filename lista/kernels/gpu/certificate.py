"""The sums of `gap.objective_and_gap`, and the gap itself, in one pass over each row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lista.kernels import backend
from lista.kernels.gpu import trials

BLOCK = 128


@triton.jit(do_not_specialize=["n_rows", "n_atoms", "n_features", "row_stride", "threshold_stride"])
def gap_kernel(  # type: ignore[no-untyped-def]
    results_ptr,
    codes_ptr,
    residuals_ptr,
    correlations_ptr,
    thresholds_ptr,
    n_rows,
    n_atoms,
    n_features,
    row_stride,
    threshold_stride,
    POSITIVE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    index, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    thresholds_ptr += index % n_rows * row_stride
    losses = tl.zeros((BLOCK,), tl.float64)
    penalties, alignments, pulls, limits = losses, losses, losses + 1.0, losses + 1.0
    for first in range(0, n_features, BLOCK):
        features = first + lanes
        cells = residuals_ptr + index * n_features + features
        residuals = tl.load(cells, mask=features < n_features, other=0.0)
        losses += residuals * residuals
    for first in range(0, n_atoms, BLOCK):
        atoms, real = first + lanes, first + lanes < n_atoms
        codes = tl.load(codes_ptr + index * n_atoms + atoms, mask=real, other=0.0)
        correlations = tl.load(correlations_ptr + index * n_atoms + atoms, mask=real, other=0.0)
        thresholds = tl.load(thresholds_ptr + atoms * threshold_stride, mask=real, other=1.0)
        # A free atom, or a negative code where none may be, is beyond this certificate.
        beyond = (thresholds == 0) | ((codes < 0) & POSITIVE)
        cost = tl.where(codes == 0, 0.0, thresholds * tl.abs(codes))
        penalties += tl.where(beyond, float("nan"), cost)
        alignments += codes * correlations  # which also carries any NaN
        pull = correlations if POSITIVE else tl.abs(correlations)
        worse = pull * limits > pulls * thresholds  # one division a thread, not one an atom
        pulls, limits = tl.where(worse, pull, pulls), tl.where(worse, thresholds, limits)
    loss, penalty, shrinkage = tl.sum(losses), tl.sum(penalties), tl.min(limits / pulls)
    objective = loss * 0.5 + penalty
    gap = (1 - shrinkage) * (1 - shrinkage) * loss * 0.5 + penalty - shrinkage * tl.sum(alignments)
    tl.store(results_ptr + index, objective)
    tl.store(
        results_ptr + tl.num_programs(0) + index, tl.where(gap == 0, 0.0, tl.abs(gap) / objective)
    )


def duality_gaps(
    codes: Tensor, residuals: Tensor, correlations: Tensor, thresholds: Tensor, positive: bool
) -> Tensor:
    """Objectives, stacked on relative gaps, for several sets of codes: (sets, n_rows, n_atoms)."""
    backend.vouch(trials.duality_gaps, duality_gaps, codes.device, positive)
    n_sets, n_rows, n_atoms = codes.shape
    results = codes.new_empty(2, n_sets, n_rows, dtype=torch.float64)
    thresholds = thresholds.expand(n_rows, n_atoms)
    gap_kernel[(n_sets * n_rows,)](
        *(results, codes.contiguous(), residuals.contiguous(), correlations.contiguous()),
        *(thresholds, n_rows, n_atoms, residuals.shape[-1], *thresholds.stride()),
        POSITIVE=positive,
        BLOCK=BLOCK,
        num_warps=1,
        enable_fp_fusion=True,
    )
    return results
