"""Run a recorded network on a few rows at a time, so that its values never leave the cache."""

from typing import Any

import numpy as np
from numba import types
from numba.core.cgutils import intp_t
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, copy, dot, fill, pull, scratch, whole_vectors
from lista.kernels.cpu.coordinate_descent import coordinate_descent
from lista.kernels.cpu.jit import allocating, inlined, kernel, routine
from lista.kernels.cpu.matmul import INNER_BLOCK, TILE_VECTORS, multiply_unpacked
from lista.kernels.cpu.rough import multiply_roughly, room_for_pairs
from lista.kernels.cpu.simd import LANES32, fma, load, load_part, store
from lista.kernels.cpu.sparse_product import STRIP, is_quicker, multiply_sparse
from lista.kernels.layers import TRUSTED
from lista.kernels.program import DESCEND, LINEAR, MIX, SELECT

MIX_ROWS = 8  # that share each load of the factors

# Values are registers, vectors are rows of the factor table, and -1 is "none".
INSTRUCTION = np.dtype(
    [
        ("operation", np.int64),
        ("width", np.int64),
        ("outputs", np.int64, 2),
        ("inputs", np.int64, 3),
        ("factors", np.int64, 3),
        ("thresholds", np.int64),
        ("blend", np.int64, 2),
        ("matrix", np.int64, 2),
        ("count", np.int64),  # of steps or entries; for a mix, 1 if its outputs are out of cache
    ]
)


