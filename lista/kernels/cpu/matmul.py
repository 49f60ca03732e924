"""A register-tiled matrix product that other kernels can call.

Each entry is one chain of multiply-adds in a fixed order, so a row's result does not depend on
the rows around it. A BLAS promises no such thing, and cannot be called tile by tile for free.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, aligned_zeros, lanes, padded
from lista.kernels.cpu.jit import kernel, routine
from lista.kernels.cpu.threads import run_among_torch, share_of

TILE_ROWS = 6
TILE_VECTORS = 4 if simd.REGISTERS == 32 else 2
INNER_BLOCK = 512  # keeps the part of a panel in use within the L2 cache


def pack(matrix: Array, dtype: Any) -> Array:
    """Lay a right-hand matrix out as panels of columns: (panel, row, column in panel)."""
    inner, columns = matrix.shape
    width = TILE_VECTORS * simd.VECTOR_BYTES // np.dtype(dtype).itemsize
    panels = aligned_zeros((-(-columns // width), inner, width), dtype)
    for panel, start in zip(panels, range(0, columns, width), strict=True):
        panel[:, : columns - start] = matrix[:, start : start + width]
    return panels


def _emit_fma(builder: Any, factor: Any, column: Any, total: Any) -> Any:
    if factor.type == column.type:
        return simd.emit_call(builder, "fmuladd", factor, column, total)
    kind = ir.FunctionType(total.type, [total.type, factor.type, factor.type])
    name = "llvm.x86.avx512bf16.dpbf16ps.512"
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, [total, builder.bitcast(column, factor.type), factor])


def _emit_tile(builder: Any, outs: Any, lefts: Any, right: Any, shape: Any, resume: Any) -> None:
    vector, vectors, inner, stride = shape
    index = inner.type

    def at(address: Any, offset: Any) -> Any:
        return builder.gep(builder.bitcast(address, vector.as_pointer()), [offset])

    cells = [(out, index(v)) for out in outs for v in range(vectors)]
    sums = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in cells]
    with builder.if_then(resume):
        for total, cell in zip(sums, cells, strict=True):
            builder.store(builder.load(at(*cell), align=1), total)
    with cgutils.for_range(builder, inner) as loop:
        line = builder.gep(right, [builder.mul(loop.index, stride)])
        columns = [builder.load(at(line, index(v)), align=1) for v in range(vectors)]
        for row, left in enumerate(lefts):
            factor = builder.load(builder.gep(left, [loop.index]))
            factor = simd.emit_splat(builder, factor, vector.count)
            for column, total in zip(columns, sums[row * vectors :], strict=False):
                builder.store(_emit_fma(builder, factor, column, builder.load(total)), total)
    for total, cell in zip(sums, cells, strict=True):
        builder.store(builder.load(total), at(*cell), align=1)


def _tile(rows: int) -> Any:
    """An intrinsic for `rows` rows by up to TILE_VECTORS vectors, summed in registers."""

    @intrinsic
    def tile(typing: Any, out: Any, left: Any, panel: Any, place: Any, resume: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            row, column, start, inner, vectors, *corner = cgutils.unpack_tuple(builder, args[3])
            pair = types.UniTuple(types.intp, 2)

            def address(which: int, index: Any, *size: Any) -> Any:
                kinds = (signature.args[which], pair)
                packed = context.make_tuple(builder, pair, index)
                return simd.emit_address(context, builder, kinds, args[which], packed, *size)

            vector = context.get_value_type(simd.Vector(out.dtype))
            width = builder.mul(vectors, vectors.type(vector.count))
            lines = [builder.add(row, row.type(i)) for i in range(rows)]
            outs = [address(0, (line, column), width) for line in lines]
            lefts = [address(1, (line, start), inner) for line in lines]
            right = address(2, corner, inner, width)
            shape = context.make_array(panel)(context, builder, args[2]).shape
            stride = builder.extract_value(shape, 1)
            for count in range(1, TILE_VECTORS + 1):
                with builder.if_then(builder.icmp_signed("==", vectors, vectors.type(count))):
                    _emit_tile(builder, outs, lefts, right, (vector, count, inner, stride), args[4])

        return types.void(out, left, panel, place, types.boolean), lower

    return tile


_full_tile, _pair_tile, _row_tile = _tile(TILE_ROWS), _tile(2), _tile(1)


@routine
def strip(out: Array, left: Array, right: Array, rows: int, place: Any, resume: bool) -> None:
    """Up to TILE_VECTORS vectors of each row of a product, added to `out` if `resume`.

    `place` is: the first column of `out`; the first column of `left`, and how many; the number of
    vectors; and the first row and column of `right`.
    """
    row = 0
    while row < rows:
        if row + TILE_ROWS <= rows:
            _full_tile(out, left, right, (row, *place), resume)
            row += TILE_ROWS
        elif row + 2 <= rows:
            _pair_tile(out, left, right, (row, *place), resume)
            row += 2
        else:
            _row_tile(out, left, right, (row, *place), resume)
            row += 1


@routine
def multiply(out: Array, left: Array, panels: Array, rows: int, columns: int, add: bool) -> None:
    """out[:rows, :columns] = left @ right, or += with `add`; `panels` is `pack(right)`."""
    inner, width = panels.shape[1], panels.shape[2]
    for start in range(0, inner, INNER_BLOCK):
        span, resume = min(INNER_BLOCK, inner - start), add or start > 0
        for column in range(0, columns, width):
            vectors = (min(width, columns - column) + lanes(out) - 1) // lanes(out)
            place = column, start, span, vectors, start, np.int64(0)
            strip(out, left, panels[column // width], rows, place, resume)


@routine
def multiply_unpacked(
    out: Array, left: Array, right: Array, shape: Any, add: bool, panel: Array
) -> None:
    """As `multiply`, but reading `right` where it lies; `panel` is room for one block.

    For weights, which may change between calls. `shape` is (rows, inner, columns).
    The product's padding is zero.
    """
    (rows, inner, columns), width, step = shape, panel.shape[1], lanes(out)
    for start in range(0, inner, len(panel)):
        span = min(len(panel), inner - start)
        for column in range(0, columns, width):
            count = min(width, columns - column)
            vectors = (count + step - 1) // step
            source = right
            corner: Any = start, column
            # A part of a vector cannot be read without a copy. Otherwise one repays itself only
            # over many rows, and where the matrix's rows would share a few cache sets.
            if count % step or (rows > 4 * TILE_ROWS and right.shape[1] % 128 == 0):
                source, corner = panel, (np.int64(0), np.int64(0))
                for k in range(span):
                    for j in range(0, count, step):
                        part = simd.load_part(right, (start + k, column + j), count - j)
                        simd.store(panel, (k, j), part)
            strip(
                out, left, source, rows, (column, start, span, vectors, *corner), add or start > 0
            )


@kernel
def _multiply_rows(out: Array, left: Array, panels: Array) -> None:
    multiply(out, left, panels, len(out), out.shape[1], np.bool_(False))


def _product(left: Tensor, panels: Array, columns: int) -> Tensor:
    rows = np.ascontiguousarray(left.numpy(force=True), panels.dtype)
    out = aligned_zeros((len(rows), padded(columns)), panels.dtype)
    chunk = share_of(len(rows), panels.size, 16 * TILE_ROWS)
    run_among_torch(lambda part: _multiply_rows(out[part], rows[part], panels), len(rows), chunk)
    return torch.from_numpy(out)[:, :columns]


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """In float64, with the same bits at any number of threads. The result's rows are `padded`."""
    return _product(left, pack(right.numpy(), np.float64), right.shape[1])


def steady_product(rows: Tensor, matrix: Tensor, layouts: dict[str, Array]) -> Tensor:
    if "cpu" not in layouts:
        layouts["cpu"] = pack(matrix.numpy(force=True), np.float32)
    return _product(rows, layouts["cpu"], matrix.shape[1])
