"""Record an encoder's layers once, as instructions for `network.run_network`.

A program holds no weights, only where to find them: each run reads them afresh.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from lista.kernels.cpu import network
from lista.kernels.cpu.arrays import Array
from lista.kernels.cpu.matmul import TILE_ROWS
from lista.kernels.cpu.threads import run_chunks
from lista.kernels.layers import Layers, Term, Value, Weight

Unroll = Callable[[Layers, Value, dict[str, Weight]], Value]

BLOCK_ROWS = 16 * TILE_ROWS
MIN_THREAD_WORK = 2**23  # multiply-adds that repay waking a thread
CHUNK_WORK = 2**29

_NO_MATRIX, _NO_VECTOR = np.zeros((1, 1, 1), np.float32), np.zeros((1, 1), np.float32)


class _Value(NamedTuple):
    number: int
    width: int


class _Weight:
    """A weight's name and shape, and which of its layers is meant."""

    def __init__(self, name: str, shape: tuple[int, ...], layer: int = 0) -> None:
        self.name, self.shape, self.layer = name, shape, layer

    def __getitem__(self, layer: int) -> "_Weight":
        place = self.layer * self.shape[0] + range(self.shape[0])[layer]
        return _Weight(self.name, self.shape[1:], place)


def _require(condition: bool) -> None:
    # The kernel checks no bounds, so nothing may reach it that torch would have refused.
    if not condition:
        raise ValueError("the encoder's weights do not fit together")


class _Recorder(Layers):
    def __init__(self, positive: bool) -> None:
        super().__init__(positive)
        self.steps: list[dict[str, Any]] = []
        self.matrices: dict[str, int] = {}
        self.vectors: dict[str, int] = {}
        self.table: dict[tuple[float, float, int], int] = {}
        self.n_values, self.products, self.entries = 1, 0, 0

    def _emit(self, operation: int, width: int, inputs: list[_Value], **fields: Any) -> Any:
        outputs = [self.n_values, self.n_values + 1]
        self.n_values, self.entries = self.n_values + 2, self.entries + width
        numbers = [value.number for value in inputs]
        step = {"operation": operation, "width": width, "inputs": numbers, "outputs": outputs}
        self.steps.append(step | fields)
        return [_Value(number, width) for number in outputs]

    def _matrix(self, weight: _Weight, value: _Value) -> list[int]:
        _require(len(weight.shape) == 2 and weight.shape[0] == value.width)
        return [self.matrices.setdefault(weight.name, len(self.matrices)), weight.layer]

    def _vector(self, weight: _Weight | float, width: int) -> int:
        if not isinstance(weight, _Weight):
            return self.table.setdefault((-1, weight, width), len(self.table))
        _require(weight.shape in ((1,), (width,)))
        source = self.vectors.setdefault(weight.name, len(self.vectors))
        return self.table.setdefault((source, weight.layer, width), len(self.table))

    def linear(self, value: Value, matrix: Weight) -> Value:
        place, width = self._matrix(matrix, value), matrix.shape[1]
        self.products += value.width * width
        return self._emit(network.LINEAR, width, [value], matrix=place)[0]

    def mix(self, *terms: Term) -> Value:
        return self.shrink(*terms, thresholds=0.0)[0]

    def shrink(
        self, *terms: Term, thresholds: Weight, blend: tuple[Weight, ...] = ()
    ) -> tuple[Value, Value]:
        values = [value for _, value in terms]
        width = values[0].width
        _require(all(value.width == width for value in values))
        return self._emit(
            network.MIX,
            width,
            values,
            factors=[self._vector(factor, width) for factor, _ in terms],
            thresholds=self._vector(thresholds, width),
            blend=[self._vector(factor, width) for factor in blend],
        )

    def select(self, value: Value, thresholds: Weight, keep: int = 0, noise: Value = None) -> Value:
        _require(noise is None or noise.width == value.width)
        inputs, row = (
            [value] if noise is None else [value, noise],
            self._vector(thresholds, value.width),
        )
        return self._emit(network.SELECT, value.width, inputs, thresholds=row, count=keep)[0]

    def descend(self, drive: Value, coupling: Weight, thresholds: Weight, steps: int) -> Value:
        place, row = self._matrix(coupling, drive), self._vector(thresholds, drive.width)
        _require(coupling.shape[1] == drive.width)
        self.entries += 2 * steps * drive.width
        fields = {"matrix": place, "thresholds": row, "count": steps}
        return self._emit(network.DESCEND, drive.width, [drive], **fields)[0]


def _assemble(steps: list[dict[str, Any]], result: int) -> tuple[Array, int]:
    """Give each value a register for as long as it is needed; return how many that takes."""
    last_use = {number: at for at, step in enumerate(steps) for number in step["inputs"]}
    last_use[result] = len(steps)
    program: Array = np.full((len(steps), network.INSTRUCTION.itemsize // 8), -1, np.int64)
    program, registers, n_registers = program.view(network.INSTRUCTION)[:, 0], {0: 0}, 1
    for at, step in enumerate(steps):
        for number in step["outputs"]:
            if number in last_use or (
                number == step["outputs"][0] and step["operation"] != network.MIX
            ):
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


class Program:
    def __init__(
        self, unroll: Unroll, shapes: dict[str, tuple[int, ...]], n_features: int, positive: bool
    ) -> None:
        recorder = _Recorder(positive)
        weights = {name: _Weight(name, shape) for name, shape in shapes.items()}
        result = unroll(recorder, _Value(0, n_features), weights)
        _require(result.number in recorder.steps[-1]["outputs"])
        self.program, n_registers = _assemble(recorder.steps, result.number)
        self.layout = np.array(list(recorder.table), np.float64).reshape(-1, 3)
        self.matrices, self.vectors = list(recorder.matrices), list(recorder.vectors)
        self.shapes, self.n_outputs = shapes, result.width
        # The cost of a row in multiply-adds: here, and in torch, whose element-wise steps are slow.
        self.products, self.entries = recorder.products, recorder.entries
        self.work = recorder.products + 16 * recorder.entries
        self.training_work = recorder.products + 100 * recorder.entries
        self.floor = 0.0 if positive else -np.inf
        widest = max(n_features, int(self.program["width"].max()))
        self.sizes = n_registers + 2, widest, BLOCK_ROWS  # two more for `descend`

    def run(
        self, signals: Array, weights: dict[str, Array], scale_in: float, scale_out: float
    ) -> Array:
        """Float32 codes for contiguous float32 signals and weights."""
        matrices = [weights[name].reshape(-1, *self.shapes[name][-2:]) for name in self.matrices]
        vectors = [weights[name].reshape(-1, self.shapes[name][-1]) for name in self.vectors]
        fixed = (
            self.program,
            self.layout,
            self.sizes,
            (*matrices, *[_NO_MATRIX] * (network.MAX_MATRICES - len(matrices))),
            (*vectors, *[_NO_VECTOR] * (network.MAX_VECTORS - len(vectors))),
            (self.floor, scale_in, scale_out),
        )
        n_rows, height = len(signals), self.sizes[2]
        codes = np.empty((n_rows, self.n_outputs), np.float32)
        chunk = max(-(-n_rows // torch.get_num_threads()), MIN_THREAD_WORK // self.work)
        chunk = min(chunk, height * max(1, CHUNK_WORK // (self.work * height)))
        run_chunks(
            lambda rows: network.run_network(*fixed, signals[rows], codes[rows]), n_rows, chunk
        )
        return codes
