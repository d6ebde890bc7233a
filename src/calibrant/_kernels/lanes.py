"""Sixteen numbers as one value inside a kernel, for the loops that LLVM does not vectorise well by itself.

Lanes take Python's arithmetic, comparisons and `&`, `|`, `<<`, `>>`. A plain number beside them stands for all
sixteen. LLVM splits them over the registers that the processor has, which also overlaps long chains of work.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable

from calibrant._kernels.numba_internals import cgutils

LANES = 16
_INDEX = ir.IntType(32)
_ARITHMETIC = {
    (operator.add, operator.iadd): ("fadd", "add"),
    (operator.sub, operator.isub): ("fsub", "sub"),
    (operator.mul,): ("fmul", "mul"),
    (operator.truediv,): ("fdiv", None),
    (operator.and_,): (None, "and_"),
    (operator.or_,): (None, "or_"),
    (operator.lshift,): (None, "shl"),
    (operator.rshift,): (None, "ashr"),
}
_COMPARISONS = {operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">=", operator.eq: "=="}


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], numba_intrinsic(definition))


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


def element(of: Any) -> Any:
    """The type of one number in lanes or an array, or the type that a class such as `np.float64` names."""
    return types.unliteral(getattr(of, "dtype", of))


def _call_as(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _suffix(kind: Any) -> Any:
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def call(builder: Any, name: str, *operands: Any) -> Any:
    """An LLVM intrinsic whose result has its first operand's type."""
    return _call_as(builder, f"llvm.{name}.{_suffix(operands[0].type)}", operands[0].type, *operands)


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(lanes))(lanes))


def _spread(builder: Any, scalar: Any) -> Any:
    vector = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    return _shuffled(builder, builder.insert_element(vector, scalar, _INDEX(0)), [0] * LANES)


def _converted(context: Any, builder: Any, value: Any, source: Any, dtype: Any) -> Any:
    """A number or lanes as lanes of this type."""
    if not isinstance(source, Lanes):
        return _spread(builder, context.cast(builder, value, source, dtype))
    target = context.get_value_type(Lanes(dtype))
    if source.dtype == dtype:
        return value
    if isinstance(source.dtype, types.Float):
        return (builder.fpext if dtype == types.float64 else builder.fptrunc)(value, target)
    is_signed = getattr(source.dtype, "signed", False)
    if isinstance(dtype, types.Float):
        return (builder.sitofp if is_signed else builder.uitofp)(value, target)
    widen = builder.sext if is_signed else builder.zext
    return (widen if target.element.width > value.type.element.width else builder.trunc)(value, target)


