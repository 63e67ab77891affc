"""GCN aggregation, over a matrix and over an edge list."""

import torch
from torch import Tensor

from ._graph import allowed_pairs, in_full_precision, self_pairs, sum_by, take, with_self_loops, zero_masked


def _inverse_root(degree: Tensor, min_degree: float) -> Tensor:
    degree = degree.clamp(min=min_degree)
    return degree.where(degree != 0, 1).rsqrt().where(degree != 0, 0)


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
) -> Tensor:
    adj = adj.to(h.dtype)
    if self_loop is not None:
        adj = adj.masked_fill(self_pairs(adj), self_loop)
    adj = adj.where(allowed_pairs(adj, mask, mask), 0)
    if normalize:
        scale = _inverse_root(adj.sum(-1), min_degree)
        adj = scale[..., :, None] * adj * scale[..., None, :]
    return _finish(adj @ zero_masked(h, mask), mask, bias, activation)


def _loop_weights(edge_index: Tensor, weight: Tensor, nodes: int, fill: float) -> Tensor:
    """The weight of the last self-loop that each node has in the list, or `fill`."""
    source, target = edge_index
    positions = torch.arange(len(weight), device=weight.device).where(source == target, -1)
    last = positions.new_full((nodes,), -1).scatter_reduce(0, target, positions, "amax")
    return take(torch.cat([weight.new_full((1,), fill), weight]), last + 1)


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
) -> Tensor:
    nodes = h.shape[-2]
    weight = h.new_ones(edge_index.shape[1]) if edge_weight is None else edge_weight.to(h.dtype)
    if self_loop is not None:
        loops = weight.new_full((nodes,), self_loop)
        if keep_loops:
            loops = _loop_weights(edge_index, weight, nodes, self_loop)
        edge_index, counts = with_self_loops(edge_index, nodes)
        weight = torch.cat([weight, loops]).where(counts, 0)
    source, target = edge_index

    # Nodes and edges come first from here on, and any batch after them.
    real = torch.ones_like(h[..., :1].sum(-1), dtype=torch.bool)
    real = (real if mask is None else real & mask.bool()).movedim(-1, 0)
    weight = weight[(..., *[None] * (h.dim() - 2))].where(real[source] & real[target], 0)
    if normalize:
        degree = sum_by(weight, target, nodes)
        if min_degree == 0:
            from ..ops._torch import assert_async  # ops imports this module

            # vmap has no rule for an assertion, so that sees the whole batch at once.
            plain = degree if torch.compiler.is_compiling() else torch.func.debug_unwrap(degree)
            assert_async(~(plain < 0).any(), "edge_weight gives a node a negative degree")
        scale = _inverse_root(degree, min_degree)
        weight = take(scale, target) * weight * take(scale, source)
    messages = weight[..., None] * take(zero_masked(h, mask).movedim(-2, 0), source)
    return _finish(sum_by(messages, target, nodes).movedim(0, -2), mask, bias, activation)
