"""16-bit floats, which Numba cannot load and NumPy converts slowly.

Kernels get them as their bits: float16 as int16, and bfloat16 as uint16.
"""

import platform
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core.codegen import get_host_cpu_features

from calibrant.kernels.jit import Array, kernel
from calibrant.kernels.lanes import LANES, Lanes, intrinsic, load, store

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
READS_FLOAT16 = "+f16c" in _FEATURES or platform.machine().lower() in ("arm64", "aarch64")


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
