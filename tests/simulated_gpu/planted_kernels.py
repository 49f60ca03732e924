"""Small kernels, most with a switch that plants a fault."""

import triton
import triton.language as tl


@triton.jit
def permute(values_ptr, N: tl.constexpr, BARRIER: tl.constexpr):
    places = tl.arange(0, N)
    values = tl.load(values_ptr + places)
    if BARRIER:
        tl.debug_barrier()
    tl.store(values_ptr + (places * 5 + 3) % N, values)


@triton.jit
def fill(values_ptr, size, stride, N: tl.constexpr):
    places = tl.arange(0, N)
    tl.store(values_ptr + tl.program_id(0) * stride + places, tl.program_id(0), mask=places < size)


@triton.jit
def wait_for_the_largest(values_ptr, N: tl.constexpr):
    _, place = tl.max(tl.load(values_ptr + tl.arange(0, N)), axis=0, return_indices=True)
    while place > 0:
        tl.debug_barrier()
        place -= 1


@triton.jit
def product(out_ptr, left_ptr, right_ptr, depth, N: tl.constexpr, PRECISION: tl.constexpr):
    rows, columns = tl.arange(0, N)[:, None], tl.arange(0, N)[None, :]
    total = tl.zeros((N, N), tl.float32)
    for start in range(0, depth, N):
        left = tl.load(left_ptr + rows * depth + start + columns)
        right = tl.load(right_ptr + (start + rows) * N + columns)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.store(out_ptr + rows * N + columns, total.to(out_ptr.dtype.element_ty))


@triton.jit
def multiply_add(values_ptr, N: tl.constexpr):
    values = tl.load(values_ptr + tl.arange(0, N))
    tl.store(values_ptr + tl.arange(0, N), values * values + values)


@triton.jit
def hoard(values_ptr, rounds, N: tl.constexpr):
    values = tl.load(values_ptr + tl.arange(0, N))
    for _ in range(rounds):
        values -= tl.max(values, axis=0)
    tl.store(values_ptr + tl.arange(0, N), values)
