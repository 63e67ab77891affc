"""A whole layer's pass. pygraphnlp/ops/layers.py describes the arguments.

On small inputs the host sets the speed. There the projection is our own, an edge list is sorted in one launch and never
cut into pieces, and kernels are launched with addresses. Large inputs go to cuBLAS and to the ops' kernels.
"""

from typing import Any

import torch
from torch import Tensor

from . import _gat_lists, _gat_matrix, _gat_nodes, _gcn_lists, _gcn_matrix, _short_list, gat, gcn
from ._gat_nodes import Scorers
from ._gcn_lists import Weights
from ._gcn_nodes import Nodes, inner_gradient
from ._launch import FEW_PROGRAMS, address, scratch
from ._matrix import Matrix, describe
from ._projection import NO_SUMS, Scores, Sums, block_for, is_small, project_small, project_small_backward
from ._tiles import ONE_GROUP_TILE, product_terms
from ._walk import Lists
from .edges import sort_edges

# (E + N) · E, the comparisons that sorting a short list takes. It also keeps the keys within 32 bits.
MOST_COMPARISONS = 1 << 28
MOST_SHORT_EDGES = 1 << 14
# EDGES, ITEMS, BLOCK and WARPS, by BLOCK. Many edges go at a step, as a hub's list is not cut.
TILES = {16: (16, 4, 16, 1), 32: (16, 2, 32, 1), 64: (16, 1, 64, 1)}
HEAD_TILES = {16: (8, 4, 16, 1), 32: (8, 2, 32, 1), 64: (8, 1, 64, 1), 128: (4, 1, 128, 1), 256: (4, 1, 256, 2)}
WIDEST_HEAD = 256

_UNSCALED = Nodes(None, None, 0.0, 0, 0)
_SORT_VARIANT = (torch.int64,), True, False, (_short_list.WARPS,)
_SORT_ITEMS = _short_list.ITEMS.value
_FINISH_TILE = *ONE_GROUP_TILE, gat.FINISH_WARPS
_SMALL_GRAPH = _gcn_matrix.SMALL_GRAPH.value


def _project(x: Tensor, weight: Tensor, h: Tensor) -> None:
    if is_small(x, weight):
        project_small(x, weight, h)
    else:
        torch.mm(x.flatten(0, -2).to(h.dtype), weight.to(h.dtype).T, out=h.view(-1, len(weight)))


def _multiply(left: Tensor, right: Tensor, out: Tensor) -> None:
    if out.dtype is left.dtype:
        torch.mm(left, right.to(left.dtype), out=out)
    else:
        out.copy_(left @ right.to(left.dtype))


def _project_backward(
    grad_h: Tensor, x: Tensor, weight: Tensor, mask: Tensor | None, grad_x: Tensor | None, grad_weight: Tensor | None
) -> None:
    if is_small(x, weight):
        project_small_backward(grad_h, grad_h, grad_h, x, weight, mask, NO_SUMS, grad_x, grad_weight)
        return
    grad_h = grad_h.view(-1, len(weight))
    if grad_x is not None:
        _multiply(grad_h, weight, grad_x.flatten(0, -2))
    if grad_weight is not None:
        _multiply(grad_h.T, (x if mask is None else x.where(mask[..., None], 0)).flatten(0, -2), grad_weight)


