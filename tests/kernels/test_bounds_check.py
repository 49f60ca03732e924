"""The bounds check itself: each way to touch an array passes at the edge, and fails one past it."""

import os

import numba
import numpy as np
import pytest

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import scratch
from lista.kernels.cpu.jit import routine
from lista.kernels.cpu.linking import KernelCompiler
from lista.kernels.cpu.matmul import multiply
from lista.kernels.cpu.simd import LANES64

pytestmark = pytest.mark.skipif(
    os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="`.ci/kernels` turns the check on"
)


def index(rows, over):
    rows[1, LANES64 - 1 + over] = 0


def store(rows, over):
    simd.store(rows, (1, over), simd.splat(rows, 0))


def store_before_a_view(rows, over):
    simd.store(rows[1], -over, simd.splat(rows, 0))


def store_under_a_view(rows, over):
    simd.store(rows[:2], (1 + over, 0), simd.splat(rows, 0))


def load(rows, over):
    simd.load(rows, (1, over))


def load_part(rows, over):
    simd.load_part(rows, (1, 1), LANES64 - 1 + over)


@pytest.mark.parametrize(
    "touch", [index, store, store_before_a_view, store_under_a_view, load, load_part]
)
def test_a_step_into_the_next_row_of_scratch_is_caught(touch):
    helper = routine(touch)
    run = numba.njit(pipeline_class=KernelCompiler)(
        lambda over: helper(scratch(3, LANES64, np.float64), over)
    )
    run(0)
    with pytest.raises(IndexError):
        run(1)


def test_a_product_that_outgrows_any_of_its_arrays_is_caught():
    run = numba.njit(pipeline_class=KernelCompiler)(
        lambda *arrays: multiply(*arrays, 6, LANES64, False)
    )
    shapes = {"out": (6, LANES64), "left": (6, 3), "panels": (1, 3, LANES64)}
    run(*map(np.zeros, shapes.values()))
    for short in (
        {"out": (5, LANES64)},
        {"out": (6, LANES64 - 1)},
        {"left": (5, 3)},
        {"left": (6, 2)},
        {"panels": (1, 3, LANES64 - 1)},
    ):
        with pytest.raises(IndexError):
            run(*map(np.zeros, (shapes | short).values()))
