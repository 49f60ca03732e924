"""Run a recorded program so that gradients can follow, and then find them."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista.kernels.cpu import network, network_slopes, rough, simd
from lista.kernels.cpu import program as forward
from lista.kernels.cpu.arrays import Array, aligned_empty, aligned_zeros, padded
from lista.kernels.cpu.program import MAX_VECTORS, NO_MATRIX, NO_VECTOR, filled
from lista.kernels.cpu.threads import run_among_torch, share_of
from lista.kernels.program import DESCEND, LINEAR, MIX, SELECT, Program

MAX_HEIGHT, MIN_HEIGHT = 64, 24  # of a block of rows

Arrays = tuple[Array, ...]


class _Plan(NamedTuple):
    forward: forward.Assembled
    steps: Array  # of `STEP_BACK`
    uses: Array  # of the learned matrices, for `sum_for_matrices`
    crossed: set[int]  # the matrices that slopes go back through
    size: int  # of the slopes' registers
    signals: int  # the register of their slope, or -1


def _plan(program: Program, n_features: int, learned: frozenset[str], signals: bool) -> _Plan:
    recorded, result = program.recorded, program.result
    matrices = {place for name, place in recorded.matrices.items() if name in learned}
    vectors = {place for name, place in recorded.vectors.items() if name in learned}
    rows = {row for (source, _, _), row in recorded.table.items() if source in vectors}

    def learns_matrix(step: dict[str, Any]) -> bool:
        return step["operation"] == LINEAR and step["matrix"][0] in matrices

    sloped, widths = {0} if signals else set(), {0: n_features}
    for step in recorded.steps:
        widths |= dict.fromkeys(step["outputs"], step["width"])
        own = {*step.get("factors", ()), *step.get("blend", ()), step.get("thresholds")}
        if learns_matrix(step) or own & rows or sloped.intersection(step["inputs"]):
            sloped.update(step["outputs"])

    registers, steps, kept, uses = forward.Registers(), [], set[int](), []
    registers.take(result.number, result.width)
    for at, step in reversed(list(enumerate(recorded.steps))):
        inputs, outputs = step["inputs"], step["outputs"]
        if (slopes := registers.of(outputs)) == [-1, -1]:
            continue
        adds = []
        for number in inputs:
            adds.append(number in registers.places)
            if number in sloped and not adds[-1]:
                registers.take(number, widths[number])
        learns = [row in rows for row in step.get("factors", ())]
        steps.append({"at": at, "outputs": slopes, "inputs": registers.of(inputs)})
        steps[-1] |= {"adds": adds, "learns": learns}
        if step["operation"] == MIX:
            kept.update(number for number, needed in zip(inputs, learns, strict=True) if needed)
            kept.update(outputs[:1] if slopes[1] >= 0 else ())
        elif step["operation"] == SELECT:
            kept.update([*inputs, outputs[0]])
        if learns_matrix(step):  # its slope stays too, for `sum_for_matrices`
            kept.update(inputs)
            uses.append((at, slopes[0]))
        else:
            for number in outputs:
                registers.release(number)

    assembled = forward.assemble(program, n_features, kept)
    code, back = assembled.instructions, forward.as_records(steps, network_slopes.STEP_BACK)
    lines = [(*code["matrix"][at], code["inputs"][at, 0], slope) for at, slope in uses]
    crossed = set(code["matrix"][back["at"][back["inputs"][:, 0] >= 0], 0].tolist())
    table = np.array(sorted(lines), np.int64).reshape(-1, 4)
    return _Plan(assembled, back, table, crossed, registers.size, *registers.of([0]))


class _Pass(NamedTuple):
    """What the backward pass must know of the forward one, apart from its values."""

    program: Program
    plan: _Plan
    settings: tuple[float, float, float]
    roughly: bool
    shape: tuple[int, ...]  # of the signals
    chunk: int  # whole blocks


def run_for_gradients(
    x: Tensor,
    weights: dict[str, Tensor],
    program: Program,
    scale_in: float,
    scale_out: float,
) -> tuple[Tensor, Tensor, _Pass] | None:
    """The codes and what `run_backward` needs, or None for a program that it cannot follow."""
    learned = frozenset(name for name, weight in weights.items() if weight.requires_grad)
    if (key := ("cpu", learned, x.requires_grad)) not in program.layouts:
        recorded = program.recorded
        lacking = any(step["operation"] == DESCEND for step in recorded.steps)
        lacking |= bool(recorded.matrices.keys() & recorded.vectors.keys())
        program.layouts[key] = None if lacking else _plan(program, x.shape[1], *key[1:])
    if (plan := program.layouts[key]) is None:
        return None
    (*assembled, size), roughly, n_rows = plan.forward, forward.wants_rough_products(), len(x)
    share = share_of(n_rows, forward.work_of(program, roughly), MAX_HEIGHT)
    share = min(n_rows, max(MIN_HEIGHT, share))
    n_blocks = -(-share // MAX_HEIGHT)
    height, settings = -(-share // n_blocks), forward.settings_of(program, scale_in, scale_out)
    values = aligned_empty((-(-n_rows // height), size, height), np.float32)
    fixed = *assembled, *forward.laid_out(program, weights, roughly), settings
    signals, codes = forward.as_array(x), np.empty((n_rows, program.result.width), np.float32)

    def work(rows: slice) -> None:
        network.run_network(*fixed, values[rows.start // height :], signals[rows], codes[rows])

    run_among_torch(work, n_rows, n_blocks * height)
    done = _Pass(program, plan, settings, roughly, x.shape, n_blocks * height)
    return torch.from_numpy(codes), torch.from_numpy(values), done


def run_backward(
    of_codes: Tensor, weights: dict[str, Tensor], kept: Tensor, done: _Pass, roughly: bool
) -> list[Tensor | None]:
    """From the codes' gradient, that of the signals and of each weight.

    Its products are rough if the forward pass's were, or if asked; then it also feels jumps.
    """
    done = done._replace(roughly=done.roughly or (roughly and simd.FAST_BFLOAT16))
    values, recorded = forward.as_array(kept), done.program.recorded
    blocks = values, aligned_empty((len(values), done.plan.size, values.shape[2]), np.float32)
    matrices, _, vectors = forward.laid_out(done.program, weights, False)
    given = forward.as_array(of_codes)
    of_signals, of_vectors = _go_back(done, blocks, matrices, vectors, given, roughly)
    found: dict[str, Any] = dict(zip(recorded.vectors, of_vectors, strict=True))
    found |= zip(recorded.matrices, _sum_for_matrices(done, blocks, matrices), strict=False)
    return [torch.from_numpy(of_signals) if len(of_signals) else None] + [
        torch.from_numpy(found[name].reshape(weight.shape))
        if weight.requires_grad and found.get(name) is not None
        else None
        for name, weight in weights.items()
    ]


def _transposed(stack: Array) -> Array:
    n_layers, inner, columns = stack.shape
    transposed = aligned_zeros((n_layers, columns, padded(inner)), np.float32)
    network_slopes.transpose_each(transposed, stack)
    return transposed


def _go_back(
    done: _Pass, blocks: Arrays, matrices: Arrays, vectors: Arrays, of_codes: Array, blurs: bool
) -> tuple[Array, list[Array]]:
    plan, (n_rows, n_features), height = done.plan, done.shape, blocks[0].shape[2]
    transposed = [
        _transposed(stack) if which in plan.crossed else NO_MATRIX
        for which, stack in enumerate(matrices)
    ]
    code, table, (widest, _), _ = plan.forward
    arrays = *forward.with_panels(transposed, done.roughly), vectors
    fixed = code, table, plan.steps, (widest, plan.signals), *arrays, done.settings
    of_signals = np.empty((n_rows * (plan.signals >= 0), n_features), np.float32)
    used = vectors[: len(done.program.recorded.vectors)]
    sums = [np.zeros((-(-n_rows // done.chunk), *vector.shape), np.float32) for vector in used]

    def work(rows: slice) -> None:
        own = filled([part[rows.start // done.chunk] for part in sums], MAX_VECTORS, NO_VECTOR)
        from_here = tuple(part[rows.start // height :] for part in blocks)
        network_slopes.run_back(*fixed, from_here, of_codes[rows], of_signals[rows], own, blurs)

    run_among_torch(work, n_rows, done.chunk)
    return of_signals, [part.sum(0) for part in sums]


def _sum_for_matrices(done: _Pass, blocks: Arrays, matrices: Arrays) -> list[Array | None]:
    uses, (widest, _), n_rows = done.plan.uses, done.plan.forward.places, done.shape[0]
    learned = set(uses[:, 0].tolist())
    sums = tuple(
        aligned_zeros((*stack.shape[:2], padded(stack.shape[2])), np.float32)
        if which in learned
        else NO_MATRIX
        for which, stack in enumerate(matrices)
    )
    n_parts = min(torch.get_num_threads(), -(-n_rows // done.chunk))

    def work(part: slice) -> None:
        panels = rough.empty_panels(blocks[0].shape[2], widest * done.roughly)
        share = part.start, n_parts
        network_slopes.sum_for_matrices(uses, (widest, n_rows), blocks, sums, panels, share)

    if learned:
        run_among_torch(work, n_parts, 1)
    return [
        sums[which][..., : stack.shape[2]] if which in learned else None
        for which, stack in enumerate(matrices)
    ]
