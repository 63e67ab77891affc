"""Gradients of the points: each is a weighted sum of its differences from the others, or of their signs.

grad_x[i] = Σ_j w[i, j] sign(x[i] - y[j]) for L1, and Σ_j w[i, j] (x[i] - y[j]) for L2 and for cosine's directions,
where w is the distance's gradient, divided for L2 by the distance.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._directions import COSINE, directions
from ._gram import finite, pair_extent, worth_products
from ._launch import (
    FEW_PROGRAMS,
    Bytes,
    Data,
    Launcher,
    Option,
    Scratch,
    Size,
    Wide,
    Width,
    ceil_div,
    program,
    scratch,
)
from ._outer import as_patches, as_tile, spread_columns, spread_rows, zeros
from ._tiles import INFINITY, load_rows, present, product, span, store_rows, widen

BLOCK = tl.constexpr(1024)
MAX_PIECES = tl.constexpr(128)
PADDING = tl.constexpr(32)
# The product form is used where a point lies at most this many of its typical distances from the centre.
MAX_OFFSET = tl.constexpr(4.0)

WEIGHT_TILE = 16, 64, 4  # ROWS, STEP and WARPS
# ROWS, CHANNELS, STEP, PRODUCT_STEP (0 for no products), STAGES and WARPS.
SMALL_TILE = 32, 32, 16, 0, 1, 4
LARGE_TILE = 64, 64, 8, 0, 1, 4
PRODUCT_TILE = 64, 128, 4, 32, 3, 4
LARGE_FROM_ELEMENTS = 1 << 21


class Saved(NamedTuple):
    """Plain distances have only the first."""

    dist: Wide  # negative for a pair that is not allowed
    roles: Bytes
    extremes: Wide
    sums: Wide  # [B,pieces,4]: the gradients of the min and the max, times their gap, and their pairs' counts
    pieces: Size


@triton.jit
def _load_pairs(grad: Data, saved: Saved, offset: tl.tensor, inside: tl.tensor) -> tl.tuple:
    """The distances, and the gradients of the entries that were kept."""
    dist = tl.load(saved.dist + offset, inside, other=-1.0)
    gradient = widen(tl.load(grad + offset, inside, other=0.0))
    if present(saved.roles):
        gradient = tl.where(tl.load(saved.roles + offset, inside, other=0) == 2, gradient, 0.0)
    return dist, gradient


@triton.jit
def _load_extremes(extremes: Wide, graph: tl.tensor) -> tl.tuple:
    low = tl.load(extremes + graph * 2, present(extremes), other=0.0)
    return low, tl.load(extremes + graph * 2 + 1, present(extremes), other=0.0)


@triton.jit
def _sum_piece(grad: Data, saved: Saved, graph: tl.tensor, piece: tl.tensor, pairs: Size) -> tl.tuple:
    low, high = _load_extremes(saved.extremes, graph)
    nothing = tl.zeros((BLOCK,), low.dtype)
    to_low, to_high, lows, highs = nothing, nothing, nothing, nothing
    for start in range(piece * BLOCK, pairs, saved.pieces * BLOCK):
        pair, inside = span(start, pairs, BLOCK)
        dist, gradient = _load_pairs(grad, saved, graph * pairs + pair, inside)
        to_low += tl.where(dist < 0, 0.0, gradient * (high - dist))
        to_high += tl.where(dist < 0, 0.0, gradient * (dist - low))
        lows += (dist == low).to(low.dtype)
        highs += (dist == high).to(low.dtype)
    return tl.sum(to_low) / (high - low), tl.sum(to_high) / (high - low), tl.sum(lows), tl.sum(highs)


@Launcher
def _sum_extremes(first: Size, grad: Data, saved: Saved, pairs: Size, WARPS: tl.constexpr) -> None:
    """For a piece of a graph: the sums behind the gradients of min and max, and how many pairs tie for each."""
    sums = _sum_piece(grad, saved, program(first) // saved.pieces, program(first) % saved.pieces, pairs)
    for place in tl.static_range(4):
        tl.store(saved.sums + program(first) * 4 + place, sums[place])


def sum_extreme_gradients(grad: Tensor, dist: Tensor, roles: Tensor, extremes: Tensor) -> Saved:
    """A few small graphs get no sums: each program that needs them makes its own."""
    batch, rows, columns = dist.shape
    pieces = min(ceil_div(rows * columns, 4 * BLOCK.value), MAX_PIECES.value)
    if pieces <= 1 and batch * rows <= FEW_PROGRAMS * WEIGHT_TILE[0]:
        return Saved(dist, roles, extremes, None, 1)
    saved = Saved(dist, roles, extremes, scratch(dist, batch, pieces, 4), pieces)
    _sum_extremes(batch * pieces, grad, saved, rows * columns, 4, extent=dist.numel())
    return saved


@triton.jit
def _extreme_shares(grad: Data, saved: Saved, graph: tl.tensor, pairs: Size) -> tl.tuple:
    """A graph's min and max, and what each pair that equals one receives."""
    if present(saved.sums):
        piece, inside = span(0, saved.pieces, MAX_PIECES)
        sums = saved.sums + (graph * saved.pieces + piece) * 4
        to_low, lows = tl.sum(tl.load(sums, inside, 0.0)), tl.sum(tl.load(sums + 2, inside, 0.0))
        to_high, highs = tl.sum(tl.load(sums + 1, inside, 0.0)), tl.sum(tl.load(sums + 3, inside, 0.0))
    else:
        to_low, to_high, lows, highs = _sum_piece(grad, saved, graph, 0, tl.where(present(saved.extremes), pairs, 0))
    low, high = _load_extremes(saved.extremes, graph)
    return low, high, to_low / lows, to_high / highs


