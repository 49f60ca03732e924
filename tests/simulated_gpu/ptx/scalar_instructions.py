"""The PTX instructions that touch only a thread's own registers, as steps."""

from tests.simulated_gpu.ptx import steps as s

PLAIN = "add sub mul div rem min max abs neg and or xor shl shr popc fma sqrt ex2 lg2 copysign"
ACTIONS = {name: getattr(s, name.upper()) for name in PLAIN.split()}
OUTCOMES = {"lt": s.LESS, "eq": s.EQUAL, "gt": s.GREATER, "ne": s.LESS | s.GREATER}
OUTCOMES |= {"le": s.LESS | s.EQUAL, "ge": s.GREATER | s.EQUAL}
OUTCOMES |= {f"{name}u": outcomes | s.UNORDERED for name, outcomes in OUTCOMES.items()}
OUTCOMES |= {"nan": s.UNORDERED, "num": s.LESS | s.EQUAL | s.GREATER}
OUTCOMES |= {"lo": s.LESS, "ls": OUTCOMES["le"], "hi": s.GREATER, "hs": OUTCOMES["ge"]}
ROUNDINGS = {"rmi": s.FLOOR, "rpi": s.CEIL, "rzi": s.TRUNC, "rni": s.RINT}
ONE = {"f32": "0f3F800000", "f64": "0d3FF0000000000000"}


def _plain(code, name, suffixes, out, *operands):
    kind, keeps_nan = suffixes[-1], "NaN" in suffixes
    if kind.endswith("x2"):
        halves = zip(*map(code.halves, operands), strict=True)
        parts = [code.emit(ACTIONS[name], kind[:-2], None, *h, detail=keeps_nan) for h in halves]
        code.pack(out, parts, 16)
    else:
        code.emit(ACTIONS[name], kind, out, *operands, detail=keeps_nan)


def _multiply(code, name, suffixes, out, a, b, addend=None):
    """A product of integers is kept whole, so .lo and .wide are the same."""
    if "hi" in suffixes:
        bits = {"16": 16, "32": 32}[suffixes[-1][1:]]
        product = code.emit(s.MUL, suffixes[-1], None, a, b)
        code.emit(s.SHR, "b64", out if addend is None else "product", product, bits)
    else:
        _plain(code, "mul", suffixes, out if addend is None else "product", a, b)
    if addend is not None:
        code.emit(s.ADD, suffixes[-1], out, "product", addend)


def _reciprocal(code, name, suffixes, out, value):
    if name == "rsqrt":
        value = code.emit(s.SQRT, suffixes[-1], None, value)
    code.emit(s.DIV, suffixes[-1], out, ONE[suffixes[-1]], value)


def _move(code, name, suffixes, out, value):
    if isinstance(value, list):
        code.pack(out, value, int(suffixes[-1][1:]) // len(value))
    elif isinstance(out, list):
        for place, part in enumerate(out):
            code.emit(s.SHR, "b64", part, value, int(suffixes[-1][1:]) // len(out) * place)
    else:
        code.emit(s.MOVE, "b64", out, value)


def _convert(code, name, suffixes, out, value, low=None):
    *modes, kind, source = suffixes
    for mode in set(modes) & set(ROUNDINGS):
        value = code.emit(ROUNDINGS[mode], source, None, value)
    if kind == "tf32":
        code.emit(s.AND, "b32", out, code.emit(s.ADD, "b32", None, value, 0x1000), ~0x1FFF)
    elif kind.endswith("x2"):
        code.pack(out, [code.convert(kind[:-2], None, half, source) for half in (low, value)], 16)
    else:
        code.convert(kind, out, value, source)


def _compare(code, name, suffixes, out, a, b):
    comparison, kind = (suffix for suffix in suffixes if suffix != "ftz")
    code.emit(s.COMPARE, kind, out, a, b, detail=OUTCOMES[comparison])


def _extract_bits(code, name, suffixes, out, value, start, length):
    spare = 64 - int(length)
    top = code.emit(s.SHL, suffixes[-1], None, value, spare - int(start))
    code.emit(s.SHR, f"{suffixes[-1][0]}64", out, top, spare)


def _insert_bits(code, name, suffixes, out, field, value, start, length):
    mask = (2 ** int(length) - 1) << int(start)
    field = code.emit(s.AND, "b64", None, code.emit(s.SHL, "b64", None, field, start), str(mask))
    code.emit(s.OR, "b64", out, field, code.emit(s.AND, "b64", None, value, str(~mask)))


def _funnel_shift(code, name, suffixes, out, low, high, shift):
    shift = code.emit(s.AND, "b32", None, shift, {"wrap": 31}[suffixes[1]])
    if suffixes[0] == "l":
        shift = code.emit(s.SUB, "b32", None, 32, shift)
    code.emit(s.SHR, "b64", out, code.pack(None, [low, high], 32), shift)


def _branch(code, name, suffixes, label):
    code.jumps.append((len(code.steps), label))
    code.emit(s.BRANCH, "b32", None)


BY_NAME = dict.fromkeys(ACTIONS, _plain) | {
    "mul": _multiply,
    "mad": _multiply,
    "rcp": _reciprocal,
    "rsqrt": _reciprocal,
    "mov": _move,
    "cvta": _move,
    "cvt": _convert,
    "setp": _compare,
    "bfe": _extract_bits,
    "bfi": _insert_bits,
    "shf": _funnel_shift,
    "bra": _branch,
    "not": lambda code, name, suffixes, out, value: code.emit(s.XOR, "b64", out, value, -1),
    "selp": lambda code, name, suffixes, *operands: code.emit(s.SELECT, "b64", *operands),
    "prmt": lambda code, name, suffixes, *operands: code.emit(s.PERMUTE, "b32", *operands),
    "ret": lambda code, name, suffixes: code.emit(s.RETURN, "b32", None),
}
