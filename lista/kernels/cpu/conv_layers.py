"""The layers of `encoders.conv_lista.unroll`, forward and back, on blocks of codes in cache.

An image is flat, with the pixels of each stride side by side. A code's patch is then a few runs of
whole vectors, and a convolution is a matrix product. `patches` says where they are: each code's
first entry, each run's distance from there, and a run's length.
"""

from typing import Any

import numpy as np

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, dot, fill, scratch, shrink
from lista.kernels.cpu.jit import allocating, inlined, kernel, routine
from lista.kernels.cpu.matmul import multiply
from lista.kernels.cpu.rough import multiply_roughly, pack_into, room_for_pairs
from lista.kernels.cpu.simd import LANES32, absolute, fma, load, store, where_greater
from lista.kernels.cpu.transpose import transpose

BLOCK = 96  # codes: whole tiles for either product
ADD, SET = np.bool_(True), np.bool_(False)


@routine
def _unfold(out: Array, image: Array, patches: Any, first: int, rows: int) -> None:
    corners, runs, length = patches
    for i in range(rows):
        for run in range(len(runs)):
            start = corners[first + i] + runs[run]
            for j in range(0, length, LANES32):
                store(out, (i, run * length + j), load(image, start + j))


@routine
def _fold(image: Array, values: Array, patches: Any, first: int, rows: int) -> None:
    corners, runs, length = patches
    for i in range(rows):
        for run in range(len(runs)):
            start = corners[first + i] + runs[run]
            for j in range(0, length, LANES32):
                total = load(image, start + j) + load(values, (i, run * length + j))
                store(image, start + j, total)


@routine
def _magnitudes(out: Array, codes: Array, rows: int) -> None:
    for i in range(rows):
        for j in range(0, codes.shape[1], LANES32):
            store(out, (i, j), absolute(load(codes, (i, j))))


@routine
def _product(
    out: Array, left: Array, panels: Array, rows: int, add: bool, pairs: Any, exact: Any
) -> None:
    """One of the last two is None, so that numba compiles only the other's branch."""
    if exact is not None:
        multiply(out, left, panels, rows, out.shape[1], add)
    if pairs is not None:
        multiply_roughly(out, left, panels, (rows, left.shape[1], out.shape[1]), add, pairs)


@allocating
def _room(n_filters: int, n_taps: int) -> tuple[Array, ...]:
    height = np.int64(BLOCK)
    return (
        scratch(height, n_taps, np.float32),
        scratch(height, n_filters, np.float32),
        scratch(height, n_filters, np.float32),
        scratch(height, n_filters, np.float32),
    )


@routine
def _forward(
    codes: Array, before: Array, images: Any, weights: Any, patches: Any, room: Any
) -> None:
    """One layer. It reads the first of `images`, the residual, and adds to the second."""
    analysis, synthesis, gate, keep, thresholds = weights
    (taps, drive, sizes, shifts), precision = room
    for first in range(0, len(codes), BLOCK):
        rows, new, old = min(BLOCK, len(codes) - first), codes[first:], before[first:]
        _unfold(taps, images[0], patches, first, rows)
        _product(drive, taps, analysis, rows, SET, *precision)
        _magnitudes(sizes, old, rows)
        _product(shifts, sizes, gate, rows, SET, *precision)
        for i in range(rows):
            for j in range(0, codes.shape[1], LANES32):
                value = fma(load(old, (i, j)), load(keep, j), load(drive, (i, j)))
                threshold = simd.maximum(load(thresholds, j) + load(shifts, (i, j)), 0)
                store(new, (i, j), shrink(value, threshold, -np.inf))
                simd.prefetch(new, (i + BLOCK, j))
        _product(taps, new, synthesis, rows, SET, *precision)
        _fold(images[1], taps, patches, first, rows)


@kernel
def run_layer(codes: Array, images: Any, weights: Any, patches: Any) -> None:
    """Update some of an image's codes in place, in float32."""
    room = _room(codes.shape[1], len(patches[1]) * patches[2]), (None, True)
    _forward(codes, codes, images, weights, patches, room)


@routine
def _add_outer(total: Array, left: Array, right: Array, rows: int, room: Any) -> None:
    """total += left[:rows].T @ right[:rows]"""
    turned, panels, pairs = room
    transpose(turned, left, rows, np.int64(0), left.shape[1])
    pack_into(panels, right, rows, right.shape[1])
    multiply_roughly(total, turned, panels, (len(total), rows, right.shape[1]), ADD, pairs)


@inlined
def _signed(slope: Any, code: Any) -> Any:
    return where_greater(code, 0, slope, where_greater(0, code, 0 - slope, 0))


