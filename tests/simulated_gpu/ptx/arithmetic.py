"""The steps that each thread takes by itself. Floats are worked in float64, then rounded."""

import math

import numpy as np

from tests.simulated_gpu.ptx import steps as s
from tests.simulated_gpu.ptx.steps import compiled, inlined

HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)
HALVES = np.where(np.isnan(HALVES), np.nan, HALVES).astype(np.float32)
SIGN = np.int64(-(2**63))


@inlined
def as_integer(bits, kind):
    spare = 64 - (kind & s.BITS)
    signed = (bits << spare) >> spare
    return signed if kind >= s.SIGNED else signed & ~((SIGN >> spare) << 1)


@inlined
def as_float(bits, kind):
    if kind == s.F32:
        return np.float64(np.int32(bits).view(np.float32))
    if kind == s.F64:
        return np.int64(bits).view(np.float64)
    if kind > s.BFLOAT:
        return np.float64(np.int32(bits << 16).view(np.float32))
    return np.float64(HALVES[bits & 0xFFFF])


@inlined
def float_bits(value, kind):
    if kind == s.F32:
        return np.int64(np.float32(value).view(np.uint32))
    if kind == s.F64:
        return np.float64(value).view(np.int64)
    return _short_float_bits(value, 7 if kind > s.BFLOAT else 10)


@compiled
def _short_float_bits(value, fraction_bits):
    if value != value:
        return 0x7FFF
    lowest, infinity = 2 - (1 << (14 - fraction_bits)), 0x8000 - (1 << fraction_bits)
    size = min(abs(value), 1e39)
    exponent = max(math.frexp(size)[1] - 1, lowest) if size else lowest
    fraction = int(np.rint(math.ldexp(size, fraction_bits - exponent)))
    bits = min(((exponent - lowest) << fraction_bits) + fraction, infinity)
    return bits | (0x8000 if math.copysign(1.0, value) < 0 else 0)


@inlined
def _holds(outcomes, x, y):
    outcome = s.LESS if x < y else s.EQUAL if x == y else s.GREATER if x > y else s.UNORDERED
    return np.int64(outcomes & outcome != 0)


@inlined
def integer_result(action, kind, detail, a, b, c):
    if action == s.MOVE:
        return a
    if action == s.SELECT:
        return a if c & 1 else b
    if action == s.ADD:
        return a + b
    if action == s.AND:
        return a & b
    x, y = as_integer(a, kind), as_integer(b, kind)
    order = SIGN if kind < s.SIGNED else 0  # makes unsigned numbers compare as signed ones
    if action == s.COMPARE:
        return _holds(detail, x ^ order, y ^ order)
    return _rare_integer_result(action, kind, detail, x, y, b & 0xFFFFFFFF, c, order)


@compiled
def _rare_integer_result(action, kind, detail, x, y, shift, c, order):
    if action == s.OR:
        return x | y
    if action == s.XOR:
        return x ^ y
    if action == s.SUB:
        return x - y
    if action == s.MUL:
        return x * y
    if action == s.SHL:
        return x << shift if shift < 64 else 0
    if action == s.SHR:
        if order:
            return np.int64(np.uint64(x) >> np.uint64(shift)) if shift < 64 else 0
        return x >> min(shift, 63)
    if action == s.CONVERT:
        return float_bits(np.float64(x), detail) if detail > s.FLOAT else as_integer(x, detail)
    if action == s.MIN or action == s.MAX:
        return x if (x ^ order < y ^ order) == (action == s.MIN) else y
    if action == s.DIV or action == s.REM:
        quotient = abs(x) // max(abs(y), 1) * (1 if (x < 0) == (y < 0) else -1)
        return quotient if action == s.DIV else x - quotient * y
    if action == s.ABS or action == s.NEG:
        return abs(x) if action == s.ABS else -x
    result = 0
    if action == s.POPC:
        for place in range(kind & s.BITS):
            result += x >> place & 1
        return result
    for place in range(4):  # PERMUTE
        choice = c >> 4 * place
        byte = (y << 32 | x) >> 8 * (choice & 7) & 0xFF
        result |= (0xFF * (byte >> 7) if choice & 8 else byte) << 8 * place
    return result


@inlined
def float_result(action, kind, detail, a, b, c):
    x, y = as_float(a, kind), as_float(b, kind)
    if action == s.FMA:
        return float_bits(x * y + as_float(c, kind), kind)
    if action == s.ADD:
        return float_bits(x + y, kind)
    if action == s.MUL:
        return float_bits(x * y, kind)
    if action == s.COMPARE:
        return _holds(detail, x, y)
    if action == s.CONVERT:
        if detail > s.FLOAT:
            return float_bits(x, detail)
        limit = 2.0 ** min(62, (detail & s.BITS) - (detail >= s.SIGNED))
        return int(min(max(x, -limit if detail >= s.SIGNED else 0), limit - 1)) if x == x else 0
    return float_bits(_rare_float_result(action, detail, x, y), kind)


@compiled
def _rare_float_result(action, keeps_nan, x, y):
    if action == s.SUB:
        return x - y
    if action == s.MIN or action == s.MAX:
        if x != x or y != y:
            return np.nan if keeps_nan else y if x != x else x
        return min(x, y) if action == s.MIN else max(x, y)
    if action == s.ABS:
        return abs(x)
    if action == s.NEG:
        return -x
    if action == s.DIV:
        return x / y
    if action == s.SQRT:
        return np.sqrt(x)
    if action == s.EX2:
        return np.exp2(x)
    if action == s.LG2:
        return np.log2(x)
    if action == s.COPYSIGN:
        return math.copysign(y, x)
    if action == s.FLOOR:
        return np.floor(x)
    if action == s.CEIL:
        return np.ceil(x)
    return np.trunc(x) if action == s.TRUNC else np.rint(x)


@inlined
def _integers(action, kind, detail, out, a, b, c):
    for thread in range(len(out)):
        out[thread] = integer_result(action, kind, detail, a[thread], b[thread], c[thread])


@inlined
def _floats(action, kind, detail, out, a, b, c):
    for thread in range(len(out)):
        out[thread] = float_result(action, kind, detail, a[thread], b[thread], c[thread])


@compiled
def compute(action, kind, detail, out, a, b, c):
    """The commonest steps are spelled out, so that each is compiled as a vector loop."""
    if action == s.MOVE:
        _integers(s.MOVE, 64, 0, out, a, b, c)
    elif action == s.SELECT:
        _integers(s.SELECT, 64, 0, out, a, b, c)
    elif action == s.AND:
        _integers(s.AND, 64, 0, out, a, b, c)
    elif kind < s.FLOAT and action == s.ADD:
        _integers(s.ADD, 64, 0, out, a, b, c)
    elif kind < s.FLOAT and action == s.COMPARE:
        _integers(s.COMPARE, kind, detail, out, a, b, c)
    elif kind < s.FLOAT:
        _integers(action, kind, detail, out, a, b, c)
    elif kind == s.F32 and action == s.FMA:
        _floats(s.FMA, s.F32, 0, out, a, b, c)
    elif kind == s.F32 and action == s.ADD:
        _floats(s.ADD, s.F32, 0, out, a, b, c)
    elif kind == s.F32 and action == s.MUL:
        _floats(s.MUL, s.F32, 0, out, a, b, c)
    elif kind == s.F32 and action == s.COMPARE:
        _floats(s.COMPARE, s.F32, detail, out, a, b, c)
    else:
        _floats(action, kind, detail, out, a, b, c)
