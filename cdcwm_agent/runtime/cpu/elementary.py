"""What kernels are made of: functions that a loop can vectorise, as it cannot libm's."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy import float32, int32, uint32
from numpy.typing import NDArray

from cdcwm_agent.runtime.cpu.cache import compiled

Floats = NDArray[float32]

ZERO, ONE, TWO = float32(0), float32(1), float32(2)  # Python's floats would make the arithmetic float64
LOG_2 = float32(np.log(2))
FURTHEST_POWER = float32(87)  # of 2. Further out, products become subnormal and slow.


def _vectorise_freely(typing_context: Any) -> Any:
    """Tells LLVM that the calling kernel writes to no array that overlaps another, and may use all of AVX-512."""

    def mark(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        for argument in builder.function.args[1:]:  # the first is for the result
            if argument.type == ir.FloatType().as_pointer():
                argument.add_attribute("noalias")
        return context.get_dummy_value()

    return numba.void(), mark


vectorise_freely: Any = intrinsic(_vectorise_freely)


@compiled
def empty(rows: int, columns: int) -> Floats:
    """It starts on a cache line, as torch's memory does. MKL's rounding may depend on that, and so would resuming."""
    room = np.empty(rows * columns + 16, float32)
    first = -np.intp(room.ctypes.data) % 64 // 4
    return room[first : first + rows * columns].reshape(rows, columns)


@compiled
def exp(x: float32) -> float32:
    """2ⁿ times a polynomial that was fitted to 2ʳ, for |r| ≤ ½."""
    power = min(max(x / LOG_2, -FURTHEST_POWER), FURTHEST_POWER)
    n = np.rint(power)
    r = power - n
    series = float32(0.05550893) + r * (float32(0.009671698) + r * float32(0.001321867))
    series = ONE + r * (float32(0.69314686) + r * (float32(0.24022238) + r * series))
    return series * int32((int32(n) + 127) << 23).view(float32)


@compiled
def tanh(x: float32) -> float32:
    return TWO / (ONE + exp(-TWO * x)) - ONE


@compiled
def log(x: float32) -> float32:
    """For x = 2ⁿ·m with m near 1, n·log 2 + 2·artanh((m − 1) / (m + 1))."""
    bits = float32(x).view(int32)
    n = int32(int32(bits - 0x3F3504F3) >> 23)  # the bits of √½
    m = int32(bits - (n << 23)).view(float32)
    s = (m - ONE) / (m + ONE)
    series = TWO + s * s * (float32(2 / 3) + s * s * (float32(2 / 5) + s * s * float32(2 / 7)))
    return float32(n) * LOG_2 + s * series


@compiled
def uniform(seed: int, position: int) -> float32:
    """A number in (0, 1) from MurmurHash3's mixer, so that a backward pass can draw it again."""
    bits = uint32(uint32(seed) + uint32(position) * uint32(0x9E3779B9))
    bits = uint32(uint32(bits ^ (bits >> uint32(16))) * uint32(0x85EBCA6B))
    bits = uint32(uint32(bits ^ (bits >> uint32(13))) * uint32(0xC2B2AE35))
    return (float32(int32(bits >> uint32(9))) + float32(0.5)) * float32(2**-23)
