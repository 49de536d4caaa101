"""Matrix products: torch's for large ones, and a kernel for those so small that calling torch would count."""

import functools
import math
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32

from cdcwm_agent.runtime.cpu.cache import compiled
from cdcwm_agent.runtime.cpu.elementary import ZERO, Floats, empty, vectorise_freely

MOST_OWN_MULTIPLICATIONS = 2**23
LEAST_MULTIPLICATIONS, LEAST_WIDTH = 2**26, 32  # for a product to repay converting it to bfloat16
LEAST_ONEDNN_SIDE = 64  # oneDNN takes longer to start
TILE_ROWS, TILE_COLUMNS = 6, 16  # whose sums fill twelve of AVX2's sixteen registers


@functools.cache
def has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 itself; emulating that is slower than float32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@functools.cache
def prefers_onednn() -> bool:
    """torch multiplies through MKL, which leaves AVX-512 unused on AMD's processors. oneDNN uses it.

    That pays from Zen 5, the first of them with VP2INTERSECT. Zen 4 takes two turns over a 512-bit vector.
    """
    processor = torch.cpu.get_capabilities()
    is_zen_5 = "AMD" in processor.get("cpu_name", "") and processor.get("avx512_vp2intersect", False)
    return is_zen_5 and torch.backends.mkldnn.is_available()


def suits_bfloat16(*sides: int) -> bool:
    """Narrow layers stay float32: those of raw inputs, values and actions."""
    return math.prod(sides) >= LEAST_MULTIPLICATIONS and min(sides) >= LEAST_WIDTH and has_bfloat16()


def is_small(rows: int, depth: int, columns: int) -> bool:
    return rows * depth * max(columns, TILE_COLUMNS) <= MOST_OWN_MULTIPLICATIONS


def product(left: Floats, right: Floats) -> Floats:
    """A new contiguous array."""
    if is_small(len(left), *right.shape):
        return small_product(left, right)
    first, second = torch.from_numpy(left), torch.from_numpy(right)
    if suits_bfloat16(len(left), *right.shape):
        return (first.bfloat16() @ second.bfloat16()).float().numpy()
    if prefers_onednn() and min(len(left), *right.shape) >= LEAST_ONEDNN_SIDE:
        return torch.ops.mkldnn._linear_pointwise.default(first, second.T, None, "none", [], "").numpy()
    return torch.mm(first, second).numpy()


@compiled
def small_product(left: Floats, right: Floats) -> Floats:
    """Either may be transposed. A few columns at a time are copied into a panel, which stays in the nearest cache."""
    vectorise_freely()
    rows, (depth, columns) = len(left), right.shape
    if left.shape[1] != depth:
        raise ValueError("A layer has another number of inputs than it is given.")
    out, panel = empty(rows, columns), empty(depth, TILE_COLUMNS)
    if columns == 1:  # as for a value, where a tile would be nearly all padding
        for row in range(rows):
            total = ZERO
            for inner in range(depth):
                total += left[row, inner] * right[inner, 0]
            out[row, 0] = total
        return out
    if rows == 1:  # as for the gradient of its weights
        out[:] = 0
        for inner in range(depth):
            for column in range(columns):
                out[0, column] += left[0, inner] * right[inner, column]
        return out
    for first in range(0, columns - TILE_COLUMNS + 1, TILE_COLUMNS):
        for inner in range(depth):
            for column in range(TILE_COLUMNS):
                panel[inner, column] = right[inner, np.uintp(first + column)]
        for row in range(0, rows, TILE_ROWS):
            fill_tile(left, panel, out, row, first)
    rest = columns % TILE_COLUMNS
    if rest:
        edge, first = np.empty((rows, TILE_COLUMNS), float32), columns - rest
        panel[:] = 0
        for column in range(rest):
            for inner in range(depth):
                panel[inner, column] = right[inner, first + column]
        for row in range(0, rows, TILE_ROWS):
            fill_tile(left, panel, edge, row, 0)
        for column in range(rest):
            for row in range(rows):
                out[row, first + column] = edge[row, column]
    return out


def _fill_tile(typing_context: Any, left: Any, panel: Any, out: Any, row: Any, column: Any) -> Any:
    """The tile of `out` at that corner becomes `left`'s rows times the panel. Past the last row, that is repeated.

    It is written in LLVM's own vectors, since the sums of a loop would not be kept in registers.
    """
    vector = ir.VectorType(ir.FloatType(), TILE_COLUMNS)
    zeros, all_first = vector(None), ir.VectorType(ir.IntType(32), TILE_COLUMNS)(None)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def place(which: int, *indices: Any) -> Any:
            kind = signature.args[which]
            array = context.make_array(kind)(context, builder, values[which])
            return cgutils.get_item_pointer(context, builder, kind, array, indices)

        whole, row, column = cgutils.intp_t, values[3], values[4]
        height, depth = cgutils.unpack_tuple(builder, context.make_array(left)(context, builder, values[0]).shape)
        wanted, last = [builder.add(row, whole(each)) for each in range(TILE_ROWS)], builder.sub(height, whole(1))
        rows = [builder.select(builder.icmp_signed("<", each, last), each, last) for each in wanted]
        sums = [cgutils.alloca_once_value(builder, zeros) for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            factors = builder.load(builder.bitcast(place(1, loop.index, whole(0)), vector.as_pointer()), align=4)
            for each, total in zip(rows, sums, strict=True):
                number = builder.insert_element(zeros, builder.load(place(0, each, loop.index)), whole(0))
                terms = builder.fmul(builder.shuffle_vector(number, zeros, all_first), factors)
                builder.store(builder.fadd(builder.load(total), terms), total)
        for each, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), builder.bitcast(place(2, each, column), vector.as_pointer()), align=4)
        return context.get_dummy_value()

    return numba.void(left, panel, out, numba.intp, numba.intp), generate


fill_tile: Any = intrinsic(_fill_tile)
