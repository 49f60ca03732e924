"""A tile of a convolutional code, with a copy of the pixels that its filters cover.

An image is a canvas (rows, columns, channels) that wraps around, with unseen pixels at zero. Each
row of a window lies between margins of unseen pixels. So a filter that wraps from right to left is
simply laid twice, a period apart, and the margins drop what overhangs.
"""

from typing import Any, NamedTuple

import numpy as np

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, lanes, scratch, whole_vectors
from lista.kernels.cpu.jit import allocating, inlined, routine
from lista.kernels.cpu.matmul import TILE_ROWS, multiply
from lista.kernels.cpu.simd import LANES32, fma, load, store

RUN = 8 * TILE_ROWS  # places whose correlations are computed together


class Bank(NamedTuple):
    """The filters in one precision."""

    vectors: Array  # (K, any): each row of a filter, as whole vectors
    lines: Array  # for each of those vectors, its row in the filter
    columns: Array  # and its first entry in that row
    spots: Array  # and in the flattened filter
    panels: Array  # for `multiply`


class Geometry(NamedTuple):
    height: int  # of a filter
    width: int
    down: int  # the stride
    across: int
    rows: int  # of the grid of places
    columns: int


class Tile(NamedTuple):
    """Places of the grid, which wraps around."""

    top: int
    height: int
    left: int
    width: int


class Window(NamedTuple):
    ys: Array  # the canvas's row for each of its own
    xs: Array
    margin: int
    pitch: int
    size: int  # without the last margin
    period: int
    span: int  # of a filter's row
    places: Array  # each place's number in the grid
    starts: Array  # where its filters start; see `_marked`


class Plane(NamedTuple):
    """Values over a window, and filters in the same precision."""

    values: Array
    seen: Array
    vectors: Array
    steps: Array  # from a filter's start to each of its vectors


@allocating
def _axis(first: int, count: int, grid: int, stride: int, taps: int, period: int) -> Any:
    """Each place's offset in the window, and each pixel's in the canvas."""
    offsets = np.empty(count, np.int64)
    for i in range(count):
        offsets[i] = (first + i) % grid * stride + (first + i) // grid * period - first * stride
    pixels = np.empty(min(period, offsets[-1] + taps), np.int64)
    for i in range(len(pixels)):
        pixels[i] = (first * stride + i) % period
    return offsets, pixels


@allocating
def blank(size: int, dtype: Any) -> Array:
    values = scratch(np.int64(1), size, dtype)[0]
    for i in range(size):
        values[i] = 0
    return values


@allocating
def plane(window: Window, values: Array, seen: Array, vectors: Array, bank: Bank) -> Plane:
    steps = np.empty(len(bank.lines), np.int64)
    for i in range(len(steps)):
        steps[i] = bank.lines[i] * window.pitch + bank.columns[i]
    return Plane(values, seen, vectors, steps)


@inlined
def _marked(start: int, twice: bool) -> int:
    """The start of a filter that wraps around or covers an unseen pixel, as a negative number."""
    return -(2 * start + twice)


@allocating
def cut(canvas: Array, mask: Array, shape: Geometry, tile: Tile, bank: Bank) -> Any:
    """The tile's window, and the canvas's values there. An empty `mask` hides nothing."""
    n_rows, n_columns, channels = canvas.shape
    tops, ys = _axis(tile.top, tile.height, shape.rows, shape.down, shape.height, n_rows)
    lefts, xs = _axis(tile.left, tile.width, shape.columns, shape.across, shape.width, n_columns)
    span, period = shape.width * channels, len(xs) * channels
    margin = whole_vectors(span)
    gap = margin if lefts[-1] + shape.width > len(xs) else LANES32
    pitch = whole_vectors(period + gap) | LANES32  # an odd number of vectors, for the cache
    size = len(ys) * pitch
    values, seen = blank(size + 2 * margin, np.float64), blank(size + 2 * margin, np.float64)
    hidden = np.zeros((len(ys) + 1, len(xs) + 1), np.int32)  # how many, above and to the left
    for i in range(len(ys)):
        in_row = 0
        for j in range(len(xs)):
            for c in range(channels):
                at, shown = margin + i * pitch + j * channels + c, True
                if len(mask):
                    shown = mask[ys[i], xs[j], c]
                values[at], seen[at], in_row = canvas[ys[i], xs[j], c], shown, in_row + (not shown)
            hidden[i + 1, j + 1] = hidden[i, j + 1] + in_row
    places = np.empty(tile.height * tile.width, np.int64)
    starts = np.empty(len(places), np.int64)
    for i in range(tile.height):
        first = (tile.top + i) % shape.rows * shape.columns
        top, bottom = tops[i], tops[i] + shape.height
        for j in range(tile.width):
            left, right, column = lefts[j], lefts[j] + shape.width, tile.left + j
            start = margin + top * pitch + left * channels
            if (
                bottom > len(ys)
                or right > len(xs)
                or hidden[bottom, right] - hidden[top, right]
                > hidden[bottom, left] - hidden[top, left]
            ):
                start = _marked(start, right > len(xs))
            places[i * tile.width + j] = first + column - shape.columns * (column >= shape.columns)
            starts[i * tile.width + j] = start
    window = Window(ys, xs, margin, pitch, size, period, span, places, starts)
    return window, plane(window, values, seen, bank.vectors, bank)


