"""GCN aggregation, over a matrix and over an edge list."""

import torch
from torch import Tensor

from ._graph import allowed_pairs, in_full_precision, self_pairs, sum_by, take, with_self_loops, zero_masked


def _scales(degree: Tensor, min_degree: float, by_rows: bool) -> tuple[Tensor, Tensor]:
    """What an edge's weight is multiplied by for its target, and for its source."""
    degree = degree.clamp(min=min_degree)
    safe = degree.where(degree != 0, 1)
    scale = (safe.reciprocal() if by_rows else safe.rsqrt()).where(degree != 0, 0)
    return scale, torch.ones_like(scale) if by_rows else scale


def _finish(out: Tensor, mask: Tensor | None, bias: Tensor | None, activation: str | None) -> Tensor:
    if bias is not None:
        out = out + bias
    return zero_masked(out if activation is None else getattr(torch, activation)(out), mask)


@in_full_precision
def gcn_aggregate(
    h: Tensor,
    adj: Tensor,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    self_loop: float | None = None,
    normalize: bool = False,
    min_degree: float = 0.0,
    activation: str | None = None,
    row_normalize: bool = False,
) -> Tensor:
    """`ops.gcn_aggregate` in plain PyTorch."""
    adj = adj.to(h.dtype)
    if self_loop is not None:
        adj = adj.masked_fill(self_pairs(adj), self_loop)
    adj = adj.where(allowed_pairs(adj, mask, mask), 0)
    if normalize or row_normalize:
        target_scale, source_scale = _scales(adj.sum(-1), min_degree, row_normalize)
        adj = target_scale[..., :, None] * adj * source_scale[..., None, :]
    return _finish(adj @ zero_masked(h, mask), mask, bias, activation)


def _loop_weights(edge_index: Tensor, weight: Tensor, nodes: int, fill: float) -> Tensor:
    """The weight of the last self-loop that each node has in the list, or `fill`."""
    source, target = edge_index
    positions = torch.arange(len(weight), device=weight.device).where(source == target, -1)
    last = positions.new_full((nodes,), -1).scatter_reduce(0, target, positions, "amax")
    return take(torch.cat([weight.new_full((1,), fill), weight]), last + 1)


def with_weighted_loops(
    edge_index: Tensor, weight: Tensor, nodes: int, self_loop: float, keep_loops: bool
) -> tuple[Tensor, Tensor]:
    """The edges and then a loop on each node, and their weights. The loops that were listed now weigh 0."""
    loops = _loop_weights(edge_index, weight, nodes, self_loop) if keep_loops else weight.new_full((nodes,), self_loop)
    edge_index, counts = with_self_loops(edge_index, nodes)
    return edge_index, torch.cat([weight, loops]).where(counts, 0)


def normalized_weights(edge_index: Tensor, weight: Tensor, targets: int, min_degree: float, by_rows: bool) -> Tensor:
    """`weight [E,...]` as in D^-1/2 A D^-1/2, or as in D^-1 A."""
    source, target = edge_index
    degree = sum_by(weight, target, targets)
    if min_degree == 0:
        from ..ops._torch import assert_async  # ops imports this module

        # vmap has no rule for an assertion, so that sees the whole batch at once.
        plain = degree if torch.compiler.is_compiling() else torch.func.debug_unwrap(degree)
        assert_async(~(plain < 0).any(), "edge_weight gives a node a negative degree")
    target_scale, source_scale = _scales(degree, min_degree, by_rows)
    weight = take(target_scale, target) * weight
    return weight if by_rows else weight * take(source_scale, source)


def sum_messages(h: Tensor, edge_index: Tensor, weight: Tensor, targets: int) -> Tensor:
    """For `h [...,M,C]` and `weight [E,...]`, each target's weighted sum."""
    messages = weight[..., None] * take(h.movedim(-2, 0), edge_index[0])
    return sum_by(messages, edge_index[1], targets).movedim(0, -2)


@in_full_precision
def gcn_aggregate_edges(
    h: Tensor,
    edge_index: Tensor,
    edge_weight: Tensor | None = None,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    self_loop: float | None = None,
    normalize: bool = False,
    min_degree: float = 0.0,
    activation: str | None = None,
    keep_loops: bool = False,
    row_normalize: bool = False,
) -> Tensor:
    """`ops.gcn_aggregate_edges` in plain PyTorch."""
    nodes = h.shape[-2]
    weight = h.new_ones(edge_index.shape[1]) if edge_weight is None else edge_weight.to(h.dtype)
    if self_loop is not None:
        edge_index, weight = with_weighted_loops(edge_index, weight, nodes, self_loop, keep_loops)
    source, target = edge_index

    # Nodes and edges come first from here on, and any batch after them.
    real = torch.ones_like(h[..., :1].sum(-1), dtype=torch.bool)
    real = (real if mask is None else real & mask.bool()).movedim(-1, 0)
    weight = weight[(..., *[None] * (h.dim() - 2))].where(real[source] & real[target], 0)
    if normalize or row_normalize:
        weight = normalized_weights(edge_index, weight, nodes, min_degree, row_normalize)
    return _finish(sum_messages(zero_masked(h, mask), edge_index, weight, nodes), mask, bias, activation)
