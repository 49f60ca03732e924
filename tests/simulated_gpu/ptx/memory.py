"""Loads and stores, each checked for bounds, alignment and races.

Every cell remembers its last write and its latest reads, as a stamp: the time, and the lowest and
highest thread. Time moves on at each barrier. Lanes of one warp need a barrier too, as from Volta
on they need not keep in step; but a warp's own barrier is enough for them.
"""

import numpy as np
from numba import types
from numba.extending import intrinsic

from tests.simulated_gpu.ptx import steps as s
from tests.simulated_gpu.ptx.arithmetic import float_result, integer_result
from tests.simulated_gpu.ptx.steps import compiled, inlined

# Region 0 is shared memory. A cell has 2 ** cell_bits bytes.
REGION = np.dtype([(name, np.int64) for name in ("start", "end", "cell_bits", "first_cell")])
NOW, LAST_BARRIER, BLOCK_START = range(3)  # the entries of a clock
WRITE, READS = 0, 1


@intrinsic
def _pointer(context, address, kind):
    pointer = types.CPointer(kind.instance_type)

    def generate(context, builder, signature, values):
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    return pointer(address, kind), generate


@inlined
def _read(address, size):
    if size == 4:
        return np.int64(_pointer(address, np.uint32)[0])
    if size == 8:
        return _pointer(address, np.int64)[0]
    if size == 2:
        return np.int64(_pointer(address, np.uint16)[0])
    return np.int64(_pointer(address, np.uint8)[0])


@inlined
def _write(address, size, bits):
    for byte in range(size):
        _pointer(address + byte, np.uint8)[0] = bits >> 8 * byte


@inlined
def _stamp(time, lowest, highest):
    return time << 20 | lowest << 10 | highest


@inlined
def _unpack(stamp):
    return stamp >> 20, stamp >> 10 & 1023, stamp & 1023


@inlined
def _other_warp(lowest, highest, thread):
    return lowest >> 5 != thread >> 5 or highest >> 5 != thread >> 5


@inlined
def _clashes(stamp, thread, clock, shared):
    time, lowest, highest = _unpack(stamp)
    if time < clock[BLOCK_START]:  # nothing orders two blocks
        return time > 0 and not shared
    if time == clock[NOW]:
        return lowest != thread or highest != thread
    return time >= clock[LAST_BARRIER] and _other_warp(lowest, highest, thread)


@inlined
def _with_reader(stamp, thread, clock, shared):
    time, lowest, highest = _unpack(stamp)
    if 0 < time < clock[BLOCK_START] and not shared:
        return stamp
    if time == clock[NOW] or (time >= clock[LAST_BARRIER] and _other_warp(lowest, highest, thread)):
        return _stamp(clock[NOW], min(lowest, thread), max(highest, thread))
    return _stamp(clock[NOW], thread, thread)


@compiled
def access(step, registers, active, regions, stamps, clock):
    """Takes a step at the address a + c, storing b. Returns a fault, or FINE."""
    size, shared = (step.type & s.BITS) // 8, step.shared != 0
    found, offset = 0 if shared else len(regions) - 1, registers[step.c, 0]
    alignment = size if step.action == s.ATOMIC else step.detail
    for thread in range(len(active)):
        if not active[thread] & 1:
            continue
        address = registers[step.a, thread] + offset
        if shared:
            address = (address & 0xFFFFFFFF) + regions[0].start
        elif not regions[found].start <= address < regions[found].end:
            found = len(regions) - 1
            while found > 1 and not regions[found].start <= address < regions[found].end:
                found -= 1
        region = regions[found]
        if address < region.start or address + size > region.end:
            return s.OUT_OF_BOUNDS
        if (address - (region.start if shared else 0)) & (alignment - 1):
            return s.MISALIGNED
        old, new = _read(address, size), registers[step.b, thread]
        if step.action == s.ATOMIC:
            _write(address, size, _combined(step.detail, step.type, new, old))
            registers[step.out, thread] = old
            continue
        first = region.first_cell + ((address - region.start) >> region.cell_bits)
        for cell in range(first, min(len(stamps), first + max(1, size >> region.cell_bits))):
            written = _clashes(stamps[cell, WRITE], thread, clock, shared)
            if step.action == s.LOAD:
                if written:
                    return s.RACE
                stamps[cell, READS] = _with_reader(stamps[cell, READS], thread, clock, shared)
            else:
                differs = (old ^ new) << (64 - 8 * size) != 0  # threads may store the same value
                if (written and differs) or _clashes(stamps[cell, READS], thread, clock, shared):
                    return s.RACE
                stamps[cell, WRITE] = _stamp(clock[NOW], thread, thread)
        if step.action == s.LOAD:
            registers[step.out, thread] = old
        else:
            _write(address, size, new)
    return s.FINE


@compiled
def _combined(action, kind, new, old):
    if kind > s.FLOAT:
        return float_result(action, kind, 0, new, old, 0)
    return integer_result(action, kind, 0, new, old, 0)