def _few_programs(x: Tensor, weight: Tensor, parts: int) -> int:
    """How many a small dense layer has, each with 64 nodes of one part of the channels. 0 for any other layer."""
    graphs, nodes, _ = x.shape
    programs = graphs * -(-nodes // 64) * parts
    return programs if nodes <= _SMALL_GRAPH and programs <= FEW_PROGRAMS and is_small(x, weight) else 0


def _multiply_by_matrix(
    programs: int, h: Tensor, adj: Tensor, out: Tensor, matrix: Matrix, nodes: Nodes, bias: int | None, by_source: bool
) -> None:
    channels, dtype, rows, entries = h.shape[2], h.dtype, h.data_ptr(), adj.data_ptr()
    constants = by_source, False, product_terms(h), *gcn.SMALL_TILE
    variant = (dtype, adj.dtype, dtype), True, not (rows | entries | 2 * channels) & 15, constants
    arguments = rows, entries, out.data_ptr(), matrix, nodes, bias, None, 0, channels, 0, not by_source
    _gcn_matrix.propagate.launch(variant, programs, 0, arguments + constants)


def dense_gcn_layer(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    adj: Tensor,
    mask: Tensor | None,
    self_loop: float | None,
    min_degree: float,
    h: Tensor,
    out: Tensor,
    degree: Tensor,
) -> None:
    if programs := _few_programs(x, weight, -(-weight.shape[0] // 64)):
        real = address(mask)
        matrix, nodes = describe(adj, real, self_loop), Nodes(real, degree.data_ptr(), min_degree, 1, 1)
        project_small(x, weight, h)
        _multiply_by_matrix(programs, h, adj, out, matrix, nodes, address(bias), by_source=False)
    else:
        _project(x, weight, h)
        gcn.gcn_dense(h, adj, bias, mask, self_loop, 1, min_degree, 0, out, degree)


def _multiply_back_in_cublas(
    grad: Tensor, adj: Tensor, mask: Tensor | None, scale: Tensor, self_loop: float | None, grad_h: Tensor
) -> None:
    """grad_h = scale · adj.T @ (scale · grad). In large bfloat16 layers, our kernel reads a transpose too slowly."""
    if mask is None:
        weights = adj.to(grad.dtype, copy=self_loop is not None)
    else:
        weights, grad = adj.to(grad.dtype).where(mask[:, :, None] & mask[:, None], 0), grad.where(mask[..., None], 0)
    if self_loop is not None:
        weights.diagonal(dim1=1, dim2=2).fill_(self_loop)
    scaled = torch.mul(grad, scale, out=torch.empty_like(grad))
    torch.bmm(weights.mT.expand(len(grad), -1, -1), scaled, out=grad_h).mul_(scale)


def dense_gcn_layer_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    adj: Tensor,
    mask: Tensor | None,
    h: Tensor | None,
    degree: Tensor,
    self_loop: float | None,
    min_degree: float,
    grad_x: Tensor | None,
    grad_weight: Tensor | None,
    grad_bias: Tensor | None,
    grad_adj: Tensor | None,
) -> None:
    grad_h = torch.empty_like(grad)
    if grad_adj is None and (programs := _few_programs(x, weight, -(-weight.shape[0] // 64))):
        real = address(mask)
        matrix, nodes = describe(adj, real, self_loop), Nodes(real, degree.data_ptr(), min_degree, 1, 1)
        _multiply_by_matrix(programs, grad, adj, grad_h, matrix, nodes, None, by_source=True)
        sums = Sums(address(grad_bias), None, None, 1)
        project_small_backward(grad_h, grad, grad, x, weight, mask, sums, grad_x, grad_weight)
        return
    if grad_adj is None and gcn.is_plain_product(grad, describe(adj, mask, self_loop)):
        inner_gradient(grad, None, mask, 0, grad_bias)
        _multiply_back_in_cublas(grad, adj, mask, degree.clamp(min=min_degree).rsqrt_()[..., None], self_loop, grad_h)
    else:
        saved = grad if h is None else h, adj, mask, None, degree, self_loop, 1, min_degree, 0, False, False
        gcn.gcn_dense_backward(grad, *saved, grad_h, grad_adj, grad_bias)
    _project_backward(grad_h, x, weight, mask, grad_x, grad_weight)


def _short_lists(x: Tensor, weight: Tensor, index: Tensor, nodes: int, loops: int, kept: Tensor | None) -> Lists | None:
    """None unless the layer is small."""
    edges = (index.numel() - nodes - 1) // 2
    if edges > MOST_SHORT_EDGES or (edges + nodes) * edges > MOST_COMPARISONS or not is_small(x, weight):
        return None
    return Lists(index.data_ptr(), address(kept), 1, nodes, nodes, edges, loops, edges + 1, 0)


def _sort_short_list(
    edge_index: Tensor,
    lists: Lists,
    by_source: Tensor | None,
    degree: int | None = None,
    weights: Weights | None = None,
) -> None:
    edges, nodes = lists.entries, lists.nodes
    degree_blocks = -(-nodes // _SORT_ITEMS) if degree else 0
    programs = degree_blocks + (1 if by_source is None else 2) * -(-(edges + nodes + 1) // _SORT_ITEMS)
    listed, loop = weights or (None, 0.0)
    outputs = lists.index, address(by_source), degree, lists.kept_loops
    arguments = edge_index.data_ptr(), *outputs, listed, lists.loops, loop, edges, nodes, degree_blocks
    _short_list.sort_short_list.launch(_SORT_VARIANT, programs, 0, (*arguments, _short_list.WARPS))


def _sort(edge_index: Tensor | None, nodes: int, by_target: Tensor, by_source: Tensor | None) -> None:
    if edge_index is not None:
        sort_edges(edge_index, nodes, nodes, False, by_target)
        if by_source is not None:
            sort_edges(edge_index, nodes, nodes, True, by_source)


def _propagate(h: Tensor, out: Tensor, lists: Lists, weights: Weights, nodes: Nodes, bias: Tensor | None) -> None:
    channels, dtype, rows = h.shape[-1], h.dtype, h.data_ptr()
    tile = TILES[block_for(channels)]
    variant = (dtype, dtype), True, not (rows | 2 * channels) & 15, tile
    programs = -(-lists.nodes * -(-channels // tile[2]) // tile[1])
    arguments = None, False, lists, rows, out.data_ptr(), weights, nodes, address(bias), channels, 0, *tile
    _gcn_lists.propagate.launch(variant, programs, 0, arguments)


def edge_gcn_layer(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    edge_index: Tensor | None,
    edge_weight: Tensor | None,
    self_loop: float | None,
    normalize: int,
    by_target: Tensor,
    by_source: Tensor | None,
    h: Tensor,
    out: Tensor,
    degree: Tensor | None,
) -> Tensor | None:
    """Returns each node's last listed loop, if the backward pass will need those."""
    nodes = x.shape[0]
    kept = by_target.new_empty(nodes) if gcn.loops_differ(edge_weight, self_loop) else None
    lists = _short_lists(x, weight, by_target, nodes, 0 if self_loop is None else nodes, kept)
    if lists is None or edge_index is None:
        _sort(edge_index, nodes, by_target, by_source)
        _project(x, weight, h)
        gcn.gcn_edges(
            h, edge_weight, bias, None, by_target, by_target, None, self_loop, True, normalize, 0.0, 0, out, degree
        )
        return None
    weights, degrees = Weights(address(edge_weight), self_loop or 0.0), address(degree)
    _sort_short_list(edge_index, lists, by_source, degrees, weights)
    project_small(x, weight, h)
    _propagate(h, out, lists, weights, Nodes(None, degrees, 0.0, normalize, normalize), bias)
    return kept


def edge_gcn_layer_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    edge_weight: Tensor | None,
    by_source: Tensor,
    degree: Tensor | None,
    kept: Tensor | None,
    self_loop: float | None,
    normalize: int,
    grad_x: Tensor | None,
    grad_weight: Tensor | None,
    grad_bias: Tensor | None,
) -> None:
    nodes, grad_h = x.shape[0], torch.empty_like(grad)
    lists = _short_lists(x, weight, by_source, nodes, 0 if self_loop is None else nodes, kept)
    if lists is None or (kept is None and gcn.loops_differ(edge_weight, self_loop)):
        saved = grad[None], edge_weight, None, by_source, by_source, None, degree, self_loop, True, normalize, 0.0, 0
        gcn.gcn_edges_backward(grad[None], *saved, False, False, grad_h, None, grad_bias)
        _project_backward(grad_h, x, weight, None, grad_x, grad_weight)
        return
    weights = Weights(address(edge_weight), self_loop or 0.0)
    _propagate(grad, grad_h, lists, weights, Nodes(None, address(degree), 0.0, normalize, normalize), None)
    sums = Sums(address(grad_bias), None, None, 1)
    project_small_backward(grad_h, grad, grad, x, weight, None, sums, grad_x, grad_weight)


def prepared_gcn_layer(
    x: Tensor, weight: Tensor, bias: Tensor | None, index: Tensor, weights: Tensor, out: Tensor
) -> None:
    nodes, h = x.shape[0], torch.empty_like(out)
    if lists := _short_lists(x, weight, index, nodes, 0, None):
        project_small(x, weight, h)
        _propagate(h, out, lists, Weights(weights.data_ptr(), 0.0), _UNSCALED, bias)
    else:
        _project(x, weight, h)
        gcn.gcn_prepared(h[None], bias, index, weights, None, None, nodes, out)


def prepared_gcn_layer_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    index: Tensor,
    weights: Tensor,
    grad_x: Tensor | None,
    grad_weight: Tensor | None,
    grad_bias: Tensor | None,
) -> None:
    nodes, grad_h = x.shape[0], torch.empty_like(grad)
    if lists := _short_lists(x, weight, index, nodes, 0, None):
        _propagate(grad, grad_h, lists, Weights(weights.data_ptr(), 0.0), _UNSCALED, None)
        sums = Sums(address(grad_bias), None, None, 1)
        project_small_backward(grad_h, grad, grad, x, weight, None, sums, grad_x, grad_weight)
    else:
        gcn.gcn_prepared(
            inner_gradient(grad[None], None, None, 0, grad_bias), None, index, weights, None, None, nodes, grad_h
        )
        _project_backward(grad_h, x, weight, None, grad_x, grad_weight)


def dense_gat_layer(
    x: Tensor,
    weight: Tensor,
    att_src: Tensor,
    att_dst: Tensor,
    bias: Tensor | None,
    adj: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    self_loops: bool,
    negative_slope: float,
    dropout: float,
    h: Tensor,
    out: Tensor,
    softmax: Tensor,
) -> None:
    _, nodes, heads, channels = h.shape
    block = block_for(channels)
    programs = _few_programs(x, weight, heads * -(-channels // block))
    if not programs:
        _project(x, weight, h)
        gat.gat_dense(h, att_src, att_dst, bias, mask, seed, adj, self_loops, negative_slope, dropout, out, softmax)
        return
    project_small(x, weight, h)
    real, dtype, entries = address(mask), h.dtype, adj.data_ptr()
    attention = gat.describe_attention(softmax.data_ptr(), h, nodes, real, address(seed), negative_slope, dropout)
    scorers, constants = (
        Scorers(att_src.data_ptr(), att_dst.data_ptr(), None),
        (product_terms(h), block, *gat.TARGET_TILE),
    )
    variant = (dtype, adj.dtype, dtype), True, not (entries | 2 * channels) & 15, constants
    pointers = h.data_ptr(), entries, out.data_ptr(), attention, scorers, address(bias)
    graph = describe(adj, real, 1.0 if self_loops else None), None, 0, channels
    _gat_matrix.attend.launch(variant, programs, 0, pointers + graph + constants)


def dense_gat_layer_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    att_src: Tensor,
    att_dst: Tensor,
    adj: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    h: Tensor,
    softmax: Tensor,
    self_loops: bool,
    negative_slope: float,
    dropout: float,
    grad_x: Tensor | None,
    grad_weight: Tensor | None,
    grad_parameters: Tensor,
) -> None:
    (graphs, nodes, heads, channels), dtype, grad_h = h.shape, h.dtype, torch.empty_like(h)
    block = block_for(channels)
    blocks = -(-channels // block)
    programs = _few_programs(x, weight, heads * blocks)
    if not programs:
        options = self_loops, negative_slope, dropout
        gat.gat_dense_backward(grad, softmax, h, att_src, att_dst, mask, seed, adj, *options, grad_h, grad_parameters)
        _project_backward(grad_h, x, weight, mask, grad_x, grad_weight)
        return
    # One workspace: the shares, after the messages if grad_h would round those.
    room = 0 if dtype is torch.float32 else -(-h.numel() // 4) * 4
    workspace = softmax.new_empty(room + 3 * graphs * nodes * heads * blocks)
    features, entries, upstream, result = h.data_ptr(), adj.data_ptr(), grad.data_ptr(), grad_h.data_ptr()
    start, real = workspace.data_ptr(), address(mask)
    messages, shares = start if room else result, start + 4 * room
    attention = gat.describe_attention(softmax.data_ptr(), h, nodes, real, address(seed), negative_slope, dropout)
    graph = attention, describe(adj, real, 1.0 if self_loops else None), None, 0, channels
    dtypes, aligned = (dtype, adj.dtype, dtype), not (entries | upstream | 2 * channels) & 15

    arguments: tuple[Any, ...]
    variant: tuple[Any, ...]
    constants = product_terms(h), block, *gat.TARGET_TILE
    arguments = features, entries, upstream, shares, *graph, *constants
    _gat_matrix.differentiate_targets.launch((dtypes, True, aligned, constants), programs, 0, arguments)
    constants = constants[:2] + gat.SOURCE_TILE
    arguments = features, entries, upstream, messages, shares, *graph, *constants
    variant = (*dtypes, torch.float32), True, aligned, constants
    _gat_matrix.differentiate_sources.launch(variant, programs, 0, arguments)
    pointers = features, upstream, result, messages, shares, grad_parameters.data_ptr()
    arguments = *pointers, attention, att_src.data_ptr(), att_dst.data_ptr(), 1, blocks, channels, *_FINISH_TILE
    variant = (dtype, dtype, dtype, torch.float32), True, aligned, _FINISH_TILE
    _gat_nodes.finish_gradients.launch(variant, heads * -(-channels // _FINISH_TILE[1]), 0, arguments)
    project_small_backward(grad_h, grad_h, grad_h, x, weight, mask, NO_SUMS, grad_x, grad_weight)


def edge_gat_layer(
    x: Tensor,
    weight: Tensor,
    att_src: Tensor,
    att_dst: Tensor,
    bias: Tensor | None,
    edge_index: Tensor | None,
    seed: Tensor | None,
    self_loops: bool,
    negative_slope: float,
    dropout: float,
    by_target: Tensor,
    by_source: Tensor | None,
    h: Tensor,
    out: Tensor,
    softmax: Tensor,
) -> Tensor | None:
    """Returns the sums without the bias, if the backward pass will need those."""
    _, nodes, heads, channels = h.shape
    lists = _short_lists(x, weight, by_target, nodes, nodes if self_loops else 0, None)
    if lists is None or channels > WIDEST_HEAD:
        _sort(edge_index, nodes, by_target, by_source)
        _project(x, weight, h)
        inputs = h, att_src, att_dst, bias, None, seed, None, None, by_target, by_target, None
        gat.gat_edges(*inputs, self_loops, negative_slope, dropout, out.view(h.shape), softmax)
        return None
    if edge_index is not None:
        _sort_short_list(edge_index, lists, by_source)
    scores, dtype, tile = softmax.data_ptr(), h.dtype, TILES[block_for(channels)]
    project_small(x, weight, h, Scores(att_src.data_ptr(), att_dst.data_ptr(), scores), channels)
    attention = gat.describe_attention(scores, h, nodes, None, address(seed), negative_slope, dropout)
    unbiased = None if by_source is None else torch.empty_like(h, dtype=torch.float32)
    programs = -(-nodes * heads * -(-channels // tile[2]) // tile[1])
    pointers = h.data_ptr(), out.data_ptr(), attention, None, address(bias), address(unbiased)
    variant = (dtype, dtype), True, not channels & 7, tile
    _gat_lists.attend.launch(variant, programs, 0, (None, False, lists, *pointers, channels, *tile))
    return unbiased


def edge_gat_layer_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    att_src: Tensor,
    att_dst: Tensor,
    seed: Tensor | None,
    by_target: Tensor,
    by_source: Tensor,
    h: Tensor,
    softmax: Tensor,
    unbiased: Tensor | None,
    self_loops: bool,
    negative_slope: float,
    dropout: float,
    grad_x: Tensor | None,
    grad_weight: Tensor | None,
    grad_parameters: Tensor,
) -> None:
    (_, nodes, heads, channels), grad_h = h.shape, torch.empty_like(h)
    incoming = _short_lists(x, weight, by_target, nodes, nodes if self_loops else 0, None)
    if incoming is None or unbiased is None:
        saved = softmax, h, att_src, att_dst, None, seed, None, None, by_source, by_target
        outputs = grad_h, grad_parameters, scratch(h, 0), None
        gat.gat_edges_backward(grad.view(h.shape), *saved, self_loops, negative_slope, dropout, *outputs)
        _project_backward(grad_h, x, weight, None, grad_x, grad_weight)
        return
    outgoing = Lists(by_source.data_ptr(), *incoming[1:])
    attention = gat.describe_attention(softmax.data_ptr(), h, nodes, None, address(seed), negative_slope, dropout)
    score_gradients, dtype, upstream = torch.empty_like(softmax), h.dtype, grad.data_ptr()
    tile = HEAD_TILES[1 << max(channels - 1, 15).bit_length()]
    pointers = unbiased.data_ptr(), att_src.data_ptr(), att_dst.data_ptr(), score_gradients.data_ptr(), None
    arguments = h.data_ptr(), upstream, grad_h.data_ptr(), incoming, outgoing, attention, *pointers, channels, *tile
    variant = (dtype, dtype, dtype), True, not (upstream | 2 * channels) & 15, tile
    _gat_lists.differentiate_nodes.launch(variant, -(-nodes * heads // tile[1]), 0, arguments)
    # att_src, att_dst and then the bias, in float32.
    parameters = grad_parameters.data_ptr()
    sums = Sums(parameters + 2 * 4 * heads * channels, parameters, pointers[3], heads)
    project_small_backward(grad_h, grad, h, x, weight, None, sums, grad_x, grad_weight)
