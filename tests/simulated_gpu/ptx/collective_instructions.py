"""The PTX instructions through which threads meet (memory, barriers and warps), as steps."""

import itertools

from tests.simulated_gpu.ptx import steps as s
from tests.simulated_gpu.ptx.assembler import TYPES
from tests.simulated_gpu.ptx.scalar_instructions import ACTIONS


def _load_or_store(code, name, suffixes, first, second, cache_policy=None):
    (base, offset), values = (second, first) if name == "ld" else (first, second)
    values, kind = values if isinstance(values, list) else [values], suffixes[-1]
    if "param" in suffixes:
        code.convert(kind.replace("f", "b"), first, f"param_{base.rsplit('_', 1)[1]}", "b64")
        return
    if "acquire" in suffixes:  # how Triton writes an atomic addition of zero
        _atomic(code, name, [*suffixes[:-1], "add", kind], first, second, 0)
        return
    size, shared = (TYPES[kind] & s.BITS) // 8, "shared" in suffixes
    if base in values[:-1]:
        base = code.emit(s.MOVE, "b64", None, base)
    for place, value in enumerate(values):
        alignment, where = size * (1 if place else len(values)), offset + size * place
        if name == "st":
            code.emit(s.STORE, kind, None, base, value, where, alignment, shared)
            continue
        code.emit(s.LOAD, kind, value, base, 0, where, alignment, shared)
        if kind[0] == "s":
            code.convert("s64", value, value, kind)


def _atomic(code, name, suffixes, out, address, value):
    (action,) = (a for word, a in (ACTIONS | {"exch": s.MOVE}).items() if word in suffixes)
    (base, offset), shared = address, "shared" in suffixes
    code.emit(s.ATOMIC, suffixes[-1], out, base, value, offset, action, shared)


def _copy_async(code, name, suffixes, target=None, source=None, size=None, filled=None):
    """Done at once, so a missing wait goes unseen; a missing barrier does not."""
    if source is None:
        return
    guard = code.guard
    for start in range(0, int(size, 0), 4):
        inside = code.emit(s.COMPARE, "u32", None, start, filled or size, detail=s.LESS)
        word, alignment = code.emit(s.MOVE, "b32", None, 0), 4 if start else int(size, 0)
        code.guard = code.register(inside)
        code.emit(s.LOAD, "b32", word, source[0], 0, source[1] + start, alignment)
        code.guard = guard
        code.emit(s.STORE, "b32", None, target[0], word, target[1] + start, alignment, True)


def _barrier(code, name, suffixes, *operands):
    code.emit(s.WARP_BARRIER if "warp" in suffixes else s.BARRIER, "b32", None)


def _shuffle(code, name, suffixes, out, value, lane, clamp, members):
    if suffixes[1] == "bfly":
        lane = code.lane ^ int(lane, 0)
    elif suffixes[1] == "up":
        lane = code.lane - int(lane, 0) * (code.lane >= int(lane, 0))
    elif suffixes[1] != "idx":
        raise KeyError(suffixes[1])
    code.shuffle(out, value, lane)


def _reduce_warp(code, name, suffixes, out, value, members):
    for distance in 16, 8, 4, 2, 1:
        other = code.shuffle(None, value, code.lane ^ distance)
        value = code.emit(ACTIONS[suffixes[1]], suffixes[-1], None, value, other)
    code.emit(s.MOVE, "b32", out, value)


def _matrix_access(code, name, suffixes, first, second):
    """Lane 8k + r holds the address of row r of the kth matrix, of 8 by 8 halves."""
    (base, offset), values = (second, first) if name == "ldmatrix" else (first, second)
    group, member = divmod(code.lane, 4)
    if "trans" in suffixes:
        kind, cells = "b16", [(2 * member + half, 2 * group) for half in (0, 1)]
    else:
        kind, cells = "b32", [(group, 4 * member)]
    base = code.emit(s.MOVE, "b32", None, base)
    for matrix, value in enumerate(values if isinstance(values, list) else [values]):
        rows = [(code.shuffle(None, base, 8 * matrix + row), column) for row, column in cells]
        addresses = [code.emit(s.ADD, "b32", None, *pair) for pair in rows]
        if name == "ldmatrix":
            parts = [code.emit(s.LOAD, kind, None, at, 0, offset, 2, True) for at in addresses]
            code.pack(value, parts, 32 // len(parts))
        else:
            for at, part in zip(addresses, code.halves(value), strict=False):
                code.emit(s.STORE, kind, None, at, part, offset, 2, True)


def _matrix_product(code, name, suffixes, outs, left, right, sums):
    """m16n8: lane 4g + m gets rows g and g + 8, and columns 2m and 2m + 1."""
    kind, (group, member) = {"f32": suffixes[-2]}[suffixes[-1]], divmod(code.lane, 4)
    sums = [code.emit(s.MOVE, "b32", None, value) for value in sums]

    def fetch(register, lanes):
        word = code.shuffle(None, register, lanes)
        if kind == "tf32":
            return [code.emit(s.AND, "b32", None, word, ~0x1FFF)]
        return [code.convert("f32", None, half, kind) for half in code.halves(word)]

    for part, holder in itertools.product(range(len(right)), range(4)):
        rows = [fetch(left[2 * part + lower], 4 * group + holder) for lower in (0, 1)]
        columns = [fetch(right[part], 4 * (2 * member + odd) + holder) for odd in (0, 1)]
        for total, (row, column) in zip(sums, itertools.product(rows, columns), strict=True):
            for a, b in zip(row, column, strict=True):
                code.emit(s.FMA, "f32", total, a, b, total)
    for out, total in zip(outs, sums, strict=True):
        code.emit(s.MOVE, "b32", out, total)


BY_NAME = {
    "ld": _load_or_store,
    "st": _load_or_store,
    "atom": _atomic,
    "cp": _copy_async,
    "bar": _barrier,
    "barrier": _barrier,
    "shfl": _shuffle,
    "redux": _reduce_warp,
    "ldmatrix": _matrix_access,
    "stmatrix": _matrix_access,
    "mma": _matrix_product,
}
