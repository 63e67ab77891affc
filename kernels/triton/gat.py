"""GAT aggregation. The backward pass recomputes the weights: by target, for the softmax, then by source."""

from typing import Any

import torch
from torch import Tensor

from . import _gat_lists, _gat_matrix
from ._gat_nodes import Attention, Scorers, finish_gradients, score_nodes
from ._launch import FEW_PROGRAMS, Launcher, ceil_div, scratch, wide_dtype
from ._matrix import Matrix, describe, extent_of, list_neighbours, worth_listing
from ._tiles import product_terms, sum_over_rows
from ._walk import Lists, channel_block, edge_lists, walk_lists

WIDEST_BLOCK = 64
# EDGES, ITEMS, BLOCK and WARPS, by BLOCK.
TILES = {16: (4, 8, 16, 1), 32: (4, 8, 32, 1), 64: (4, 4, 64, 1)}
# ROWS, STEP, STAGES, REGISTERS and WARPS. With 168 registers, three programs share a multiprocessor.
FLOAT64_TILE = 16, 16, 1, 255, 4
TARGET_TILE = 64, 32, 3, 168, 4
SOURCE_TILE = 64, 32, 2, 255, 4
FINISH_WARPS = 8


def describe_attention(
    softmax: Tensor | int,
    h: Tensor,
    targets: int,
    mask: Tensor | int | None,
    seed: Tensor | int | None,
    negative_slope: float,
    rate: float,
) -> Attention:
    graphs, sources, heads, _ = h.shape
    keep_scale = 1 / (1 - rate) if rate < 1 else 1.0
    return Attention(
        softmax, mask, seed, graphs, sources, targets, heads, negative_slope, int(rate * 2**24), keep_scale
    )


def _blocks(h: Tensor) -> int:
    """A head with no channels still has its softmax."""
    return ceil_div(h.shape[3], channel_block(h, WIDEST_BLOCK)) or 1


def _score(h: Tensor, attention: Attention, scorers: Scorers) -> None:
    block, (batch, sources, heads, channels) = channel_block(h, WIDEST_BLOCK), h.shape
    rows, nodes = 2048 // block, batch * max(sources, attention.targets)
    extent = nodes * heads * (channels + 4)
    score_nodes(ceil_div(nodes, rows) * heads, h, attention, scorers, channels, rows, block, 4, extent=extent)


def _walk(kernel: Launcher, lists: Lists, h: Tensor, *args: Any) -> None:
    block, (_, _, heads, channels) = channel_block(h, WIDEST_BLOCK), h.shape
    record = block + _gat_lists.EXTRA.value
    walk_lists(kernel, lists, heads * _blocks(h), record, TILES[block], h, h, *args, channels)


def _sweep(kernel: Launcher, lists: Lists | None, matrix: Matrix, h: Tensor, *args: Any) -> None:
    """Covers the matrix, but for the tiles that `lists` have served."""
    batch, nodes, heads, channels = h.shape
    tile = SOURCE_TILE if kernel is _gat_matrix.differentiate_sources else TARGET_TILE
    tile = FLOAT64_TILE if h.dtype is torch.float64 else tile
    block = channel_block(h, WIDEST_BLOCK)
    served = (None, 0) if lists is None else (lists.index, lists.capacity)
    programs = batch * ceil_div(nodes, tile[0]) * heads * (ceil_div(channels, block) or 1)
    constants = product_terms(h), block, *tile
    kernel(programs, h, *args, matrix, *served, channels, *constants, extent=extent_of(h, matrix))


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
    batch, sources, heads, channels = h.shape
    nodes = batch * max(sources, attention.targets)

    def launch(sums: Tensor | None, groups: int, rows: int, block: int) -> None:
        arguments = *tensors, sums, attention, att_src, att_dst, groups, _blocks(h), channels
        extent = 4 * (nodes + groups) * heads * channels
        programs = groups * heads * ceil_div(channels, block)
        finish_gradients(programs, *arguments, rows, block, FINISH_WARPS, extent=extent)

    sum_over_rows(launch, nodes, channels, heads, parameters)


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
    attention = describe_attention(softmax, h, h.shape[1], mask, seed, negative_slope, dropout)
    matrix = describe(adj, mask, 1.0 if self_loops else None)
    scorers, lists = Scorers(att_src, att_dst, None), _sparse_rows(h, adj, matrix, False)
    if lists or h.numel() > FEW_PROGRAMS * TARGET_TILE[0] * WIDEST_BLOCK:
        _score(h, attention, scorers)
        scorers = Scorers(None, None, None)
    if lists:
        _walk(_gat_lists.attend, lists, h, out, attention, None, bias, None)
    _sweep(_gat_matrix.attend, lists, matrix, h, adj, out, attention, scorers, bias)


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
    attention = describe_attention(softmax, h, h.shape[1], mask, seed, negative_slope, dropout)
    matrix = describe(adj, mask, 1.0 if self_loops else None)
    messages, shares = _backward_buffers(h, attention, grad_h)
    if lists := _sparse_rows(h, adj, matrix, False):
        _walk(_gat_lists.differentiate_targets, lists, h, grad, shares, attention, None)
    _sweep(_gat_matrix.differentiate_targets, lists, matrix, h, adj, grad, shares, attention)
    if lists := _sparse_rows(h, adj, matrix, True):
        _walk(_gat_lists.differentiate_sources, lists, h, grad, messages, shares, attention, None, None)
    _sweep(_gat_matrix.differentiate_sources, lists, matrix, h, adj, grad, messages, shares, attention)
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
    by_source: Tensor | None,
    self_loops: bool,
    negative_slope: float,
    dropout: float,
    out: Tensor,
    softmax: Tensor,
) -> None:
    (batch, sources, _, _), targets = h.shape, out.shape[1]
    attention = describe_attention(softmax, h, targets, mask, seed, negative_slope, dropout)
    _score(h, attention, Scorers(att_src, att_dst, target_scores))
    lists = edge_lists(by_target, batch, targets, sources, min(sources, targets) if self_loops else 0)
    _walk(_gat_lists.attend, lists, h, out, attention, edge_scores, bias, None)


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
    per_target: Tensor | None,
) -> None:
    (batch, sources, heads, _), targets = h.shape, grad.shape[1]
    attention = describe_attention(softmax, h, targets, mask, seed, negative_slope, dropout)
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
    if per_target is not None:
        target_shares = shares[batch * targets : 2 * batch * targets]
        torch.sum(target_shares, 2, out=per_target.view(batch * targets, heads))
