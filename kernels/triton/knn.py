"""Nearest neighbours: index[i] = the k columns j with the smallest (distance(x[i], y[j]), j).

The distance kernel fills a bounded chunk of the matrix at a time, and top-k's search picks each row's k nearest and a
few more. Those are measured again in float64, and sorted.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._directions import COSINE, directions
from ._launch import Data, Indices, Launcher, Option, Size, Width, ceil_div, program, scratch, wide_dtype
from ._tiles import load_rows, present, rows_next, span, widen
from .distance import Masks, as_compared, masked_distances
from .topk import as_keys, keep_top, row_tile

CHUNK_PAIRS = 1 << 25
CHUNK_COORDINATES = 1 << 23
# In a batch of small graphs most of a chunk's pairs are in no graph, and more rows would only add to those.
MOST_ROWS_OF_A_BATCH = 4096
# Picked beyond k, so that float32's rounding decides no neighbour unless more than this many nearly tie.
SPARE = 6
EDGE_TILE = 16, 64, 4  # EDGES, STEP and WARPS


class Chunk(NamedTuple):
    """Where a chunk of distances, `[graphs, rows, columns]`, lies in the whole."""

    all_rows: Size  # graphs · rows
    rows: Size
    columns: Size
    top: Size
    left: Size
    first_id: Size  # of column 0 of its first graph
    ids_per_graph: Size


@triton.jit
def _read(context: tl.tuple, column: tl.tensor) -> tl.tuple:
    distances, length, own, farthest, _, _, _, _ = context
    values = tl.load(rows_next(distances, column), column < length.to(column.dtype), other=-1.0)
    allowed = ~(values < 0) & (column != own.to(column.dtype))
    keys = as_keys(values, allowed)
    return values, tl.where(allowed & (farthest == 0), -keys, keys)


@triton.jit
def _append(context: tl.tuple, column: tl.tensor, values: tl.tensor, kept: tl.tensor) -> None:
    _, _, _, _, picks, count, first_id, k = context
    place = tl.atomic_add(count + tl.zeros(kept.shape, tl.int32), 1, kept, sem="relaxed")
    tl.store(picks + place, first_id + column, kept & (place < k))


@Launcher
def _pick(
    first: Size,
    dist: Data,
    picks: Indices,
    counts: Indices,
    windows: Indices,
    chunk: Chunk,
    longest: Size,
    k: Size,
    skip_self: Option,
    farthest: Option,
    CHUNKS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    STREAMED: tl.constexpr,
    REGISTERS: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """Lists, in no order, the k nearest or farthest columns in each row's window: its first column and its end."""
    row = program(first) * ROWS + tl.arange(0, ROWS)[None, :, None]
    inside = row < chunk.all_rows
    has_window = inside & present(windows)
    start = tl.load(windows + 2 * row, has_window, other=0).to(row.dtype)
    length = tl.load(windows + 2 * row + 1, has_window, other=0).to(row.dtype) - start
    length = tl.where(inside & ~has_window, chunk.columns, length)
    distances = dist + (row * chunk.columns + tl.where(has_window, start - chunk.left, 0))
    own = tl.where(skip_self != 0, chunk.top + row % chunk.rows - start, -1)
    first_id = chunk.first_id + row // chunk.rows * chunk.ids_per_graph + start
    context = distances, length, own, farthest, picks + row * k, counts + row, first_id, k
    keep_top(_read, _append, context, longest, k, CHUNKS, LANES, STREAMED)


@triton.jit
def _load_ends(ends: tl.tuple, channel: tl.tensor) -> tl.tuple:
    x, y, row, column, real, width = ends
    left, right = load_rows(x, row, real, channel, width), load_rows(y, column, real, channel, width)
    return widen(left).to(tl.float64), widen(right).to(tl.float64)


