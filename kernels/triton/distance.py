"""Pairwise distances and min-max adjacency."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._distance_backward import Saved, point_gradients, sum_extreme_gradients
from ._gram import estimate_squares, pair_extent, split_points, worth_products
from ._launch import (
    Bytes,
    Data,
    Flags,
    Launcher,
    Option,
    Real,
    Scratch,
    Size,
    Wide,
    Width,
    ceil_div,
    program,
    scratch,
)
from ._outer import as_patches, in_patches, patch_grids, patch_max, spread_columns, spread_rows, zeros
from ._tiles import INFINITY, as_bits, divide, is_real, load_rows, present, root, rows_next, span, widen
from .topk import keep_top, row_tile

# What the matrix of distances holds for a pair that is not allowed, and for a self-pair that takes
# `diagonal`.
BARRED = tl.constexpr(-1.0)
DIAGONAL = tl.constexpr(-2.0)
# A graph's tiles each report their extremes. Beyond this many, torch reduces them first.
MAX_REPORTS = tl.constexpr(256)

# TILE, STEP, PRODUCT_STEP (0 for no products), STAGES, REGISTERS and WARPS.
SMALL_TILE = 32, 32, 0, 1, 168, 4
LARGE_TILE = 64, 8, 0, 1, 168, 4
PRODUCT_TILE = 64, 4, 32, 3, 168, 4
LARGE_FROM_PAIRS = 1 << 20


class Pairs(NamedTuple):
    dist: Wide  # [B,N,M]
    reports: Wide  # [B,tiles,2]: the largest distance and the negated smallest
    mask: Flags
    y_mask: Flags
    edge_mask: Flags
    graphs: Size
    rows: Size
    columns: Size
    symmetric: Option
    has_diagonal: Option


@triton.jit
def _sum_differences(
    points: tl.tuple, P: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr, WARPS: tl.constexpr
) -> tl.tensor:
    x, height, y, breadth, width = points
    row, channel = tl.arange(0, TILE), tl.arange(0, STEP)
    next_x = load_rows(x, row, row < height, channel, width)
    next_y = load_rows(y, row, row < breadth, channel, width)
    total = zeros(TILE, TILE, widen(next_x).dtype, WARPS)
    for start in range(0, width, STEP):
        left, right = spread_rows(widen(next_x)), spread_columns(widen(tl.trans(next_y)), WARPS)
        next_x = load_rows(x, row, row < height, start + STEP + channel, width)
        next_y = load_rows(y, row, row < breadth, start + STEP + channel, width)
        differences = left - right
        total += tl.sum(tl.abs(differences) if P == 1 else differences * differences, 0)
    return total


@triton.jit
def _record(pairs: Pairs, tile: tl.tensor, corner: tl.tensor, grids: tl.tuple, dist: tl.tensor) -> None:
    """Stores a tile's distances or marks, and reports its extremes."""
    row, height, column, breadth = grids
    row_start, inside = corner + row * pairs.columns, (row < height) & (column < breadth)
    if present(pairs.edge_mask):
        allowed = tl.load(in_patches(pairs.edge_mask + row_start, column), inside, other=0)
        dist = tl.where(allowed | (dist < 0), dist, BARRED)
    tl.store(in_patches(pairs.dist + row_start, column), dist, inside)
    if present(pairs.reports):
        # As integers, NaN is above every distance and marks are below.
        high = tl.maximum(patch_max(as_bits(dist)), 0).to(dist.dtype, bitcast=True)
        tl.store(pairs.reports + tile * 2, high)
        tl.store(pairs.reports + tile * 2 + 1, patch_max(tl.where(dist >= 0, -dist, -INFINITY)))