def stride(width: int) -> int:
    """The length of a register's rows: an odd number of vectors, to spread them over the cache."""
    return (-(-width // LANES32) | 1) * LANES32


_stride = inlined(stride)


@intrinsic
def register(typing: Any, values: Any, number: Any, width: Any) -> Any:
    """A value's rows: the memory of values[number : number + stride(width)], as (rows, stride).

    It is an intrinsic since a `routine` can neither reshape an array nor return one.
    """

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, whole = (
            context.make_array(values),
            context.make_array(values)(context, builder, args[0]),
        )
        vectors = builder.udiv(builder.add(args[2], intp_t(LANES32 - 1)), intp_t(LANES32))
        length = builder.mul(builder.or_(vectors, intp_t(1)), intp_t(LANES32))
        # "None" gives the first register, which is then left alone.
        first = builder.select(builder.icmp_signed("<", args[1], intp_t(0)), intp_t(0), args[1])
        pair, rows = types.UniTuple(types.intp, 2), builder.extract_value(whole.shape, 1)
        index = context.make_tuple(builder, pair, (first, intp_t(0)))
        start = simd.emit_address(context, builder, (values, pair), args[0], index, length, rows)
        strides = builder.mul(length, whole.itemsize), whole.itemsize
        own = populate_array(
            kind(context, builder), start, (rows, length), strides, whole.itemsize, None
        )
        return own._getvalue()

    return values(values, types.intp, types.intp), lower


@inlined
def shrink(value: Any, threshold: Any, floor: float) -> Any:
    """Unlike `arrays.shrink`, this lets NaN through, as torch does."""
    lowest = (-0.0 if floor < 0 else -np.inf) - threshold
    return value - simd.minimum(simd.maximum(value, lowest), threshold)


@routine
def _mix(step: Any, values: Array, table: Array, rows: int, floor: float) -> None:
    width, inputs, outputs = step.width, step.inputs, step.outputs
    a, b = register(values, inputs[0], width), register(values, inputs[1], width)
    c, has_b, has_c = register(values, inputs[2], width), inputs[1] >= 0, inputs[2] >= 0
    mixed, keeps = register(values, outputs[0], width), outputs[0] >= 0
    shrunk, shrinks = register(values, outputs[1], width), outputs[1] >= 0
    blends, cold = step.blend[0] >= 0, step.count > 0
    for first in range(0, rows, MIX_ROWS):
        for j in range(0, width, LANES32):
            p, q = load(table[step.factors[0]], j), load(table[step.factors[1]], j)
            r, threshold = load(table[step.factors[2]], j), load(table[step.thresholds], j)
            s, t = load(table[step.blend[0]], j), load(table[step.blend[1]], j)
            for i in range(first, min(first + MIX_ROWS, rows)):
                total = load(a, (i, j)) * p
                if has_b:
                    total = fma(load(b, (i, j)), q, total)
                if has_c:
                    total = fma(load(c, (i, j)), r, total)
                if cold:
                    simd.prefetch(mixed, (i + MIX_ROWS, j))
                    simd.prefetch(shrunk, (i + MIX_ROWS, j))
                if keeps:
                    store(mixed, (i, j), total)
                if shrinks:
                    code = shrink(total, threshold, floor)
                    store(shrunk, (i, j), fma(code, s, total * t) if blends else code)


@inlined
def _bar_for(row: Array, width: int, keep: int, floor: float) -> float:
    """A size that just `keep` entries exceed, or fewer where they tie."""
    top = simd.splat(row, 0)
    for j in range(0, width, LANES32):
        top = simd.maximum(pull(load(row, j), floor), top)
    low, high = 0.0, np.float64(simd.lane_max(top))
    for _ in range(60):
        middle, count = (low + high) / 2, 0
        for j in range(0, width, LANES32):
            count += simd.count_bits(simd.greater_bits(pull(load(row, j), floor), middle))
        if count == keep:
            return middle
        low, high = (middle, high) if count > keep else (low, middle)
    return high


@inlined
def root_mean_square(row: Array, width: int) -> float:
    return np.sqrt(dot(row, row, width) / width)


@routine
def _select(step: Any, values: Array, table: Array, rows: int, floor: float) -> None:
    for i in range(rows):
        row = register(values, step.inputs[0], step.width)[i]
        out = register(values, step.outputs[0], step.width)[i]
        if step.inputs[1] >= 0:
            noise = register(values, step.inputs[1], step.width)[i]
            unit, bar, trusted = root_mean_square(noise, step.width), 0.0, TRUSTED
        else:
            unit, bar, trusted = 1.0, _bar_for(row, step.width, step.count, floor), 1.0
        for j in range(0, step.width, LANES32):
            value, threshold = load(row, j), load(table[step.thresholds], j) * unit
            cut, shrunk = simd.maximum(threshold * trusted, bar), shrink(value, threshold, floor)
            store(out, j, simd.where_greater(pull(value, floor), cut, value, shrunk))


@routine
def _descend(
    step: Any, values: Array, table: Array, rows: int, floor: float, coupling: Array, room: Array
) -> None:
    drive, first = (
        register(values, step.outputs[0], step.width),
        register(values, step.inputs[0], step.width),
    )
    codes = register(values, len(values) - _stride(step.width), step.width)
    thresholds = register(values, len(values) - 2 * _stride(step.width), step.width)
    for i in range(rows):
        fill(codes[i], step.width, 0.0)
        copy(drive[i], first[i], step.width)
        copy(thresholds[i], table[step.thresholds], step.width)
        room[i, 0], room[i, 1] = step.count, 0
    coordinate_descent(coupling, drive, codes, thresholds, np.float32(floor), room[:rows])


@inlined
def load_rows(target: Array, source: Array, scale: float) -> None:
    for i in range(len(source)):
        for j in range(0, source.shape[1], LANES32):
            store(target, (i, j), load_part(source, (i, j), source.shape[1] - j) * scale)


@allocating
def factor_table(layout: Array, vectors: tuple[Array, ...], widest: int) -> Array:
    """`layout` says where each row comes from: (source, index, width). A last row is zeros."""
    table = scratch(len(layout) + 1, _stride(widest), np.float32)
    _fill_table(table, layout, vectors)
    return table


@routine
def _fill_table(table: Array, layout: Array, vectors: tuple[Array, ...]) -> None:
    fill(table[-1], table.shape[1], 0.0)
    for row in range(len(layout)):
        source, index, width = np.int64(layout[row, 0]), layout[row, 1], np.int64(layout[row, 2])
        constant = layout[row, 1] if source < 0 else vectors[source][np.int64(index), 0]
        for j in range(0, width, LANES32):
            if source < 0 or vectors[source].shape[1] == 1:
                real = simd.lane_numbers(table) + j
                store(table, (row, j), simd.where_greater(width, real, constant, 0))
            else:
                store(table, (row, j), load_part(vectors[source], (np.int64(index), j), width - j))


@routine
def store_rows(target: Array, source: Array, scale: float) -> None:
    width = target.shape[1]
    whole = width - width % LANES32
    for i in range(len(target)):
        for j in range(0, whole, LANES32):
            store(target, (i, j), load(source, (i, j)) * scale)
        for j in range(whole, width):
            target[i, j] = source[i, j] * np.float32(scale)


@allocating
def room_for_products(height: int, widest: int) -> tuple[Array, ...]:
    width = whole_vectors(widest)
    return (
        room_for_pairs(height, width),
        scratch(np.int64(INNER_BLOCK), np.int64(TILE_VECTORS * LANES32), np.float32),
        np.empty((height, width + 1), np.int32),
        scratch(height, width, np.float32),
        scratch(width, np.int64(STRIP), np.float32),
    )


@routine
def product(
    out: Array, left: Array, matrix: Array, panels: Array, rows: int, add: bool, room: Any
) -> None:
    """out[:rows] = left @ matrix, or += with `add`; roughly, if it has `panels`."""
    if len(panels):
        multiply_roughly(out, left, panels, (rows, *matrix.shape), add, room[0])
    elif not add and is_quicker(left, matrix, rows):
        multiply_sparse(out, left, matrix, rows, room[2:])
    else:
        multiply_unpacked(out, left, matrix, (rows, *matrix.shape), add, room[1])


@kernel
def run_network(
    program: Array,
    layout: Array,
    places: tuple[int, int],
    matrices: tuple[Array, ...],
    panels: tuple[Array, ...],
    vectors: tuple[Array, ...],
    settings: tuple[float, float, float],
    blocks: Array,
    signals: Array,
    codes: Array,
) -> None:
    """`blocks` has the registers for each block of rows, or one set of them that all use."""
    (widest, result), (floor, scale_in, scale_out), height = places, settings, blocks.shape[2]
    table, for_products = factor_table(layout, vectors, widest), room_for_products(height, widest)
    room, loaded, side = np.empty((height, 4)), (-1, -1), 1
    for step in program:
        if step.operation == DESCEND:
            side = max(side, step.width)
    aligned = scratch(side, whole_vectors(side), np.float32).reshape(-1)

    for first in range(0, len(signals), height):
        rows, values = min(height, len(signals) - first), blocks[first // height % len(blocks)]
        load_rows(register(values, 0, signals.shape[1]), signals[first : first + rows], scale_in)
        for step in program:
            if step.operation == LINEAR:
                which, layer = step.matrix[0], step.matrix[1]
                matrix, out = matrices[which][layer], register(values, step.outputs[0], step.width)
                left, add = register(values, step.inputs[0], len(matrix)), np.bool_(False)
                product(out, left, matrix, panels[which][layer], rows, add, for_products)
            elif step.operation == MIX:
                _mix(step, values, table, rows, floor)
            elif step.operation == SELECT:
                _select(step, values, table, rows, floor)
            else:
                length = whole_vectors(step.width)
                coupling = aligned[: step.width * length].reshape(step.width, length)
                if loaded != (step.matrix[0], step.matrix[1]):
                    loaded = step.matrix[0], step.matrix[1]
                    load_rows(coupling, matrices[loaded[0]][loaded[1]], 1.0)
                _descend(step, values, table, rows, floor, coupling, room)
        store_rows(codes[first : first + rows], register(values, result, codes.shape[1]), scale_out)
