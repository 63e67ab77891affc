"""GAT aggregation, over a matrix and over an edge list."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import reference
from ..reference.gat import draw_seed
from ._backends import select
from ._checks import (
    FLOATS,
    accumulator,
    as_indices,
    as_number,
    as_parameter,
    at_most,
    cast,
    check_float,
    check_rank,
    check_shape,
)
from ._graph import as_batch_mask, batch_with_adjacency
from ._library import Kernel, any_bias, graph_forms, if_wanted, public_op, through_reference
from .edges import Graph, as_edge_index, check_graph, sort_edges, sorted_lists


def _forward_outputs(h: Tensor, targets: int) -> tuple[Tensor, Tensor]:
    """The result, and room for what the backward pass needs, which each back end lays out as it likes.

    That is, for each head: each source's score, and each target's score, softmax maximum and softmax sum.
    """
    batch, sources, heads, channels = h.shape
    softmax = h.new_empty(batch, sources + 3 * targets, heads, dtype=accumulator(h.dtype))
    return h.new_empty(batch, targets, heads, channels), softmax


def _backward_outputs(h: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of h, and `[3,H,C]`: those of att_src, att_dst (0 if there is none) and the bias."""
    return torch.empty_like(h), h.new_empty(3, *h.shape[2:], dtype=accumulator(h.dtype))


@Kernel
def gat_dense(
    h: Tensor,  # [B,N,H,C]
    att_src: Tensor,  # [H,C]
    att_dst: Tensor,  # [H,C]
    bias: Tensor | None,  # [H·C]
    mask: Tensor | None,  # [B,N]
    seed: Tensor | None,  # [1]; None without dropout
    adj: Tensor,  # [B or 1,N,N]: boolean, float32 or float64, or a half where the back end reads those
    self_loops: bool,
    negative_slope: float,
    dropout: float,
) -> tuple[Tensor, Tensor]:
    return _forward_outputs(h, h.shape[1])


@Kernel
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
) -> tuple[Tensor, Tensor]:
    return _backward_outputs(h)


@Kernel
def gat_edges(
    h: Tensor,  # [B,M,H,C]
    att_src: Tensor,
    att_dst: Tensor | None,  # N is M if there is one, or a mask
    bias: Tensor | None,
    mask: Tensor | None,
    seed: Tensor | None,
    edge_scores: Tensor | None,  # [E,H], and with self_loops a row more for each of the min(M, N) loops
    target_scores: Tensor | None,  # [B,N,H]; N is M without it
    edge_index: Tensor,  # kept for the backward pass
    by_target: Tensor,  # from sort_edges
    by_source: Tensor | None,  # the same, for the backward pass, which otherwise sorts
    self_loops: bool,
    negative_slope: float,
    dropout: float,
) -> tuple[Tensor, Tensor]:
    return _forward_outputs(h, (h if target_scores is None else target_scores).shape[1])


@Kernel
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
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """As the dense one, and then the gradients of any edge_scores, for each graph in the batch, and target_scores."""
    per_edge = (0,) if edge_scores is None else (h.shape[0], *edge_scores.shape)
    per_target = if_wanted(softmax, target_scores is not None, grad.shape[:3])
    return *_backward_outputs(h), softmax.new_empty(size=per_edge), per_target


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    (h, att_src, att_dst, _, *rest), ctx.options = inputs[:-3], inputs[-3:]
    # The output is not kept, so callers may change it in place.
    ctx.save_for_backward(output[1], h, att_src, att_dst, *rest)


def _shared_gradients(grad_h: Tensor, parameters: Tensor) -> tuple[Tensor, ...]:
    grad_src, grad_dst, grad_bias = parameters.unbind()
    return grad_h, grad_src, grad_dst, grad_bias.reshape(-1)


def _dense_backward(ctx: Any, grad: Tensor) -> Sequence[Tensor | None]:
    if not torch.is_grad_enabled():
        return _shared_gradients(*gat_dense_backward(grad.contiguous(), *ctx.saved_tensors, *ctx.options))
    _, h, att_src, att_dst, mask, seed, adj = ctx.saved_tensors

    def formula(h: Tensor, att_src: Tensor, att_dst: Tensor, bias: Tensor) -> Tensor:
        return reference.gat_aggregate(h, adj, att_src, att_dst, mask, *ctx.options, bias, seed)

    return through_reference(formula, (h, att_src, att_dst, any_bias(h, att_src.numel())), ctx.needs_input_grad, grad)