@Launcher
def _measure(
    first: Size,
    x: Data,
    y: Data,
    split: Scratch,
    pairs: Pairs,
    width: Width,
    P: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
    PRODUCT_STEP: tl.constexpr,
    STAGES: tl.constexpr,
    REGISTERS: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    tile, symmetric = program(first), pairs.symmetric != 0
    down, across = tl.cdiv(pairs.rows, TILE), tl.cdiv(pairs.columns, TILE)
    graph, i, j = tile // (down * across), tile // across % down, tile % across
    if symmetric & (j < i):
        return
    top, left = graph * pairs.rows + i * TILE, graph * pairs.columns + j * TILE
    height = tl.minimum(pairs.rows - i * TILE, TILE).to(tl.int32)
    breadth = tl.minimum(pairs.columns - j * TILE, TILE).to(tl.int32)
    points = x + top * width, height, y + left * width, breadth, width
    row, column = patch_grids(TILE, WARPS)

    if PRODUCT_STEP:
        y_top = left + tl.where(symmetric, 0, pairs.graphs * pairs.rows)
        dist = as_patches(
            estimate_squares(split, top, height, y_top, breadth, width, TILE, PRODUCT_STEP), WARPS
        )
        if patch_max(-dist) > 0:
            # A good estimate stays, so that no distance depends on the rest of its tile.
            dist = tl.where(dist < 0, _sum_differences(points, P, TILE, STEP, WARPS), dist)
    else:
        dist = _sum_differences(points, P, TILE, STEP, WARPS)
    dist = tl.abs(dist if P == 1 else root(dist))  # of a NaN too

    if (pairs.has_diagonal != 0) & (i == j):
        dist = tl.where(row == column, DIAGONAL, dist)
    if present(pairs.mask) | present(pairs.y_mask) | (tl.minimum(height, breadth) < TILE):
        dist = tl.where(is_real(pairs.mask, top + row, row < height), dist, BARRED)
        dist = tl.where(is_real(pairs.y_mask, left + column, column < breadth), dist, BARRED)
    _record(pairs, tile, top * pairs.columns + j * TILE, (row, height, column, breadth), dist)
    if symmetric & (j > i):
        mirror = (graph * down + j) * across + i
        _record(pairs, mirror, left * pairs.columns + i * TILE, (column, breadth, row, height), dist)


def _measure_pairs(
    x: Tensor,
    y: Tensor | None,
    p: int,
    dist: Tensor,
    masks: tuple[Tensor | None, ...] | None,
    has_diagonal: bool,
) -> Tensor | None:
    """Fills `dist`. With `masks`, it marks the pairs that are not allowed and returns the tiles' reports."""
    batch, rows, columns = dist.shape
    width, symmetric = x.shape[2], y is None
    mask, y_mask, edge_mask = masks or (None, None, None)
    y_mask = mask if symmetric else y_mask
    split, tile = None, SMALL_TILE
    if p == 2 and worth_products(x, columns):
        split, tile = split_points(x, y, mask, y_mask, edge_mask is None), PRODUCT_TILE
    elif (
        batch * rows * columns >= LARGE_FROM_PAIRS
        and min(rows, columns) > 32
        and x.dtype is not torch.float64
    ):
        tile = LARGE_TILE
    tiles = ceil_div(rows, tile[0]) * ceil_div(columns, tile[0])
    reports = None if masks is None else scratch(x, batch, tiles, 2)
    pairs = Pairs(dist, reports, mask, y_mask, edge_mask, batch, rows, columns, symmetric, has_diagonal)
    extent = pair_extent(batch, rows, columns, width)
    _measure(batch * tiles, x, x if symmetric else y, split, pairs, width, p, *tile, extent=extent)
    return reports


class Scaling(NamedTuple):
    dist: Wide
    reports: Wide
    roles: Bytes
    extremes: Wide
    tiles: Size
    diagonal: Real


@triton.jit
def _extremes(scaling: Scaling, graph: tl.tensor, saves: tl.tensor) -> tl.tuple:
    tile, inside = span(0, scaling.tiles, MAX_REPORTS)
    reports = scaling.reports + (graph * scaling.tiles + tile) * 2
    highs = tl.load(reports, inside, other=0.0)
    high = tl.max(as_bits(tl.abs(highs))).to(highs.dtype, bitcast=True)
    low = -tl.max(tl.load(reports + 1, inside, other=-INFINITY))
    if saves & present(scaling.extremes):
        tl.store(scaling.extremes + graph * 2, low)
        tl.store(scaling.extremes + graph * 2 + 1, high)
    return low, high


@triton.jit
def _closeness(dist: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """Marks pass through. Closeness itself is never negative."""
    return tl.where(dist < 0, dist, 1 - divide(dist - low, tl.where(high <= low, 1.0, high - low)))


@triton.jit
def _read_closeness(job: tl.tuple, column: tl.tensor) -> tl.tuple:
    scaling, _, start, length, low, high = job
    dist = tl.load(rows_next(scaling.dist + start, column), column < length.to(column.dtype), other=BARRED)
    return _closeness(dist, low, high), ~(dist < 0)


@triton.jit
def _write_closeness(job: tl.tuple, column: tl.tensor, closeness: tl.tensor, kept: tl.tensor) -> None:
    scaling, out, start, length, _, _ = job
    inside = column < length.to(column.dtype)
    rest = tl.where(closeness == DIAGONAL, scaling.diagonal, 0.0)
    tl.store(rows_next(out + start, column), tl.where(kept, closeness, rest), inside)
    if present(scaling.roles):
        tl.store(
            rows_next(scaling.roles + start, column), tl.where(kept, 2, tl.where(closeness < 0, 0, 1)), inside
        )


@Launcher
def _scale(
    first: Size, out: Data, scaling: Scaling, pairs: Size, BLOCK: tl.constexpr, WARPS: tl.constexpr
) -> None:
    blocks = tl.cdiv(pairs, BLOCK)
    graph, start = program(first) // blocks, program(first) % blocks * BLOCK
    pair, length = tl.arange(0, BLOCK)[None, None, :], tl.minimum(pairs - start, BLOCK).to(tl.int32)
    dist = tl.load(scaling.dist + (graph * pairs + start) + pair, pair < length, other=BARRED)
    low, high = _extremes(scaling, graph, start == 0)  # while the distances are on their way
    job = scaling, out, graph * pairs + start, length, low, high
    _write_closeness(job, pair, _closeness(dist, low, high), ~(dist < 0))


@Launcher
def _scale_and_keep_top(
    first: Size,
    out: Data,
    scaling: Scaling,
    rows: Size,
    columns: Size,
    k: Size,
    CHUNKS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    STREAMED: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    blocks = tl.cdiv(rows, ROWS)
    graph, start = program(first) // blocks, program(first) % blocks * ROWS
    low, high = _extremes(scaling, graph, start == 0)
    row = start + tl.arange(0, ROWS)[None, :, None]
    job = scaling, out, (graph * rows + row) * columns, tl.where(row < rows, columns, 0), low, high
    keep_top(_read_closeness, _write_closeness, job, columns, k, CHUNKS, LANES, STREAMED)


def distances(x: Tensor, y: Tensor | None, p: int, dist: Tensor) -> None:
    _measure_pairs(x, y, p, dist, None, False)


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
        dist = scratch(x, batch, rows, columns)
    reports = _measure_pairs(x, y, p, dist, (mask, y_mask, edge_mask), diagonal is not None)
    assert reports is not None
    if reports.shape[1] > MAX_REPORTS.value:
        reports = reports.amax(1, keepdim=True)
    scaling = Scaling(dist, reports, roles, extremes, reports.shape[1], diagonal or 0.0)
    if top_k is None or top_k == columns:
        _scale(
            batch * ceil_div(rows * columns, 2048), out, scaling, rows * columns, 2048, 4, extent=dist.numel()
        )
    else:
        tile = row_tile(columns)
        _scale_and_keep_top(
            batch * ceil_div(rows, tile[1]), out, scaling, rows, columns, top_k, *tile, extent=dist.numel()
        )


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
    point_gradients(grad, x, y, p, Saved(dist, None, None, None, 0), grad_x, grad_y)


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
