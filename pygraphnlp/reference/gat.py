"""GAT attention and aggregation, over a matrix and over an edge list."""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from ._graph import allowed_pairs, in_full_precision, self_pairs, sum_by, take, with_self_loops, zero_masked


def draw_seed(device: torch.device) -> Tensor:
    """The one random number behind a call's dropout. A tensor, so that drawing it does not wait for a GPU."""
    return torch.randint(1 << 32, (1,), device=device)


def _mix(bits: Tensor) -> Tensor:
    """The 32-bit integer hash known as lowbias32."""
    bits = bits & 0xFFFFFFFF
    bits = ((bits ^ (bits >> 16)) * 0x7FEB352D) & 0xFFFFFFFF
    bits = ((bits ^ (bits >> 15)) * 0x846CA68B) & 0xFFFFFFFF
    return bits ^ (bits >> 16)


def _drop(weights: Tensor, rate: float, seed: Tensor | None, row: Tensor, slot: Tensor) -> Tensor:
    """Dropout as a hash of the seed, the target node within the batch, the head and the edge's slot.

    Every back end therefore drops the same edges, and a backward pass finds them again with nothing stored.
    """
    seed = draw_seed(weights.device) if seed is None else seed
    head = torch.arange(weights.shape[-1], device=weights.device)
    draw = _mix(_mix(_mix(seed + row[..., None]) + head) + slot[..., None] * 0x9E3779B9)
    return weights * ((draw >> 8) >= int(rate * 2**24)) / (1 - rate if rate < 1 else 1)


def _number_rows(scores: Tensor) -> Tensor:
    return torch.ones_like(scores.sum(-1), dtype=torch.int64).flatten().cumsum(0).view(scores.shape[:-1]) - 1


def _finish(out: Tensor, mask: Tensor | None, bias: Tensor | None) -> Tensor:
    return zero_masked(out if bias is None else out + bias.reshape(out.shape[-2:]), mask, 2)


@in_full_precision
def gat_attention(
    h: Tensor,
    adj: Tensor,
    att_src: Tensor,
    att_dst: Tensor,
    mask: Tensor | None = None,
    self_loops: bool = False,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    seed: Tensor | None = None,
) -> Tensor:
    """The weights of `ops.gat_aggregate`, after dropout.

    Args:
        h, adj, att_src, att_dst, mask, self_loops, negative_slope, dropout, seed: As that op's.

    Returns:
        `[B,N,N,H]`: the weight that each head of node i gives to node j.
    """
    h = zero_masked(h, mask, 2)
    edges = (adj != 0) | self_pairs(adj) if self_loops else adj != 0
    edges = allowed_pairs(adj, mask, mask, edges)[..., None]
    source, target = (h * att_src).sum(-1), (h * att_dst).sum(-1)
    scores = leaky_relu(target[..., :, None, :] + source[..., None, :, :], negative_slope)
    scores = scores.where(edges, -torch.inf).where(edges.any(-2, keepdim=True), 0)
    weights = scores.softmax(-2).where(edges, 0)
    if dropout == 0:
        return weights
    rows = _number_rows(weights.sum(-2))
    return _drop(weights, dropout, seed, rows[..., None], torch.arange(adj.shape[-1], device=h.device))


@in_full_precision
def gat_aggregate(
    h: Tensor,
    adj: Tensor,
    att_src: Tensor,
    att_dst: Tensor,
    mask: Tensor | None = None,
    self_loops: bool = False,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    bias: Tensor | None = None,
    seed: Tensor | None = None,
) -> Tensor:
    """`ops.gat_aggregate` in plain PyTorch."""
    weights = gat_attention(h, adj, att_src, att_dst, mask, self_loops, negative_slope, dropout, seed)
    return _finish(torch.einsum("...ijh,...jhc->...ihc", weights, zero_masked(h, mask, 2)), mask, bias)


@in_full_precision
def gat_attention_edges(
    h: Tensor,
    edge_index: Tensor,
    att_src: Tensor,
    att_dst: Tensor | None,
    mask: Tensor | None = None,
    self_loops: bool = False,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    seed: Tensor | None = None,
    edge_scores: Tensor | None = None,
    target_scores: Tensor | None = None,
) -> Tensor:
    """The weights of `ops.gat_aggregate_edges`, after dropout.

    Args:
        h, edge_index, att_src, att_dst, mask, self_loops, negative_slope, dropout, seed: As that op's.
        edge_scores, target_scores: Likewise.

    Returns:
        `[B,E,H]`. With `self_loops`, the new loops follow the edges, and loops among the edges weigh 0.
    """
    h = zero_masked(h, mask, 2)
    source_scores = (h * att_src).sum(-1)
    if target_scores is None:
        target_scores = torch.zeros_like(source_scores)
    target_scores = zero_masked(target_scores if att_dst is None else target_scores + (h * att_dst).sum(-1), mask)
    targets = target_scores.shape[-2]
    counts = torch.ones_like(edge_index[0], dtype=torch.bool)
    if self_loops:
        edge_index, counts = with_self_loops(edge_index, torch.sym_min(h.shape[-3], targets))
    source, target = edge_index
    if mask is not None:
        counts = counts & mask.bool()[..., source] & mask.bool()[..., target]

    def along_edges(nodes: Tensor, index: Tensor) -> Tensor:
        return take(nodes.movedim(-2, 0), index).movedim(0, -2)

    scores = along_edges(source_scores, source) + along_edges(target_scores, target)
    scores = leaky_relu(scores if edge_scores is None else scores + edge_scores, negative_slope)
    scores = scores.where(counts[..., None], -torch.inf)
    highest = torch.full_like(target_scores, -torch.inf, dtype=scores.dtype)
    highest = highest.scatter_reduce(-2, target[:, None].expand_as(scores), scores.detach(), "amax")
    weights = zero_masked(zero_masked(scores - along_edges(highest, target), counts).exp(), counts)
    totals = along_edges(sum_by(weights.movedim(-2, 0), target, targets).movedim(0, -2), target)
    weights = weights / totals.where(counts[..., None], 1)
    if dropout == 0:
        return weights
    slots = torch.arange(len(target), device=h.device)
    return _drop(weights, dropout, seed, _number_rows(target_scores)[..., target], slots)


@in_full_precision
def gat_aggregate_edges(
    h: Tensor,
    edge_index: Tensor,
    att_src: Tensor,
    att_dst: Tensor | None,
    mask: Tensor | None = None,
    self_loops: bool = False,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    bias: Tensor | None = None,
    seed: Tensor | None = None,
    edge_scores: Tensor | None = None,
    target_scores: Tensor | None = None,
) -> Tensor:
    """`ops.gat_aggregate_edges` in plain PyTorch."""
    weights = gat_attention_edges(
        h,
        edge_index,
        att_src,
        att_dst,
        mask,
        self_loops,
        negative_slope,
        dropout,
        seed,
        edge_scores,
        target_scores,
    )
    targets = h.shape[-3] if target_scores is None else target_scores.shape[-2]
    if self_loops:
        edge_index, _ = with_self_loops(edge_index, min(h.shape[-3], targets))
    messages = weights.movedim(-2, 0)[..., None] * take(zero_masked(h, mask, 2).movedim(-3, 0), edge_index[0])
    return _finish(sum_by(messages, edge_index[1], targets).movedim(0, -3), mask, bias)
