"""GCN aggregation. The gradient of the features is the same sum with the edges reversed."""

import torch
from torch import Tensor

from . import _gcn_lists, _gcn_matrix
from ._gcn_lists import Weights
from ._gcn_nodes import Nodes, describe_nodes, inner_gradient
from ._launch import FEW_PROGRAMS, ceil_div, scratch, wide_dtype
from ._matrix import Matrix, describe, extent_of, list_neighbours, sum_degrees, worth_listing
from ._tiles import product_terms
from ._walk import SCALAR_TILE, Lists, channel_block, edge_lists, walk_lists

UNSCALED = describe_nodes(None, None, 0.0, 0)
WIDEST_BLOCK = 256
# EDGES, ITEMS, BLOCK and WARPS, by BLOCK.
TILES = {16: (4, 8, 16, 1), 32: (4, 4, 32, 1), 64: (8, 2, 64, 1), 128: (4, 2, 128, 1), 256: (4, 1, 256, 1)}
# ROWS, BLOCK, STEP, STAGES and WARPS.
FLOAT64_TILE = 16, 16, 16, 1, 4
SMALL_TILE = 64, 64, 32, 3, 4
LARGE_TILE = 128, 128, 32, 3, 8
BFLOAT16_TILE = 64, 256, 32, 3, 4
LARGE_FROM_ELEMENTS = 1 << 22
# That last tile makes a third of float32's products, so lists are left to larger graphs.
BFLOAT16_UNLISTED_NODES = 512
# TILE, STEP, STAGES and WARPS.
FLOAT64_PAIR_TILE = 16, 16, 1, 4
PAIR_TILE = 64, 32, 3, 4


def _propagate_lists(
    h: Tensor, out: Tensor, lists: Lists, weights: Weights, nodes: Nodes, bias: Tensor | None, activation: int
) -> None:
    block, channels = channel_block(h, WIDEST_BLOCK), h.shape[2]
    arguments = h, out, weights, nodes, bias, channels, activation
    walk_lists(_gcn_lists.propagate, lists, ceil_div(channels, block), block, TILES[block], h, *arguments)


def _on_hopper(h: Tensor) -> bool:
    """Earlier tensor cores take both operands from registers, and BFLOAT16_TILE would spill."""
    return not h.is_cuda or torch.cuda.get_device_capability(h.device)[0] == 9


def _matrix_tile(h: Tensor, out: Tensor, matrix: Matrix) -> tuple[int, ...]:
    batch, rows, channels = out.shape
    if h.dtype is torch.float64:
        return FLOAT64_TILE
    if channels <= 64 or rows <= 64 or batch * rows * channels < LARGE_FROM_ELEMENTS:
        return SMALL_TILE
    in_whole_words = channels % 8 == 0 and matrix.sources % 8 == 0
    if h.dtype is torch.bfloat16 and channels > 128 and in_whole_words and _on_hopper(h):
        return BFLOAT16_TILE
    return LARGE_TILE


def is_plain_product(h: Tensor, matrix: Matrix) -> bool:
    """Whether the sum is one bfloat16 product of whole matrices, however sparse they are."""
    return h.shape[1] <= BFLOAT16_UNLISTED_NODES and _matrix_tile(h, h, matrix) is BFLOAT16_TILE


def _propagate_matrix(
    h: Tensor,
    out: Tensor,
    adj: Tensor,
    matrix: Matrix,
    nodes: Nodes,
    bias: Tensor | None,
    activation: int,
    by_source: bool,
) -> None:
    """By target, it first fills any degrees."""
    batch, rows, channels = out.shape
    degree = None if by_source else nodes.degree
    tile = _matrix_tile(h, out, matrix)
    scales_weights = tile is BFLOAT16_TILE
    programs = batch * ceil_div(rows, tile[0]) * ceil_div(channels, tile[1])
    counts, capacity, fills_degrees = None, 0, False
    if worth_listing(h, matrix) and not (scales_weights and h.shape[1] <= BFLOAT16_UNLISTED_NODES):
        lists, weights = list_neighbours(h, adj, matrix, by_source, True, degree)
        _propagate_lists(h, out, lists, Weights(weights, 0.0), nodes, bias, activation)
        counts, capacity = lists.index, lists.capacity
    elif degree is not None:
        fills_degrees = 0 < programs <= FEW_PROGRAMS and rows <= _gcn_matrix.SMALL_GRAPH.value
        if not fills_degrees:
            sum_degrees(h, adj, matrix, degree)
    arguments = h, adj, out, matrix, nodes, bias, counts, capacity, channels, activation, fills_degrees
    constants = by_source, scales_weights, product_terms(out), *tile
    _gcn_matrix.propagate(programs, *arguments, *constants, extent=extent_of(h, matrix))


def gcn_dense(
    h: Tensor,
    adj: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    self_loop: float | None,
    normalize: int,
    min_degree: float,
    activation: int,
    out: Tensor,
    degree: Tensor | None,
) -> None:
    nodes = describe_nodes(mask, degree, min_degree, normalize)
    _propagate_matrix(h, out, adj, describe(adj, mask, self_loop), nodes, bias, activation, False)