@routine
def _backward(
    state: Any, images: Any, weights: Any, gradients: Any, patches: Any, room: Any, outer: Any
) -> None:
    """A value's slope is the loss's gradient for it. `slopes` go from `codes` to those `before`.

    `images` are the layer's residual, the slope of its estimate, and that of its residual.
    """
    codes, before, slopes = state
    analysis_back, synthesis_back, gate, gate_back, keep, thresholds = weights
    of_analysis, of_synthesis, of_gate, of_keep, of_thresholds = gradients
    (taps, drive, sizes, shifts), precision = room
    for first in range(0, len(codes), BLOCK):
        rows = min(BLOCK, len(codes) - first)
        new, old, slope = codes[first:], before[first:], slopes[first:]
        _unfold(taps, images[1], patches, first, rows)
        _product(slope, taps, synthesis_back, rows, ADD, *precision)
        _add_outer(of_synthesis, new, taps, rows, outer)
        _magnitudes(sizes, old, rows)
        _product(shifts, sizes, gate, rows, SET, *precision)  # quicker than fetching it from memory
        for j in range(0, codes.shape[1], LANES32):
            for_keep, for_threshold = load(of_keep, j), load(of_thresholds, j)
            for i in range(rows):
                code, threshold = load(new, (i, j)), load(thresholds, j) + load(shifts, (i, j))
                passed = where_greater(absolute(code), 0, load(slope, (i, j)), 0)
                cut = where_greater(threshold, 0, _signed(0 - passed, code), 0)
                store(drive, (i, j), passed)
                store(shifts, (i, j), cut)
                for_keep = fma(passed, load(old, (i, j)), for_keep)
                for_threshold = for_threshold + cut
            store(of_keep, j, for_keep)
            store(of_thresholds, j, for_threshold)
        _add_outer(of_gate, sizes, shifts, rows, outer)
        _product(sizes, shifts, gate_back, rows, SET, *precision)
        for i in range(rows):
            for j in range(0, codes.shape[1], LANES32):
                through_gate = _signed(load(sizes, (i, j)), load(old, (i, j)))
                store(slope, (i, j), fma(load(drive, (i, j)), load(keep, j), through_gate))
                simd.prefetch(old, (i + BLOCK, j))
        _unfold(taps, images[0], patches, first, rows)
        _add_outer(of_analysis, taps, drive, rows, outer)
        _product(taps, drive, analysis_back, rows, SET, *precision)
        _fold(images[2], taps, patches, first, rows)


@routine
def _subtract(out: Array, image: Array, other: Array, factors: Array) -> None:
    for i in range(0, len(out), LANES32):
        store(out, i, (load(image, i) - load(other, i)) * load(factors, i))


@kernel
def learn_from_crops(
    crops: Any, weights: Any, gradients: Any, patches: Any, floor: float, room: Any
) -> None:
    """Each crop's log(1 + mean squared error / floor); and add their gradients to `gradients`.

    Each crop goes forward and back before the next, so that its codes stay in cache.
    """
    noisy, clean, inside, losses = crops
    analysis, synthesis, gates, analysis_back, synthesis_back, gates_back, keeps, thresholds = (
        weights
    )
    (codes, panels), depth, size = room, len(keeps), len(inside)  # codes[0] is zero
    slopes, residuals = codes[-1], scratch(depth, size, np.float32)
    images, n_taps = scratch(np.int64(3), size, np.float32), len(patches[1]) * patches[2]
    estimate, slope, zero = images[0], images[1], images[2]
    widest = max(codes.shape[2], n_taps, BLOCK)
    pairs = room_for_pairs(widest, widest)
    blocks = _room(codes.shape[2], n_taps), (pairs, None)
    outer = scratch(widest, np.int64(BLOCK), np.float32), panels, pairs
    fill(zero, size, 0.0)
    n_pixels = 0.0
    for value in inside:
        n_pixels += value
    for n in range(len(noisy)):
        fill(estimate, size, 0.0)
        for k in range(depth):
            _subtract(residuals[k], noisy[n], estimate, inside)
            fill(estimate, size, 0.0)
            ahead = analysis[k], synthesis[k], gates[k], keeps[k], thresholds[n, k]
            _forward(codes[k + 1], codes[k], (residuals[k], estimate), ahead, patches, blocks)
        _subtract(slope, estimate, clean[n], inside)
        error = dot(slope, slope, size) / n_pixels + floor
        losses[n] = np.log(error / floor)
        for i in range(0, size, LANES32):
            store(slope, i, load(slope, i) * (2 / (n_pixels * error)))
        for row in range(len(slopes)):
            fill(slopes[row], slopes.shape[1], 0.0)
        for k in range(depth - 1, -1, -1):
            fill(estimate, size, 0.0)
            matrices = analysis_back[k], synthesis_back[k], gates[k], gates_back[k]
            sums = gradients[0][k], gradients[1][k], gradients[2][k], gradients[3][k]
            _backward(
                (codes[k + 1], codes[k], slopes),
                (residuals[k], slope, estimate),
                (*matrices, keeps[k], thresholds[n, k]),
                (*sums, gradients[4][n, k]),
                patches,
                blocks,
                outer,
            )
            _subtract(slope, zero, estimate, inside)
