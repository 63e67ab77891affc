"""GCN aggregation, over a matrix and over an edge list."""

from typing import Any

import torch
from torch import Tensor

from .. import reference
from ._backends import select
from ._checks import accumulator, as_number, as_parameter, cast, check_float, check_rank, check_tensor
from ._graph import as_batch_mask, batch_with_adjacency
from ._library import Kernel, if_wanted, public_op
from .edges import as_edge_index, sort_edges

# A kernel's `activation` is a position in this list. Each has a derivative that follows from its output.
ACTIVATIONS = (None, "relu", "tanh", "sigmoid")
# A node with only a self-loop has a degree of exactly 1, the dense layer's bound, so this decides real gradients.
# The kernels pass the gradient there. To follow a torch that does not, they get a bound higher by a rounding error.
_CLAMP_PASSES_GRADIENT_AT_BOUND = torch.__version__ < "2.14.0.dev0"


def _forward_outputs(h: Tensor, targets: int, normalize: bool) -> tuple[Tensor, Tensor]:
    """The result and, if normalising, the degrees before clamping (0 for masked nodes)."""
    batch, _, channels = h.shape
    return h.new_empty(batch, targets, channels), if_wanted(h, normalize, (batch, targets), accumulator(h.dtype))


def _backward_outputs(h: Tensor, graph_gradient: Tensor, for_bias: bool) -> tuple[Tensor, Tensor, Tensor]:
    return torch.empty_like(h), graph_gradient, if_wanted(h, for_bias, h.shape[2:], accumulator(h.dtype))


@Kernel
def gcn_dense(
    h: Tensor,  # [B,M,C]
    adj: Tensor,  # [B or 1,N,M], floating-point; N is M if there is a mask, a self-loop or normalising
    bias: Tensor | None,  # [C]
    mask: Tensor | None,  # [B,N]
    self_loop: float | None,
    normalize: bool,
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
    normalize: bool,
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
    self_loop: float | None,
    keep_loops: bool,
    normalize: bool,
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
    normalize: bool,
    min_degree: float,
    activation: int,
    for_weight: bool,
    for_bias: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of h, of the edge weights for each graph in the batch, and of the bias."""
    shape = h.shape[0], 0 if edge_weight is None else edge_weight.shape[0]
    return _backward_outputs(h, if_wanted(h, for_weight, shape, accumulator(h.dtype)), for_bias)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor], tensors: int) -> None:
    (h, graph, _, *rest), (*options, min_degree, activation) = inputs[:tensors], inputs[tensors:]
    out, degree = output
    if not _CLAMP_PASSES_GRADIENT_AT_BOUND:
        min_degree *= 1 + 2 * torch.finfo(accumulator(h.dtype)).eps
    ctx.options = *options, min_degree, activation
    # Without an activation the output is not kept, so callers may change it in place.
    ctx.save_for_backward(h, graph, *rest, out if activation else None, degree)


def _dense_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
    saved, (for_adj, for_bias) = ctx.saved_tensors, ctx.needs_input_grad[1:3]
    grad_h, grad_adj, grad_bias = gcn_dense_backward(grad.contiguous(), *saved, *ctx.options, for_adj, for_bias)
    if for_adj:
        grad_adj = grad_adj.sum_to_size(saved[1].shape)
    return grad_h, grad_adj, grad_bias


def _edges_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
    h, weight, mask, edge_index, by_target, out, degree = ctx.saved_tensors
    by_source = sort_edges(edge_index, h.shape[1], h.shape[1], True)
    for_weight, for_bias = ctx.needs_input_grad[1:3]
    grad_h, grad_weight, grad_bias = gcn_edges_backward(
        grad.contiguous(),
        h,
        weight,
        mask,
        by_target,
        by_source,
        out,
        degree,
        *ctx.options,
        for_weight,
        for_bias,
    )
    return grad_h, grad_weight.sum(0) if for_weight else grad_weight, grad_bias


gcn_dense.register_gradient(lambda ctx, inputs, output: _save(ctx, inputs, output, 4), _dense_backward)
gcn_edges.register_gradient(lambda ctx, inputs, output: _save(ctx, inputs, output, 6), _edges_backward)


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
) -> Tensor:
    """`activation(adj @ h + bias)` for `h [B,N,C]`, where `adj[b, i, j]` weighs the edge from j into i.

    `self_loop` overwrites the diagonal. `normalize` divides each weight by the roots of both its ends' degrees:
    the row sums, clamped to `min_degree`. `activation` is "relu", "tanh" or "sigmoid". A node that `mask [B,N]`
    leaves out sends nothing, and its output is 0.
    """
    check_float("h", h)
    self_loop, min_degree = _as_options(self_loop, min_degree, activation)
    nodes, matrices, batched = batch_with_adjacency(h, adj, "NC")
    batch, sources, channels = nodes.shape
    if matrices.shape[1] != sources and (mask is not None or self_loop is not None or normalize):
        raise ValueError(f"adj must be square to use mask, self_loop or normalize, got {list(adj.shape)}")
    matrices = _as_weights("adj", matrices, h)
    mask = as_batch_mask("mask", mask, (batch, sources), h)
    bias = as_parameter("bias", bias, (channels,), h)
    options = self_loop, bool(normalize), min_degree

    backend = select("gcn", h)
    if backend.is_reference:
        out = reference.gcn_aggregate(nodes, matrices, mask, bias, *options, activation)
    else:
        # An activation's derivative would suffer from a rounded output, and a shared adj's from rounded terms.
        nodes = backend.prepare(nodes, keep_bfloat16=activation is None)
        matrices = backend.prepare(matrices, keep_bfloat16=not matrices.requires_grad)
        out = gcn_dense(nodes, matrices, bias, mask, *options, ACTIVATIONS.index(activation))[0]
    return cast(out if batched else out.squeeze(0), h.dtype)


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
) -> Tensor:
    """`gcn_aggregate` for `edge_index [2,E]` (source, target) and `edge_weight [E]`, shared by a batch.

    Duplicate edges add up. `self_loop` replaces the listed loops, unless `keep_loops` lets each node's last one
    keep its weight. Normalising with a negative degree is an error, unless a `min_degree` above 0 clamps it.
    """
    check_float("h", h)
    check_rank("h", h, "BNC", "NC")
    self_loop, min_degree = _as_options(self_loop, min_degree, activation)
    nodes = h if h.dim() == 3 else h.unsqueeze(0)
    batch, count, channels = nodes.shape
    edge_index = as_edge_index(edge_index, h)
    if edge_weight is not None:
        check_tensor("edge_weight", edge_weight, h)
        edge_weight = _as_weights("edge_weight", edge_weight, h)
        edge_weight = as_parameter("edge_weight", edge_weight, (edge_index.shape[1],), h)
    mask = as_batch_mask("mask", mask, (batch, count), h)
    bias = as_parameter("bias", bias, (channels,), h)

    backend = select("gcn", h)
    if backend.is_reference:
        out = reference.gcn_aggregate_edges(
            nodes,
            edge_index,
            edge_weight,
            mask,
            bias,
            self_loop,
            normalize,
            min_degree,
            activation,
            keep_loops,
        )
    else:
        by_target = sort_edges(edge_index, count, count, False)
        options = self_loop, bool(keep_loops), bool(normalize), min_degree, ACTIVATIONS.index(activation)
        out = gcn_edges(backend.prepare(nodes), edge_weight, bias, mask, edge_index, by_target, *options)[0]
    return cast(out if h.dim() == 3 else out.squeeze(0), h.dtype)
