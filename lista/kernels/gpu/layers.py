"""`Layers.shrink` and `Layers.mix` as one pass over memory, in place of up to seven."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lista.kernels.gpu.coordinate_descent import coordinate_descent, shrink
from lista.kernels.layers import MAX_TERMS, Layers, Term
from lista.kernels.program import Program

BLOCK = 1024


@triton.jit
def _factor(factor, columns, real, WIDTH: tl.constexpr):  # type: ignore[no-untyped-def]
    """WIDTH says what `factor` is: 0 for a number, 1 for a pointer to one, 2 to a vector."""
    if WIDTH == 0:
        value = factor
    elif WIDTH == 1:
        value = tl.load(factor)
    else:
        value = tl.load(factor + columns, mask=real, other=0.0)
    return value


@triton.jit
def mix_kernel(  # type: ignore[no-untyped-def]
    mixed_ptr,
    shrunk_ptr,
    a_ptr,
    b_ptr,
    c_ptr,
    p,
    q,
    r,
    thresholds,
    s,
    t,
    size,
    width,
    KINDS: tl.constexpr,  # the WIDTH of p, q, r, thresholds, s and t, two bits each; 3 for none
    POSITIVE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real, columns = places < size, places % width
    total = tl.load(a_ptr + places, mask=real) * _factor(p, columns, real, KINDS & 3)
    if (KINDS >> 2) & 3 != 3:
        total += tl.load(b_ptr + places, mask=real) * _factor(q, columns, real, (KINDS >> 2) & 3)
    if (KINDS >> 4) & 3 != 3:
        total += tl.load(c_ptr + places, mask=real) * _factor(r, columns, real, (KINDS >> 4) & 3)
    tl.store(mixed_ptr + places, total, mask=real)
    if (KINDS >> 6) & 3 != 3:
        codes = shrink(total, _factor(thresholds, columns, real, (KINDS >> 6) & 3), POSITIVE)
        codes = tl.where(total == total, codes, total)  # tl.maximum would drop a NaN
        if (KINDS >> 8) & 3 != 3:
            codes *= _factor(s, columns, real, (KINDS >> 8) & 3)
        if (KINDS >> 10) & 3 != 3:
            codes += total * _factor(t, columns, real, (KINDS >> 10) & 3)
        tl.store(shrunk_ptr + places, codes, mask=real)


def mix_and_shrink(
    terms: tuple[Term, ...],
    thresholds: Tensor | None,
    blend: tuple[Tensor, ...],
    positive: bool,
) -> tuple[Tensor, Tensor]:
    """Without thresholds, both results are the mix."""
    missing = MAX_TERMS - len(terms)
    values = [value.contiguous() for _, value in terms] + [terms[0][1]] * missing
    factors = [*(factor for factor, _ in terms), *[None] * missing, thresholds, *blend, None, None]
    kinds, arguments = 0, []
    for place, factor in enumerate(factors[:6]):
        if isinstance(factor, Tensor):
            kind, factor = min(factor.numel(), 2), factor.contiguous()
        else:
            kind, factor = 3 if factor is None else 0, float(factor or 0)
        kinds |= kind << 2 * place
        arguments.append(factor)
    mixed = torch.empty_like(values[0])
    shrunk = mixed if thresholds is None else torch.empty_like(mixed)
    shape = mixed.numel(), mixed.shape[-1]
    mix_kernel[(triton.cdiv(mixed.numel(), BLOCK),)](
        mixed, shrunk, *values, *arguments, *shape, KINDS=kinds, POSITIVE=positive, BLOCK=BLOCK
    )
    return mixed, shrunk


class FusedLayers(Layers):
    """For inference: no gradient flows through these."""

    def mix(self, *terms: Term) -> Tensor:
        return mix_and_shrink(terms, None, (), False)[0]

    def shrink(
        self, *terms: Term, thresholds: Tensor, blend: tuple[Tensor, ...] = ()
    ) -> tuple[Tensor, Tensor]:
        return mix_and_shrink(terms, thresholds, blend, self.positive)

    def descend(self, drive: Tensor, coupling: Tensor, thresholds: Tensor, steps: int) -> Tensor:
        found = coordinate_descent(coupling, drive, thresholds, self.positive, steps)
        return found[1] if found else super().descend(drive, coupling, thresholds, steps)


def run_program(
    x: Tensor, weights: dict[str, Tensor], program: Program, scale_in: float, scale_out: float
) -> Tensor:
    return program.unroll(FusedLayers(program.positive), x * scale_in, weights) * scale_out
