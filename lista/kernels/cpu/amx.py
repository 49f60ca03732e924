"""A bfloat16 product on Intel's matrix unit, AMX.

It has eight tiles of up to 16 rows of 64 bytes. Here 0 to 3 hold a block of float32 sums, 4 and 5
rows of the left side, and 6 and 7 columns of the right. Both sides are pairs along the inner axis.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.cgutils import int8_t, intp_t
from numba.extending import intrinsic

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array
from lista.kernels.cpu.jit import inlined, routine

SIDE = 16  # of a tile, in sums or pairs
BLOCK = 2 * SIDE


def _emit(builder: Any, name: str, *args: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
    builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}"), args)


@intrinsic
def _configure(typing: Any, upper: Any, lower: Any) -> Any:
    """Set how many rows the upper and the lower tiles have."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, full = *(builder.trunc(count, int8_t) for count in args), int8_t(SIDE)
        # Palette 1; from byte 16, each tile's bytes in a row; from byte 48, its rows.
        table = ir.VectorType(int8_t, 64)([1, *[0] * 15, *[64, 0] * 8, *[0] * 32])
        for place, count in enumerate([a, a, b, b, a, b, full, full], 48):
            table = builder.insert_element(table, count, intp_t(place))
        address = cgutils.alloca_once_value(builder, table)
        _emit(builder, "ldtilecfg", builder.bitcast(address, cgutils.voidptr_t))

    return types.void(types.intp, types.intp), emit


def _instruction(name: str) -> Any:
    """An intrinsic that takes a tuple of tile numbers."""

    @intrinsic(prefer_literal=True)
    def instruction(typing: Any, tiles: Any) -> Any:
        numbers = [int8_t(tile.literal_value) for tile in tiles]
        return types.void(tiles), lambda context, builder, *_: _emit(builder, name, *numbers)

    return instruction


def _transfer(name: str) -> Any:
    """An intrinsic that moves a tile of `rows` rows from or to `array[index]`."""

    @intrinsic(prefer_literal=True)
    def transfer(typing: Any, tile: Any, array: Any, index: Any, rows: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kinds, size = signature.args[1:3], (args[3], intp_t(SIDE))
            address = simd.emit_address(context, builder, kinds, *args[1:3], *size)
            strides = context.make_array(array)(context, builder, args[1]).strides
            place = builder.bitcast(address, cgutils.voidptr_t), builder.extract_value(strides, 0)
            _emit(builder, name, int8_t(tile.literal_value), *place)

        return types.void(tile, array, index, types.intp), emit

    return transfer


_zero, _add_product, _release = map(_instruction, ("tilezero", "tdpbf16ps", "tilerelease"))
_load, _store = _transfer("tileloadd64"), _transfer("tilestored64")
_stream = _transfer("tileloaddt164")  # leaves the L1 cache to the panel


@inlined
def _prefetch(array: Array, corner: tuple[int, int], rows: int) -> None:
    for n in range(rows):
        simd.prefetch(array, (corner[0] + n, corner[1]))
        simd.prefetch(array, (corner[0] + n, corner[1] + SIDE))


@inlined
def _block(out: Array, pairs: Array, panels: Array, place: Any, shape: Any, add: bool) -> None:
    (i, j), (upper, lower, wide) = place, shape
    panel, ahead, tall = panels[j // BLOCK], panels[min(j // BLOCK + 1, len(panels) - 1)], lower > 0
    if add:
        _load(0, out, (i, j), upper)
        if wide:
            _load(1, out, (i, j + SIDE), upper)
        if tall:
            _load(2, out, (i + SIDE, j), lower)
        if tall and wide:
            _load(3, out, (i + SIDE, j + SIDE), lower)
    else:
        _zero((0,))
        _zero((1,))
        _zero((2,))
        _zero((3,))
    for k in range(0, len(panel), SIDE):
        # Tiles wait on every miss, so fetch the next panel and the next sums meanwhile.
        if i < 2 * BLOCK:
            _prefetch(ahead, (k + i // 4, 0), 8)
        if k < 8 * SIDE and tall:
            _prefetch(out, (i + k // 4, j + BLOCK), 4)
        _stream(4, pairs, (i, k), upper)
        _load(6, panel, (k, 0), SIDE)
        _add_product((0, 4, 6))
        if wide:
            _load(7, panel, (k, SIDE), SIDE)
            _add_product((1, 4, 7))
        if tall:
            _stream(5, pairs, (i + SIDE, k), lower)
            _add_product((2, 5, 6))
        if tall and wide:
            _add_product((3, 5, 7))
    _store(0, out, (i, j), upper)
    if wide:
        _store(1, out, (i, j + SIDE), upper)
    if tall:
        _store(2, out, (i + SIDE, j), lower)
    if tall and wide:
        _store(3, out, (i + SIDE, j + SIDE), lower)


@routine
def multiply_tiles(
    out: Array, pairs: Array, panels: Array, rows: int, columns: int, add: bool
) -> None:
    """As `matmul.multiply`, with panels that are BLOCK wide and a multiple of SIDE high."""
    whole = rows - rows % BLOCK
    for first, last in (np.int64(0), whole), (whole, rows):
        if first == last:
            continue
        upper, lower = min(last - first, SIDE), min(last - first - SIDE, SIDE)
        _configure(upper, max(lower, 1))
        for j in range(0, columns, BLOCK):
            for i in range(first, last, BLOCK):
                _block(out, pairs, panels, (i, j), (upper, lower, columns - j > SIDE), add)
    _release(())
