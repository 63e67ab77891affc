"""Nearest-neighbour graphs as edge lists, in memory of the order of N·k."""

from typing import Any

import torch
from torch import Tensor

from .. import reference
from ._backends import select
from ._checks import accumulator, as_indices, as_integer, at_most, cast, check_float, check_rank, check_shape
from ._library import Kernel, if_wanted, public_op
from .distance import as_diagonal, as_graphs, as_metric

FLOWS = ("source_to_target", "target_to_source")
# A larger k may be meant as "all", so it is worth finding the largest graph of a batch to bound it by.
_LARGE_K = 64


@Kernel
def nearest(
    x: Tensor,  # [B,N,D]
    y: Tensor | None,  # [B,M,D], or None for x itself
    p: int,  # as in distance.py
    batch: Tensor | None,  # [N]: each point's graph, in any order; only if B is 1 and y is None
    mask: Tensor | None,  # [B,N]; for both sides when y is None
    y_mask: Tensor | None,  # [B,M]
    edge_mask: Tensor | None,  # [B,N,M]
    skip_self: bool,  # whether column i is barred from row i
    k: int,
) -> Tensor:
    """`[B,N,k]`: each row's allowed columns by distance and then index, counted over the whole batch, and then -1."""
    return x.new_empty(size=(*x.shape[:2], k), dtype=torch.int64)


@Kernel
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
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The min-max weights of the columns of `nearest`, those columns, and what the gradient needs.

    That is each row's k distances and then its graph's min and max, and a mark on each row that may hold that max.
    """
    rows = x.shape[:2]
    weights, index = x.new_empty(size=(*rows, k)), x.new_empty(size=(*rows, k), dtype=torch.int64)
    dist = x.new_empty(size=(*rows, k + 2), dtype=accumulator(x.dtype))
    return weights, index, dist, x.new_empty(size=rows, dtype=torch.bool)


@Kernel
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
) -> tuple[Tensor, Tensor]:
    return if_wanted(x, for_x, x.shape), if_wanted(x, for_y, (0,) if y is None else y.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, y, ctx.p, *graphs, ctx.skip_self, _ = inputs
    ctx.save_for_backward(x, y, *graphs, *output[1:])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
    x, y, *graphs, index, dist, may_hold_max = ctx.saved_tensors
    found = dist, index, may_hold_max
    return minmax_nearest_backward(
        grad.contiguous(), x, y, ctx.p, *graphs, ctx.skip_self, *found, *ctx.needs_input_grad[:2]
    )


nearest.register_no_gradient()
minmax_nearest.register_gradient(_save, _backward, shown_outputs=2)


def _as_batch_vector(batch: Tensor, nodes: int, like: Tensor) -> Tensor:
    batch = as_indices("batch", batch, like)
    check_shape("batch", batch, (nodes,))
    return batch


def _most_neighbours(k: int, columns: int, batch: Tensor | None) -> int:
    if type(batch) is Tensor and k > _LARGE_K and columns > 0:  # a compiler's stand-in has no values
        ordered = batch.sort().values
        sizes = torch.searchsorted(ordered, ordered, right=True) - torch.searchsorted(ordered, ordered)
        columns = int(sizes.max())
    return at_most(k, columns)


def _edge_list(sources: Tensor, flow: str = FLOWS[0]) -> Tensor:
    """`[2, N·k]` from each node's sources, `[N, k]`."""
    targets = torch.arange(sources.shape[0], device=sources.device).unsqueeze(1).expand_as(sources)
    return torch.stack([sources, targets] if flow == FLOWS[0] else [targets, sources]).flatten(1)


