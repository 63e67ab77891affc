"""The graph layers as one autograd node each, with the projection, the reshapes and the bias inside.

On a small batch the host's work is most of a layer's time. These functions serve the plain eager call whose arguments
already fit. For any other they return None, and the layer composes the ops, which convert arguments or name the fault.
A back end has one function for each pass: see csrc/graph/layers.cpp and kernels/triton/layers.py.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import reference
from ..reference._graph import zero_masked
from ..reference.gat import draw_seed
from ..reference.gcn import sum_messages
from ._backends import core, for_tensor, use_one_thread_if_forked
from ._checks import FLOATS, cast
from ._library import PLAIN_TENSORS, any_bias, holds_values, is_eager, is_plain_gradient, through_reference
from ._torch import (
    current_device,
    is_profiling,
    quick_apply,
)
from .edges import Graph, left_to_do
from .gcn import gradient_bound
from .projection import KERNEL_DTYPES, SMALLEST_FOR_ONEDNN

# The back end's module, the dtype of the projected features, and that of sums.
Route = tuple[Any, torch.dtype, torch.dtype]
# As PyTorch Geometric's dense GCN has it.
DENSE_MIN_DEGREE = 1.0

_strided, _float32, _float64 = torch.strided, torch.float32, torch.float64


def _route(x: Tensor, weight: Tensor, rank: int) -> Route | None:
    if not is_eager() or type(x) not in PLAIN_TENSORS or x.layout is not _strided or x.is_nested:
        return None
    shape, weight_shape, dtype = x.shape, weight.shape, x.dtype
    if len(shape) != rank or len(weight_shape) != 2 or shape[-1] != weight_shape[1] or weight.layout is not _strided:
        return None
    work = x.numel() * weight_shape[0]
    if x.is_cpu and weight.is_cpu:
        device = "cpu"
    elif x.is_cuda and x.get_device() == weight.get_device() == current_device():
        device = "cuda"
    else:
        return None
    if not (work and weight.is_contiguous() and holds_values(x)):
        return None
    kernels, autocast = for_tensor("layers", x).module, torch.is_autocast_enabled(device)
    if kernels is core:
        use_one_thread_if_forked()
        fits = dtype in KERNEL_DTYPES and dtype is weight.dtype and not autocast and work < SMALLEST_FOR_ONEDNN
        return (core, dtype, dtype) if fits else None
    if kernels is None or dtype not in FLOATS:
        return None
    if autocast and dtype is not _float64 and weight.dtype in FLOATS and weight.dtype is not _float64:
        return kernels, torch.get_autocast_dtype(device), _float32
    return (kernels, dtype, _float64 if dtype is _float64 else _float32) if dtype is weight.dtype else None


def _fits(tensor: Any, shape: tuple[int, ...], dtypes: tuple[torch.dtype, ...], device: torch.device) -> bool:
    return (
        type(tensor) in PLAIN_TENSORS
        and tensor.layout is _strided
        and not tensor.is_nested
        and tensor.shape == shape
        and tensor.dtype in dtypes
        and tensor.device == device
        and tensor.is_contiguous()
        and holds_values(tensor)
    )


def _matrix_fits(adj: Any, mask: Any, x: Tensor, dtypes: tuple[torch.dtype, ...], device: torch.device) -> bool:
    batch, nodes, _ = x.shape
    return (
        _fits(adj, (batch, nodes, nodes), dtypes, device)
        or (not _needs_grad(adj) and _fits(adj, (1, nodes, nodes), dtypes, device))
    ) and (mask is None or _fits(mask, (batch, nodes), (torch.bool,), device))


def _needs_grad(tensor: Any) -> bool:
    return getattr(tensor, "requires_grad", False)


def _list_fits(edge_index: Any, device: torch.device) -> bool:
    if type(edge_index) is not Tensor or edge_index.layout is not _strided or edge_index.is_nested:
        return False
    shape = edge_index.shape
    return (
        len(shape) == 2
        and shape[0] == 2
        and edge_index.dtype is torch.int64
        and edge_index.device == device
        and holds_values(edge_index)
    )


def _graph_fits(graph: Graph, nodes: int, device: torch.device) -> bool:
    index = graph.by_target
    return graph.sources == graph.targets == nodes and index.device == device and index.numel() > 0


def _sorted_lists(ctx: Any, edges: Any, nodes: int) -> tuple[Tensor, Tensor | None, Tensor, Tensor | None]:
    """The edge list; the same if the kernel is to sort it; and the indices by target and, for gradients, by source."""
    if type(edges) is Graph:
        return edges.edge_index, None, edges.by_target, None if ctx is None else edges.by_source
    by_target = edges.new_empty(nodes + 1 + 2 * edges.shape[1])
    return edges, edges.contiguous(), by_target, None if ctx is None else torch.empty_like(by_target)


def _wide(parameter: Tensor | None, dtype: torch.dtype) -> Any:
    return parameter if parameter is None or parameter.dtype is dtype else parameter.to(dtype)


def _node(function: Any) -> Callable[..., Tensor]:
    """Without gradients, `forward` is called with no context."""
    apply, forward = quick_apply(function), function.forward

    def call(*args: Any) -> Tensor:
        if is_profiling():
            with torch.profiler.record_function(f"pygraphnlp_kernels::{function.__name__}"):
                return apply(*args) if torch.is_grad_enabled() else forward(None, *args)
        return apply(*args) if torch.is_grad_enabled() else forward(None, *args)

    return call


def _by_formula(
    ctx: Any, grad: Tensor, aggregate: Callable[..., Tensor], mask: Tensor | None, *inputs: Tensor
) -> tuple[Tensor | None, ...]:
    """The backward pass by autograd. `inputs` are x, the weight, and then `aggregate`'s arguments after h."""

    def formula(x: Tensor, weight: Tensor, *others: Tensor) -> Tensor:
        h = functional.linear(cast(zero_masked(x, mask), grad.dtype), cast(weight, grad.dtype))
        return aggregate(h, *others).reshape(grad.shape)

    needs = ctx.needs_input_grad
    return *through_reference(formula, inputs, needs, grad), *[None] * (len(needs) - len(inputs))


