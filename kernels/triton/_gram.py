"""Squared L2 distances as |x|² + |y|² - 2 x·y on tensor cores, for the pairs where that loses no accuracy.

Rows are centred on the graph's first, scaled by a power of two and split into two float16 terms. Where the
subtraction cancels more than three bits, the estimate is -1 and the differences themselves are summed later.

Directions are not centred, and all count as of length 1. Then orthogonal ones, and zero, are at exactly 2.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._launch import Data, Flags, Launcher, Option, Scratch, Size, Width, ceil_div, program, scratch
from ._tiles import INFINITY, is_real, load_rows, span, widen

# Below this many multiply-adds, two more launches cost more than tensor cores save.
PRODUCTS_FROM = 1 << 28
MAX_CANCELLATION = tl.constexpr(8.0)
PADDING = tl.constexpr(64)
NORM_ROOM = tl.constexpr(32)  # keeps records aligned to cache lines
# In place of a norm: no pair with this point needs a better estimate.
MASKED = tl.constexpr(-math.inf)


def worth_products(x: Tensor, columns: int) -> bool:
    batch, rows, width = x.shape
    large = batch * rows * columns * width >= PRODUCTS_FROM and min(rows, columns) > 32 and width >= 32
    return large and x.dtype is not torch.float64


def pair_extent(batch: int, rows: int, columns: int, width: int) -> int:
    """Covers the padded matrices of pairs, the points and their split terms."""
    padding = 2 * PADDING.value
    return batch * ((rows + padding) * (columns + padding) + 2 * (rows + columns) * (width + padding))


@triton.jit
def finite(x: tl.tensor) -> tl.tensor:
    return tl.where(tl.abs(x) < INFINITY, x, 0.0)


@triton.jit
def _scale_exponent(norm: tl.tensor) -> tl.tensor:
    """The power of two that brings a row of this squared norm just inside float16's range."""
    return 13 - ((((norm.to(tl.int32, bitcast=True) >> 23) & 255) - 127) >> 1)


@triton.jit
def _power_of_two(exponent: tl.tensor) -> tl.tensor:
    return ((exponent + 127) << 23).to(tl.float32, bitcast=True)


@triton.jit
def _centred(operands: tl.tuple, channel: tl.tensor) -> tl.tensor:
    points, row, inside, x, centre, has_centre, width = operands
    origin = finite(widen(load_rows(x, centre, has_centre, channel, width)))
    return widen(load_rows(points, row, inside, channel, width)) - origin


@triton.jit
def _layout(split: Scratch, width: Size) -> tl.tuple:
    """A point's record has its padded high terms, its low terms and its squared norm."""
    padded = tl.cdiv(width, PADDING) * PADDING
    return split.to(tl.pointer_type(tl.float16)), padded, padded + NORM_ROOM


@Launcher
def _split_points(
    first: Size,
    points: Data,
    x: Data,
    split: Scratch,
    mask: Flags,
    x_mask: Flags,
    first_record: Size,
    all_rows: Size,
    rows: Size,
    x_rows: Size,
    width: Width,
    centres: Option,
    are_directions: Option,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """(point - centre) · 2^e = high + low in float16, stored with |point - centre|²."""
    row, inside = span(program(first) * ROWS, all_rows, ROWS)
    centre = row // rows * x_rows
    operands = points, row, inside, x, centre, is_real(x_mask, centre, inside & (centres != 0)), width
    squares = tl.zeros((ROWS, STEP), tl.float32)
    for start in range(0, width, STEP):
        values = _centred(operands, start + tl.arange(0, STEP))
        squares += values * values
    norm = tl.sum(squares, 1)
    norm = tl.where((are_directions != 0) & (norm < INFINITY), 1.0, norm)
    terms, padded, stride = _layout(split, width)
    record = (first_record + row) * stride
    tl.store(split + record + padded, tl.where(is_real(mask, row, inside), norm, MASKED), inside)
    for start in range(0, padded, STEP):
        channel = start + tl.arange(0, STEP)
        values = _centred(operands, channel) * _power_of_two(_scale_exponent(norm))[:, None]
        high, stored = values.to(tl.float16), inside[:, None] & (channel < padded)[None, :]
        tl.store(terms + 2 * record[:, None] + channel[None, :], high, stored)
        tl.store(terms + 2 * record[:, None] + padded + channel[None, :], values - high.to(tl.float32), stored)


def split_points(
    x: Tensor, y: Tensor | None, mask: Tensor | None, y_mask: Tensor | None, centres: bool, are_directions: bool = False
) -> Tensor:
    """The records of x and then those of any y. An edge mask may hide any point, so it leaves no centre."""
    batch, rows, width = x.shape
    columns = 0 if y is None else y.shape[1]
    split = scratch(x, batch * (rows + columns), ceil_div(width, PADDING.value) * PADDING.value + NORM_ROOM.value)
    for points, real, count, first in ((x, mask, rows, 0), (y, y_mask, columns, batch * rows)):
        if count:
            arguments = points, x, split, real, mask, first, batch * count, count, rows, width
            options = centres and not are_directions, are_directions
            _split_points(ceil_div(batch * count, 4), *arguments, *options, 4, 256, 4, extent=2 * split.numel())
    return split


@triton.jit
def estimate_squares(
    split: Scratch,
    x_top: tl.tensor,
    height: tl.tensor,
    y_top: tl.tensor,
    breadth: tl.tensor,
    width: Size,
    DIRECTIONS: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
) -> tl.tensor:
    """For the tile of pairs whose records start at `x_top` and `y_top`."""
    terms, padded, stride = _layout(split, width)
    place = tl.arange(0, TILE)
    x_record = (x_top + tl.minimum(place, height - 1))[:, None] * stride
    y_record = (y_top + tl.minimum(place, breadth - 1))[None, :] * stride
    left = terms + (2 * x_record + tl.arange(0, STEP)[None, :])
    right = terms + (2 * y_record + tl.arange(0, STEP)[:, None])
    negated = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, padded, STEP):
        x_high, x_low = tl.load(left + start), tl.load(left + padded + start)
        y_high, y_low = tl.load(right + start), tl.load(right + padded + start)
        # Summed apart, the cross terms give the same bits when x and y swap, so duplicate rows tie exactly.
        # Subtracting keeps Triton from folding these sums into the tensor cores' truncating ones.
        negated -= tl.dot(x_high, y_high, tl.fma(tl.dot(x_high, y_low), 1.0, tl.dot(x_low, y_high)))

    x_norm, y_norm = tl.load(split + x_record + padded), tl.load(split + y_record + padded)
    norms = x_norm + y_norm
    estimate = norms + negated * _power_of_two(1 - _scale_exponent(x_norm)) * _power_of_two(-_scale_exponent(y_norm))
    is_self = x_record == y_record
    if DIRECTIONS:
        is_self &= estimate < 1
    estimate = tl.where(is_self, 0.0, tl.where(estimate * MAX_CANCELLATION >= norms, estimate, -1.0))
    return tl.where(norms < INFINITY, tl.where(norms < 0, 0.0, estimate), -1.0)
