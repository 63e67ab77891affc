"""Pairwise distances and min-max adjacency."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._distance_backward import Saved, point_gradients, sum_extreme_gradients
from ._gram import estimate_squares, worth_products
from ._launch import Bytes, Data, Flags, Launcher, Option, Real, Size, Wide, Width, ceil_div, program, scratch
from ._outer import in_patches, patch_grids, patch_max, spread_columns, spread_rows, zeros
from ._tiles import INFINITY, as_bits, divide, is_real, load_rows, present, root, rows_next, span, widen
from .topk import keep_top, row_tile

# What the matrix of distances holds for a pair that is not allowed, and for a self-pair that takes
# `diagonal`.
BARRED = tl.constexpr(-1.0)
DIAGONAL = tl.constexpr(-2.0)
# A graph's tiles each report their extremes. Beyond this many, torch reduces them first.
MAX_REPORTS = tl.constexpr(256)

# TILE, STEP and WARPS. Small tiles spread a small problem over more of the GPU.
SMALL_TILE = 32, 32, 4
LARGE_TILE = 64, 8, 4
LARGE_FROM_PAIRS = 1 << 21


class Pairs(NamedTuple):
    dist: Wide  # [B,N,M]
    reports: Wide  # [B,tiles,2]: the largest distance and the negated smallest
    mask: Flags
    y_mask: Flags
    edge_mask: Flags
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
    row, column, inside, real, on_diagonal = grids
    row_start = corner + row * pairs.columns
    if present(pairs.reports):
        allowed = real & ~on_diagonal
        if present(pairs.edge_mask):
            allowed &= tl.load(in_patches(pairs.edge_mask + row_start, column), inside, other=0) != 0
        dist = tl.where(allowed, dist, tl.where(real & on_diagonal, DIAGONAL, BARRED))
        # As integers, NaN is above every distance and marks are below.
        bits = as_bits(dist)
        tl.store(pairs.reports + tile * 2, tl.maximum(patch_max(bits), 0).to(dist.dtype, bitcast=True))
        tl.store(pairs.reports + tile * 2 + 1, patch_max(tl.where(dist >= 0, -dist, -INFINITY)))
    tl.store(in_patches(pairs.dist + row_start, column), dist, inside)


@Launcher
def _measure(
    first: Size,
    x: Data,
    y: Data,
    pairs: Pairs,
    width: Width,
    estimated: Option,
    P: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """If `estimated`, the matrix holds squares already, and only tiles with a negative one are measured."""
    tile = program(first)
    down, across = tl.cdiv(pairs.rows, TILE), tl.cdiv(pairs.columns, TILE)
    graph, i, j = tile // (down * across), tile // across % down, tile % across
    if (pairs.symmetric != 0) & (j < i):
        return
    top, left = graph * pairs.rows + i * TILE, graph * pairs.columns + j * TILE
    height = tl.minimum(pairs.rows - i * TILE, TILE).to(tl.int32)
    breadth = tl.minimum(pairs.columns - j * TILE, TILE).to(tl.int32)
    points = x + top * width, height, y + left * width, breadth, width
    corner = top * pairs.columns + j * TILE
    row, column = patch_grids(TILE, WARPS)
    inside = (row < height) & (column < breadth)
    real = is_real(pairs.mask, top + row, row < height) & is_real(
        pairs.y_mask, left + column, column < breadth
    )

    if P == 1:
        dist = _sum_differences(points, P, TILE, STEP, WARPS)
    else:
        estimates = in_patches(pairs.dist + corner + row * pairs.columns, column)
        squares = zeros(TILE, TILE, pairs.dist.dtype.element_ty, WARPS) - 1
        if estimated != 0:
            squares = tl.load(estimates, real, other=0.0)
        if patch_max(-squares) > 0:
            squares = _sum_differences(points, P, TILE, STEP, WARPS)
            # A good estimate stays, so that no distance depends on the rest of its tile.
            if estimated != 0:
                estimate = tl.load(estimates, real, other=0.0)
                squares = tl.where(estimate < 0, squares, estimate)
        dist = root(squares)
        tl.debug_barrier()  # no estimate is overwritten before it is read

    dist = tl.abs(dist)  # of a NaN too
    on_diagonal = tl.where((pairs.has_diagonal != 0) & (i == j), row, -1) == column
    _record(pairs, tile, corner, (row, column, inside, real, on_diagonal), dist)
    if (pairs.symmetric != 0) & (j > i):
        mirror = column, row, inside, real, on_diagonal
        _record(pairs, (graph * down + j) * across + i, left * pairs.columns + i * TILE, mirror, dist)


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
    width = x.shape[2]
    estimated = p == 2 and worth_products(x, columns)
    large = estimated or (batch * rows * columns >= LARGE_FROM_PAIRS and min(rows, columns) > 32)
    tile = LARGE_TILE if large and x.dtype is not torch.float64 else SMALL_TILE
    tiles = ceil_div(rows, tile[0]) * ceil_div(columns, tile[0])
    reports = None if masks is None else scratch(x, batch, tiles, 2)
    mask, y_mask, edge_mask = masks or (None, None, None)
    if estimated:
        estimate_squares(x, y, mask, edge_mask is None, dist)
    symmetric = y is None
    pairs = Pairs(
        dist, reports, mask, mask if symmetric else y_mask, edge_mask, rows, columns, symmetric, has_diagonal
    )
    _measure(batch * tiles, x, x if symmetric else y, pairs, width, estimated, p, *tile)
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
def _read_closeness(job: tl.tuple, column: tl.tensor) -> tl.tuple:
    """Marks pass through. Closeness itself is never negative."""
    scaling, _, start, length, low, high = job
    dist = tl.load(rows_next(scaling.dist + start, column), column < length.to(column.dtype), other=BARRED)
    flat = high <= low
    scaled = divide(tl.where(flat | (dist < 0), 0.0, dist - low), tl.where(flat, 1.0, high - low))
    return tl.where(dist < 0, dist, 1 - scaled), ~(dist < 0)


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
    low, high = _extremes(scaling, graph, start == 0)
    job = scaling, out, graph * pairs + start, tl.minimum(pairs - start, BLOCK), low, high
    pair = tl.arange(0, BLOCK)[None, None, :]
    closeness, allowed = _read_closeness(job, pair)
    _write_closeness(job, pair, closeness, allowed)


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
    dist: Tensor,
    roles: Tensor,
    extremes: Tensor,
) -> None:
    batch, rows, columns = out.shape
    if not batch * rows * columns:
        if for_gradient:
            extremes.zero_()
        return
    if not for_gradient:
        dist = scratch(x, batch, rows, columns)
    reports = _measure_pairs(x, y, p, dist, (mask, y_mask, edge_mask), diagonal is not None)
    assert reports is not None
    if reports.shape[1] > MAX_REPORTS.value:
        reports = reports.amax(1, keepdim=True)
    scaling = Scaling(dist, reports, roles, extremes, reports.shape[1], diagonal or 0.0)
    if top_k is None or top_k == columns:
        _scale(batch * ceil_div(rows * columns, 2048), out, scaling, rows * columns, 2048, 4)
    else:
        tile = row_tile(columns)
        _scale_and_keep_top(batch * ceil_div(rows, tile[1]), out, scaling, rows, columns, top_k, *tile)


def distances_backward(
    grad: Tensor,
    x: Tensor,
    y: Tensor | None,
    p: int,
    dist: Tensor,
    for_x: bool,
    for_y: bool,
    grad_x: Tensor,
    grad_y: Tensor,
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
    grad_x: Tensor,
    grad_y: Tensor,
) -> None:
    point_gradients(grad, x, y, p, sum_extreme_gradients(grad, dist, roles, extremes), grad_x, grad_y)
