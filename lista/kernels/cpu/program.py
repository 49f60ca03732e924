"""Turn a recorded program into instructions for `network.run_network`, and run it."""

import functools
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista.kernels.cpu import network, rough, simd
from lista.kernels.cpu.arrays import Array, aligned_empty
from lista.kernels.cpu.matmul import TILE_ROWS
from lista.kernels.cpu.threads import run_among_torch, share_of
from lista.kernels.program import DESCEND, MIX, Program

BLOCK_ROWS = 16 * TILE_ROWS
AMX_BLOCK_ROWS = 64  # its products are so quick that staying in cache counts for more
MAX_MATRICES, MAX_VECTORS = 4, 12  # a program with more compiles a kernel of its own

NO_MATRIX, NO_VECTOR = np.zeros((1, 1, 1), np.float32), np.zeros((1, 1), np.float32)


class Registers:
    """Gives each value columns of its own, for as long as it is needed."""

    def __init__(self) -> None:
        self.size, self.places = 0, dict[int, int]()
        self.strides: dict[int, int] = {}
        self.free: dict[int, list[int]] = defaultdict(list)

    def take(self, number: int, width: int) -> None:
        stride = self.strides[number] = network.stride(width)
        if self.free[stride]:
            self.places[number] = self.free[stride].pop()
        else:
            self.places[number], self.size = self.size, self.size + stride

    def release(self, *numbers: int) -> None:
        for number in numbers:
            if number in self.places:
                self.free[self.strides[number]].append(self.places.pop(number))

    def of(self, numbers: list[int]) -> list[int]:
        return [self.places.get(number, -1) for number in numbers]


def as_records(rows: list[dict[str, Any]], kind: np.dtype) -> Array:
    """What a row does not give is -1."""
    records = np.full((len(rows), kind.itemsize // 8), -1, np.int64).view(kind)[:, 0]
    for at, row in enumerate(rows):
        for field, value in row.items():
            if isinstance(value, list):
                records[field][at, : len(value)] = value
            else:
                records[field][at] = value
    return records.copy()


class Assembled(NamedTuple):
    instructions: Array
    table: Array
    places: tuple[int, int]  # the widest value's width, and the result's register
    size: int  # of the registers, in columns


def assemble(program: Program, n_features: int, kept: Collection[int] = ()) -> Assembled:
    """The `kept` values are still in their registers at the end."""
    steps, result, registers, rows = program.recorded.steps, program.result.number, Registers(), []
    last_use = {number: at for at, step in enumerate(steps) for number in step["inputs"]}
    last_use |= dict.fromkeys([result, *kept], len(steps))
    registers.take(0, n_features)
    for at, step in enumerate(steps):
        inputs = registers.of(step["inputs"])
        if step["operation"] == MIX:  # it works in place, which spares the cache
            registers.release(*(number for number in step["inputs"] if last_use[number] == at))
        for number in step["outputs"]:
            if number in last_use or (number == step["outputs"][0] and step["operation"] != MIX):
                registers.take(number, step["width"])
        rows.append(step | {"inputs": inputs, "outputs": registers.of(step["outputs"])})
        if step["operation"] == MIX:  # whether it writes to memory that is not in cache
            rows[-1]["count"] = any(number in kept for number in step["outputs"])
        registers.release(
            *(n for n in step["inputs"] + step["outputs"] if last_use.get(n, at) == at)
        )
    widest = max(n_features, *(step["width"] for step in steps))
    descends = any(step["operation"] == DESCEND for step in steps)  # which takes the last two
    return Assembled(
        as_records(rows, network.INSTRUCTION),
        np.array(list(program.recorded.table), np.float64).reshape(-1, 3),
        (widest, registers.places[result]),
        registers.size + 2 * descends * network.stride(widest),
    )


def as_array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.detach().numpy() if tensor.requires_grad else tensor.numpy())


def filled(arrays: list[Array], length: int, filler: Array) -> tuple[Array, ...]:
    return *arrays, *[filler] * (length - len(arrays))


def wants_rough_products() -> bool:
    return (
        simd.FAST_BFLOAT16
        and torch.is_autocast_enabled("cpu")
        and torch.get_autocast_dtype("cpu") is torch.bfloat16
    )


@functools.cache
def _no_panels(n_layers: int) -> Array:
    return rough.empty_panels(n_layers, 0, 0)


def with_panels(matrices: list[Array], roughly: bool) -> tuple[tuple[Array, ...], ...]:
    """Stacks of matrices, and their panels for `network.product`."""
    stacks = filled(matrices, MAX_MATRICES, NO_MATRIX)
    return stacks, tuple(
        rough.pack_roughly(stack) if roughly and stack is not NO_MATRIX else _no_panels(len(stack))
        for stack in stacks
    )


def laid_out(program: Program, weights: dict[str, Tensor], roughly: bool) -> tuple[Any, ...]:
    """The matrices, their panels and the vectors."""
    if (arrays := program.layouts.get(("cpu weights", roughly))) is None:
        recorded = program.recorded
        matrices = [
            (a := as_array(weights[n])).reshape(-1, *a.shape[-2:]) for n in recorded.matrices
        ]
        vectors = [(a := as_array(weights[n])).reshape(-1, a.shape[-1]) for n in recorded.vectors]
        arrays = *with_panels(matrices, roughly), filled(vectors, MAX_VECTORS, NO_VECTOR)
        if program.frozen:
            program.layouts["cpu weights", roughly] = arrays
    return arrays


def work_of(program: Program, roughly: bool) -> int:
    """For a row, in float32 multiply-adds."""
    speed_up = rough.SPEED_UP if roughly else 1
    return program.recorded.products // speed_up + 16 * program.recorded.entries


def settings_of(program: Program, scale_in: float, scale_out: float) -> tuple[float, float, float]:
    return 0.0 if program.positive else -np.inf, scale_in, scale_out


def run_program(
    x: Tensor, weights: dict[str, Tensor], program: Program, scale_in: float, scale_out: float
) -> Tensor:
    if "cpu" not in program.layouts:
        program.layouts["cpu"] = assemble(program, x.shape[1])
    (*assembled, size), roughly = program.layouts["cpu"], wants_rough_products()
    height = AMX_BLOCK_ROWS if roughly and simd.AMX else BLOCK_ROWS
    settings = settings_of(program, scale_in, scale_out)
    fixed = *assembled, *laid_out(program, weights, roughly), settings
    signals, codes = as_array(x), np.empty((len(x), program.result.width), np.float32)

    def work(rows: slice) -> None:
        blocks = aligned_empty((1, size, min(height, rows.stop - rows.start)), np.float32)
        network.run_network(*fixed, blocks, signals[rows], codes[rows])

    run_among_torch(work, len(x), share_of(len(x), work_of(program, roughly), height))
    return torch.from_numpy(codes)
