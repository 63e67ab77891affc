"""Pairwise distances and min-max adjacency.

dist = Σ|x - y| for P = 1, √Σ(x - y)² for P = 2, and 1 - x̂·ŷ for P = COSINE; adj = 1 - (dist - min) / (max - min).
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._closeness import BARRED, DIAGONAL, Scaling, scale, scale_small_graph
from ._directions import COSINE, directions
from ._distance_backward import Saved, point_gradients, sum_extreme_gradients
from ._gram import MAX_CANCELLATION, estimate_squares, pair_extent, split_points, worth_products
from ._launch import (
    Data,
    Flags,
    Launcher,
    Option,
    Scratch,
    Size,
    Width,
    ceil_div,
    program,
    scratch,
    wide_dtype,
)
from ._outer import as_patches, in_patches, patch_grids, patch_max, spread_columns, spread_rows, zeros
from ._tiles import INFINITY, as_bits, is_real, load_rows, present, root, widen

# TILE, STEP, PRODUCT_STEP (0 for no products), STAGES, REGISTERS and WARPS.
SMALL_TILE = 32, 32, 0, 1, 168, 4
LARGE_TILE = 64, 8, 0, 1, 168, 4
PRODUCT_TILE = 64, 4, 32, 3, 168, 4
LARGE_FROM_PAIRS = 1 << 20
# One program can measure and scale a small graph, but takes longer than a second launch beyond this width.
WIDEST_IN_ONE_TILE = 384


class Masks(NamedTuple):
    rows: Flags
    columns: Flags
    pairs: Flags
    has_diagonal: Option


@triton.jit
def _sum_terms(
    points: tl.tuple, unit: tl.tensor, P: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr, WARPS: tl.constexpr
) -> tl.tensor:
    """Of products for COSINE, and else of the differences' sizes or squares. A `unit` multiplies the differences."""
    x, height, y, breadth, width = points
    row, channel = tl.arange(0, TILE), tl.arange(0, STEP)
    next_x = load_rows(x, row, row < height, channel, width)
    next_y = load_rows(y, row, row < breadth, channel, width)
    total = zeros(TILE, TILE, widen(next_x).dtype, WARPS)
    for start in range(0, width, STEP):
        left, right = spread_rows(widen(next_x)), spread_columns(widen(tl.trans(next_y)), WARPS)
        next_x = load_rows(x, row, row < height, start + STEP + channel, width)
        next_y = load_rows(y, row, row < breadth, start + STEP + channel, width)
        if P == COSINE:
            total += tl.sum(left * right, 0)
        else:
            differences = left - right
            if unit is not None:
                differences *= unit
            total += tl.sum(tl.abs(differences) if P == 1 else differences * differences, 0)
    return total


@triton.jit
def _mend_range(
    dist: tl.tensor, is_self: tl.tensor, points: tl.tuple, TILE: tl.constexpr, WARPS: tl.constexpr
) -> tl.tensor:
    """Measures again, in a larger or smaller unit, the L2 distances whose squares were out of range."""
    if dist.dtype == tl.float64:
        tiny, up, down = tl.full((), 2.0**-480, tl.float64), 2.0**600, 2.0**-600
    else:
        tiny, up, down = tl.full((), 2.0**-52, tl.float32), 2.0**100, 2.0**-70
    turns = tl.where(dist == INFINITY, 2, ((dist >= 0) & (dist < tiny) & ~is_self).to(tl.int32))
    for turn in range(1, patch_max(turns) + 1):
        unit = tl.where(turn == 1, up, down)
        # Short steps, so that a path that is seldom taken needs no registers of its own.
        again = root(_sum_terms(points, unit, 2, TILE, 4, WARPS)) * tl.where(turn == 1, 1 / up, 1 / down)
        dist = tl.where(tl.where(turn == 1, (dist >= 0) & (dist < tiny), dist == INFINITY), again, dist)
    return dist


