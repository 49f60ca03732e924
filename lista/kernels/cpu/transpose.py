"""Transpose a float32 matrix, a square of vectors at a time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.cgutils import int32_t, intp_t
from numba.extending import intrinsic

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array
from lista.kernels.cpu.jit import routine
from lista.kernels.cpu.simd import LANES32


@intrinsic
def _square(typing: Any, target: Any, to: Any, source: Any, corner: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, half = ir.VectorType(ir.FloatType(), LANES32), LANES32 // 2

        def lines(which: int) -> Any:
            kinds, (i, j) = (
                signature.args[which : which + 2],
                cgutils.unpack_tuple(builder, args[which + 1]),
            )
            for line in range(LANES32):
                index = context.make_tuple(builder, kinds[1], (builder.add(i, intp_t(line)), j))
                at = simd.emit_address(context, builder, kinds, args[which], index, intp_t(LANES32))
                yield builder.bitcast(at, vector.as_pointer())

        woven = [lane + side for lane in range(LANES32) for side in (0, LANES32)]
        orders = [ir.VectorType(int32_t, LANES32)(woven[at : at + LANES32]) for at in (0, LANES32)]
        rows = [builder.load(address, align=1) for address in lines(2)]
        for _ in range(half.bit_length()):  # each perfect shuffle swaps a bit of row and column
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(a, b, order) for a, b in pairs for order in orders]
        for row, address in zip(rows, lines(0), strict=True):
            builder.store(row, address, align=1)

    pair = types.UniTuple(types.intp, 2)
    return types.void(target, pair, source, pair), lower


@routine
def transpose(target: Array, source: Array, rows: int, first: int, columns: int) -> None:
    """target[:columns, :rows] = source[:rows, first : first + columns].T"""
    if min(rows, columns) < LANES32:
        for i in range(rows):
            for j in range(columns):
                target[j, i] = source[i, first + j]
        return
    for top in range(0, rows, LANES32):
        for left in range(0, columns, LANES32):
            i, j = min(top, rows - LANES32), min(left, columns - LANES32)  # the last ones overlap
            _square(target, (j, i), source, (i, first + j))
