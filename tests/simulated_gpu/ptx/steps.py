"""The small steps into which PTX is decoded. A register holds 64 bits for each thread."""

from hashlib import sha256
from pathlib import Path
from unittest.mock import patch

import numba
import numpy as np

# A step's `action`.
(MOVE, SELECT, ADD, SUB, MUL, DIV, MIN, MAX, ABS, NEG, COMPARE, CONVERT) = range(12)
(AND, OR, XOR, SHL, SHR, REM, PERMUTE, POPC) = range(12, 20)  # for integers
(FMA, SQRT, EX2, LG2, COPYSIGN, FLOOR, CEIL, TRUNC, RINT) = range(20, 29)  # for floats
(SHUFFLE, LOAD, STORE, ATOMIC, BARRIER, WARP_BARRIER, BRANCH, RETURN) = range(29, 37)

# A type is its family plus its bits.
UNSIGNED, SIGNED, FLOAT, BFLOAT = 0, 128, 256, 384
BITS = 127
F32, F64 = FLOAT + 32, FLOAT + 64

# COMPARE's `detail` is the set of outcomes for which it holds.
LESS, EQUAL, GREATER, UNORDERED = 1, 2, 4, 8

ALWAYS = 0  # as a guard; register 0 holds 1

FIELDS = "action", "type", "guard", "out", "a", "b", "c", "detail", "shared", "line"
STEP = np.dtype([(name, np.int32) for name in FIELDS])

FAULTS = "", "a race", "an access out of bounds", "a misaligned access", "divergence"
FINE, RACE, OUT_OF_BOUNDS, MISALIGNED, DIVERGENCE = range(5)

FOLDER = Path(__file__).parent
DIGEST = sha256(b"".join(file.read_bytes() for file in sorted(FOLDER.glob("*.py")))).hexdigest()

# Without reference counts, which would cost more than most steps do.
inlined = numba.njit(error_model="numpy", _nrt=False, forceinline=True)


def compiled(function):
    """numba's cache would miss a change to a callee in another file, so key it on them all."""
    with patch.object(numba.config, "CACHE_DIR", str(FOLDER / "__pycache__" / DIGEST[:16])):
        return numba.njit(cache=True, error_model="numpy", _nrt=False)(function)


class KernelFault(BaseException):
    """Not an `Exception`, or the library would step around the kernel and hide it."""