@Launcher
def _measure_edges(
    first: Size,
    x: Data,
    y: Data,
    out: Data,
    rows: Indices,
    columns: Indices,
    count: Size,
    per_row: Size,
    width: Width,
    P: tl.constexpr,
    EDGES: tl.constexpr,
    STEP: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """out[e] = distance(x[rows[e // per_row]], y[columns[e]]), in float64."""
    edge, inside = span(program(first) * EDGES, count, EDGES)
    row, column = tl.load(rows + edge // per_row, inside, other=0), tl.load(columns + edge, inside, other=-1)
    ends = x, y, row, column, column >= 0, width
    nothing = tl.zeros((EDGES, STEP), tl.float64)
    if P == COSINE:
        x_squares, y_squares = nothing, nothing
        for start in range(0, width, STEP):
            left, right = _load_ends(ends, start + tl.arange(0, STEP))
            x_squares += left * left
            y_squares += right * right
        x_length, y_length = tl.sqrt(tl.sum(x_squares, 1))[:, None], tl.sqrt(tl.sum(y_squares, 1))[:, None]
    terms, products = nothing, nothing
    for start in range(0, width, STEP):
        left, right = _load_ends(ends, start + tl.arange(0, STEP))
        if P == COSINE:  # divided first, so that points along one axis tie exactly
            left, right = left / tl.where(x_length == 0, 1.0, x_length), right / tl.where(y_length == 0, 1.0, y_length)
            products += left * right
        terms += tl.abs(left - right) if P == 1 else (left - right) * (left - right)
    dist = tl.sum(terms, 1)
    if P == 2:
        dist = tl.sqrt(dist)
    if P == COSINE:  # the product is exact for orthogonal points, and cancels for close ones
        by_product = 1 - tl.sum(products, 1)
        dist = tl.where(by_product < 2.0**-10, dist / 2, by_product)
    tl.store(out + edge, dist, inside)


class Graphs:
    """A kernel's points, and which pairs of them are allowed. An id is a point's row in the whole batch."""

    def __init__(
        self,
        x: Tensor,
        y: Tensor | None,
        p: int,
        batch: Tensor | None,
        mask: Tensor | None,
        y_mask: Tensor | None,
        edge_mask: Tensor | None,
        skip_self: bool,
    ) -> None:
        self.x, self.y, self.p, self.skip_self = x, y, p, skip_self
        self.masks = mask, mask if y is None else y_mask, edge_mask
        self.count, self.rows, self.columns = *x.shape[:2], (x if y is None else y).shape[1]
        self.ids = torch.arange(self.count * self.rows, device=x.device)
        self.order: Tensor | None = None  # the ids by graph, if they are not in that order already
        self.windows: Tensor | None = None  # in that order, where each row's graph starts and ends
        self.longest = self.columns
        if batch is not None:
            labels, order = batch.sort(stable=True)
            self.windows = torch.stack([torch.searchsorted(labels, labels, right=end) for end in (False, True)], 1)
            self.longest, unsorted = torch.stack([self.windows.diff().max(), (order != self.ids).sum()]).tolist()
            self.order = order if unsorted else None

    def by_id(self, values: Tensor) -> Tensor:
        return values if self.order is None else torch.empty_like(values).index_copy_(0, self.order, values)

    def labels(self) -> Tensor:
        """For each id, a number below the count of ids that only the rows of its graph share."""
        return self.ids // self.rows if self.windows is None else self.by_id(self.windows[:, 0].contiguous())

    def measure(self, rows: Tensor, columns: Tensor) -> Tensor:
        """The float64 distances from `rows [R]` to `columns [R,C]`. A column of -1 gives no meaningful one."""
        x, out = self.x, torch.empty_like(columns, dtype=torch.float64)
        arguments = x, x if self.y is None else self.y, out, rows, columns, out.numel(), columns.shape[1], x.shape[2]
        _measure_edges(ceil_div(out.numel(), EDGE_TILE[0]), *arguments, self.p, *EDGE_TILE)
        return out

    def allowed_columns(self, rows: Tensor) -> Tensor:
        """`[R, longest]`: the ids of all columns that real `rows [R]` allow, and -1 in the other places."""
        _, y_mask, edge_mask = self.masks
        places = torch.arange(self.longest, device=rows.device)
        if self.windows is None:
            columns = (rows // self.rows * self.columns)[:, None] + places
            allowed = torch.ones_like(columns, dtype=torch.bool)
        else:
            start, end = self.by_id(self.windows)[rows].split(1, 1)
            columns, allowed = torch.minimum(start + places, end - 1), start + places < end
            columns = columns if self.order is None else self.order[columns]
        if self.skip_self:
            allowed &= columns != rows[:, None]
        if y_mask is not None:
            allowed &= y_mask.flatten()[columns]
        if edge_mask is not None:
            allowed &= edge_mask.flatten(0, 1)[rows[:, None], columns % self.columns]
        return columns.where(allowed, -1)

    def _slices(self) -> Iterator[tuple[slice, slice, slice]]:
        """The graphs, rows and columns of each chunk."""
        rows, columns = self.rows, self.columns
        if self.windows is not None:
            widest = min(columns, 2 * self.longest + MOST_ROWS_OF_A_BATCH)
            tops = range(0, rows, max(1, min(CHUNK_PAIRS // widest, MOST_ROWS_OF_A_BATCH)))
            lefts = self.windows[:: tops.step, 0].tolist()
            rights = [*self.windows[tops.step - 1 :: tops.step, 1].tolist(), columns]
            for top, left, right in zip(tops, lefts, rights, strict=False):
                yield slice(0, 1), slice(top, min(top + tops.step, rows)), slice(left, right)
            return
        graphs, step = max(1, CHUNK_PAIRS // (rows * columns)), max(1, CHUNK_PAIRS // columns)
        for graph in range(0, self.count, graphs):
            for top in range(0, rows, step):
                yield slice(graph, graph + graphs), slice(top, min(top + step, rows)), slice(0, columns)

    def _chunks(self) -> Iterator[tuple[Tensor, slice, Chunk]]:
        """Each chunk's distances, its rows among all in the graphs' order, and its place."""
        x, (mask, y_mask, edge_mask), order = self.x, self.masks, self.order
        if order is not None:
            x, mask = x[:, order], None if mask is None else mask[:, order]
            y_mask, edge_mask = mask, None if edge_mask is None else edge_mask[:, order[:, None], order]
        x, y = as_compared(x, self.y, self.p)

        def part(tensor: Tensor | None, *slices: slice) -> Tensor | None:
            return None if tensor is None else tensor[slices].contiguous()

        space = scratch(x, 0)
        for graphs, rows, columns in self._slices():
            own = x[graphs, rows]
            others = None if y is None and rows == columns else (x if y is None else y)[graphs, columns]
            masks = part(mask, graphs, rows), part(y_mask, graphs, columns), part(edge_mask, graphs, rows, columns)
            count, height, breadth = *own.shape[:2], columns.stop - columns.start
            dist = space.resize_(count, height, breadth)
            masked_distances(own, others, self.p, Masks(*masks, False), dist)
            first = graphs.start * self.rows + rows.start
            place = rows.start, columns.start, graphs.start * self.columns, self.columns
            yield dist, slice(first, first + count * height), Chunk(count * height, height, breadth, *place)

    def pick(self, nearest: int, farthest: int) -> list[Tensor]:
        """The ids of each row's nearest columns, and of its farthest, in no order and with -1 for those it lacks."""
        total, tile = len(self.ids), row_tile(self.longest)
        picks = [self.ids.new_full((total, count), -1) for count in (nearest, farthest) if count]
        counts = self.ids.new_zeros(len(picks), total)
        for dist, rows, chunk in self._chunks():
            windows = None if self.windows is None else self.windows[rows]
            for side, ids in enumerate(picks):
                arguments = dist, ids[rows], counts[side, rows], windows, chunk, self.longest, ids.shape[1]
                extent = max(dist.numel() + self.longest, chunk.all_rows * ids.shape[1], self.count * self.columns)
                _pick(ceil_div(chunk.all_rows, tile[1]), *arguments, self.skip_self, side, *tile, extent=extent)
        if self.order is None:
            return picks
        return [self.by_id(self.order[ids].where(ids >= 0, -1)) for ids in picks]

    def nearest_first(self, columns: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The k nearest of each row's `columns` in order, and their distances."""
        columns = columns.sort().values
        dist = self.measure(self.ids, columns)
        # As integers, distances are in order. NaN comes after them, and a missing column last.
        last = torch.iinfo(torch.int64).max
        keys = dist.view(torch.int64).masked_fill(dist.isnan(), last - 1).masked_fill_(columns < 0, last)
        order = keys.sort(stable=True).indices[:, :k]
        return columns.gather(1, order), dist.gather(1, order)


def _reduce_by(labels: Tensor, values: Tensor, reduction: str) -> Tensor:
    """For each value, the "amin" or "amax" of all with its label."""
    return torch.empty_like(values).scatter_reduce_(0, labels, values, reduction, include_self=False)[labels]


def _sum_by(labels: Tensor, values: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).index_put_((labels,), values, accumulate=True)  # in a fixed order


def nearest(
    x: Tensor,
    y: Tensor | None,
    p: int,
    batch: Tensor | None,
    mask: Tensor | None,
    y_mask: Tensor | None,
    edge_mask: Tensor | None,
    skip_self: bool,
    k: int,
    index: Tensor,
) -> None:
    if index.numel():
        graphs = Graphs(x, y, p, batch, mask, y_mask, edge_mask, skip_self)
        index.view(-1, k).copy_(graphs.nearest_first(graphs.pick(k + SPARE, 0)[0], k)[0])


def minmax_nearest(
    x: Tensor,
    y: Tensor | None,
    p: int,
    batch: Tensor | None,
    mask: Tensor | None,
    y_mask: Tensor | None,
    edge_mask: Tensor | None,
    skip_self: bool,
    k: int,
    weights: Tensor,
    index: Tensor,
    dist: Tensor,
    may_hold_max: Tensor,
) -> None:
    if not index.numel():
        dist.zero_(), may_hold_max.zero_()
        return
    graphs = Graphs(x, y, p, batch, mask, y_mask, edge_mask, skip_self)
    near, far = graphs.pick(k + SPARE, 1)
    columns, own = graphs.nearest_first(near, k)
    labels, has_any = graphs.labels(), far[:, 0] >= 0
    farthest = graphs.measure(graphs.ids, far)[:, 0].where(has_any, 0)
    high = _reduce_by(labels, farthest, "amax")
    low = torch.minimum(_reduce_by(labels, own[:, 0].where(has_any, torch.inf), "amin"), high)
    index.view(-1, k).copy_(columns)
    dist.view(-1, k + 2).copy_(torch.cat([own.where(columns >= 0, 0), low[:, None], high[:, None]], 1))
    own, low, high_as_kept = dist.split([k, 1, 1], 2)
    weights.copy_((1 - (own - low) / (high_as_kept - low)).masked_fill_(high_as_kept <= low, 1))
    may_hold_max.view(-1).copy_(has_any & (farthest == high))


class PointGradients:
    """Sums what pairs add to their points' gradients. See _distance_backward.py for the formula."""

    def __init__(self, graphs: Graphs) -> None:
        self.graphs = graphs
        sides = [graphs.x] if graphs.y is None else [graphs.x, graphs.y]
        self.directions = [directions(points) for points in sides] if graphs.p == COSINE.value else []
        self.points = [points.flatten(0, 1) for points in [each.units for each in self.directions] or sides]
        self.sums = [torch.zeros_like(points, dtype=wide_dtype(points)) for points in self.points]

    def add(self, rows: Tensor, columns: Tensor, dist: Tensor, grad: Tensor) -> None:
        """Takes four tensors of one shape, with an entry for each pair."""
        wide, step = self.sums[0].dtype, max(1, CHUNK_COORDINATES // max(1, self.sums[0].shape[1]))
        counted = ((columns >= 0) & (dist != 0) & (grad != 0)).nonzero(as_tuple=True)
        pairs = [each[counted].split(step) for each in (rows, columns, dist.to(wide), grad.to(wide))]
        for row, column, distance, weight in zip(*pairs, strict=True):
            terms = self.points[0][row].to(wide).sub_(self.points[-1][column])
            if self.graphs.p == 1:
                terms, weight = terms.sign_(), weight.where(distance == distance, distance)
            elif self.graphs.p == 2:
                terms /= distance[:, None]
            self.sums[0].index_put_((row,), terms.mul_(weight[:, None]), accumulate=True)
            self.sums[-1].index_put_((column,), terms.neg_(), accumulate=True)

    def share_among_ties(self, rows: Tensor, labels: Tensor, sign: int, grad: Tensor) -> None:
        """Shares each graph's `grad` among the pairs of `rows` whose distance, times `sign`, is its largest."""
        graphs = self.graphs

        def pairs() -> Iterator[tuple[Tensor, Tensor, Tensor]]:
            for part in rows.split(max(1, CHUNK_COORDINATES // 4 // graphs.longest)):
                columns = graphs.allowed_columns(part)
                yield part, columns, (sign * graphs.measure(part, columns)).where(columns >= 0, -torch.inf)

        extremes, counts = grad.new_full(labels.shape, -torch.inf), grad.new_zeros(labels.shape)
        for part, _, signed in pairs():
            extremes[part] = signed.amax(1)
            counts[part] = (signed == extremes[part, None]).sum(1, dtype=counts.dtype)
        overall = _reduce_by(labels, extremes, "amax")
        shares = (grad / _sum_by(labels, counts.where(extremes == overall, 0), len(labels)))[labels]
        for part, columns, signed in pairs():
            tied = signed == overall[part, None]
            self.add(part[:, None].expand_as(columns), columns, signed.abs(), shares[part, None].where(tied, 0))

    def write(self, *outputs: Tensor | None) -> None:
        for side, out in enumerate(outputs):
            if out is not None and self.directions:
                self.directions[side].carry_back(self.sums[side], out)
            elif out is not None:
                out.copy_(self.sums[side].view(out.shape))


def minmax_nearest_backward(
    grad: Tensor,
    x: Tensor,
    y: Tensor | None,
    p: int,
    batch: Tensor | None,
    mask: Tensor | None,
    y_mask: Tensor | None,
    edge_mask: Tensor | None,
    skip_self: bool,
    dist: Tensor,
    index: Tensor,
    may_hold_max: Tensor,
    for_x: bool,
    for_y: bool,
    grad_x: Tensor | None,
    grad_y: Tensor | None,
) -> None:
    graphs = Graphs(x, y, p, batch if index.numel() else None, mask, y_mask, edge_mask, skip_self)
    gradients, k = PointGradients(graphs), index.shape[2]
    if index.numel():
        grad, dist, columns, labels = grad.flatten(0, 1), dist.flatten(0, 1), index.flatten(0, 1), graphs.labels()
        own, low, high = dist.double().split([k, 1, 1], 1)
        counted = (columns >= 0) & ~(high <= low)
        grad = (grad / (low - high)).where(counted, 0)  # of the edges' distances
        gradients.add(graphs.ids[:, None].expand_as(columns), columns, own, grad)
        at_low = (counted & (own == low) & (low != 0))[:, 0]
        for holds, sign, gap in ((at_low, -1, own - high), (may_hold_max.flatten() & counted[:, 0], 1, low - own)):
            if len(rows := holds.nonzero()[:, 0]):
                to_extreme = (grad * (gap / (high - low))).where(counted, 0).sum(1)
                gradients.share_among_ties(rows, labels, sign, _sum_by(labels, to_extreme, len(labels)))
    gradients.write(grad_x, grad_y)
