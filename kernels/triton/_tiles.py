"""Arithmetic on tiles that the families share."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._launch import Data, Flags, Launcher, Scratch, Size, ceil_div, program

INFINITY = tl.constexpr(float("inf"))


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
    """Correctly rounded, which Triton's float32 `/` is not."""
    return x / y if x.dtype == tl.float64 else tl.div_rn(x, y)


@triton.jit
def root(x: tl.tensor) -> tl.tensor:
    return tl.sqrt(x) if x.dtype == tl.float64 else tl.sqrt_rn(x)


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
def store_rows(
    x: Data, row: tl.tensor, inside: tl.tensor, channel: tl.tensor, channels: Size, tile: tl.tensor
) -> None:
    tl.store(
        x + row[:, None] * channels + channel[None, :], tile, inside[:, None] & (channel < channels)[None, :]
    )


def product_terms(like: Tensor) -> int:
    """How many bfloat16 terms `product` splits a number into. Three hold all of a float32; two beat TF32."""
    if like.dtype is torch.float32:
        return 2 if torch.backends.cuda.matmul.fp32_precision == "tf32" else 3
    return 2


@triton.jit
def _peel(x: tl.tensor) -> tl.tuple:
    """A float32's upper half, which is a bfloat16, and the rest. Rounding instead is several times slower."""
    bits = as_bits(x)
    return (bits >> 16).to(tl.int16).to(tl.bfloat16, bitcast=True), x - (bits & -65536).to(
        x.dtype, bitcast=True
    )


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
def _add_term(
    total: tl.tensor, a: tl.tuple, b: tl.tuple, TERM: tl.constexpr, ORDER: tl.constexpr
) -> tl.tensor:
    if len(a) > TERM and len(b) > ORDER - TERM:
        total = tl.dot(a[TERM], b[ORDER - TERM], total)
    return total


@triton.jit
def product(a: tl.tensor, b: tl.tensor, TERMS: tl.constexpr, MIRRORED: tl.constexpr = False) -> tl.tensor:
    """`a @ b` in the wide dtype, on tensor cores. MIRRORED, it has the same bits as `(b.T @ a.T).T`.

    Tensor cores truncate as they accumulate. So small terms go first, and callers add up a long product's
    steps.
    """
    if b.dtype == tl.float64:
        total = tl.sum(a[:, :, None] * b[None, :, :], 1)
    else:
        left, right = _split(a), _split(b)
        total = tl.zeros((a.shape[0], b.shape[1]), tl.float32)
        for order in tl.static_range(TERMS - 1, -1, -1):
            for turn in tl.static_range(order + 1):
                total = _add_term(total, left, right, turn if MIRRORED else order - turn, order)
    return total


@Launcher
def _sum_rows(first: Size, out: Data, rows: Scratch, count: Size, width: Size, WARPS: tl.constexpr) -> None:
    column, _ = span(program(first) * 16, width, 16)
    total = tl.zeros((128, 16), out.dtype.element_ty)
    for start in range(0, count, 128):
        row, inside = span(start, count, 128)
        total += load_rows(rows, row, inside, column, width)
    tl.store(out + column, tl.sum(total, 0), column < width)


def sum_rows(rows: Tensor, out: Tensor) -> None:
    """Adds up programs' partial sums. It is quicker to launch than torch's sum."""
    width = out.numel()
    _sum_rows(ceil_div(width, 16), out, rows, rows.shape[0], width, 4)


def row_groups(rows: int, columns: int, step: int) -> int:
    """Into how many groups a sum over rows is cut to fill the GPU, when each has `columns` programs."""
    return min(ceil_div(rows, step), ceil_div(1024, columns or 1))