def _edges_backward(ctx: Any, grad: Tensor) -> Sequence[Tensor | None]:
    *saved, edge_index, by_target, by_source = ctx.saved_tensors
    if torch.is_grad_enabled():

        def formula(h: Tensor, att_src: Tensor, att_dst: Tensor, bias: Tensor, mask: Tensor, *rest: Tensor) -> Tensor:
            return reference.gat_aggregate_edges(h, edge_index, att_src, att_dst, mask, *ctx.options, bias, *rest)

        _, h, att_src, att_dst, *rest = saved
        inputs = h, att_src, att_dst, any_bias(h, att_src.numel()), *rest
        return through_reference(formula, inputs, ctx.needs_input_grad, grad)
    if by_source is None:
        by_source = sort_edges(edge_index, saved[1].shape[1], grad.shape[1], True)
    *shared, per_edge, per_target = gat_edges_backward(grad.contiguous(), *saved, by_source, by_target, *ctx.options)
    per_edge = per_edge.sum(0) if ctx.needs_input_grad[6] else per_edge
    return *_shared_gradients(*shared), None, None, per_edge, per_target


gat_dense.register_gradient(_save, _dense_backward)
gat_edges.register_gradient(_save, _edges_backward)


def _as_options(self_loops: bool, negative_slope: float, dropout: float) -> tuple[bool, float, float]:
    dropout = as_number("dropout", dropout)
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout must lie between 0 and 1, got {dropout}")
    return bool(self_loops), as_number("negative_slope", negative_slope), dropout


def unweighted_edges(graph: Graph, name: str, features: Tensor, nodes: int) -> Tensor:
    check_graph(graph, name, features, nodes)
    if graph.is_weighted:
        raise ValueError("GAT weighs edges itself: prepare its graph with no edge_weight, self_loop or normalising")
    return graph.edge_index


def _shared_arguments(
    h: Tensor,
    att_src: Tensor,
    att_dst: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    seed: Tensor | None,
    dropout: float,
) -> tuple[Any, ...]:
    """The checked att_src, att_dst, bias, mask and seed, for a batched `h`."""
    batch, nodes, heads, channels = h.shape
    check_float("att_src", att_src, h)
    if dropout == 0:
        seed = None
    elif seed is None:
        seed = draw_seed(h.device)
    else:
        seed = as_indices("seed", seed, h)
        check_shape("seed", seed, (1,))
    return (
        as_parameter("att_src", att_src, (heads, channels), h),
        as_parameter("att_dst", att_dst, (heads, channels), h),
        as_parameter("bias", bias, (heads * channels,), h),
        as_batch_mask("mask", mask, (batch, nodes), h),
        seed,
    )


@public_op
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
    """Graph attention over a matrix: each node's weighted sum of its neighbours' features, plus a bias.

    The weights are a softmax over `leaky_relu(att_dst · h[i] + att_src · h[j])`. With no neighbour, the sum is 0.

    Args:
        h: `[B,N,H,C]` or `[N,H,C]`: each head's features.
        adj: `[B,N,N]` or `[N,N]`. Node i attends to node j where `adj[b, i, j]` is not 0.
        att_src: `[H,C]`.
        att_dst: `[H,C]`.
        mask: `[B,N]` or `[N]`. A node that it leaves out sends nothing, and its output is 0.
        self_loops: Whether every node attends to itself, whatever the diagonal holds.
        negative_slope: Of the leaky ReLU.
        dropout: The share of attention weights to drop.
        bias: `[H·C]`.
        seed: `[1]`, which fixes the weights that are dropped. By default it comes from torch's generator.

    Returns:
        `[B,N,H,C]`, or `[N,H,C]` if neither `h` nor `adj` has a batch.
    """
    check_float("h", h)
    check_float("att_dst", att_dst, h)
    nodes, matrices, batched = batch_with_adjacency(h, adj, "NHC")
    if matrices.shape[1] != matrices.shape[2]:
        raise ValueError(f"adj must be square, got {list(adj.shape)}")
    options = _as_options(self_loops, negative_slope, dropout)
    att_src, att_dst, bias, mask, seed = _shared_arguments(nodes, att_src, att_dst, bias, mask, seed, dropout)

    backend = select("gat", h)
    if backend.is_reference:
        out = reference.gat_aggregate(nodes, matrices, att_src, att_dst, mask, *options, bias, seed)
    else:
        matrices = matrices.detach() if matrices.requires_grad else matrices
        matrices = backend.prepare(matrices if matrices.dtype in FLOATS else cast(matrices, torch.bool))
        out = gat_dense(backend.prepare(nodes), att_src, att_dst, bias, mask, seed, matrices, *options)[0]
    return cast(out if batched else out.squeeze(0), h.dtype)