@triton.jit
def _pair_weights(
    grad: Data, saved: Saved, shares: tl.tuple, offset: tl.tensor, inside: tl.tensor, p: Option
) -> tl.tuple:
    """The weights, and their sizes times the L2 distances.

    They are not yet divided by max - min, which for very small or large points would put them out of range.
    """
    dist, gradient = _load_pairs(grad, saved, offset, inside)
    if present(saved.extremes):
        low, high, to_low, to_high = shares
        gradient = tl.where(dist == low, to_low, 0.0) + tl.where(dist == high, to_high, 0.0) - gradient
        gradient = tl.where(high <= low, 0.0, tl.where(high > low, gradient, high - low))  # NaN goes everywhere
    gradient = tl.where(dist <= 0, 0.0, gradient)
    moment = tl.abs(gradient) * tl.where((p == COSINE) & (dist > 0), tl.sqrt(2 * dist), 1.0)
    return gradient / tl.where((dist <= 0) | ((p != 2) & (dist == dist)), 1.0, dist), moment


@Launcher
def _weigh(
    first: Size,
    grad: Data,
    saved: Saved,
    weights: Scratch,
    all_rows: Size,
    rows: Size,
    columns: Size,
    p: Option,
    as_rows: Option,
    as_columns: Option,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """Each point's padded row of weights, from its row of the matrix, its column or both.

    After them come each point's sum of weights and its typical distance from the points that it has weights for.
    """
    blocks = tl.cdiv(rows, ROWS)
    graph = program(first) // blocks
    row, row_inside = span(program(first) % blocks * ROWS, rows, ROWS)
    shares = _extreme_shares(grad, saved, graph, rows * columns)
    padded = tl.cdiv(columns, PADDING) * PADDING
    nothing = tl.zeros((ROWS, STEP), weights.dtype.element_ty)
    total, size, moment = nothing, nothing, nothing
    for start in range(0, padded, STEP):
        column, column_inside = span(start, columns, STEP)
        inside = row_inside[:, None] & column_inside[None, :]
        base = graph * rows * columns
        offset = base + row[:, None] * columns + column[None, :]
        weight, own_moment = _pair_weights(grad, saved, shares, offset, inside & (as_rows != 0), p)
        offset = base + column[None, :] * rows + row[:, None]
        mirrored, mirrored_moment = _pair_weights(grad, saved, shares, offset, inside & (as_columns != 0), p)
        store_rows(weights, graph * rows + row, row_inside, column, padded, weight + mirrored)
        total += weight + mirrored
        size += tl.abs(weight) + tl.abs(mirrored)
        moment += own_moment + mirrored_moment
    summary = weights + all_rows * padded + (graph * rows + row) * 2
    sizes = tl.sum(size, 1)
    tl.store(summary, tl.sum(total, 1), row_inside)
    tl.store(summary + 1, tl.where(sizes == 0, INFINITY, tl.sum(moment, 1) / sizes), row_inside)


@triton.jit
def _load_others(operands: tl.tuple, start: tl.tensor, STEP: tl.constexpr) -> tl.tuple:
    weights, y, graph, x_row, row_inside, channel, columns, width = operands
    column, inside = span(start, columns, STEP)
    weight = load_rows(weights, x_row, row_inside, column, tl.cdiv(columns, PADDING) * PADDING)
    return weight, widen(load_rows(y, graph * columns + column, inside, channel, width))


@triton.jit
def _sum_differences(
    operands: tl.tuple, own: tl.tensor, columns: Size, P: tl.constexpr, STEP: tl.constexpr, WARPS: tl.constexpr
) -> tl.tensor:
    """A NaN or infinite point that matters has NaN weights, so the point itself can count as 0."""
    points = as_patches(own if P == 1 else finite(own), WARPS)[None]
    total = zeros(own.shape[0], own.shape[1], own.dtype, WARPS)
    next_weight, next_others = _load_others(operands, 0, STEP)
    for start in range(0, columns, STEP):
        weight = spread_rows(next_weight)
        others = spread_columns(next_others if P == 1 else finite(next_others), WARPS)
        next_weight, next_others = _load_others(operands, start + STEP, STEP)
        if P == 1:  # noqa: SIM108 (a branch on a constant is compiled away)
            direction = (points > others).to(own.dtype) - (points < others).to(own.dtype)
        else:
            direction = points - others
        total += tl.sum(weight * direction, 0)
    return as_tile(total)


@Launcher
def _sum_directions(
    first: Size,
    x: Data,
    y: Data,
    out: Data,
    weights: Scratch,
    extremes: Wide,
    all_rows: Size,
    rows: Size,
    columns: Size,
    width: Width,
    P: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
    STEP: tl.constexpr,
    PRODUCT_STEP: tl.constexpr,
    STAGES: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """out[i] = Σ_j w[i, j] (x[i] - y[j]) / (max - min), with each difference's sign instead for L1."""
    tile = program(first)
    down, across = tl.cdiv(rows, ROWS), tl.cdiv(width, CHANNELS)
    graph = tile // (down * across)
    row, row_inside = span(tile // across % down * ROWS, rows, ROWS)
    channel, channel_inside = span(tile % across * CHANNELS, width, CHANNELS)
    x_row = graph * rows + row
    operands = weights, y, graph, x_row, row_inside, channel, columns, width
    low, high = _load_extremes(extremes, graph)
    factor = 1 / tl.where(high > low, high - low, 1.0)

    if PRODUCT_STEP:
        # Σ w (x - y) = (x - c) Σ w - Σ w (y - c), about a point c of this tile that no mask hides.
        summary = weights + all_rows * (tl.cdiv(columns, PADDING) * PADDING) + x_row * 2
        typical = tl.load(summary + 1, row_inside, other=INFINITY)
        has_weights = typical != INFINITY
        centre_row = tl.min(tl.where(has_weights, x_row, all_rows))
        centre = tl.load(x + centre_row * width + channel, channel_inside & (centre_row < all_rows), other=0.0)
        centre = finite(widen(centre))[None, :]
        offsets = tl.where(has_weights[:, None], widen(load_rows(x, x_row, row_inside, channel, width)) - centre, 0.0)
        shares = offsets / (typical[:, None] * MAX_OFFSET)
        if tl.min((tl.sum(shares * shares, 1) * across <= 1).to(tl.int32)) != 0:
            total = offsets * tl.load(summary, row_inside, other=0.0)[:, None]
            for start in range(0, columns, PRODUCT_STEP):
                weight, others = _load_others(operands, start, PRODUCT_STEP)
                total -= product(weight, finite(others - centre), 3)
            store_rows(out, x_row, row_inside, channel, width, total * factor)
            return

    own = widen(load_rows(x, x_row, row_inside, channel, width))
    total = _sum_differences(operands, own, columns, P, STEP, WARPS)
    store_rows(out, x_row, row_inside, channel, width, total * factor)


def _one_side(grad: Tensor, x: Tensor, y: Tensor, p: int, saved: Saved, sides: tuple[bool, bool], out: Tensor) -> None:
    batch, rows, width = x.shape
    columns = y.shape[1]
    sizes, extent = (batch * rows, rows, columns), pair_extent(batch, rows, columns, width)
    weights = scratch(x, batch * rows * (ceil_div(columns, PADDING.value) * PADDING.value + 2))
    _weigh(
        batch * ceil_div(rows, WEIGHT_TILE[0]),
        grad,
        saved,
        weights,
        *sizes,
        p,
        *sides,
        *WEIGHT_TILE,
        extent=extent,
    )
    if p != 1 and worth_products(x, columns):
        tile = PRODUCT_TILE
    elif batch * rows * width >= LARGE_FROM_ELEMENTS and rows > 32 and x.dtype is not torch.float64:
        tile = LARGE_TILE
    else:
        tile = SMALL_TILE
    _sum_directions(
        batch * ceil_div(rows, tile[0]) * ceil_div(width, tile[1]),
        x,
        y,
        out,
        weights,
        saved.extremes,
        *sizes,
        width,
        1 if p == 1 else 2,
        *tile,
    )


def point_gradients(
    grad: Tensor,
    x: Tensor,
    y: Tensor | None,
    p: int,
    saved: Saved,
    grad_x: Tensor | None,
    grad_y: Tensor | None,
) -> None:
    sides = [(x, y, (True, y is None), grad_x), (y, x, (False, True), grad_y)]
    for own, others, roles, out in sides:
        if own is None or out is None:
            continue
        if p != COSINE.value:
            _one_side(grad, own, own if others is None else others, p, saved, roles, out)
            continue
        found = directions(own)
        of_units = torch.empty_like(found.units)
        _one_side(grad, found.units, (found if others is None else directions(others)).units, p, saved, roles, of_units)
        found.carry_back(of_units, out)
