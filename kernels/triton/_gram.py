"""Squared L2 distances as |x|² + |y|² - 2 x·y on tensor cores, for the pairs where that loses no accuracy.

Rows are centred on the graph's first, scaled by a power of two and split into two float16 terms. Where the
subtraction cancels more than three bits, the estimate is -1 and the differences themselves are summed later.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._launch import Data, Flags, Launcher, Option, Size, Wide, Width, ceil_div, program, scratch
from ._tiles import INFINITY, is_real, load_rows, span, store_rows, widen

# Below this many multiply-adds, two more launches cost more than tensor cores save.
PRODUCTS_FROM = 1 << 28
MAX_CANCELLATION = tl.constexpr(8.0)
PADDING = tl.constexpr(64)
TILE = 128, 32, 3, 8  # TILE, STEP, STAGES and WARPS


def worth_products(x: Tensor, columns: int) -> bool:
    batch, rows, width = x.shape
    large = batch * rows * columns * width >= PRODUCTS_FROM and min(rows, columns) > 64 and width >= 32
    return large and x.dtype is not torch.float64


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
def _centred(job: tl.tuple, channel: tl.tensor) -> tl.tensor:
    points, row, inside, x, centre, has_centre, width = job
    origin = finite(widen(load_rows(x, centre, has_centre, channel, width)))
    return widen(load_rows(points, row, inside, channel, width)) - origin


@Launcher
def _split_rows(
    first: Size,
    points: Data,
    x: Data,
    terms: Data,
    norms: Wide,
    mask: Flags,
    all_rows: Size,
    rows: Size,
    x_rows: Size,
    width: Width,
    centres: Option,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    row, inside = span(program(first) * ROWS, all_rows, ROWS)
    centre = row // rows * x_rows
    job = points, row, inside, x, centre, is_real(mask, centre, inside & (centres != 0)), width
    squares = tl.zeros((ROWS, STEP), tl.float32)
    for start in range(0, width, STEP):
        values = _centred(job, start + tl.arange(0, STEP))
        squares += values * values
    norm = tl.sum(squares, 1)
    tl.store(norms + row, norm, inside)
    padded = tl.cdiv(width, PADDING) * PADDING
    for start in range(0, padded, STEP):
        channel = start + tl.arange(0, STEP)
        values = _centred(job, channel) * _power_of_two(_scale_exponent(norm))[:, None]
        high = values.to(tl.float16)
        store_rows(terms, row * 2, inside, channel, padded, high)
        store_rows(terms, row * 2 + 1, inside, channel, padded, values - high.to(tl.float32))


@Launcher
def _estimate(
    first: Size,
    x_terms: Data,
    y_terms: Data,
    x_norms: Wide,
    y_norms: Wide,
    squares: Wide,
    rows: Size,
    columns: Size,
    padded: Width,
    symmetric: Option,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
    STAGES: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    tile = program(first)
    down, across = tl.cdiv(rows, TILE), tl.cdiv(columns, TILE)
    graph, i, j = tile // (down * across), tile // across % down, tile % across
    if (symmetric != 0) & (j < i):
        return
    row, row_inside = span(i * TILE, rows, TILE)
    column = j * TILE + tl.arange(0, TILE)
    x_row = graph * rows + tl.minimum(row, rows - 1)
    y_row = graph * columns + tl.minimum(column, columns - 1)
    left = x_terms + x_row[:, None] * (2 * padded) + tl.arange(0, STEP)[None, :]
    right = y_terms + y_row[None, :] * (2 * padded) + tl.arange(0, STEP)[:, None]
    negated = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, padded, STEP):
        x_high, x_low = tl.load(left + start), tl.load(left + padded + start)
        y_high, y_low = tl.load(right + start), tl.load(right + padded + start)
        # Summed apart, the cross terms give the same bits when x and y swap, so duplicate rows tie exactly.
        # Subtracting keeps Triton from folding these sums into the tensor cores' truncating ones.
        negated -= tl.dot(x_high, y_high, tl.fma(tl.dot(x_high, y_low), 1.0, tl.dot(x_low, y_high)))

    x_norm, y_norm = tl.load(x_norms + x_row)[:, None], tl.load(y_norms + y_row)[None, :]
    negated = negated * _power_of_two(1 - _scale_exponent(x_norm)) * _power_of_two(-_scale_exponent(y_norm))
    norms = x_norm + y_norm
    estimate = norms + negated
    estimate = tl.where(estimate * MAX_CANCELLATION >= norms, estimate, -1.0)
    place = tl.arange(0, TILE)
    is_self = tl.where((symmetric != 0) & (i == j), place, -1)[:, None] == place[None, :]
    estimate = tl.where(norms < INFINITY, tl.where(is_self, 0.0, estimate), -1.0)
    store_rows(squares, graph * rows + row, row_inside, column, columns, estimate)


def estimate_squares(
    x: Tensor, y: Tensor | None, mask: Tensor | None, centres: bool, squares: Tensor
) -> None:
    """Without `y`, only the tiles on and above the diagonal. An edge mask leaves no row to centre on."""
    batch, rows, columns = squares.shape
    width = x.shape[2]
    padded = ceil_div(width, PADDING.value) * PADDING.value

    def split(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
        terms, norms = x.new_empty(batch * count, 2, padded, dtype=torch.float16), scratch(x, batch * count)
        sizes = batch * count, count, rows, width
        _split_rows(ceil_div(batch * count, 4), points, x, terms, norms, mask, *sizes, centres, 4, 256, 4)
        return terms, norms

    x_terms, x_norms = split(x, rows)
    y_terms, y_norms = (x_terms, x_norms) if y is None else split(y, columns)
    programs = batch * ceil_div(rows, TILE[0]) * ceil_div(columns, TILE[0])
    _estimate(programs, x_terms, y_terms, x_norms, y_norms, squares, rows, columns, padded, y is None, *TILE)
