"""`Layers.mix` and `Layers.shrink` as one pass over memory, or as the last step of a product."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from lista.kernels import backend
from lista.kernels.gpu.coordinate_descent import shrink
from lista.kernels.gpu.trials import Results, moved, normals
from lista.kernels.layers import MAX_TERMS, Layers

BLOCK = 1024
TRIAL_ROWS = 67  # over one tile
# For each type in which factors are multiplied: a tile's rows, columns and terms, and its warps.
TILES = {
    torch.float32: (tl.float32, 64, 64, 16, 4),
    torch.float16: (tl.float16, 64, 64, 32, 4),
    torch.bfloat16: (tl.bfloat16, 64, 64, 32, 4),
}
NUMBER, ONE_ENTRY, VECTOR, ABSENT = range(4)  # the kinds of factor


@triton.jit
def _factor(factor, columns, WIDTH: tl.constexpr, KIND: tl.constexpr):  # type: ignore[no-untyped-def]
    if KIND == 0:
        value = factor
    elif KIND == 1:
        value = tl.load(factor)
    else:
        value = tl.load(factor + columns, mask=columns < WIDTH, other=0.0)
    return value


@triton.jit
def _product(  # type: ignore[no-untyped-def]
    left_ptr,
    right_ptr,
    rows,
    real_rows,
    columns,
    WIDTH: tl.constexpr,
    INNER: tl.constexpr,
    SPAN: tl.constexpr,
    DTYPE: tl.constexpr,
):
    total = tl.zeros((rows.shape[0], columns.shape[1]), tl.float32)
    for start in range(0, INNER, SPAN):
        inner = start + tl.arange(0, SPAN)
        across, down = inner[None, :], inner[:, None]
        left = tl.load(left_ptr + rows * INNER + across, real_rows & (across < INNER), 0.0)
        right = tl.load(right_ptr + down * WIDTH + columns, (down < INNER) & (columns < WIDTH), 0.0)
        # Triton's default would round float32 to TF32.
        total = tl.dot(left.to(DTYPE), right.to(DTYPE), total, input_precision="ieee")
    return total


@triton.jit(  # each layer's factors start somewhere else in a matrix
    do_not_specialize=["n_rows"], do_not_specialize_on_alignment=[*"pqrst", "thresholds"]
)
def layer_kernel(  # type: ignore[no-untyped-def]
    mixed_ptr,  # None where it is not wanted, as for any other pointer
    shrunk_ptr,
    right_ptr,  # with it, the first value is a @ right
    a_ptr,
    b_ptr,
    c_ptr,
    p,
    q,
    r,
    thresholds,
    s,
    t,
    scale,
    n_rows,
    KINDS: tl.constexpr,  # of p, q, r, thresholds, s and t, two bits each
    POSITIVE: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,  # entries or, with a product, rows
    COLUMNS: tl.constexpr = 0,
    INNER: tl.constexpr = 0,
    SPAN: tl.constexpr = 0,
    DTYPE: tl.constexpr = None,
):
    """mixed = p * a + q * b + r * c; shrunk = s * shrink(mixed) + t * mixed; both times scale."""
    if right_ptr is None:
        places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
        real = places < n_rows.to(tl.int64) * WIDTH
        columns = (tl.program_id(0) % WIDTH * BLOCK + tl.arange(0, BLOCK)) % WIDTH  # in 32 bits
        total = tl.load(a_ptr + places, mask=real)
    else:
        across: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS  # these tiles share rows, in L2
        rows = (tl.program_id(0) // across).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
        columns = (tl.program_id(0) % across) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        places, real = rows * WIDTH + columns, (rows < n_rows) & (columns < WIDTH)
        total = _product(a_ptr, right_ptr, rows, rows < n_rows, columns, WIDTH, INNER, SPAN, DTYPE)
    total *= _factor(p, columns, WIDTH, KINDS & 3)
    if b_ptr is not None:
        total += tl.load(b_ptr + places, mask=real) * _factor(q, columns, WIDTH, (KINDS >> 2) & 3)
    if c_ptr is not None:
        total += tl.load(c_ptr + places, mask=real) * _factor(r, columns, WIDTH, (KINDS >> 4) & 3)
    if mixed_ptr is not None:
        tl.store(mixed_ptr + places, total * scale, mask=real)
    if shrunk_ptr is not None:
        codes = shrink(total, _factor(thresholds, columns, WIDTH, (KINDS >> 6) & 3), POSITIVE)
        codes = tl.where(total == total, codes, total)  # tl.maximum would drop a NaN
        if s is not None:
            codes *= _factor(s, columns, WIDTH, (KINDS >> 8) & 3)
        if t is not None:
            codes += total * _factor(t, columns, WIDTH, (KINDS >> 10) & 3)
        tl.store(shrunk_ptr + places, codes * scale, mask=real)


class Form(NamedTuple):
    """What picks the binary that Triton compiles for a layer."""

    kinds: tuple[int, ...]  # of each of the six factors
    wanted: tuple[bool, bool]  # the mix, and its shrinkage
    positive: bool
    width: int
    inner: int  # of the product; 0 for none
    dtype: torch.dtype  # that the product's float32 operands are rounded to


def kind_of(factor: Tensor | float | None) -> int:
    if isinstance(factor, Tensor):
        return ONE_ENTRY if factor.numel() == 1 else VECTOR
    return ABSENT if factor is None else NUMBER


def launch(
    form: Form, right: Tensor | None, values: list[Tensor], factors: list[Any], scale: float
) -> list[Any]:
    """The mix and its shrinkage, as `layer_kernel` defines them; None for one not wanted."""
    backend.vouch(_trial, form, values[0].device)
    n_rows, width = len(values[0]), form.width
    results = [values[0].new_empty(n_rows, width) if wanted else None for wanted in form.wanted]
    if right is None:
        programs, sizes = triton.cdiv(n_rows * width, BLOCK), {"BLOCK": BLOCK}
    else:
        dtype, height, columns, span, warps = TILES[form.dtype]
        programs = triton.cdiv(n_rows, height) * triton.cdiv(width, columns)
        sizes = {"BLOCK": height, "COLUMNS": columns, "INNER": form.inner, "SPAN": span}
        sizes |= {"DTYPE": dtype, "num_warps": warps}
    inputs = right, *values, *[None] * (MAX_TERMS - len(values)), *factors, scale
    layer_kernel[(programs,)](
        *results,
        *(
            x.contiguous() if isinstance(x, Tensor) else x if x is None else float(x)
            for x in inputs
        ),
        n_rows,
        KINDS=sum(kind << 2 * place for place, kind in enumerate(form.kinds)),
        POSITIVE=form.positive,
        WIDTH=width,
        enable_fp_fusion=True,
        **sizes,
    )
    return results


def in_torch(
    form: Form, right: Tensor | None, values: list[Tensor], factors: list[Any], scale: float
) -> list[Any]:
    """What `launch` must return."""
    if right is not None:
        values = [values[0].to(form.dtype).float() @ right.to(form.dtype).float(), *values[1:]]
    thresholds, *blend = factors[MAX_TERMS:]
    results = Layers(form.positive).shrink(
        *zip(factors, values, strict=False),
        thresholds=values[0].new_zeros(()) + (0 if thresholds is None else thresholds),
        blend=tuple(factor for factor in blend if factor is not None),
    )
    return [scale * x if wanted else None for x, wanted in zip(results, form.wanted, strict=True)]


def _trial(form: Form, device: torch.device) -> Results:
    made_up, width = normals(torch.float32), form.width
    factors = [
        (0.75, made_up(1).sigmoid(), made_up(width).sigmoid(), None)[kind] for kind in form.kinds
    ]
    widths = [form.inner or width] + [width for kind in form.kinds[1:MAX_TERMS] if kind != ABSENT]
    values = [made_up(TRIAL_ROWS, columns) for columns in widths]
    right = made_up(form.inner, width) / form.inner**0.5 if form.inner else None
    found = launch(
        form, moved([right], device)[0], moved(values, device), moved(factors, device), 2.0
    )
    expected = in_torch(form, right, values, factors, 2.0)
    return [x.cpu() for x in found if x is not None], [x for x in expected if x is not None]
