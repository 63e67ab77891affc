"""GAT aggregation. The backward pass recomputes the weights: by target, for the softmax, then by source."""

from typing import Any

import torch
from torch import Tensor

from . import _gat_lists, _gat_matrix
from ._gat_nodes import Attention, finish_gradients, score_nodes
from ._launch import Launcher, ceil_div, scratch, wide_dtype
from ._matrix import Matrix, describe, list_neighbours, worth_listing
from ._tiles import product_terms, row_groups, sum_rows
from ._walk import TILES, Lists, channel_block, edge_lists, walk_lists

# ROWS, STEP, STAGES and WARPS.
FLOAT64_TILE = 16, 16, 1, 4
MATRIX_TILE = 64, 32, 2, 4


def _attention(
    softmax: Tensor,
    h: Tensor,
    targets: int,
    mask: Tensor | None,
    seed: Tensor | None,
    slope: float,
    rate: float,
) -> Attention:
    graphs, sources, heads, _ = h.shape
    boost = 1 / (1 - rate) if rate < 1 else 1.0
    return Attention(softmax, mask, seed, graphs, sources, targets, heads, slope, int(rate * 2**24), boost)


def _blocks(h: Tensor) -> int:
    """A head with no channels still has its softmax."""
    return ceil_div(h.shape[3], channel_block(h)) or 1


def _score(h: Tensor, attention: Attention, *scorers: Tensor | None) -> None:
    block = channel_block(h)
    rows = 2048 // block
    tiles = ceil_div(attention.graphs * max(attention.sources, attention.targets), rows)
    score_nodes(tiles * attention.heads, h, attention, *scorers, h.shape[3], rows, block, 4)


def _walk(kernel: Launcher, lists: Lists, h: Tensor, *args: Any) -> None:
    block, (_, _, heads, channels) = channel_block(h), h.shape
    record = block + _gat_lists.EXTRA.value
    walk_lists(kernel, lists, heads * _blocks(h), record, TILES[block], h, h, *args, channels)


def _sweep(kernel: Launcher, lists: Lists | None, h: Tensor, *args: Any) -> None:
    """Covers the matrix, but for the tiles that `lists` have served."""
    batch, nodes, heads, channels = h.shape
    rows, step, stages, warps = FLOAT64_TILE if h.dtype is torch.float64 else MATRIX_TILE
    served = (None, 0) if lists is None else (lists.index, lists.capacity)
    programs = batch * ceil_div(nodes, rows) * heads * _blocks(h)
    kernel(
        programs, h, *args, *served, channels, product_terms(h), rows, step, channel_block(h), stages, warps
    )


def _sparse_rows(h: Tensor, adj: Tensor, matrix: Matrix, by_source: bool) -> Lists | None:
    return list_neighbours(h, adj, matrix, by_source, False)[0] if worth_listing(h, matrix) else None


def _backward_buffers(h: Tensor, attention: Attention, grad_h: Tensor) -> tuple[Tensor, Tensor]:
    """Room for the messages' gradient, which is not rounded to a half, and for the parts' shares."""
    nodes = attention.graphs * (attention.sources + 2 * attention.targets)
    messages = grad_h if h.dtype is wide_dtype(h) else scratch(h, *h.shape)
    return messages, scratch(h, nodes, attention.heads, _blocks(h))


def _finish(
    tensors: tuple[Tensor, ...],
    attention: Attention,
    att_src: Tensor,
    att_dst: Tensor | None,
    parameters: Tensor,
) -> None:
    h = tensors[0]
    block, channels = channel_block(h), h.shape[3]
    rows, parts = 2048 // block, attention.heads * ceil_div(channels, block)
    groups = row_groups(attention.graphs * max(attention.sources, attention.targets), parts, rows)
    sums = scratch(h, groups, parameters.numel())
    finish_gradients(
        groups * parts, *tensors, sums, attention, att_src, att_dst, groups, channels, rows, block, 8
    )
    sum_rows(sums, parameters)


