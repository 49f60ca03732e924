"""Run a recorded network on a few rows at a time, so that its values never leave the cache."""

from typing import Any

import numpy as np

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, copy, dot, fill, pull, scratch, whole_vectors
from lista.kernels.cpu.coordinate_descent import coordinate_descent
from lista.kernels.cpu.jit import inlined, kernel, routine
from lista.kernels.cpu.matmul import TILE_VECTORS, multiply_unpacked
from lista.kernels.cpu.simd import LANES32, fma, load, load_part, store
from lista.kernels.cpu.sparse_product import STRIP, is_quicker, multiply_sparse
from lista.kernels.layers import TRUSTED
from lista.kernels.program import DESCEND, LINEAR, MIX, SELECT

MAX_MATRICES, MAX_VECTORS = 4, 12
PANEL_HEIGHT = 512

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
        ("count", np.int64),
    ]
)


@inlined
def _shrink(value: Any, threshold: Any, floor: float) -> Any:
    """Unlike `arrays.shrink`, this lets NaN through, as torch does."""
    lowest = (-0.0 if floor < 0 else -np.inf) - threshold
    return value - simd.minimum(simd.maximum(value, lowest), threshold)


@routine
def _mix(step: Any, values: Array, table: Array, rows: int, floor: float) -> None:
    a, b, c = values[step.inputs[0]], values[step.inputs[1]], values[step.inputs[2]]
    has_b, has_c = step.inputs[1] >= 0, step.inputs[2] >= 0
    mixed, shrunk = values[step.outputs[0]], values[step.outputs[1]]
    keeps, shrinks, blends = step.outputs[0] >= 0, step.outputs[1] >= 0, step.blend[0] >= 0
    for j in range(0, step.width, LANES32):
        p, q = load(table[step.factors[0]], j), load(table[step.factors[1]], j)
        r, threshold = load(table[step.factors[2]], j), load(table[step.thresholds], j)
        s, t = load(table[step.blend[0]], j), load(table[step.blend[1]], j)
        for i in range(rows):
            total = load(a, (i, j)) * p
            if has_b:
                total = fma(load(b, (i, j)), q, total)
            if has_c:
                total = fma(load(c, (i, j)), r, total)
            if keeps:
                store(mixed, (i, j), total)
            if shrinks:
                code = _shrink(total, threshold, floor)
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


@routine
def _select(step: Any, values: Array, table: Array, rows: int, floor: float) -> None:
    for i in range(rows):
        row, out = values[step.inputs[0], i], values[step.outputs[0], i]
        if step.inputs[1] >= 0:
            noise = values[step.inputs[1], i]
            unit, bar, trusted = np.sqrt(dot(noise, noise, step.width) / step.width), 0.0, TRUSTED
        else:
            unit, bar, trusted = 1.0, _bar_for(row, step.width, step.count, floor), 1.0
        for j in range(0, step.width, LANES32):
            value, threshold = load(row, j), load(table[step.thresholds], j) * unit
            cut, shrunk = simd.maximum(threshold * trusted, bar), _shrink(value, threshold, floor)
            store(out, j, simd.where_greater(pull(value, floor), cut, value, shrunk))


@routine
def _descend(
    step: Any, values: Array, table: Array, rows: int, floor: float, coupling: Array, room: Array
) -> None:
    drive, codes, thresholds = values[step.outputs[0]], values[-1], values[-2]
    for i in range(rows):
        fill(codes[i], step.width, 0.0)
        copy(drive[i], values[step.inputs[0], i], step.width)
        copy(thresholds[i], table[step.thresholds], step.width)
        room[i, 0], room[i, 1] = step.count, 0
    coordinate_descent(coupling, drive, codes, thresholds, np.float32(floor), room[:rows])


@inlined
def _load_rows(target: Array, source: Array, scale: float) -> None:
    for i in range(len(source)):
        for j in range(0, source.shape[1], LANES32):
            store(target, (i, j), load_part(source, (i, j), source.shape[1] - j) * scale)


@routine
def _fill_table(table: Array, layout: Array, vectors: tuple[Array, ...]) -> None:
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
def _store_rows(target: Array, source: Array, scale: float) -> None:
    width = target.shape[1]
    whole = width - width % LANES32
    for i in range(len(target)):
        for j in range(0, whole, LANES32):
            store(target, (i, j), load(source, (i, j)) * scale)
        for j in range(whole, width):
            target[i, j] = source[i, j] * np.float32(scale)


@kernel
def run_network(
    program: Array,
    layout: Array,
    sizes: tuple[int, int, int],
    matrices: tuple[Array, ...],
    vectors: tuple[Array, ...],
    settings: tuple[float, float, float],
    signals: Array,
    codes: Array,
) -> None:
    """`layout` says where each row of the factor table comes from: (source, index, width)."""
    (n_registers, widest, height), (floor, scale_in, scale_out) = sizes, settings
    height, width = min(height, len(signals)), whole_vectors(widest) | LANES32  # spreads cache sets
    values = scratch(n_registers * height, width, np.float32).reshape(n_registers, height, width)
    table = scratch(len(layout) + 1, width, np.float32)
    panel = scratch(np.int64(PANEL_HEIGHT), np.int64(TILE_VECTORS * LANES32), np.float32)
    _fill_table(table, layout, vectors)
    fill(table[-1], width, 0.0)
    room, loaded, side = np.empty((height, 4)), (-1, -1), 1
    places, factors = np.empty((height, width + 1), np.int32), scratch(height, width, np.float32)
    sparse_room = places, factors, scratch(width, np.int64(STRIP), np.float32)
    for step in program:
        if step.operation == DESCEND:
            side = max(side, step.width)
    aligned = scratch(side, whole_vectors(side), np.float32).reshape(-1)

    for first in range(0, len(signals), height):
        rows = min(height, len(signals) - first)
        _load_rows(values[0], signals[first : first + rows], scale_in)
        for step in program:
            if step.operation == LINEAR:
                matrix = matrices[step.matrix[0]][step.matrix[1]]
                out, left = values[step.outputs[0]], values[step.inputs[0]]
                if is_quicker(left, matrix, rows):
                    multiply_sparse(out, left, matrix, rows, sparse_room)
                else:
                    multiply_unpacked(out, left, matrix, rows, panel)
            elif step.operation == MIX:
                _mix(step, values, table, rows, floor)
            elif step.operation == SELECT:
                _select(step, values, table, rows, floor)
            else:
                length = whole_vectors(step.width)
                coupling = aligned[: step.width * length].reshape(step.width, length)
                if loaded != (step.matrix[0], step.matrix[1]):
                    loaded = step.matrix[0], step.matrix[1]
                    _load_rows(coupling, matrices[loaded[0]][loaded[1]], 1.0)
                _descend(step, values, table, rows, floor, coupling, room)
        result = max(program[-1].outputs[0], program[-1].outputs[1])
        _store_rows(codes[first : first + rows], values[result], scale_out)
