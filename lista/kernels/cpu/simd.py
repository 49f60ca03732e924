"""A vector type for numba, as wide as this processor's registers.

LLVM's own vectoriser does badly on short loops and gives up on argmax, so the kernels spell
their vectors out. The operations are portable LLVM IR. Every row that a kernel touches is
`padded` to whole vectors. Bounds are checked only under NUMBA_BOUNDSCHECK=1, as numba's are.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.core.cgutils import intp_t, voidptr_t
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_features = config.CPU_FEATURES  # type: ignore[attr-defined]
FEATURES = set((codegen.get_host_cpu_features() if _features is None else _features).split(","))
VECTOR_BYTES = 64 if "+avx512f" in FEATURES else 32 if "+avx" in FEATURES else 16
REGISTERS = 32 if FEATURES & {"+avx512f", "+neon"} else 16
# Linux grants the matrix unit only to a process that asks for it.
AMX = {"+avx512bf16", "+amx-bf16", "+amx-tile"} <= FEATURES and torch.cpu._init_amx()
# AMD's vector units multiply bfloat16 twice as fast as float32. Intel's gain nothing.
FAST_BFLOAT16 = AMX or {"+avx512bf16", "+sse4a"} <= FEATURES
LANES32 = VECTOR_BYTES // 4
LANES64 = VECTOR_BYTES // 8

_INT32 = ir.IntType(32)


class Vector(types.Type):
    """One register of float32, float64, or uint32 that each hold two bfloat16."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def emit_splat(builder: Any, value: Any, lanes: int) -> Any:
    """IR for a vector with `value` in every lane."""
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, value, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, lanes), None))


def emit_call(builder: Any, name: str, *args: Any) -> Any:
    """IR for an element-wise LLVM intrinsic."""
    vector = args[0].type
    suffix = f"v{vector.count}f{32 if vector.element == ir.FloatType() else 64}"
    signature = ir.FunctionType(vector, [vector] * len(args))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, args)


def emit_address(context: Any, builder: Any, kinds: Any, array: Any, index: Any, *size: Any) -> Any:
    """IR for the address of `array[index]`, given the numba types of both.

    `size` is that of the block to be used from there on, along the last axes.
    """
    array_type, index_type = kinds
    if isinstance(index_type, types.BaseTuple):
        parts = zip(cgutils.unpack_tuple(builder, index), index_type, strict=True)
        indices = [context.cast(builder, part, kind, types.intp) for part, kind in parts]
    else:
        indices = [context.cast(builder, index, index_type, types.intp)]
    view = context.make_array(array_type)(context, builder, array)
    if checked := context.enable_boundscheck:
        shape = cgutils.unpack_tuple(builder, view.shape)
        for start, count, length in zip(indices[::-1], size[::-1], shape[::-1], strict=False):
            last = builder.add(start, builder.sub(count, count.type(1)))
            cgutils.do_boundscheck(context, builder, last, length)
    return cgutils.get_item_pointer(context, builder, array_type, view, indices, False, checked)