def _projection_gradients(ctx: Any, x: Tensor, weight: Tensor) -> tuple[Tensor | None, Tensor | None]:
    needs = ctx.needs_input_grad
    return torch.empty_like(x) if needs[0] else None, torch.empty_like(weight) if needs[1] else None


class DenseGCN(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, adj: Tensor, mask: Any, options: Any) -> Tensor:
        (kernels, dtype, wide), self_loop = options
        batch, nodes, _ = x.shape
        h = x.new_empty(size=(batch, nodes, weight.shape[0]), dtype=dtype)
        out, degree = torch.empty_like(h), x.new_empty(size=(batch, nodes), dtype=wide)
        arguments = weight, _wide(bias, wide), adj, mask, self_loop, DENSE_MIN_DEGREE
        kernels.dense_gcn_layer(x.contiguous(), *arguments, h, out, degree)
        if ctx is not None:
            ctx.options = options
            ctx.save_for_backward(x, weight, adj, mask, h if adj.requires_grad else None, degree)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, weight, adj, mask, h, degree = ctx.saved_tensors
        (kernels, _, wide), self_loop = ctx.options
        if not is_plain_gradient(grad):

            def aggregate(h: Tensor, bias: Tensor, adj: Tensor) -> Tensor:
                return reference.gcn_aggregate(h, adj, mask, bias, self_loop, True, DENSE_MIN_DEGREE)

            return _by_formula(ctx, grad, aggregate, mask, x, weight, any_bias(degree, len(weight)), adj)
        x, needs = x.contiguous(), ctx.needs_input_grad
        gradients = (
            *_projection_gradients(ctx, x, weight),
            degree.new_empty(weight.shape[0]) if needs[2] else None,
            torch.empty_like(adj) if needs[3] else None,
        )
        saved = x, weight, adj, mask, h, degree, self_loop, gradient_bound(DENSE_MIN_DEGREE, wide)
        kernels.dense_gcn_layer_backward(grad.contiguous(), *saved, *gradients)
        return *gradients, None, None