@public_op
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
    """`gat_aggregate` over an edge list, which a batch shares. Duplicate edges each count.

    Args:
        h: `[B,M,H,C]` or `[M,H,C]`: each head's features of the sources.
        edge_index: `[2,E]`: sources, then targets. Or a graph from `prepare_graph`.
        att_src: `[H,C]`.
        att_dst: `[H,C]`, or None for a bipartite graph.
        mask: `[B,N]` or `[N]`. A node that it leaves out sends nothing, and its output is 0.
        self_loops: Whether every node attends to itself, in place of the listed loops.
        negative_slope: Of the leaky ReLU.
        dropout: The share of attention weights to drop.
        bias: `[H·C]`.
        seed: `[1]`, which fixes the weights that are dropped. By default it comes from torch's generator.
        edge_scores: `[E,H]`, added to the scores before the leaky ReLU. With `self_loops`, it ends with a row for each
            new loop.
        target_scores: `[B,N,H]` or `[N,H]`, added likewise. In a bipartite graph it sets the number of targets.

    Returns:
        `[B,N,H,C]` or `[N,H,C]`.
    """
    check_float("h", h)
    check_rank("h", h, "BNHC", "NHC")
    nodes = h if h.dim() == 4 else h.unsqueeze(0)
    batch, sources, heads, _ = nodes.shape
    graph = edge_index if isinstance(edge_index, Graph) else None
    edge_index = as_edge_index(edge_index if graph is None else unweighted_edges(graph, "h", h, sources), h)
    targets = sources
    if target_scores is not None:
        check_float("target_scores", target_scores, h)
        check_rank("target_scores", target_scores, "BNH" if h.dim() == 4 else "NH")
        if att_dst is None and mask is None:
            targets = target_scores.shape[-2]
        target_scores = target_scores if h.dim() == 4 else target_scores.unsqueeze(0)
        target_scores = as_parameter("target_scores", target_scores, (batch, targets, heads), h)
    if graph is not None and graph.targets != targets:
        raise ValueError(f"the graph was prepared for {graph.targets} targets, but this call has {targets}")
    if edge_scores is not None:
        slots = edge_index.shape[1] + (at_most(sources, targets) if self_loops else 0)
        edge_scores = as_parameter("edge_scores", edge_scores, (slots, heads), h)
    options = _as_options(self_loops, negative_slope, dropout)
    att_src, att_dst, bias, mask, seed = _shared_arguments(nodes, att_src, att_dst, bias, mask, seed, dropout)
    scores = edge_scores, target_scores

    backend = select("gat", h)
    if backend.is_reference:
        out = reference.gat_aggregate_edges(nodes, edge_index, att_src, att_dst, mask, *options, bias, seed, *scores)
    else:
        edges = edge_index, *sorted_lists(edge_index, graph, sources, targets)
        out = gat_edges(backend.prepare(nodes), att_src, att_dst, bias, mask, seed, *scores, *edges, *options)[0]
    return cast(out if h.dim() == 4 else out.squeeze(0), h.dtype)


def _aggregate_graph(h: Tensor, edge_index: Graph, *args: Any, **kwargs: Any) -> Tensor:
    return gat_aggregate_edges(h, unweighted_edges(edge_index, "h", h, h.shape[-3]), *args, **kwargs)


graph_forms["gat_aggregate_edges"] = _aggregate_graph
