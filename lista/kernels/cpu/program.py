"""Turn a recorded program into instructions for `network.run_network`, and run it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lista.kernels.cpu import network
from lista.kernels.cpu.arrays import Array
from lista.kernels.cpu.matmul import TILE_ROWS
from lista.kernels.cpu.threads import run_chunks
from lista.kernels.program import MIX, Program

BLOCK_ROWS = 16 * TILE_ROWS
MIN_THREAD_WORK = 2**23  # multiply-adds that repay waking a thread
CHUNK_WORK = 2**29

_NO_MATRIX, _NO_VECTOR = np.zeros((1, 1, 1), np.float32), np.zeros((1, 1), np.float32)


def _assemble(steps: list[dict[str, Any]], result: int) -> tuple[Array, int]:
    """Give each value a register for as long as it is needed; return how many that takes."""
    last_use = {number: at for at, step in enumerate(steps) for number in step["inputs"]}
    last_use[result] = len(steps)
    program: Array = np.full((len(steps), network.INSTRUCTION.itemsize // 8), -1, np.int64)
    program, registers, n_registers = program.view(network.INSTRUCTION)[:, 0], {0: 0}, 1
    for at, step in enumerate(steps):
        for number in step["outputs"]:
            if number in last_use or (number == step["outputs"][0] and step["operation"] != MIX):
                registers[number] = min(set(range(n_registers + 1)) - set(registers.values()))
                n_registers = max(n_registers, registers[number] + 1)
        for field, value in step.items():
            if field in ("inputs", "outputs"):
                value = [registers.get(number, -1) for number in value]
            if isinstance(value, list):
                program[field][at, : len(value)] = value
            else:
                program[field][at] = value
        registers = {n: r for n, r in registers.items() if last_use.get(n, at) > at}
    return program.copy(), n_registers


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.detach().numpy() if tensor.requires_grad else tensor.numpy())


def run_program(
    x: Tensor, weights: dict[str, Tensor], program: Program, scale_in: float, scale_out: float
) -> Tensor:
    recorded, (n_rows, n_features) = program.recorded, x.shape
    if "cpu" not in program.layouts:
        steps, n_registers = _assemble(recorded.steps, program.result.number)
        table = np.array(list(recorded.table), np.float64).reshape(-1, 3)
        widest = max(n_features, int(steps["width"].max()))
        # Two more registers for `descend`.
        program.layouts["cpu"] = steps, table, (n_registers + 2, widest, BLOCK_ROWS)
    matrices = [(a := _array(weights[n])).reshape(-1, *a.shape[-2:]) for n in recorded.matrices]
    vectors = [(a := _array(weights[n])).reshape(-1, a.shape[-1]) for n in recorded.vectors]
    fixed = (
        *program.layouts["cpu"],
        (*matrices, *[_NO_MATRIX] * (network.MAX_MATRICES - len(matrices))),
        (*vectors, *[_NO_VECTOR] * (network.MAX_VECTORS - len(vectors))),
        (0.0 if program.positive else -np.inf, scale_in, scale_out),
    )
    signals, codes = _array(x), np.empty((n_rows, program.result.width), np.float32)
    work = recorded.products + 16 * recorded.entries  # for a row, in multiply-adds
    chunk = max(-(-n_rows // torch.get_num_threads()), MIN_THREAD_WORK // work)
    chunk = min(chunk, BLOCK_ROWS * max(1, CHUNK_WORK // (work * BLOCK_ROWS)))
    run_chunks(lambda rows: network.run_network(*fixed, signals[rows], codes[rows]), n_rows, chunk)
    return torch.from_numpy(codes)