class EdgeGCN(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, options: Any) -> Tensor:
        (kernels, dtype, wide), edges, edge_weight, self_loop, normalize = options
        nodes, channels = x.shape[0], weight.shape[0]
        edge_index, unsorted, by_target, by_source = _sorted_lists(ctx, edges, nodes)
        h, out = x.new_empty(size=(1, nodes, channels), dtype=dtype), x.new_empty(size=(nodes, channels), dtype=dtype)
        degree = x.new_empty(size=(1, nodes), dtype=wide) if normalize else None
        graph = unsorted, edge_weight, self_loop, normalize, by_target, by_source
        kept = kernels.edge_gcn_layer(x.contiguous(), weight, _wide(bias, wide), *graph, h, out, degree)
        if ctx is not None:
            ctx.options = kernels, wide, self_loop, normalize
            ctx.save_for_backward(x, weight, edge_weight, by_source, degree, kept, edge_index)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, weight, edge_weight, by_source, degree, kept, edge_index = ctx.saved_tensors
        kernels, wide, self_loop, normalize = ctx.options
        if not is_plain_gradient(grad):

            def aggregate(h: Tensor, bias: Tensor) -> Tensor:
                options = self_loop, bool(normalize)
                return reference.gcn_aggregate_edges(h, edge_index, edge_weight, None, bias, *options, keep_loops=True)

            return _by_formula(ctx, grad, aggregate, None, x, weight, any_bias(weight, len(weight)))
        x = x.contiguous()
        grad_bias = x.new_empty(size=weight.shape[:1], dtype=wide) if ctx.needs_input_grad[2] else None
        gradients = *_projection_gradients(ctx, x, weight), grad_bias
        saved = x, weight, edge_weight, by_source, degree, kept, self_loop, normalize
        kernels.edge_gcn_layer_backward(grad.contiguous(), *saved, *gradients)
        return *gradients, None


class PreparedGCN(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, options: Any) -> Tensor:
        (kernels, dtype, wide), graph = options
        out = x.new_empty(size=(graph.targets, weight.shape[0]), dtype=dtype)
        kernels.prepared_gcn_layer(x.contiguous(), weight, _wide(bias, wide), *graph.incoming, out)
        if ctx is not None:
            ctx.options = options
            ctx.save_for_backward(x, weight)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        (kernels, _, wide), graph = ctx.options
        if not is_plain_gradient(grad):

            def aggregate(h: Tensor, bias: Tensor) -> Tensor:
                sums = sum_messages(cast(h, wide), graph.edge_index, graph.edge_weight.detach(), graph.targets)
                return cast(sums + bias, h.dtype)

            return _by_formula(ctx, grad, aggregate, None, x, weight, any_bias(weight, len(weight)))
        x = x.contiguous()
        grad_bias = x.new_empty(size=weight.shape[:1], dtype=wide) if ctx.needs_input_grad[2] else None
        gradients = *_projection_gradients(ctx, x, weight), grad_bias
        kernels.prepared_gcn_layer_backward(grad.contiguous(), x, weight, *graph.outgoing, *gradients)
        return *gradients, None


def _attention_outputs(x: Tensor, att_src: Tensor, batch: int, route: Route) -> tuple[Tensor, Tensor, Tensor]:
    """h, the result, and the room that `ops/gat.py` describes."""
    (*_, heads, channels), shape, (_, dtype, wide) = att_src.shape, x.shape, route
    h = x.new_empty(size=(batch, shape[-2], heads, channels), dtype=dtype)
    out = h.new_empty(size=(*shape[:-1], heads * channels))
    return h, out, x.new_empty(size=(batch, 4 * shape[-2], heads), dtype=wide)


def _attention_gradients(ctx: Any, parameters: Tensor) -> tuple[Tensor | None, ...]:
    grad_src, grad_dst, grad_bias = parameters.chunk(3)
    return grad_src, grad_dst, grad_bias.view(-1) if ctx.needs_input_grad[4] else None, None


