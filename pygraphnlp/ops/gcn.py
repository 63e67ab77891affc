"""GCN aggregation, over a matrix and over an edge list."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import reference
from ..reference.gcn import sum_messages
from ._backends import select
from ._checks import accumulator, as_number, as_parameter, cast, check_float, check_rank, check_tensor
from ._graph import as_batch_mask, batch_with_adjacency
from ._library import Kernel, any_bias, graph_forms, if_wanted, needs_gradient, public_op, through_reference
from .edges import (
    BY_ROWS,
    SYMMETRIC,
    Graph,
    as_edge_index,
    as_normalization,
    check_graph,
    left_to_do,
    sort_edges,
    sorted_lists,
)

# A kernel's `activation` is a position in this list. Each has a derivative that follows from its output.
ACTIVATIONS = (None, "relu", "tanh", "sigmoid")
# A node with only a self-loop has a degree of exactly 1, the dense layer's bound, so this decides real gradients.
# The kernels pass the gradient there. To follow a torch that does not, they get a bound higher by a rounding error.
_CLAMP_PASSES_GRADIENT_AT_BOUND = torch.__version__ < "2.14.0.dev0"


def _forward_outputs(h: Tensor, targets: int, normalize: int) -> tuple[Tensor, Tensor]:
    """The result and, if normalising, the degrees before clamping (0 for masked nodes)."""
    batch, _, channels = h.shape
    return h.new_empty(batch, targets, channels), if_wanted(h, bool(normalize), (batch, targets), accumulator(h.dtype))


def _backward_outputs(h: Tensor, graph_gradient: Tensor, for_bias: bool) -> tuple[Tensor, Tensor, Tensor]:
    return torch.empty_like(h), graph_gradient, if_wanted(h, for_bias, h.shape[2:], accumulator(h.dtype))


@Kernel
def gcn_dense(
    h: Tensor,  # [B,M,C]
    adj: Tensor,  # [B or 1,N,M], floating-point; N is M if there is a mask, a self-loop or normalising
    bias: Tensor | None,  # [C]
    mask: Tensor | None,  # [B,N]
    self_loop: float | None,
    normalize: int,
    min_degree: float,
    activation: int,
) -> tuple[Tensor, Tensor]:
    return _forward_outputs(h, adj.shape[1], normalize)


@Kernel
def gcn_dense_backward(
    grad: Tensor,
    h: Tensor,
    adj: Tensor,
    mask: Tensor | None,
    out: Tensor | None,  # only with an activation
    degree: Tensor | None,
    self_loop: float | None,
    normalize: int,
    min_degree: float,
    activation: int,
    for_adj: bool,
    for_bias: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of h, of adj for each graph in the batch, and of the bias."""
    return _backward_outputs(h, if_wanted(adj, for_adj, (h.shape[0], *adj.shape[1:])), for_bias)


@Kernel
def gcn_edges(
    h: Tensor,  # [B,N,C]
    edge_weight: Tensor | None,  # [E]
    bias: Tensor | None,
    mask: Tensor | None,
    edge_index: Tensor,  # kept for the backward pass
    by_target: Tensor,  # from sort_edges
    by_source: Tensor | None,  # the same, for the backward pass, which otherwise sorts
    self_loop: float | None,
    keep_loops: bool,
    normalize: int,
    min_degree: float,  # if 0, a negative degree is an error
    activation: int,
) -> tuple[Tensor, Tensor]:
    return _forward_outputs(h, h.shape[1], normalize)


@Kernel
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
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of h, of the edge weights for each graph in the batch, and of the bias."""
    shape = h.shape[0], 0 if edge_weight is None else edge_weight.shape[0]
    return _backward_outputs(h, if_wanted(h, for_weight, shape, accumulator(h.dtype)), for_bias)


@Kernel
def gcn_prepared(
    h: Tensor,  # [B,M,C]
    bias: Tensor | None,
    index: Tensor,  # a Graph's `incoming`
    weights: Tensor,
    reverse_index: Tensor,  # and its `outgoing`, for the backward pass
    reverse_weights: Tensor,
    targets: int,
) -> Tensor:
    return h.new_empty(h.shape[0], targets, h.shape[2])


def gradient_bound(min_degree: float, dtype: torch.dtype) -> float:
    """The backward kernels' `min_degree`."""
    return min_degree if _CLAMP_PASSES_GRADIENT_AT_BOUND else min_degree * (1 + 2 * torch.finfo(accumulator(dtype)).eps)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor], tensors: int) -> None:
    (h, graph, bias, *rest), ctx.options = inputs[:tensors], inputs[tensors:]
    (out, degree), is_activated = output, inputs[-1]
    # Without an activation the output is not kept, so callers may change it in place.
    ctx.save_for_backward(h, graph, *rest, degree, *((out, bias) if is_activated else (None, None)))


