"""The backward pass of `network.run_network`. A value's slope is the loss's gradient for it.

First the slopes go back through each block of rows, as the values went forward. Then each matrix's
gradient is summed over all rows, a part of the matrix to a thread, so that none needs a copy.
"""

from typing import Any

import numpy as np

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, fill, pull, scratch, whole_vectors
from lista.kernels.cpu.jit import inlined, kernel, routine
from lista.kernels.cpu.matmul import TILE_ROWS, TILE_VECTORS, multiply_unpacked
from lista.kernels.cpu.network import (
    MIX_ROWS,
    factor_table,
    load_rows,
    product,
    register,
    room_for_products,
    root_mean_square,
    shrink,
    store_rows,
)
from lista.kernels.cpu.rough import multiply_roughly, pack_into, room_for_pairs
from lista.kernels.cpu.simd import LANES32, fma, load, store, where_greater
from lista.kernels.cpu.transpose import transpose
from lista.kernels.layers import BLUR
from lista.kernels.program import LINEAR, MIX

# For the instruction `at`: the registers of its slopes, or -1 where there is none; whether each
# input's has terms already; and whether each factor is learned.
STEP_BACK = np.dtype(
    [
        ("at", np.int64),
        ("outputs", np.int64, 2),
        ("inputs", np.int64, 3),
        ("adds", np.int64, 3),
        ("learns", np.int64, 3),
    ]
)


@inlined
def _give(slopes: Array, index: Any, slope: Any, add: bool) -> None:
    store(slopes, index, slope + load(slopes, index) if add else slope)


@inlined
def _signed(slope: Any, code: Any) -> Any:
    return where_greater(0, code, 0 - slope, slope)


@routine
def _mix(step: Any, back: Any, arrays: tuple[Array, ...], rows: int, floor: float) -> None:
    (values, slopes, table, sums, total), width = arrays, step.width
    of_mixed, keeps = register(slopes, back.outputs[0], width), back.outputs[0] >= 0
    of_shrunk, shrinks = register(slopes, back.outputs[1], width), back.outputs[1] >= 0
    mixed, blends = register(values, step.outputs[0], width), step.blend[0] >= 0
    zero, always = simd.splat(table, 0), np.bool_(True)
    for first in range(0, rows, MIX_ROWS):
        count = min(MIX_ROWS, rows - first)
        for j in range(0, width if shrinks else 0, LANES32):
            threshold, t = load(table[step.thresholds], j), load(table[step.blend[1]], j)
            s = load(table[step.blend[0]], j) if blends else zero + 1
            for_threshold = for_s = for_t = zero
            for i in range(first, first + count):
                value, given = load(mixed, (i, j)), load(of_shrunk, (i, j))
                simd.prefetch(mixed, (i + MIX_ROWS, j))
                code = shrink(value, threshold, floor)
                passed = where_greater(pull(value, floor), threshold, given * s, 0)
                for_threshold = for_threshold - _signed(passed, code)
                for_s, for_t = fma(given, code, for_s), fma(given, value, for_t)
                slope = fma(given, t, passed)
                store(total, (i - first, j), slope + load(of_mixed, (i, j)) if keeps else slope)
            _give(sums[step.thresholds], j, for_threshold, always)
            _give(sums[step.blend[0]], j, for_s, always)
            _give(sums[step.blend[1]], j, for_t, always)
        source, top = (total, 0) if shrinks else (of_mixed, first)
        for term in range(3):
            wanted, add, learns = back.inputs[term] >= 0, back.adds[term] > 0, back.learns[term] > 0
            target = register(slopes, back.inputs[term], width)
            given = register(values, step.inputs[term], width)
            for j in range(0, width if wanted or learns else 0, LANES32):
                factor, for_factor = load(table[step.factors[term]], j), zero
                for i in range(count):
                    slope = load(source, (top + i, j))
                    if wanted:
                        simd.prefetch(target, (first + i + MIX_ROWS, j))
                        _give(target, (first + i, j), slope * factor, add)
                    if learns:
                        simd.prefetch(given, (first + i + MIX_ROWS, j))
                        for_factor = fma(slope, load(given, (first + i, j)), for_factor)
                _give(sums[step.factors[term]], j, for_factor, always)


@routine
def _select(step: Any, back: Any, arrays: tuple[Array, ...], rows: int, floor: float) -> None:
    (values, slopes, table, sums, _), width, scaled = arrays, step.width, step.inputs[1] >= 0
    for i in range(rows):
        row = register(values, step.inputs[0], width)[i]
        out = register(values, step.outputs[0], width)[i]
        noise = register(values, step.inputs[1], width)[i]
        given = register(slopes, back.outputs[0], width)[i]
        target = register(slopes, back.inputs[0], width)[i]
        unit, for_unit = root_mean_square(noise, width) if scaled else 1.0, simd.splat(table, 0)
        for j in range(0, width, LANES32):
            value, code = load(row, j), load(out, j)
            passed = where_greater(simd.absolute(code), 0, load(given, j), 0)
            if back.inputs[0] >= 0:
                _give(target, j, passed, back.adds[0] > 0)
            cut = where_greater(simd.absolute(value - code), 0, 0 - _signed(passed, code), 0)
            _give(sums[step.thresholds], j, cut * unit, np.bool_(True))
            for_unit = fma(cut, load(table[step.thresholds], j), for_unit)
        if back.inputs[1] >= 0:
            factor = simd.lane_sum(for_unit) / (width * unit) if unit else 0.0
            target = register(slopes, back.inputs[1], width)[i]
            for j in range(0, width, LANES32):
                _give(target, j, load(noise, j) * factor, back.adds[1] > 0)


