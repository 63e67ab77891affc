"""Arithmetic on tiles that the families share."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from pygraphnlp.ops._torch import matmul_precision

from ._launch import Data, Flags, Launcher, Scratch, Size, ceil_div, program, scratch

INFINITY = tl.constexpr(float("inf"))
ONE_GROUP_ROWS = 1 << 13
ONE_GROUP_ELEMENTS = 1 << 21
ONE_GROUP_TILE = 256, 16  # ROWS and BLOCK


@triton.jit
def present(pointer: tl.tensor) -> tl.tensor:
    return pointer.to(tl.int64) != 0


@triton.jit
def is_real(mask: Flags, position: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return inside & (tl.load(mask + position, inside & present(mask), other=1) != 0)


@triton.jit
def widen(x: tl.tensor) -> tl.tensor:
    if x.dtype != tl.float64:
        x = x.to(tl.float32)
    return x


@triton.jit
def as_bits(x: tl.tensor) -> tl.tensor:
    """Wide numbers as integers. Those of magnitudes are in the magnitudes' order, with NaN on top."""
    return x.to(tl.int64 if x.dtype == tl.float64 else tl.int32, bitcast=True)


@triton.jit
def divide(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """By a scalar no smaller than x. A Newton step rounds it as IEEE would, which Triton's `/` does not."""
    if x.dtype == tl.float64:
        quotient = x / y
    else:
        unit = tl.where(y < 1e-30, 2.0**64, tl.where(y > 1e30, 2.0**-64, 1.0))  # keeps the inverse in range
        x, y = x * unit, y * unit
        quotient = x * (1 / y)
        quotient = tl.fma(tl.fma(-quotient, y, x), 1 / y, quotient)
    return quotient


@triton.jit
def root(x: tl.tensor) -> tl.tensor:
    """As `divide`, with none of the branches of Triton's exact root."""
    estimate = tl.sqrt(x)
    if x.dtype == tl.float32:
        refined = tl.fma(tl.fma(-estimate, estimate, x), 0.5 * tl.rsqrt(x), estimate)
        estimate = tl.where(tl.abs(refined) < INFINITY, refined, estimate)
    return estimate


@triton.jit
def span(start: tl.tensor, size: Size, BLOCK: tl.constexpr) -> tl.tuple:
    """The next positions from `start`, and which of them lie below `size`."""
    steps = tl.arange(0, BLOCK)
    return start + steps, steps < tl.maximum(tl.minimum(size - start, BLOCK), 0).to(tl.int32)


@triton.jit
def rows_next(start: tl.tensor, offset: tl.tensor) -> tl.tensor:
    """`start + offset` as [n, rows, consecutive], with threads spread over the last axis and then the rows.

    Triton ranks axes by their contiguity and its versions break ties differently. The 2 is only such a rank:
    accesses are never widened along any axis but the first-ranked.
    """
    pointers = start + offset
    return tl.max_contiguous(pointers, (1, 2, pointers.shape[2]))


@triton.jit
def load_rows(x: Data, row: tl.tensor, real: tl.tensor, channel: tl.tensor, channels: Size) -> tl.tensor:
    """A tile of a matrix with rows of `channels`, and 0 in rows that are not real."""
    inside = real[:, None] & (channel < channels)[None, :]
    return tl.load(x + (row[:, None] * channels + channel[None, :]), inside, other=0.0)


@triton.jit
def store_rows(x: Data, row: tl.tensor, inside: tl.tensor, channel: tl.tensor, channels: Size, tile: tl.tensor) -> None:
    tl.store(x + row[:, None] * channels + channel[None, :], tile, inside[:, None] & (channel < channels)[None, :])


@triton.jit
def multiply(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """For a sum across threads. A plain product, fused into that sum, rounds differently in each one."""
    return tl.fma(a, b, 0.0)


def product_terms(like: Tensor) -> int:
    """How many bfloat16 terms `product` splits a number into. Three hold all of a float32; two beat TF32."""
    if like.dtype is torch.float32:
        return 2 if matmul_precision() == "tf32" else 3
    return 2


@triton.jit
def _peel(x: tl.tensor) -> tl.tuple:
    """A float32's upper half, which is a bfloat16, and the rest. Rounding instead is several times slower."""
    bits = as_bits(x)
    return (bits >> 16).to(tl.int16).to(tl.bfloat16, bitcast=True), x - (bits & -65536).to(x.dtype, bitcast=True)


@triton.jit
def _split(x: tl.tensor) -> tl.tuple:
    if x.dtype == tl.bfloat16:
        terms = (x,)
    else:
        high, rest = _peel(x.to(tl.float32))
        middle, rest = _peel(rest)
        terms = high, middle, _peel(rest)[0]  # type: ignore[assignment]
    return terms


@triton.jit
def _add_term(total: tl.tensor, a: tl.tuple, b: tl.tuple, TERM: tl.constexpr, ORDER: tl.constexpr) -> tl.tensor:
    if len(a) > TERM and len(b) > ORDER - TERM:
        total = tl.dot(a[TERM], b[ORDER - TERM], total)
    return total


@triton.jit
def add_product(
    total: tl.tensor, a: tl.tensor, b: tl.tensor, TERMS: tl.constexpr, MIRRORED: tl.constexpr = False
) -> tl.tensor:
    """`total + a @ b`, summed by the tensor cores. They truncate as they accumulate, so small terms go first."""
    left, right = _split(a), _split(b)
    for order in tl.static_range(TERMS - 1, -1, -1):
        for turn in tl.static_range(order + 1):
            total = _add_term(total, left, right, turn if MIRRORED else order - turn, order)
    return total


@triton.jit
def product(a: tl.tensor, b: tl.tensor, TERMS: tl.constexpr, MIRRORED: tl.constexpr = False) -> tl.tensor:
    """`a @ b` in the wide dtype, on tensor cores. MIRRORED, it has the same bits as `(b.T @ a.T).T`.

    For float32's accuracy, callers add up a long product's steps themselves.
    """
    if b.dtype == tl.float64:
        total = tl.sum(multiply(a[:, :, None], b[None, :, :]), 1)
    else:
        total = add_product(tl.zeros((a.shape[0], b.shape[1]), tl.float32), a, b, TERMS, MIRRORED)
    return total


@Launcher
def _sum_rows(first: Size, out: Data, rows: Scratch, count: Size, width: Size, WARPS: tl.constexpr) -> None:
    """out = Σ_i rows[i]"""
    column, _ = span(program(first) * 16, width, 16)
    total = tl.zeros((128, 16), out.dtype.element_ty)
    for start in range(0, count, 128):
        row, inside = span(start, count, 128)
        total += load_rows(rows, row, inside, column, width)
    tl.store(out + column, tl.sum(total, 0), column < width)


def sum_over_rows(
    launch: Callable[[Tensor | None, int, int, int], None],
    rows: int,
    channels: int,
    heads: int,
    out: Tensor | None,
) -> None:
    """Runs `launch(sums, groups, ROWS, BLOCK)`, which sums groups of rows apart, and adds those into `out`.

    A small input is one group, in narrow blocks of channels so that it still has some programs.
    """
    if rows <= ONE_GROUP_ROWS and rows * heads * channels <= ONE_GROUP_ELEMENTS:
        launch(out, 1, *ONE_GROUP_TILE)
        return
    block = 16 if channels <= 16 else 64
    groups = min(ceil_div(rows * block, 4096), ceil_div(1024, heads * ceil_div(channels, block) or 1))
    sums = None if out is None else scratch(out, groups, out.numel())
    launch(sums, groups, 4096 // block, block)
    if out is not None:
        _sum_rows(ceil_div(out.numel(), 16), out, sums, groups, out.numel(), 4)
