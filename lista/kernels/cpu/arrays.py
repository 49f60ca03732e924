"""Padded, aligned arrays and the vector loops that several kernels share."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lista.kernels.cpu import simd
from lista.kernels.cpu.jit import allocating, inlined, routine
from lista.kernels.cpu.simd import LANES32, VECTOR_BYTES, fma, load, store

Array = np.ndarray  # or numba's view of one


def padded(length: int) -> int:
    """The length of a row of whole vectors, in either precision."""
    return (length + LANES32 - 1) // LANES32 * LANES32


def aligned(make: Callable[..., Array], shape: tuple[int, ...], dtype: Any) -> Array:
    """An array that starts on a vector boundary: a load across cache lines costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = make(size + VECTOR_BYTES, np.uint8)
    start = -raw.ctypes.data % VECTOR_BYTES
    return raw[start : start + size].view(dtype).reshape(shape)


aligned_zeros, aligned_empty = partial(aligned, np.zeros), partial(aligned, np.empty)


def pad(array: Array, dtype: Any, fill: float = 0.0) -> Array:
    """An aligned copy with its last axis `padded`."""
    length = array.shape[-1]
    copy = aligned_zeros((*array.shape[:-1], padded(length)), dtype)
    with np.errstate(over="ignore"):
        copy[..., :length] = array
    copy[..., length:] = fill
    return copy


whole_vectors = inlined(padded)


@allocating
def scratch(rows: int, columns: int, dtype: Any) -> Array:
    """An aligned, uninitialised matrix, inside a kernel."""
    raw = np.empty(rows * columns + LANES32, dtype)
    start = -np.int64(raw.ctypes.data) % VECTOR_BYTES // raw.itemsize
    return raw[start : start + rows * columns].reshape(rows, columns)


@inlined
def lanes(array: Array) -> int:
    return VECTOR_BYTES // array.itemsize


@inlined
def fill(array: Array, length: int, value: float) -> None:
    for i in range(0, length, lanes(array)):
        store(array, i, simd.splat(array, value))


@inlined
def copy(target: Array, source: Array, length: int) -> None:
    for i in range(0, length, lanes(source)):
        store(target, i, load(source, i))


@inlined
def dot(a: Array, b: Array, length: int) -> float:
    total = simd.splat(a, 0)
    for i in range(0, length, lanes(a)):
        total = fma(load(a, i), load(b, i), total)
    return simd.lane_sum(total)


@inlined
def shrink(value: Any, threshold: Any, floor: float) -> Any:
    """Soft thresholding; `floor` is 0 for non-negative codes and -inf otherwise."""
    clipped = simd.minimum(simd.maximum(value, -0.0 - threshold), threshold)
    return simd.maximum(value - clipped, floor)


@inlined
def pull(correlation: Any, floor: float) -> Any:
    """How hard a correlation pulls its code away from zero, in a direction it may take."""
    return simd.absolute(simd.maximum(correlation, floor))


@inlined
def lean(correlation: Any, floor: float) -> Any:
    """`pull`, but negative where the correlation points the forbidden way."""
    return simd.maximum(correlation, correlation * (1.0 if floor == 0 else -1.0))


@inlined
def first_of_largest(largest: Any, positions: Any) -> tuple[Any, float]:
    """Finish an argmax that each lane has done by itself."""
    top = simd.lane_max(largest)
    return np.int64(simd.lane_min(simd.where_greater(top, largest, np.inf, positions))), top


@inlined
def argmax(array: Array, length: int) -> tuple[int, float]:
    largest, positions = simd.splat(array, -np.inf), simd.splat(array, 0)
    here = simd.lane_numbers(array)
    for i in range(0, length, lanes(array)):
        positions = simd.where_greater(load(array, i), largest, here, positions)
        largest = simd.maximum(load(array, i), largest)
        here = here + lanes(array)
    return first_of_largest(largest, positions)


@routine
def subtract_rows(
    out: Array, length: int, matrix: Array, rows: Array, weights: Array, count: int
) -> None:
    """out -= sum of weights[i] * matrix[rows[i]] over the first `count` entries."""
    whole = count - count % 4
    for i in range(0, whole, 4):
        a, b, c, d = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        p, q, r, s = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        for j in range(0, length, lanes(out)):
            first = fma(load(matrix, (a, j)), p, load(matrix, (b, j)) * q)
            second = fma(load(matrix, (c, j)), r, load(matrix, (d, j)) * s)
            store(out, j, load(out, j) - (first + second))
    for i in range(whole, count):
        a, p = rows[i], -weights[i]
        for j in range(0, length, lanes(out)):
            store(out, j, fma(load(matrix, (a, j)), p, load(out, j)))