@public_op
def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
    p: float = 2,
) -> Tensor:
    """An edge to each point from each of its `k` nearest, exactly. The call is that of torch_cluster.

    The lowest index wins a tie, and a distance of NaN ranks last.

    Args:
        x: Points, `[N, D]`, or `[N]` for points on a line.
        k: Neighbours for each point. In a graph with too few points, each gets all.
        batch: Each point's graph, `[N]`, in any order. Edges stay within a graph.
        loop: Whether each point is its own first neighbour, and so has `k - 1` others.
        flow: "source_to_target" puts the neighbours in the first row, and "target_to_source" in the second.
        cosine: Whether to rank by `1 - cos` instead of L1 or L2.
        num_workers: Unused: the threads are torch's.
        batch_size: Unused.
        p: 1 for L1, or 2 for L2.

    Returns:
        `edge_index`, int64 `[2, E]`: the edges of each point in turn, nearest first.
    """
    check_float("x", x)
    check_rank("x", x, "ND", "N")
    k, metric, nodes = as_integer("k", k), as_metric(p, cosine), x.shape[0]
    if type(flow) is not str or flow not in FLOWS:
        raise ValueError(f"flow must be {FLOWS[0]!r} or {FLOWS[1]!r}, got {flow!r}")
    if batch is not None:
        batch = _as_batch_vector(batch, nodes, x)
    backend = select("knn", x)
    if backend.is_reference:
        return reference.knn_graph(x, k, batch, loop, flow, cosine, p=p)

    points = backend.prepare(x.detach()[None, :, None] if x.ndim == 1 else x.detach().unsqueeze(0))
    others = 0 if nodes == 0 or k == 0 else at_most(_most_neighbours(k, nodes, batch) - int(bool(loop)), nodes - 1)
    sources = nearest(points, None, metric, batch, None, None, None, True, others)[0]
    if loop and k > 0:
        sources = torch.cat([torch.arange(nodes, device=x.device)[:, None], sources], 1)
    edge_index = _edge_list(sources, flow)
    return edge_index if batch is None else edge_index.index_select(1, (sources.flatten() >= 0).nonzero()[:, 0])


@public_op
def minmax_edges(
    x: Tensor,
    k: int,
    y: Tensor | None = None,
    p: float = 2,
    mask: Tensor | None = None,
    y_mask: Tensor | None = None,
    edge_mask: Tensor | None = None,
    diagonal: float | None = None,
    cosine: bool = False,
    batch: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The entries that `minmax_adjacency(top_k=k)` keeps, as an edge list, with nothing of size N·M held.

    Args:
        x: The targets' points, `[B, N, D]` or `[N, D]`. Point i of graph b is node `b * N + i`.
        k: Edges into each target. One with fewer allowed sources gets them all.
        y: The sources' points, `[B, M, D]` or `[M, D]`, numbered `b * M + j`. None takes those of `x`.
        p: 1 for L1, or 2 for L2.
        mask: The real rows of `x`, `[B, N]`. Without `y` it serves both sides.
        y_mask: The real rows of `y`, `[B, M]`.
        edge_mask: The allowed pairs, `[B, N, M]`.
        diagonal: A number keeps self-pairs out of min, max and the k. Unless it is 0, each real node also gets a
            loop of that weight.
        cosine: Whether the distance is `1 - cos` instead.
        batch: Each point's graph, `[N]`, in any order, for `x [N, D]` with no `y`.

    Returns:
        `edge_index`, int64 `[2, E]`, as (source, target), with the edges of each target in turn, nearest first; and
        the weights `[E]`, in the dtype of `x`, whose gradients reach the points through min and max too.
    """
    rows, columns, mask, y_mask, edge_mask = as_graphs(x, y, mask, y_mask, edge_mask)
    k, metric, skip_self = as_integer("k", k), as_metric(p, cosine), diagonal is not None
    if diagonal is not None:
        diagonal = as_diagonal(diagonal, rows, columns)
    if batch is not None:
        if x.ndim != 2 or columns is not None:
            raise ValueError("batch needs x of shape [N, D], and neither y nor y_mask")
        batch = _as_batch_vector(batch, x.shape[0], x)
    backend = select("knn", x)
    if backend.is_reference:
        masks = mask, y_mask, edge_mask
        edge_index, weights = reference.minmax_edges(rows, k, columns, p, *masks, diagonal, cosine, batch)
        return edge_index, cast(weights, x.dtype)

    k = _most_neighbours(k, (rows if columns is None else columns).shape[1], batch)
    rows, columns = backend.prepare(rows), None if columns is None else backend.prepare(columns)
    weights, sources = minmax_nearest(rows, columns, metric, batch, mask, y_mask, edge_mask, skip_self, k)[:2]
    sources = sources.flatten(0, 1)
    if diagonal:
        loops = torch.arange(sources.shape[0], device=x.device)
        for real in (mask, y_mask):
            loops = loops if real is None else loops.where(real.flatten(), -1)
        sources = torch.cat([loops[:, None], sources], 1)
        weights = torch.nn.functional.pad(weights, (1, 0), value=diagonal)
    edge_index, weights = _edge_list(sources), cast(weights.flatten(), x.dtype)
    if not skip_self and batch is None and mask is None and y_mask is None and edge_mask is None:
        return edge_index, weights
    found = (edge_index[0] >= 0).nonzero()[:, 0]
    return edge_index.index_select(1, found), weights.index_select(0, found)
