"""Run a decoded kernel over its grid, one block after another, and add up what it cost."""

import itertools

import numpy as np

from tests.simulated_gpu.ptx import steps as s
from tests.simulated_gpu.ptx.block import CELLS, THREADS, VISITS, run_block
from tests.simulated_gpu.ptx.memory import REGION

SLOW_FLOPS = 16  # a division or a root is a sequence of about eight multiply-adds


def run(program, grid, arguments, shared_bytes, finds_races):
    """`arguments` are pairs of a value and its Triton type. Returns keywords for the counts."""
    grid, registers = (*grid, 1, 1)[:3], program.registers.copy()
    known = {f"param_{place}": _bits(*argument) for place, argument in enumerate(arguments)}
    known |= {f"%nctaid.{axis}": size for axis, size in zip("xyz", grid, strict=True)}
    shared = np.empty(shared_bytes, np.uint8)
    tensors = [value for value, kind in arguments if kind.startswith("*")]
    regions, stamps = _regions(shared, program, tensors)
    stamps = stamps if finds_races else stamps[:0]
    scratch, clock = np.zeros((3, registers.shape[1]), np.int64), np.zeros(3, np.int64)
    tally = np.zeros((len(program.steps), 3), np.int64)
    program.set(registers, known)
    for z, y, x in itertools.product(*map(range, grid[::-1])):
        program.set(registers, {"%ctaid.x": x, "%ctaid.y": y, "%ctaid.z": z})
        shared.fill(0xFF)  # NaN, to whoever reads it unwritten
        fault, index = run_block(program.steps, registers, scratch, regions, stamps, clock, tally)
        if fault:
            source = program.sources[program.steps[index]["line"]]
            raise s.KernelFault(f"{s.FAULTS[fault]} in block {x, y, z} at {source}")
    return _costs(program, tally)


def _bits(value, kind):
    if kind.startswith("*"):
        return value.data_ptr()
    if kind == "fp32":
        return np.float32(value).view(np.int32)
    return np.float64(value).view(np.int64) if kind == "fp64" else int(value)


def _regions(shared, program, tensors):
    steps = program.steps
    narrowest = (steps["type"][steps["shared"] != 0] & s.BITS).min(initial=64) // 8
    spans = [(shared.ctypes.data, len(shared), int(narrowest))]
    for tensor in tensors:
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        size = (last + 1) * tensor.element_size() if tensor.numel() else 0
        spans.append((tensor.data_ptr(), size, tensor.element_size()))
    regions, cells = [], 0
    for start, size, cell in spans:
        regions.append((start, start + size, cell.bit_length() - 1, cells))
        cells += size // cell + 1
    return np.array(regions, REGION), np.zeros((cells, 2), np.int64)


def _costs(program, tally):
    """Every thread that takes a step counts, even if it holds padding or another's copy."""
    steps, threads = program.steps, tally[:, THREADS]
    action, converts = steps["action"], steps["action"] == s.CONVERT
    widest = np.where(converts & (steps["detail"] == s.F64), s.F64, steps["type"])
    floating = (widest > s.FLOAT) & (action > s.SELECT) & (action < s.SHUFFLE)
    slow = np.isin(action, [s.DIV, s.SQRT])
    flops = threads * floating * np.select([action == s.FMA, slow], [2, SLOW_FLOPS], 1)
    in_global = np.isin(action, [s.LOAD, s.STORE, s.ATOMIC]) & (steps["shared"] == 0)
    warps = program.registers.shape[1] // 32
    return {
        "float64_flops": flops[widest == s.F64].sum(),
        "other_flops": flops[widest != s.F64].sum(),
        "kernel_bytes": (tally[:, CELLS] * (steps["type"] & s.BITS) // 8)[in_global].sum(),
        "warp_instructions": warps * tally[program.instruction_starts, VISITS].sum(),
    }
