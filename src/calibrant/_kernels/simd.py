"""Functions of numbers and of lanes, written so that they vectorise.

Numba cannot load 16-bit floats, so kernels get their bits: float16 as int16, and bfloat16 as uint16.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from calibrant._base.types import Array
from calibrant._kernels.jit import kernel, step
from calibrant._kernels.lanes import LANES, Lanes, as_lanes, call, element, intrinsic, load, smaller, store, where
from calibrant._kernels.numba_internals import reads_float16

_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))

READS_FLOAT16 = reads_float16()


def _shaped_as(model: Any, dtype: Any) -> Any:
    return Lanes(dtype) if isinstance(model, Lanes) else dtype


def _reinterpret(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@intrinsic
def to_bits(_: Any, value: Any) -> Any:
    """A float's bits as a signed integer."""
    return _shaped_as(value, types.Integer.from_bitwidth(element(value).bitwidth))(value), _reinterpret


@intrinsic
def from_bits(_: Any, bits: Any) -> Any:
    """The inverse of `to_bits`."""
    return _shaped_as(bits, types.float32 if element(bits).bitwidth == 32 else types.float64)(bits), _reinterpret


@intrinsic
def like(_: Any, value: Any, model: Any) -> Any:
    """`value` in the type of `model`. Numba would otherwise widen mixed arithmetic to 64 bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], signature.args[0], signature.return_type)

    return model(value, model), generate


def _exp_polynomial(degree: int) -> list[float]:
    """Coefficients of exp on +-ln(2)/2, highest first, with exp(0) exactly 1."""
    if degree > 6:
        return [1 / math.factorial(power) for power in range(degree, -1, -1)]
    nodes = math.log(2) / 2 * np.cos(np.pi * (np.arange(64) + 0.5) / 64)
    return [*np.polyfit(nodes, np.expm1(nodes) / nodes, degree - 1), 1.0]


@intrinsic
def exp_below_zero(_: Any, value: Any) -> Any:
    """exp(x) for x <= 0, within 3e-7 (float32) or 3e-15 (float64) where it matters to a sum.

    Underflow and -inf give exactly 0, and NaN stays NaN. Unlike libm's exp, it vectorises.
    """
    mantissa, bias, degree = (23, 127, 5) if element(value).bitwidth == 32 else (52, 1023, 12)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (x,) = arguments
        real = x.type
        whole = context.get_value_type(_shaped_as(value, types.Integer.from_bitwidth(element(value).bitwidth)))
        floor = real(-bias * math.log(2))  # Here the exponent field below becomes 0.
        x = builder.select(builder.fcmp_ordered(">", floor, x), floor, x)
        # Adding 1.5 * 2^mantissa rounds to a whole power of two, and leaves it in the low bits.
        rounder = 1.5 * 2.0**mantissa + bias
        rounded = call(builder, "fmuladd", x, real(math.log2(math.e)), real(rounder))
        power = builder.fsub(rounded, real(rounder), flags=["nsz"])  # Its own flag keeps reassoc off it.
        remainder = call(builder, "fmuladd", power, real(-math.log(2)), x)
        first, *others = _exp_polynomial(degree)
        series = real(first)
        for coefficient in others:
            series = call(builder, "fmuladd", series, remainder, real(coefficient))
        scale = builder.bitcast(builder.shl(builder.bitcast(rounded, whole), whole(mantissa)), real)
        return builder.fmul(series, scale)

    return value(value), generate


@step
def logistic(logits: Any) -> Any:
    small = exp_below_zero(smaller(logits, 0 - logits))
    return where(logits < 0, small, 1) / (1 + small)


@step
def log(x: Any) -> Any:
    """Of float64 lanes that are finite and not negative, within 3e-16 relative."""
    is_tiny = x < 2.0**-1000  # Subnormals have no exponent to read.
    bits = to_bits(where(is_tiny, x * 2.0**100, x))
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    near_one = from_bits(bits - (exponent << 52))
    s = (near_one - 1) / (near_one + 1)
    square, series = s * s, as_lanes(2 / 19, x)
    for power in range(17, 0, -2):
        series = series * square + 2 / power
    doublings = as_lanes(as_lanes(exponent, np.int32), x) - where(is_tiny, as_lanes(100, x), 0)
    return where(x == 0, -np.inf, doublings * math.log(2) + s * series)


@step
def log_one_plus(x: Any) -> Any:
    """Keeps what rounding 1 + x loses."""
    rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) / rounded


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, as one instruction where the processor has it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = ["reassoc", "contract"]
        return builder.fadd(builder.fmul(*arguments[:2], flags=flags), arguments[2], flags=flags)

    return a(a, a, a), generate


@intrinsic
def add_powers(_: Any, table: Any, index: Any, scale: Any, value: Any) -> Any:
    """Add (scale, scale * value, scale * value^2, 1) to `table[index : index + 4]` in one instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, offset, scale, value = arguments
        double, lane = ir.DoubleType(), ir.IntType(32)
        vector = ir.VectorType(double, 4)

        def spread(scalar: Any, lanes: list[int]) -> Any:
            """The scalar in the lanes marked 0, and 1.0 in those marked 4."""
            first = builder.insert_element(vector(ir.Undefined), scalar, lane(0))
            return builder.shuffle_vector(first, vector([1.0] * 4), ir.VectorType(lane, 4)(lanes))

        powers = builder.fmul(spread(value, [4, 0, 0, 4]), spread(value, [4, 4, 0, 4]))
        terms = builder.fmul(powers, spread(scale, [0, 0, 0, 4]))
        data = context.make_array(signature.args[0])(context, builder, array).data
        cell = builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())
        builder.store(builder.fadd(builder.load(cell, align=8, typ=vector), terms), cell, align=8)

    return types.void(table, types.int64, types.float64, types.float64), generate


@intrinsic
def widened(_: Any, lanes: Any) -> Any:
    """Lanes of 16-bit floats as float32; others as they are."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (bits,), single, whole = arguments, ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
        if lanes.dtype == types.int16:
            return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), LANES)), single)
        if lanes.dtype == types.uint16:
            return builder.bitcast(builder.shl(builder.zext(bits, whole), whole(16)), single)
        return bits

    return (Lanes(types.float32) if lanes.dtype.bitwidth == 16 else lanes)(lanes), generate


@kernel
def widen(bits: Array, out: Array) -> None:
    for i in range(0, bits.size, LANES):
        store(out, (i,), bits.size - i, widened(load(bits, (i,), bits.size - i)))