@routine
def paste(canvas: Array, window: Window, values: Array) -> None:
    channels = canvas.shape[2]
    for i in range(len(window.ys)):
        for c in range(channels):
            for j in range(len(window.xs)):
                at = window.margin + i * window.pitch + j * channels + c
                canvas[window.ys[i], window.xs[j], c] = values[at]


@allocating
def chains(atoms: Array, shape: Geometry, tile: Tile) -> tuple[Array, Array]:
    """Link the atoms of each place: the first of a place, and each one's next, or -1."""
    firsts, nexts = np.empty(tile.height * tile.width, np.int64), np.empty(len(atoms), np.int64)
    for place in range(len(firsts)):
        firsts[place] = -1
    for entry in range(len(atoms)):
        row, column = atoms[entry] // shape.columns - tile.top, atoms[entry] - tile.left
        place = row % shape.rows * tile.width + column % shape.columns
        nexts[entry], firsts[place] = firsts[place], entry
    return firsts, nexts


@inlined
def _wrapped(window: Window, marked: int, step: int) -> int:
    """Rows past the last come back at the top."""
    at = (-marked >> 1) + step
    return at - (window.size if at >= window.size + window.margin else 0)


@inlined
def _under(window: Window, values: Array, marked: int, step: int) -> Any:
    """The values under one vector of a filter."""
    at = _wrapped(window, marked, step)
    return load(values, at) + load(values, at - window.period) if marked & 1 else load(values, at)


@inlined
def inner(window: Window, on: Plane, start: int, k: int) -> float:
    """The inner product of the values with the filter k."""
    values, steps, taps, size = on.values, on.steps, on.vectors[k], lanes(on.values)
    total, other, v = simd.splat(values, 0), simd.splat(values, 0), 0
    if start < 0:
        for v in range(len(steps)):
            total = fma(_under(window, values, start, steps[v]), load(taps, v * size), total)
        return simd.lane_sum(total)
    while v + 4 <= len(steps):
        for u in range(0, 4, 2):
            a, b = np.uint64(v + u), np.uint64(v + u + 1)
            total = fma(load(values, start + steps[a]), load(taps, (v + u) * size), total)
            other = fma(load(values, start + steps[b]), load(taps, (v + u + 1) * size), other)
        v += 4
    while v < len(steps):
        total, v = fma(load(values, start + steps[v]), load(taps, v * size), total), v + 1
    return simd.lane_sum(total + other)


@inlined
def lay(window: Window, on: Plane, start: int, k: int, amount: float) -> None:
    """Add some of the filter k to the values that are seen."""
    values, steps, taps, size = on.values, on.steps, on.vectors[k], lanes(on.values)
    factor, v = simd.splat(values, amount), 0
    if start < 0:
        for twin in range(1 + (start & 1)):
            for v in range(len(steps)):
                at = _wrapped(window, start, steps[v]) - twin * window.period
                part = load(taps, v * size) * load(on.seen, at)
                store(values, at, fma(part, factor, load(values, at)))
        return
    while v + 4 <= len(steps):
        for u in range(4):
            at = start + steps[np.uint64(v + u)]
            store(values, at, fma(load(taps, (v + u) * size), factor, load(values, at)))
        v += 4
    while v < len(steps):
        at = start + steps[v]
        store(values, at, fma(load(taps, v * size), factor, load(values, at)))
        v += 1


@allocating
def correlation_room(panels: Array, n_filters: int) -> tuple[Array, Array]:
    patches = scratch(np.int64(RUN), whole_vectors(panels.shape[1]) + LANES32, panels.dtype)
    return patches, scratch(np.int64(RUN), whole_vectors(n_filters), panels.dtype)


@routine
def correlate_run(
    window: Window, on: Plane, bank: Bank, first: int, panels: Array, patches: Array, out: Array
) -> None:
    """Every filter's inner product at `RUN` places from `first` on, in the panels' precision."""
    count = min(RUN, len(window.starts) - first)
    for i in range(count):
        start, patch = window.starts[first + i], patches[i]
        if start > 0:
            for v in range(len(on.steps)):  # each vector overwrites the padding of the one before
                store(patch, bank.spots[v], load(on.values, start + on.steps[v]))
        else:
            for v in range(len(on.steps)):
                store(patch, bank.spots[v], _under(window, on.values, start, on.steps[v]))
    multiply(out, patches, panels, count, out.shape[1], np.bool_(False))
