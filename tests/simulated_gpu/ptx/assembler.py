"""Collects a kernel's steps, and numbers its registers."""

from typing import NamedTuple

import numpy as np

from tests.simulated_gpu.ptx import steps as s

UNWRITTEN = -0x2152411021524111  # 0xDEADBEEF twice
FAMILIES = {"b": s.UNSIGNED, "u": s.UNSIGNED, "s": s.SIGNED, "f": s.FLOAT, "bf": s.BFLOAT}
TYPES = {
    f"{name}{bits}": code + bits for name, code in FAMILIES.items() for bits in (8, 16, 32, 64)
}
TYPES |= {"pred": s.UNSIGNED + 1}


class Program(NamedTuple):
    steps: np.ndarray
    registers: np.ndarray  # their first values: (registers, threads)
    numbers: dict  # of the registers, by name
    sources: list  # by a step's `line`
    instruction_starts: list  # the first step of each PTX instruction

    def set(self, registers, values):
        for name, value in values.items():
            if name in self.numbers:
                registers[self.numbers[name]] = value


class Assembler:
    """An operand is a register's name, a PTX literal, a number, or an array of one a thread."""

    def __init__(self, n_threads):
        self.thread = np.arange(n_threads)
        self.lane = self.thread % 32
        self.numbers, self.values, self.steps, self.sources, self.starts = {}, [], [], [], []
        self.labels, self.jumps = {}, []
        self.guard, self.temporaries = self.register(1), 0

    def begin(self, guard, source):
        """Start a PTX instruction."""
        self.guard, self.temporaries = s.ALWAYS, 0
        self.sources.append(source)
        self.starts.append(len(self.steps))
        if guard:
            self.guard = self.register(self.predicate(guard))

    def predicate(self, name):
        return self.emit(s.XOR, "pred", None, name[1:], 1) if name[0] == "!" else name

    def register(self, operand):
        key = operand.tobytes() if isinstance(operand, np.ndarray) else operand
        if key not in self.numbers:
            self.numbers[key] = len(self.values)
            self.values.append(self._first_value(operand))
        return self.numbers[key]

    def _first_value(self, operand):
        if not isinstance(operand, str):
            return operand
        if operand[0] in "-0123456789":
            is_float = operand[:2] in ("0f", "0d")
            value = int(operand[2:], 16) if is_float else int(operand.rstrip("U"), 0)
            return (value + 2**63) % 2**64 - 2**63
        given = {"%tid.x": self.thread, "%laneid": self.lane, "%ntid.x": len(self.thread)}
        return (given | {"global_smem": 0}).get(operand, UNWRITTEN)

    def emit(self, action, kind, out, a=0, b=0, c=0, detail=0, shared=False):
        """Returns `out`; for None, a register that lasts until the next instruction."""
        if out is None:
            out, self.temporaries = f"temporary {self.temporaries}", self.temporaries + 1
        operands = map(self.register, (out, a, b, c))
        line = len(self.sources) - 1
        self.steps.append((action, TYPES[kind], self.guard, *operands, detail, shared, line))
        return out

    def convert(self, kind, out, value, source_kind):
        return self.emit(s.CONVERT, source_kind, out, value, detail=TYPES[kind])

    def shuffle(self, out, value, lanes):
        return self.emit(s.SHUFFLE, "b64", out, value, lanes)

    def pack(self, out, parts, bits):
        whole = 0
        for place, part in enumerate(parts):
            part = self.emit(s.SHL, f"b{bits}", None, part, bits * place)
            whole = self.emit(s.OR, "b64", None, whole, part)
        return self.emit(s.MOVE, "b64", out, whole)

    def halves(self, value):
        return value, self.emit(s.SHR, "b32", None, value, 16)

    def finish(self):
        steps = np.array(self.steps, s.STEP)
        for index, label in self.jumps:
            steps["detail"][index] = self.labels[label]
        registers = np.empty((len(self.values), len(self.thread)), np.int64)
        for register, value in zip(registers, self.values, strict=True):
            register[:] = value
        starts = sorted(set(self.starts) - {len(steps)})
        return Program(steps, registers, self.numbers, self.sources, starts)