def _second_order(
    formula: Callable[..., Tensor], ctx: Any, grad: Tensor, h: Tensor, graph: Tensor | None, bias: Tensor | None
) -> list[Tensor | None]:
    self_loop, *_, normalize, min_degree, activation = ctx.options
    formula = functools.partial(
        formula,
        self_loop=self_loop,
        normalize=normalize == SYMMETRIC,
        min_degree=min_degree,
        activation=ACTIVATIONS[activation],
        row_normalize=normalize == BY_ROWS,
    )
    bias = any_bias(h, h.shape[2]) if bias is None else bias
    return through_reference(formula, (h, graph, bias), ctx.needs_input_grad, grad)


def _dense_backward(ctx: Any, grad: Tensor) -> Sequence[Tensor | None]:
    h, adj, mask, degree, out, bias = ctx.saved_tensors
    if torch.is_grad_enabled():

        def formula(h: Tensor, adj: Tensor, bias: Tensor, **options: Any) -> Tensor:
            return reference.gcn_aggregate(h, adj, mask, bias, **options)

        return _second_order(formula, ctx, grad, h, adj, bias)
    *options, min_degree, activation = ctx.options
    for_adj, for_bias = ctx.needs_input_grad[1:3]
    options += gradient_bound(min_degree, h.dtype), activation, for_adj, for_bias
    grad_h, grad_adj, grad_bias = gcn_dense_backward(grad.contiguous(), h, adj, mask, out, degree, *options)
    return grad_h, grad_adj.sum_to_size(adj.shape) if for_adj else None, grad_bias


def _edges_backward(ctx: Any, grad: Tensor) -> Sequence[Tensor | None]:
    h, weight, mask, edge_index, by_target, by_source, degree, out, bias = ctx.saved_tensors
    if torch.is_grad_enabled():

        def formula(h: Tensor, weight: Tensor | None, bias: Tensor, **options: Any) -> Tensor:
            keep_loops = ctx.options[1]
            return reference.gcn_aggregate_edges(h, edge_index, weight, mask, bias, keep_loops=keep_loops, **options)

        return _second_order(formula, ctx, grad, h, weight, bias)
    if by_source is None:
        by_source = sort_edges(edge_index, h.shape[1], h.shape[1], True)
    *options, min_degree, activation = ctx.options
    for_weight, for_bias = ctx.needs_input_grad[1:3]
    options += gradient_bound(min_degree, h.dtype), activation, for_weight, for_bias
    saved = h, weight, mask, by_target, by_source, out, degree
    grad_h, grad_weight, grad_bias = gcn_edges_backward(grad.contiguous(), *saved, *options)
    return grad_h, grad_weight.sum(0) if for_weight else None, grad_bias