def gat_dense(
    h: Tensor,
    att_src: Tensor,
    att_dst: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    seed: Tensor | None,
    adj: Tensor,
    self_loops: bool,
    negative_slope: float,
    dropout: float,
    out: Tensor,
    softmax: Tensor,
) -> None:
    attention = _attention(softmax, h, h.shape[1], mask, seed, negative_slope, dropout)
    matrix = describe(adj, mask, 1.0 if self_loops else None)
    _score(h, attention, att_src, att_dst, None)
    if lists := _sparse_rows(h, adj, matrix, False):
        _walk(_gat_lists.attend, lists, h, out, attention, None, bias)
    _sweep(_gat_matrix.attend, lists, h, adj, out, matrix, attention, bias)


def gat_dense_backward(
    grad: Tensor,
    softmax: Tensor,
    h: Tensor,
    att_src: Tensor,
    att_dst: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    adj: Tensor,
    self_loops: bool,
    negative_slope: float,
    dropout: float,
    grad_h: Tensor,
    parameters: Tensor,
) -> None:
    attention = _attention(softmax, h, h.shape[1], mask, seed, negative_slope, dropout)
    matrix = describe(adj, mask, 1.0 if self_loops else None)
    messages, shares = _backward_buffers(h, attention, grad_h)
    if lists := _sparse_rows(h, adj, matrix, False):
        _walk(_gat_lists.differentiate_targets, lists, h, grad, shares, attention, None)
    _sweep(_gat_matrix.differentiate_targets, lists, h, adj, grad, shares, matrix, attention)
    if lists := _sparse_rows(h, adj, matrix, True):
        _walk(_gat_lists.differentiate_sources, lists, h, grad, messages, shares, attention, None, None)
    _sweep(_gat_matrix.differentiate_sources, lists, h, adj, grad, messages, shares, matrix, attention)
    _finish((h, grad, grad_h, messages, shares), attention, att_src, att_dst, parameters)


def gat_edges(
    h: Tensor,
    att_src: Tensor,
    att_dst: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    seed: Tensor | None,
    edge_scores: Tensor | None,
    target_scores: Tensor | None,
    edge_index: Tensor,
    by_target: Tensor,
    self_loops: bool,
    negative_slope: float,
    dropout: float,
    out: Tensor,
    softmax: Tensor,
) -> None:
    (batch, sources, _, _), targets = h.shape, out.shape[1]
    attention = _attention(softmax, h, targets, mask, seed, negative_slope, dropout)
    _score(h, attention, att_src, att_dst, target_scores)
    lists = edge_lists(by_target, batch, targets, sources, min(sources, targets) if self_loops else 0)
    _walk(_gat_lists.attend, lists, h, out, attention, edge_scores, bias)


def gat_edges_backward(
    grad: Tensor,
    softmax: Tensor,
    h: Tensor,
    att_src: Tensor,
    att_dst: Tensor | None,
    mask: Tensor | None,
    seed: Tensor | None,
    edge_scores: Tensor | None,
    target_scores: Tensor | None,
    by_source: Tensor,
    by_target: Tensor,
    self_loops: bool,
    negative_slope: float,
    dropout: float,
    grad_h: Tensor,
    parameters: Tensor,
    per_edge: Tensor,
    per_target: Tensor,
) -> None:
    (batch, sources, heads, _), targets = h.shape, grad.shape[1]
    attention = _attention(softmax, h, targets, mask, seed, negative_slope, dropout)
    loops, blocks = min(sources, targets) if self_loops else 0, _blocks(h)
    messages, shares = _backward_buffers(h, attention, grad_h)
    edge_shares = per_edge if blocks == 1 or edge_scores is None else scratch(h, *per_edge.shape, blocks)

    lists = edge_lists(by_target, batch, targets, sources, loops)
    _walk(_gat_lists.differentiate_targets, lists, h, grad, shares, attention, edge_scores)
    lists = edge_lists(by_source, batch, sources, targets, loops)
    _walk(
        _gat_lists.differentiate_sources,
        lists,
        h,
        grad,
        messages,
        shares,
        attention,
        edge_scores,
        edge_shares,
    )
    _finish((h, grad, grad_h, messages, shares), attention, att_src, att_dst, parameters)
    if edge_shares is not per_edge:
        torch.sum(edge_shares, 3, out=per_edge)
    if target_scores is not None:
        target_shares = shares[batch * targets : 2 * batch * targets]
        torch.sum(target_shares, 2, out=per_target.view(batch * targets, heads))