@intrinsic
def as_lanes(_: Any, value: Any, model: Any) -> Any:
    """A number, or lanes, as lanes of the element type of `model`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _converted(context, builder, arguments[0], value, element(model))

    return Lanes(element(model))(value, model), generate


def _define(function: Any, emit: Callable[[Any, Any, Any, bool], Any], result: Any = None) -> None:
    """Give lanes a function of two operands, which both take the type of the first that is lanes."""

    def shared(a: Any, b: Any) -> Any:
        return next((each.dtype for each in (a, b) if isinstance(each, Lanes)), None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        dtype = shared(*signature.args)
        a, b = (_converted(context, builder, *given, dtype) for given in zip(arguments, signature.args, strict=True))
        return emit(builder, a, b, isinstance(dtype, types.Float))

    type_callable(function)(lambda _: lambda a, b: shared(a, b) and Lanes(result or shared(a, b)))
    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(generate)


def _arithmetic(real: Any, whole: Any) -> Any:
    # A flag of their own allows fused multiply-adds, and keeps the kernels' reassociation off them.
    return lambda builder, a, b, is_real: (
        getattr(builder, real)(a, b, flags=["contract"]) if is_real else getattr(builder, whole)(a, b)
    )


def _comparison(sign: str) -> Any:
    return lambda builder, a, b, is_real: (builder.fcmp_ordered if is_real else builder.icmp_signed)(sign, a, b)


def _choice(sign: str) -> Any:
    return lambda builder, a, b, is_real: builder.select(_comparison(sign)(builder, a, b, is_real), a, b)


def larger(a: Any, b: Any) -> Any:
    """Lane by lane; `b` where either is NaN."""


def smaller(a: Any, b: Any) -> Any:
    """Lane by lane; `b` where either is NaN."""


for _functions, _names in _ARITHMETIC.items():
    for _function in _functions:
        _define(_function, _arithmetic(*_names))
for _function, _sign in _COMPARISONS.items():
    _define(_function, _comparison(_sign), types.boolean)
_define(larger, _choice(">"))
_define(smaller, _choice("<"))


@intrinsic
def where(_: Any, condition: Any, a: Any, b: Any) -> Any:
    """As in NumPy. At least one of `a` and `b` is lanes."""
    result = a if isinstance(a, Lanes) else b

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choices = (
            _converted(context, builder, *given, result.dtype) for given in zip(arguments[1:], (a, b), strict=True)
        )
        return builder.select(arguments[0], *choices)

    return result(condition, a, b), generate


def _folding(emit: Any) -> Callable[..., Any]:
    def fold(_: Any, lanes: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (vector,) = arguments
            while half := vector.type.count // 2:
                halves = (_shuffled(builder, vector, list(range(first, first + half))) for first in (0, half))
                vector = emit(builder, *halves, isinstance(lanes.dtype, types.Float))
            return builder.extract_element(vector, _INDEX(0))

        return lanes.dtype(lanes), generate

    return intrinsic(fold)


total, largest, smallest = _folding(_arithmetic("fadd", "add")), _folding(_choice(">")), _folding(_choice("<"))


def _leading(builder: Any, count: Any) -> Any:
    count = builder.trunc(call(builder, "smin", count, count.type(LANES)), _INDEX)
    return builder.icmp_signed("<", ir.VectorType(_INDEX, LANES)(list(range(LANES))), _spread(builder, count))


@intrinsic
def leading(_: Any, count: Any) -> Any:
    """True in the first `count` lanes."""
    return Lanes(types.boolean)(types.int64), lambda context, builder, _, arguments: _leading(builder, *arguments)


def _address(context: Any, builder: Any, array: Any, value: Any, index: Any) -> tuple[Any, Any]:
    """A pointer to one element, and the bytes from it to the next along the last axis."""
    struct = context.make_array(array)(context, builder, value)
    pointer = cgutils.get_item_pointer(context, builder, array, struct, cgutils.unpack_tuple(builder, index))
    return pointer, builder.extract_value(struct.strides, array.ndim - 1)


@intrinsic
def load(_: Any, array: Any, index: Any, count: Any) -> Any:
    """The values from the tuple `index` on, along the last axis.

    Lanes past the first `count` hold 0 if the array is C-contiguous, and otherwise no matter what.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, stride = _address(context, builder, array, *arguments[:2])
        vector, count = context.get_value_type(signature.return_type), arguments[2]
        result, whole = cgutils.alloca_once(builder, vector), builder.bitcast(pointer, vector.as_pointer())
        is_packed = builder.icmp_signed("==", stride, stride.type(array.dtype.bitwidth // 8))
        with builder.if_else(cgutils.true_bit if array.layout == "C" else is_packed) as (packed, apart):
            with packed, builder.if_else(builder.icmp_signed(">=", count, count.type(LANES))) as (full, partial):
                with full:
                    builder.store(builder.load(whole, align=1, typ=vector), result)
                with partial:
                    operands = whole, _INDEX(1), _leading(builder, count), vector(None)
                    builder.store(
                        _call_as(builder, f"llvm.masked.load.{_suffix(vector)}.p0", vector, *operands), result
                    )
            with apart:
                lanes, last = vector(None), builder.sub(count, count.type(1))
                for lane in range(LANES * (array.layout != "C")):
                    offset = builder.mul(call(builder, "smin", last, count.type(lane)), stride)
                    value = builder.load(cgutils.pointer_add(builder, pointer, offset), align=1, typ=vector.element)
                    lanes = builder.insert_element(lanes, value, _INDEX(lane))
                builder.store(lanes, result)
        return builder.load(result, typ=vector)

    return Lanes(array.dtype)(array, types.UniTuple(types.int64, array.ndim), types.int64), generate


@intrinsic
def store(_: Any, array: Any, index: Any, count: Any, lanes: Any) -> Any:
    """Write the first `count` lanes into a C-contiguous array, in its type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, count = _converted(context, builder, arguments[3], lanes, array.dtype), arguments[2]
        pointer = builder.bitcast(_address(context, builder, array, *arguments[:2])[0], values.type.as_pointer())
        with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES))) as (full, partial):
            with full:
                builder.store(values, pointer, align=1)
            with partial:
                operands = values, pointer, _INDEX(1), _leading(builder, count)
                _call_as(builder, f"llvm.masked.store.{_suffix(values.type)}.p0", ir.VoidType(), *operands)

    if array.layout == "C":
        return types.void(array, types.UniTuple(types.int64, array.ndim), types.int64, lanes), generate
    return None


def _on_stack(_: Any, size: Any, dtype: Any) -> Any:
    """A work array of a constant size, not cleared, that lasts until its kernel returns."""
    if not isinstance(size, types.IntegerLiteral):
        return None
    result = types.Array(element(dtype), 1, "C")

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        array, item = context.make_array(result)(context, builder), context.get_data_type(result.dtype)
        data, step = cgutils.alloca_once(builder, item, size.literal_value), context.get_abi_sizeof(item)
        data.align = 64
        length, stride = (context.get_constant(types.intp, number) for number in (size.literal_value, step))
        context.populate_array(array, data=data, shape=[length], strides=[stride], itemsize=stride, meminfo=None)
        return array._getvalue()

    return result(size, dtype), generate


on_stack = numba_intrinsic(prefer_literal=True)(_on_stack)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to fetch the memory at an index, which may lie past the array's end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.bitcast(_address(context, builder, array, *arguments)[0], cgutils.voidptr_t)
        _call_as(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INDEX(0), _INDEX(3), _INDEX(1))

    return types.void(array, types.UniTuple(types.int64, array.ndim)), generate