@triton.jit
def _record(
    scaling: Scaling,
    masks: Masks,
    tile: tl.tensor,
    row_start: tl.tensor,
    column: tl.tensor,
    inside: tl.tensor,
    dist: tl.tensor,
) -> tl.tuple:
    """Stores a tile's distances or marks, and reports its extremes."""
    if present(masks.pairs):
        allowed = tl.load(in_patches(masks.pairs + row_start, column), inside, other=0)
        dist = tl.where(allowed | (dist < 0), dist, BARRED)
    tl.store(in_patches(scaling.dist + row_start, column), dist, inside)
    # As integers, NaN is above every distance and marks are below.
    high = tl.maximum(patch_max(as_bits(dist)), 0).to(dist.dtype, bitcast=True)
    low = -patch_max(tl.where(dist >= 0, -dist, -INFINITY))
    if present(scaling.reports):
        tl.store(scaling.reports + tile * 2, high)
        tl.store(scaling.reports + tile * 2 + 1, -low)
    return low, high


@Launcher
def _measure(
    first: Size,
    x: Data,
    y: Data,
    out: Data,
    split: Scratch,
    masks: Masks,
    scaling: Scaling,
    graphs: Size,
    rows: Size,
    columns: Size,
    width: Width,
    only_x: Option,
    P: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
    PRODUCT_STEP: tl.constexpr,
    STAGES: tl.constexpr,
    REGISTERS: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """dist[i, j] = distance(x[i], y[j]) for one tile, with its min and max."""
    tile, symmetric = program(first), only_x != 0
    down, across = tl.cdiv(rows, TILE), tl.cdiv(columns, TILE)
    graph, i, j = tile // (down * across), tile // across % down, tile % across
    if symmetric & (j < i):
        return
    top, left = graph * rows + i * TILE, graph * columns + j * TILE
    height = tl.minimum(rows - i * TILE, TILE).to(tl.int32)
    breadth = tl.minimum(columns - j * TILE, TILE).to(tl.int32)
    points = x + top * width, height, y + left * width, breadth, width
    row, column = patch_grids(TILE, WARPS)
    is_self = symmetric & (i == j) & (row == column)

    if PRODUCT_STEP:
        y_top = left + tl.where(symmetric, 0, graphs * rows)
        squares = estimate_squares(split, top, height, y_top, breadth, width, P == COSINE, TILE, PRODUCT_STEP)
        dist = as_patches(squares, WARPS)
    else:
        dist = _sum_terms(points, None, P, TILE, STEP, WARPS)
        if P == COSINE:
            dist = 2 - 2 * dist
            dist = tl.where(dist * MAX_CANCELLATION < 2, tl.where(is_self, 0.0, -1.0), dist)
    if PRODUCT_STEP or P == COSINE:  # noqa: SIM102 (a branch on a constant is compiled away)
        if patch_max(tl.where(dist < 0, 1, 0)) > 0:
            # A good estimate stays, so that no distance depends on the rest of its tile.
            dist = tl.where(dist < 0, _sum_terms(points, None, 2, TILE, STEP, WARPS), dist)
    if P == COSINE:
        dist *= 0.5
    dist = tl.abs(root(dist) if P == 2 else dist)  # of a NaN too

    if (masks.has_diagonal != 0) & (i == j):
        dist = tl.where(row == column, DIAGONAL, dist)
    if present(masks.rows) | present(masks.columns) | (tl.minimum(height, breadth) < TILE):
        dist = tl.where(is_real(masks.rows, top + row, row < height), dist, BARRED)
        dist = tl.where(is_real(masks.columns, left + column, column < breadth), dist, BARRED)
    if P == 2:
        dist = _mend_range(dist, is_self, points, TILE, WARPS)
    inside = (row < height) & (column < breadth)
    low, high = _record(scaling, masks, tile, (top + row) * columns + j * TILE, column, inside, dist)
    if symmetric & (j > i):
        mirror = (graph * down + j) * across + i
        _record(scaling, masks, mirror, (left + column) * columns + i * TILE, row, inside, dist)
    if (scaling.tiles == 1) & ~present(scaling.reports):
        tl.debug_barrier()
        scale_small_graph(out, scaling, graph, rows * columns, low, high)


def _measure_pairs(
    x: Tensor, y: Tensor | None, p: int, masks: Masks, scaling: Scaling, out: Tensor, tile: tuple[int, ...]
) -> None:
    batch, rows, columns = out.shape
    width, symmetric = x.shape[2], y is None
    split = split_points(x, y, masks.rows, masks.columns, masks.pairs is None, p == COSINE.value) if tile[2] else None
    arguments = x, x if y is None else y, out, split, masks, scaling, batch, rows, columns, width, symmetric
    programs = batch * ceil_div(rows, tile[0]) * ceil_div(columns, tile[0])
    _measure(programs, *arguments, p, *tile, extent=pair_extent(batch, rows, columns, width))


def _choose_tile(x: Tensor, columns: int, p: int, may_scale: bool) -> tuple[int, ...]:
    batch, rows, width = x.shape
    if p != 1 and worth_products(x, columns):
        return PRODUCT_TILE
    small, large = SMALL_TILE[0], LARGE_TILE[0]
    fills_gpu = batch * rows * columns >= LARGE_FROM_PAIRS and min(rows, columns) > small
    saves_launch = may_scale and small < max(rows, columns) <= large and width <= WIDEST_IN_ONE_TILE
    return LARGE_TILE if (fills_gpu or saves_launch) and x.dtype is not torch.float64 else SMALL_TILE


def as_compared(x: Tensor, y: Tensor | None, p: int) -> tuple[Tensor, Tensor | None]:
    """The points as `masked_distances` takes them: for cosine, their directions."""
    if p != COSINE.value:
        return x, y
    return directions(x).units, None if y is None else directions(y).units


def masked_distances(x: Tensor, y: Tensor | None, p: int, masks: Masks, dist: Tensor) -> None:
    """Fills `dist`, with a negative mark for each pair that is not allowed."""
    tile = _choose_tile(x, dist.shape[2], p, may_scale=False)
    _measure_pairs(x, y, p, masks, Scaling(dist, None, None, None, 0, 0.0), dist, tile)


def distances(x: Tensor, y: Tensor | None, p: int, dist: Tensor) -> None:
    masked_distances(*as_compared(x, y, p), p, Masks(None, None, None, False), dist)


def minmax(
    x: Tensor,
    y: Tensor | None,
    p: int,
    mask: Tensor | None,
    y_mask: Tensor | None,
    edge_mask: Tensor | None,
    top_k: int | None,
    diagonal: float | None,
    for_gradient: bool,
    out: Tensor,
    dist: Tensor | None,
    roles: Tensor | None,
    extremes: Tensor | None,
) -> None:
    batch, rows, columns = out.shape
    if not batch * rows * columns:
        if extremes is not None:
            extremes.zero_()
        return
    if dist is None:
        dist = out if out.dtype is wide_dtype(x) else scratch(x, batch, rows, columns)
    x, y = as_compared(x, y, p)
    top_k = None if top_k == columns else top_k
    tile = _choose_tile(x, columns, p, top_k is None)
    tiles = ceil_div(rows, tile[0]) * ceil_div(columns, tile[0])
    reports = None if tiles == 1 and top_k is None else scratch(x, batch, tiles, 2)
    masks = Masks(mask, mask if y is None else y_mask, edge_mask, diagonal is not None)
    scaling = Scaling(dist, reports, roles, extremes, tiles, diagonal or 0.0)
    _measure_pairs(x, y, p, masks, scaling, out, tile)
    if reports is not None:
        scale(out, scaling, top_k)


def distances_backward(
    grad: Tensor,
    x: Tensor,
    y: Tensor | None,
    p: int,
    dist: Tensor,
    for_x: bool,
    for_y: bool,
    grad_x: Tensor | None,
    grad_y: Tensor | None,
) -> None:
    point_gradients(grad, x, y, p, Saved(dist, None, None, None, 1), grad_x, grad_y)


def minmax_backward(
    grad: Tensor,
    x: Tensor,
    y: Tensor | None,
    p: int,
    dist: Tensor,
    roles: Tensor,
    extremes: Tensor,
    for_x: bool,
    for_y: bool,
    grad_x: Tensor | None,
    grad_y: Tensor | None,
) -> None:
    point_gradients(grad, x, y, p, sum_extreme_gradients(grad, dist, roles, extremes), grad_x, grad_y)