def _differentiate_matrix(
    inner: Tensor, h: Tensor, adj: Tensor, matrix: Matrix, nodes: Nodes, grad_adj: Tensor
) -> None:
    batch, targets, sources = grad_adj.shape
    tile = FLOAT64_PAIR_TILE if h.dtype is torch.float64 else PAIR_TILE
    down, across = ceil_div(targets, tile[0]), ceil_div(sources, tile[0])
    direct, through_edges, extent = grad_adj, None, extent_of(h, matrix)
    if nodes.degree is not None:
        through_edges = scratch(h, batch, down + across, targets)
        direct = grad_adj if grad_adj.dtype is wide_dtype(h) else scratch(h, batch, targets, sources)
    arguments = h, inner, adj, direct, through_edges, matrix, nodes, h.shape[2]
    _gcn_matrix.differentiate_weights(batch * down * across, *arguments, product_terms(h), *tile, extent=extent)
    if through_edges is not None:
        sums = h, grad_adj, direct, through_edges, matrix, nodes, down + across
        _gcn_matrix.add_degree_gradients(batch * ceil_div(targets, 16), *sums, 16, 128, 4, extent=extent)


def gcn_dense_backward(
    grad: Tensor,
    h: Tensor,
    adj: Tensor,
    mask: Tensor | None,
    out: Tensor | None,
    degree: Tensor | None,
    self_loop: float | None,
    normalize: int,
    min_degree: float,
    activation: int,
    for_adj: bool,
    for_bias: bool,
    grad_h: Tensor,
    grad_adj: Tensor | None,
    grad_bias: Tensor | None,
) -> None:
    matrix, nodes = describe(adj, mask, self_loop), describe_nodes(mask, degree, min_degree, normalize)
    inner = inner_gradient(grad, out, mask, activation, grad_bias)
    _propagate_matrix(
        inner, grad_h, adj, matrix, describe_nodes(mask, degree, min_degree, normalize, True), None, 0, True
    )
    if grad_adj is not None:
        _differentiate_matrix(inner, h, adj, matrix, nodes, grad_adj)


def loops_differ(edge_weight: Tensor | None, self_loop: float | None) -> bool:
    """A listed loop that weighs the same as a new one need not be told from it."""
    return self_loop is not None and (edge_weight is not None or self_loop != 1)


def _lists_with_loops(
    h: Tensor, index: Tensor, edge_weight: Tensor | None, self_loop: float | None, keep_loops: bool
) -> Lists:
    batch, count, _ = h.shape
    kept_loops = None
    if keep_loops and loops_differ(edge_weight, self_loop):
        kept_loops = index.new_full((count,), -1)
        lists = edge_lists(index, 1, count, count, 0)
        walk_lists(_gcn_lists.find_last_loops, lists, 1, 0, SCALAR_TILE, h, h, kept_loops)
    return edge_lists(index, batch, count, count, 0 if self_loop is None else count, kept_loops)


def gcn_edges(
    h: Tensor,
    edge_weight: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    edge_index: Tensor,
    by_target: Tensor,
    by_source: Tensor | None,
    self_loop: float | None,
    keep_loops: bool,
    normalize: int,
    min_degree: float,
    activation: int,
    out: Tensor,
    degree: Tensor | None,
) -> None:
    lists = _lists_with_loops(h, by_target, edge_weight, self_loop, keep_loops)
    weights, nodes = Weights(edge_weight, self_loop or 0.0), describe_nodes(mask, degree, min_degree, normalize)
    if normalize:
        walk_lists(_gcn_lists.sum_weights, lists, 1, 1, SCALAR_TILE, h, h, weights, nodes)
    _propagate_lists(h, out, lists, weights, nodes, bias, activation)


def gcn_edges_backward(
    grad: Tensor,
    h: Tensor,
    edge_weight: Tensor | None,
    mask: Tensor | None,
    by_target: Tensor,
    by_source: Tensor,
    out: Tensor | None,
    degree: Tensor | None,
    self_loop: float | None,
    keep_loops: bool,
    normalize: int,
    min_degree: float,
    activation: int,
    for_weight: bool,
    for_bias: bool,
    grad_h: Tensor,
    grad_weight: Tensor | None,
    grad_bias: Tensor | None,
) -> None:
    outgoing = _lists_with_loops(h, by_source, edge_weight, self_loop, keep_loops)
    weights, nodes = Weights(edge_weight, self_loop or 0.0), describe_nodes(mask, degree, min_degree, normalize)
    inner = inner_gradient(grad, out, mask, activation, grad_bias)
    _propagate_lists(
        inner, grad_h, outgoing, weights, describe_nodes(mask, degree, min_degree, normalize, True), None, 0
    )
    if not for_weight:
        return
    batch, count, channels = h.shape
    incoming = outgoing._replace(index=by_target)
    shared = weights, nodes, scratch(h, batch, incoming.entries + incoming.loops), scratch(h, batch, count)
    tile = TILES[channel_block(h, WIDEST_BLOCK)]
    walk_lists(_gcn_lists.differentiate_weights, incoming, 1, 1, tile, h, h, inner, *shared, channels)
    if normalize:
        walk_lists(_gcn_lists.differentiate_degrees, outgoing, 1, 1, SCALAR_TILE, h, h, *shared)
    walk_lists(_gcn_lists.add_degree_gradients, incoming, 1, 0, SCALAR_TILE, h, h, *shared, grad_weight)


def gcn_prepared(
    h: Tensor,
    bias: Tensor | None,
    index: Tensor,
    weights: Tensor,
    reverse_index: Tensor | None,
    reverse_weights: Tensor | None,
    targets: int,
    out: Tensor,
) -> None:
    lists = edge_lists(index, h.shape[0], targets, h.shape[1], 0)
    _propagate_lists(h, out, lists, Weights(weights, 0.0), UNSCALED, bias, 0)