def _save_prepared(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.sources = inputs[0].shape[1]
    ctx.save_for_backward(*inputs[4:6], *inputs[2:4])


def _prepared_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """The same sum with the edges reversed, so it has derivatives of any order."""
    for_h, for_bias = ctx.needs_input_grad[:2]
    grad_h = gcn_prepared(grad.contiguous(), None, *ctx.saved_tensors, ctx.sources) if for_h else None
    return grad_h, grad.sum((0, 1), dtype=accumulator(grad.dtype)) if for_bias else None


gcn_dense.register_gradient(lambda ctx, inputs, output: _save(ctx, inputs, output, 4), _dense_backward)
gcn_edges.register_gradient(lambda ctx, inputs, output: _save(ctx, inputs, output, 7), _edges_backward)
gcn_prepared.register_gradient(_save_prepared, _prepared_backward)


def _as_options(self_loop: float | None, min_degree: float, activation: str | None) -> tuple[float | None, float]:
    """The first two, as floats."""
    min_degree = as_number("min_degree", min_degree)
    if not min_degree >= 0:
        raise ValueError(f"min_degree must not be negative, got {min_degree}")
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {ACTIVATIONS}, got {activation!r}")
    return None if self_loop is None else as_number("self_loop", self_loop), min_degree


def _as_weights(name: str, weights: Tensor, like: Tensor) -> Tensor:
    """For a tensor that check_tensor has passed."""
    if weights.dtype is like.dtype:
        return weights
    if not weights.is_floating_point() and not weights.is_complex():
        return weights.to(accumulator(like.dtype))
    check_float(name, weights, like)
    return weights


@public_op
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
    """Graph convolution over a matrix: `activation(adj @ h + bias)`.

    Args:
        h: `[B,M,C]` or `[M,C]`: the nodes' features.
        adj: `[B,N,M]` or `[N,M]`, where `adj[b, i, j]` weighs the edge from j into i. It gets gradients. N is M if
            there is a mask, a self-loop or normalising.
        mask: `[B,N]` or `[N]`. A node that it leaves out sends nothing, and its output is 0.
        bias: `[C]`.
        self_loop: A number that overwrites the diagonal.
        normalize: Whether to use D^-1/2 A D^-1/2, where D holds the row sums. A degree of 0 gives weights of 0.
        min_degree: Degrees below this count as this.
        activation: "relu", "tanh" or "sigmoid".
        row_normalize: Whether to use D^-1 A, the weighted mean of the neighbours.

    Returns:
        `[B,N,C]`, or `[N,C]` if neither `h` nor `adj` has a batch.
    """
    check_float("h", h)
    self_loop, min_degree = _as_options(self_loop, min_degree, activation)
    nodes, matrices, batched = batch_with_adjacency(h, adj, "NC")
    batch, sources, channels = nodes.shape
    normalization = as_normalization(normalize, row_normalize)
    if matrices.shape[1] != sources and (mask is not None or self_loop is not None or normalization):
        raise ValueError(f"adj must be square to use mask, self_loop or normalize, got {list(adj.shape)}")
    matrices = _as_weights("adj", matrices, h)
    mask = as_batch_mask("mask", mask, (batch, sources), h)
    bias = as_parameter("bias", bias, (channels,), h)

    backend = select("gcn", h)
    if backend.is_reference:
        out = reference.gcn_aggregate(
            nodes, matrices, mask, bias, self_loop, normalize, min_degree, activation, row_normalize
        )
    else:
        # An activation's derivative would suffer from a rounded output, and a shared adj's from rounded terms.
        nodes = backend.prepare(nodes, keep_bfloat16=activation is None)
        matrices = backend.prepare(matrices, keep_bfloat16=not matrices.requires_grad)
        out = gcn_dense(
            nodes, matrices, bias, mask, self_loop, normalization, min_degree, ACTIVATIONS.index(activation)
        )[0]
    return cast(out if batched else out.squeeze(0), h.dtype)


def _aggregate_edges(
    h: Tensor,
    edge_index: Tensor,
    edge_weight: Tensor | None,
    mask: Tensor | None,
    bias: Tensor | None,
    self_loop: float | None,
    normalize: bool,
    min_degree: float,
    activation: str | None,
    keep_loops: bool,
    row_normalize: bool,
    graph: Graph | None = None,
) -> Tensor:
    check_float("h", h)
    check_rank("h", h, "BNC", "NC")
    self_loop, min_degree = _as_options(self_loop, min_degree, activation)
    normalization = as_normalization(normalize, row_normalize)
    nodes = h if h.dim() == 3 else h.unsqueeze(0)
    batch, count, channels = nodes.shape
    edge_index = as_edge_index(edge_index, h)
    if edge_weight is not None:
        check_tensor("edge_weight", edge_weight, h)
        # NumPy makes float64 weights, whatever the features are.
        edge_weight = edge_weight if edge_weight.is_complex() else cast(edge_weight, accumulator(h.dtype))
        edge_weight = as_parameter("edge_weight", edge_weight, (edge_index.shape[1],), h)
    mask = as_batch_mask("mask", mask, (batch, count), h)
    bias = as_parameter("bias", bias, (channels,), h)

    backend = select("gcn", h)
    if backend.is_reference:
        options = self_loop, normalize, min_degree, activation, keep_loops, row_normalize
        out = reference.gcn_aggregate_edges(nodes, edge_index, edge_weight, mask, bias, *options)
    else:
        edges = edge_index, *sorted_lists(edge_index, graph, count, count)
        settings = self_loop, bool(keep_loops), normalization, min_degree, ACTIVATIONS.index(activation)
        out = gcn_edges(backend.prepare(nodes), edge_weight, bias, mask, *edges, *settings)[0]
    return cast(out if h.dim() == 3 else out.squeeze(0), h.dtype)


@public_op
def gcn_aggregate_prepared(
    h: Tensor, bias: Tensor | None, edge_index: Tensor, edge_weight: Tensor, lists: list[Tensor], targets: int
) -> Tensor:
    """A Graph's weighted sums, from its tensors."""
    nodes = h if h.dim() == 3 else h.unsqueeze(0)
    bias, wide = as_parameter("bias", bias, (h.shape[-1],), h), accumulator(h.dtype)
    index, weights, reverse_index, reverse_weights = lists
    backend = select("gcn", h)
    if backend.is_reference or needs_gradient(edge_weight) or not index.numel():
        out = sum_messages(cast(nodes, wide), edge_index, cast(edge_weight, wide)[:, None], targets)
        out = out if bias is None else out + bias
    else:
        lists = [index, cast(weights, wide), reverse_index, cast(reverse_weights, wide)]
        out = gcn_prepared(backend.prepare(nodes), bias, *lists, targets)
    return cast(out if h.dim() == 3 else out.squeeze(0), h.dtype)


def _aggregate_graph(
    h: Tensor,
    edge_index: Graph,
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
    graph = edge_index
    check_float("h", h)
    check_rank("h", h, "BNC", "NC")
    check_graph(graph, "h", h, h.shape[-2])
    self_loop, min_degree = _as_options(self_loop, min_degree, activation)
    self_loop, normalization = left_to_do(graph, self_loop, as_normalization(normalize, row_normalize))
    if graph.is_weighted and edge_weight is not None:
        raise ValueError("edge_weight must be None, as the prepared graph has weights of its own")
    if graph.normalization and (mask is not None or min_degree):
        raise ValueError("mask and min_degree would change the degrees by which the graph has been normalised")

    is_square = graph.sources == graph.targets
    is_fixed = edge_weight is None and mask is None and self_loop is None and not normalization
    if is_fixed and not (is_square and needs_gradient(graph.edge_weight)):
        lists = [*graph.incoming, *graph.outgoing]
        out = gcn_aggregate_prepared(h, bias, graph.edge_index, graph.edge_weight, lists, graph.targets)
        return out if activation is None else getattr(torch, activation)(out)
    if not is_square:
        raise ValueError("a graph between two sets of nodes takes no mask, and its other options when it is prepared")
    weights = graph.edge_weight if graph.is_weighted else edge_weight
    options = self_loop, normalization == SYMMETRIC, min_degree, activation, keep_loops, normalization == BY_ROWS
    if torch.compiler.is_compiling():
        return gcn_aggregate_edges(h, graph.edge_index, weights, mask, bias, *options)
    return _aggregate_edges(h, graph.edge_index, weights, mask, bias, *options, graph)


graph_forms["gcn_aggregate_edges"] = _aggregate_graph


@public_op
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
    """`gcn_aggregate` over an edge list, which a batch shares. Duplicate edges add up.

    Args:
        h: `[B,N,C]` or `[N,C]`: the nodes' features.
        edge_index: `[2,E]`: sources, then targets. Or a graph from `prepare_graph`, whose loops and normalising
            are not applied twice.
        edge_weight: `[E]`, of any real dtype. It gets gradients.
        mask: `[B,N]` or `[N]`. A node that it leaves out sends nothing, and its output is 0.
        bias: `[C]`.
        self_loop: The weight of a loop on every node, which replaces the listed loops.
        normalize: Whether to use D^-1/2 A D^-1/2, where D holds the sums of each node's incoming weights.
        min_degree: Degrees below this count as this. If it is 0, a negative degree is an error.
        activation: "relu", "tanh" or "sigmoid".
        keep_loops: Whether each node's last listed loop keeps its weight.
        row_normalize: Whether to use D^-1 A, the weighted mean of the neighbours.

    Returns:
        The shape of `h`, with a row for each target.
    """
    aggregate: Any = _aggregate_graph if isinstance(edge_index, Graph) else _aggregate_edges
    options = self_loop, normalize, min_degree, activation, keep_loops, row_normalize
    return aggregate(h, edge_index, edge_weight, mask, bias, *options)
