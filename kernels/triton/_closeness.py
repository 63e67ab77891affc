"""Turns distances into min-max closeness, with or without top-k. It may do so in place."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ._launch import Bytes, Data, Launcher, Real, Size, Wide, ceil_div, program
from ._tiles import INFINITY, as_bits, divide, present, rows_next, span
from .topk import as_keys, keep_top, row_tile

# In place of a distance: for a pair that is not allowed, and for a self-pair that takes `diagonal`.
BARRED = tl.constexpr(-1.0)
DIAGONAL = tl.constexpr(-2.0)
# A graph's tiles each report their extremes. Beyond this many, torch reduces them first.
MAX_REPORTS = tl.constexpr(256)
FLAT_TILE = 2048, 4  # BLOCK and WARPS


class Scaling(NamedTuple):
    dist: Wide  # [B,N,M]
    reports: Wide  # [B,tiles,2]: the largest distance and the negated smallest
    roles: Bytes
    extremes: Wide
    tiles: Size
    diagonal: Real


@triton.jit
def _save_extremes(scaling: Scaling, graph: tl.tensor, saves: tl.tensor, low: tl.tensor, high: tl.tensor) -> None:
    if present(scaling.extremes) & saves:
        tl.store(scaling.extremes + graph * 2, low)
        tl.store(scaling.extremes + graph * 2 + 1, high)


@triton.jit
def _extremes(scaling: Scaling, graph: tl.tensor, saves: tl.tensor) -> tl.tuple:
    tile, inside = span(0, scaling.tiles, MAX_REPORTS)
    reports = scaling.reports + (graph * scaling.tiles + tile) * 2
    highs = tl.load(reports, inside, other=0.0)
    high = tl.max(as_bits(tl.abs(highs))).to(highs.dtype, bitcast=True)
    low = -tl.max(tl.load(reports + 1, inside, other=-INFINITY))
    _save_extremes(scaling, graph, saves, low, high)
    return low, high


@triton.jit
def _closeness(dist: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """Marks pass through. Closeness itself is never negative."""
    return tl.where(dist < 0, dist, 1 - divide(dist - low, tl.where(high <= low, 1.0, high - low)))


@triton.jit
def _read_closeness(context: tl.tuple, column: tl.tensor) -> tl.tuple:
    scaling, _, start, length, low, high = context
    dist = tl.load(rows_next(scaling.dist + start, column), column < length.to(column.dtype), other=BARRED)
    closeness = _closeness(dist, low, high)
    return closeness, as_keys(closeness, ~(dist < 0))


@triton.jit
def _write_closeness(context: tl.tuple, column: tl.tensor, closeness: tl.tensor, kept: tl.tensor) -> None:
    scaling, out, start, length, _, _ = context
    inside = column < length.to(column.dtype)
    rest = tl.where(closeness == DIAGONAL, scaling.diagonal, 0.0)
    tl.store(rows_next(out + start, column), tl.where(kept, closeness, rest), inside)
    if present(scaling.roles):
        tl.store(rows_next(scaling.roles + start, column), tl.where(kept, 2, tl.where(closeness < 0, 0, 1)), inside)


@triton.jit
def scale_small_graph(
    out: Data, scaling: Scaling, graph: tl.tensor, pairs: Size, low: tl.tensor, high: tl.tensor
) -> None:
    _save_extremes(scaling, graph, True, low, high)
    pair = tl.arange(0, 1024)[None, None, :]
    for start in range(0, pairs, 1024):
        context = scaling, out, graph * pairs + start, pairs - start, low, high
        closeness = _read_closeness(context, pair)[0]
        _write_closeness(context, pair, closeness, ~(closeness < 0))


@Launcher
def _scale(first: Size, out: Data, scaling: Scaling, pairs: Size, BLOCK: tl.constexpr, WARPS: tl.constexpr) -> None:
    """out = 1 - (dist - min) / (max - min), and 0 for a barred pair."""
    blocks = tl.cdiv(pairs, BLOCK)
    graph, start = program(first) // blocks, program(first) % blocks * BLOCK
    pair, length = tl.arange(0, BLOCK)[None, None, :], tl.minimum(pairs - start, BLOCK).to(tl.int32)
    dist = tl.load(scaling.dist + (graph * pairs + start) + pair, pair < length, other=BARRED)
    low, high = _extremes(scaling, graph, start == 0)  # while the distances are on their way
    context = scaling, out, graph * pairs + start, length, low, high
    _write_closeness(context, pair, _closeness(dist, low, high), ~(dist < 0))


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
    REGISTERS: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """out = 1 - (dist - min) / (max - min) for each row's k largest, else 0."""
    blocks = tl.cdiv(rows, ROWS)
    graph, start = program(first) // blocks, program(first) % blocks * ROWS
    low, high = _extremes(scaling, graph, start == 0)
    row = start + tl.arange(0, ROWS)[None, :, None]
    context = scaling, out, (graph * rows + row) * columns, tl.where(row < rows, columns, 0), low, high
    keep_top(_read_closeness, _write_closeness, context, columns, k, CHUNKS, LANES, STREAMED)


def scale(out: Tensor, scaling: Scaling, top_k: int | None) -> None:
    batch, rows, columns = out.shape
    if scaling.tiles > MAX_REPORTS.value:
        scaling = scaling._replace(reports=scaling.reports.amax(1), tiles=1)
    if top_k is None:
        programs = batch * ceil_div(rows * columns, FLAT_TILE[0])
        _scale(programs, out, scaling, rows * columns, *FLAT_TILE, extent=out.numel())
    else:
        tile = row_tile(columns)
        programs = batch * ceil_div(rows, tile[1])
        _scale_and_keep_top(programs, out, scaling, rows, columns, top_k, *tile, extent=out.numel())