def _attention_by_formula(
    ctx: Any, grad: Tensor, formula: Callable[..., Tensor], graph: Tensor, mask: Any, seed: Any, *inputs: Tensor
) -> tuple[Tensor | None, ...]:
    shape = inputs[2].shape[-2:]

    def aggregate(h: Tensor, att_src: Tensor, att_dst: Tensor, bias: Tensor) -> Tensor:
        vectors = att_src.reshape(shape), att_dst.reshape(shape)
        return formula(h.unflatten(-1, shape), graph, *vectors, mask, *ctx.settings, bias, seed)

    return _by_formula(ctx, grad, aggregate, mask, *inputs, any_bias(inputs[1], shape.numel()))


class DenseGAT(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, att_src: Any, att_dst: Any, bias: Any, options: Any) -> Tensor:
        route, adj, mask, seed, settings = options
        kernels, _, wide = route
        h, out, softmax = _attention_outputs(x, att_src, x.shape[0], route)
        parameters = weight, _wide(att_src, wide), _wide(att_dst, wide), _wide(bias, wide)
        kernels.dense_gat_layer(x.contiguous(), *parameters, adj, mask, seed, *settings, h, out, softmax)
        if ctx is not None:
            ctx.route, ctx.settings = route, settings
            ctx.save_for_backward(x, weight, att_src, att_dst, adj, mask, seed, h, softmax)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, weight, att_src, att_dst, adj, mask, seed, h, softmax = ctx.saved_tensors
        if not is_plain_gradient(grad):
            inputs = x, weight, att_src, att_dst
            return _attention_by_formula(ctx, grad, reference.gat_aggregate, adj, mask, seed, *inputs)
        x, (kernels, _, wide) = x.contiguous(), ctx.route
        gradients, parameters = _projection_gradients(ctx, x, weight), softmax.new_empty(size=(3, *att_src.shape[1:]))
        saved = x, weight, _wide(att_src, wide), _wide(att_dst, wide), adj, mask, seed, h, softmax
        kernels.dense_gat_layer_backward(grad.contiguous(), *saved, *ctx.settings, *gradients, parameters)
        return *gradients, *_attention_gradients(ctx, parameters)


class EdgeGAT(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, att_src: Any, att_dst: Any, bias: Any, options: Any) -> Tensor:
        route, edges, seed, settings = options
        kernels, _, wide = route
        edge_index, unsorted, *lists = _sorted_lists(ctx, edges, x.shape[0])
        h, out, softmax = _attention_outputs(x, att_src, 1, route)
        parameters = weight, _wide(att_src, wide), _wide(att_dst, wide), _wide(bias, wide)
        kept = kernels.edge_gat_layer(x.contiguous(), *parameters, unsorted, seed, *settings, *lists, h, out, softmax)
        if ctx is not None:
            ctx.route, ctx.settings = route, settings
            ctx.save_for_backward(x, weight, att_src, att_dst, edge_index, seed, *lists, h, softmax, kept)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, weight, att_src, att_dst, edge_index, seed, *rest = ctx.saved_tensors
        if not is_plain_gradient(grad):
            inputs = x, weight, att_src, att_dst
            return _attention_by_formula(ctx, grad, reference.gat_aggregate_edges, edge_index, None, seed, *inputs)
        x, (kernels, _, wide) = x.contiguous(), ctx.route
        gradients, parameters = (
            _projection_gradients(ctx, x, weight),
            x.new_empty(size=(3, *att_src.shape[1:]), dtype=wide),
        )
        saved = x, weight, _wide(att_src, wide), _wide(att_dst, wide), seed, *rest
        kernels.edge_gat_layer_backward(grad.contiguous(), *saved, *ctx.settings, *gradients, parameters)
        return *gradients, *_attention_gradients(ctx, parameters)


_dense_gcn, _edge_gcn, _prepared_gcn = _node(DenseGCN), _node(EdgeGCN), _node(PreparedGCN)
_dense_gat, _edge_gat = _node(DenseGAT), _node(EdgeGAT)