@routine
def _feel_jumps(step: Any, back: Any, arrays: tuple[Array, ...], rows: int, floor: float) -> None:
    """After `_select`: what `Layers.select` adds if it `blurs`."""
    (values, slopes, table, sums, _), width = arrays, step.width
    for i in range(rows):
        row = register(values, step.inputs[0], width)[i]
        given = register(slopes, back.outputs[0], width)[i]
        target = register(slopes, back.inputs[0], width)[i]
        thresholds, over = table[step.thresholds], 0
        for j in range(0, width, LANES32):
            size = pull(load(row, j), floor)
            over += simd.count_bits(simd.greater_bits(size, load(thresholds, j)))
        for j in range(0, width if over <= step.count else 0, LANES32):
            value, threshold = load(row, j), load(thresholds, j)
            ratio = pull(value, floor) / simd.maximum(threshold, 1e-37)
            near = simd.absolute(ratio - 1)
            slope = where_greater(BLUR / 2, near, load(given, j) * ratio / BLUR, 0)
            if back.inputs[0] >= 0:
                _give(target, j, slope, np.bool_(True))
            cut = where_greater(BLUR / 2, near, 0 - _signed(slope * ratio, value), 0)
            _give(sums[step.thresholds], j, cut, np.bool_(True))


@routine
def _add_to_vectors(gradients: tuple[Array, ...], layout: Array, sums: Array) -> None:
    for row in range(len(layout)):
        if layout[row, 0] >= 0:
            target = gradients[np.int64(layout[row, 0])][np.int64(layout[row, 1])]
            width = np.int64(layout[row, 2])
            if len(target) == 1:
                total = 0.0
                for j in range(width):
                    total += sums[row, j]
                target[0] += total
            else:
                for j in range(width):
                    target[j] += sums[row, j]


@kernel
def run_back(
    program: Array,
    layout: Array,
    steps: Array,
    places: tuple[int, int],
    transposed: tuple[Array, ...],
    panels: tuple[Array, ...],
    vectors: tuple[Array, ...],
    settings: tuple[float, float, float],
    blocks: tuple[Array, Array],
    of_codes: Array,
    of_signals: Array,
    of_vectors: tuple[Array, ...],
    blurs: bool,
) -> None:
    """Fill the slopes' `blocks`, and `of_signals` unless it is empty; add to `of_vectors`."""
    (widest, signals), (floor, scale_in, scale_out), height = places, settings, blocks[0].shape[2]
    table, room = factor_table(layout, vectors, widest), room_for_products(height, widest)
    sums = scratch(len(table), table.shape[1], np.float32)
    total = scratch(np.int64(MIX_ROWS), table.shape[1], np.float32)
    for row in range(len(sums)):
        fill(sums[row], sums.shape[1], 0.0)
    for first in range(0, len(of_codes), height):
        rows, block = min(height, len(of_codes) - first), first // height
        values, slopes = blocks[0][block], blocks[1][block]
        result = register(slopes, 0, of_codes.shape[1])
        load_rows(result, of_codes[first : first + rows], scale_out)
        for back in steps:
            step = program[back.at]
            if step.operation == LINEAR:
                if back.inputs[0] >= 0:
                    which, layer = step.matrix[0], step.matrix[1]
                    matrix, left = (
                        transposed[which][layer],
                        register(slopes, back.outputs[0], step.width),
                    )
                    out, add = register(slopes, back.inputs[0], matrix.shape[1]), back.adds[0] > 0
                    product(out, left, matrix, panels[which][layer], rows, add, room)
            elif step.operation == MIX:
                _mix(step, back, (values, slopes, table, sums, total), rows, floor)
            else:
                _select(step, back, (values, slopes, table, sums, total), rows, floor)
                if blurs and step.inputs[1] < 0:
                    _feel_jumps(step, back, (values, slopes, table, sums, total), rows, floor)
        if len(of_signals):
            found = register(slopes, signals, of_signals.shape[1])
            store_rows(of_signals[first : first + rows], found, scale_in)
    _add_to_vectors(of_vectors, layout, sums)


@kernel
def transpose_each(targets: Array, matrices: Array) -> None:
    for layer in range(len(matrices)):
        transpose(
            targets[layer], matrices[layer], matrices.shape[1], np.int64(0), matrices.shape[2]
        )


@kernel
def sum_for_matrices(
    uses: Array,
    sizes: tuple[int, int],
    blocks: tuple[Array, Array],
    gradients: tuple[Array, ...],
    panels: Array,
    share: tuple[int, int],
) -> None:
    """For each use (which, layer, value, slope), add value.T @ slope. `share` is (part, parts)."""
    (widest, n_rows), height = sizes, blocks[0].shape[2]
    most = (widest // (share[1] * TILE_ROWS) + 1) * TILE_ROWS
    left, pairs = (
        scratch(most, whole_vectors(height) | LANES32, np.float32),
        room_for_pairs(most, height),
    )
    panel = scratch(height, np.int64(TILE_VECTORS * LANES32), np.float32)
    for use in uses:
        gradient = gradients[use[0]][use[1]]
        inner, columns = gradient.shape
        size = -(-inner // (share[1] * TILE_ROWS)) * TILE_ROWS
        top = share[0] * size
        count = min(size, inner - top)
        for first in range(0, n_rows if count > 0 else 0, height):
            rows, block, add = min(height, n_rows - first), first // height, np.bool_(True)
            transpose(left, register(blocks[0][block], use[2], inner), rows, top, count)
            right = register(blocks[1][block], use[3], columns)
            if len(panels):
                pack_into(panels, right, rows, columns)
                multiply_roughly(gradient[top:], left, panels, (count, rows, columns), add, pairs)
            else:
                multiply_unpacked(gradient[top:], left, right, (count, rows, columns), add, panel)