def _widen(context: Any, builder: Any, vector: Vector, kinds: Any, values: Any) -> list[Any]:
    return [
        value
        if isinstance(kind, Vector)
        else emit_splat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _vector_among(*kinds: Any) -> Any:
    vectors = {kind for kind in kinds if isinstance(kind, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _vector_among(*signature.args)
        return emit(builder, *_widen(context, builder, vector, signature.args, args))

    return lower


def _emit_max(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_min(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _define_operator(function: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda context: lambda a, b: _vector_among(a, b))
    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *kinds)(_lowering(emit))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        address = emit_address(context, builder, signature.args, *args, intp_t(vector.count))
        return builder.load(builder.bitcast(address, vector.as_pointer()), align=1)

    return Vector(array.dtype)(array, index), lower


@intrinsic
def load_doubles(typing: Any, array: Any, index: Any) -> Any:
    """As `load`, but a float64 vector from either type."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = emit_address(context, builder, signature.args, *args, intp_t(LANES64))
        stored = ir.VectorType(context.get_value_type(array.dtype), LANES64)
        value = builder.load(builder.bitcast(address, stored.as_pointer()), align=1)
        return builder.fpext(value, context.get_value_type(signature.return_type))

    return Vector(types.float64)(array, index), lower


@intrinsic
def load_part(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """As `load`, but reading at most `count` entries; the other lanes are zero."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        lanes = intp_t(vector.count)
        size = builder.select(builder.icmp_signed("<", args[2], lanes), args[2], lanes)
        address = emit_address(context, builder, signature.args[:2], *args[:2], size)
        numbers = ir.Constant(ir.VectorType(_INT32, vector.count), list(range(vector.count)))
        limit = emit_splat(builder, builder.trunc(args[2], _INT32), vector.count)
        address, wanted = (
            builder.bitcast(address, vector.as_pointer()),
            builder.icmp_signed("<", numbers, limit),
        )
        operands = [address, _INT32(1), wanted, ir.Constant(vector, None)]
        kind = ir.FunctionType(vector, [operand.type for operand in operands])
        name = f"llvm.masked.load.v{vector.count}f{array.dtype.bitwidth}.p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)

    return Vector(array.dtype)(array, index, types.int64), lower


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector from `array[index]` on, converting it to the array's type."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = emit_address(context, builder, signature.args[:2], *args[:2], intp_t(value.lanes))
        vector = ir.VectorType(context.get_value_type(array.dtype), value.lanes)
        narrower = array.dtype.bitwidth < value.dtype.bitwidth
        converted = (builder.fptrunc if narrower else builder.fpext)(args[2], vector)
        builder.store(converted, builder.bitcast(address, vector.as_pointer()), align=1)

    return types.void(array, index, value), lower


def _to_bfloat16(order: list[int]) -> Any:
    """An intrinsic that rounds the lanes of two float32 vectors into one, in this order."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # llvmlite has no bfloat type. LLVM still reads this older form of the instruction.
        kind = ir.FunctionType(ir.VectorType(ir.IntType(16), len(order)), [args[0].type] * 2)
        name = "llvm.x86.avx512bf16.cvtne2ps2bf16.512"
        both = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args[::-1])
        both = builder.shuffle_vector(both, both, ir.VectorType(_INT32, len(order))(order))
        return builder.bitcast(both, context.get_value_type(signature.return_type))

    return intrinsic(lambda typing, a, b: (Vector(types.uint32)(a, b), lower))


narrow = _to_bfloat16(list(range(2 * LANES32)))
pair_up = _to_bfloat16([lane + side for lane in range(LANES32) for side in (0, LANES32)])


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring `array[index]` into the L2 cache. It is safe beyond the array's end."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view, place = (
            context.make_array(array)(context, builder, args[0]),
            cgutils.unpack_tuple(builder, args[1]),
        )
        address = builder.bitcast(
            cgutils.get_item_pointer(context, builder, array, view, place), voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [voidptr_t, *[_INT32] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(_INT32, (0, 2, 1))])  # to read, into L2, data

    return types.void(array, types.UniTuple(types.intp, 2)), lower


@intrinsic
def splat(typing: Any, array: Any, value: Any) -> Any:
    """A vector of the array's type with `value` in every lane."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _widen(context, builder, signature.return_type, signature.args[1:], args[1:])[0]

    return Vector(array.dtype)(array, value), lower


@intrinsic
def lane_numbers(typing: Any, array: Any) -> Any:
    """The vector 0, 1, 2, ... of the array's type."""
    vector = Vector(array.dtype)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), [float(i) for i in range(vector.lanes)])

    return vector(array), lower


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    emit = _lowering(lambda builder, *args: emit_call(builder, "fmuladd", *args))
    return _vector_among(a, b, c)(a, b, c), emit


@intrinsic
def absolute(typing: Any, a: Any) -> Any:
    return a(a), _lowering(lambda builder, value: emit_call(builder, "fabs", value))


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """The larger in each lane; `b` where either is NaN."""
    return _vector_among(a, b)(a, b), _lowering(_emit_max)


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    """The smaller in each lane; `b` where either is NaN."""
    return _vector_among(a, b)(a, b), _lowering(_emit_min)


@intrinsic
def where_greater(typing: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes where a > b, and `no` elsewhere."""

    def emit(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), yes, no)

    return _vector_among(a, b, yes, no)(a, b, yes, no), _lowering(emit)


@intrinsic
def greater_bits(typing: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i says that a > b in lane i."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(a.type.count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), _lowering(emit)


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)


def _reduction(emit: Callable[..., Any]) -> Any:
    def fold(builder: Any, value: Any) -> Any:
        lanes = value.type.count
        for shift in range(lanes.bit_length() - 1, 0, -1):
            partners = [lane ^ (1 << (shift - 1)) for lane in range(lanes)]
            order = ir.Constant(ir.VectorType(_INT32, lanes), partners)
            value = emit(builder, value, builder.shuffle_vector(value, value, order))
        return builder.extract_element(value, _INT32(0))

    return intrinsic(lambda typing, a: (a.dtype(a), _lowering(fold)))


lane_sum = _reduction(ir.IRBuilder.fadd)
lane_max = _reduction(_emit_max)
lane_min = _reduction(_emit_min)