def _bias_fits(bias: Any, weight: Tensor, device: torch.device) -> bool:
    return bias is None or _fits(bias, weight.shape[:1], (weight.dtype,), device)


def dense_gcn(x: Tensor, weight: Tensor, bias: Any, adj: Any, mask: Any, self_loop: float | None) -> Tensor | None:
    route = _route(x, weight, 3)
    if route is None:
        return None
    device = x.device
    if not (_bias_fits(bias, weight, device) and _matrix_fits(adj, mask, x, (*route[1:], x.dtype), device)):
        return None
    return _dense_gcn(x, weight, bias, adj, mask, (route, self_loop))


def edge_gcn(
    x: Tensor, weight: Tensor, bias: Any, edges: Any, edge_weight: Any, self_loop: float | None, normalize: int
) -> Tensor | None:
    """`edges` is an edge list or a Graph."""
    route = _route(x, weight, 2)
    if route is None:
        return None
    device = x.device
    if not _bias_fits(bias, weight, device):
        return None
    if type(edges) is Graph:
        if not _graph_fits(edges, x.shape[0], device) or (edges.is_weighted and edge_weight is not None):
            return None
        self_loop, normalize = left_to_do(edges, self_loop, normalize)
        weights = edges.edge_weight
        if self_loop is None and not normalize and edge_weight is None:
            fits = weights.dtype is route[2] and not weights.requires_grad
            return _prepared_gcn(x, weight, bias, (route, edges)) if fits else None
        edge_weight, count = weights if edges.is_weighted else edge_weight, weights.shape
    elif _list_fits(edges, device):
        count = edges.shape[1:]
    else:
        return None
    if edge_weight is not None and (not _fits(edge_weight, count, route[2:], device) or edge_weight.requires_grad):
        return None
    return _edge_gcn(x, weight, bias, (route, edges, edge_weight, self_loop, normalize))


def _attention_fits(weight: Tensor, att_src: Any, att_dst: Any, bias: Any, heads: int, device: torch.device) -> bool:
    (width, _), dtypes = weight.shape, (weight.dtype,)
    shape = (*(1,) * (att_src.dim() - 2), heads, width // heads)
    return (
        width % heads == 0
        and 3 <= len(shape) <= 4
        and _fits(att_src, shape, dtypes, device)
        and _fits(att_dst, shape, dtypes, device)
        and (bias is None or _fits(bias, (width,), dtypes, device))
    )


def _settings_fit(settings: tuple[Any, Any, Any]) -> bool:
    self_loops, negative_slope, dropout = settings
    return type(self_loops) is bool and type(negative_slope) is type(dropout) is float and 0 <= dropout <= 1


def dense_gat(
    x: Tensor, parameters: tuple[Any, Any, Any, Any], heads: int, adj: Any, mask: Any, settings: tuple[Any, Any, Any]
) -> Tensor | None:
    """`parameters` are the weight, att_src, att_dst and bias; `settings` are self_loops, negative_slope and dropout."""
    route = _route(x, parameters[0], 3)
    if route is None:
        return None
    device = x.device
    if not (_attention_fits(*parameters, heads, device) and _settings_fit(settings)):
        return None
    if not _matrix_fits(adj, mask, x, (*route[1:], torch.bool), device):
        return None
    return _dense_gat(x, *parameters, (route, adj, mask, draw_seed(device) if settings[2] else None, settings))


def edge_gat(
    x: Tensor, parameters: tuple[Any, Any, Any, Any], heads: int, edges: Any, settings: tuple[Any, Any, Any]
) -> Tensor | None:
    """As `dense_gat`, for an edge list or a Graph."""
    route = _route(x, parameters[0], 2)
    if route is None:
        return None
    device = x.device
    if not (_attention_fits(*parameters, heads, device) and _settings_fit(settings)):
        return None
    if type(edges) is Graph:
        if edges.is_weighted or not _graph_fits(edges, x.shape[0], device):
            return None
    elif not _list_fits(edges, device):
        return None
    return _edge_gat(x, *parameters, (route, edges, draw_seed(device) if settings[2] else None, settings))
