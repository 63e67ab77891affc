"""The shortest way into the core, for distances and top-k.

On a few nodes, an op's checks and a `Kernel`'s generality take longer than torch's whole op. These functions serve the
plain eager call on contiguous float32 batches. For any other they return None, and the op takes its usual route.
"""

from typing import Any

import torch
from torch import Tensor

from ._backends import core, for_tensor
from ._library import PLAIN_TENSORS, as_gradient, is_eager, is_plain_gradient, needs_gradient
from ._torch import is_profiling, quick_apply

_float32, _strided = torch.float32, torch.strided


def _is_ready(tensor: Any) -> bool:
    return (
        type(tensor) in PLAIN_TENSORS
        and tensor.dtype is _float32
        and tensor.is_cpu
        and tensor.layout is _strided
        and not tensor.is_nested
        and tensor.ndim == 3
        and tensor.is_contiguous()
    )


def _may_call_core(family: str, tensor: Tensor) -> bool:
    return is_eager() and not is_profiling() and _is_ready(tensor) and for_tensor(family, tensor).module is core


class Distances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, p: int, shape: tuple[int, int, int]) -> Tensor:
        dist = x.new_empty(size=shape)
        core.distances(x, y, p, dist)
        if ctx is not None:
            ctx.p = p
            ctx.save_for_backward(x, y, dist)
        return dist

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x, y, dist), (for_x, for_y, _, _) = ctx.saved_tensors, ctx.needs_input_grad
        if is_plain_gradient(grad):
            grad_x, grad_y = torch.empty_like(x) if for_x else None, torch.empty_like(y) if for_y else None
            core.distances_backward(grad.contiguous(), x, y, ctx.p, dist, for_x, for_y, grad_x, grad_y)
        else:
            arguments = as_gradient(grad).contiguous(), x, y, ctx.p, dist, for_x, for_y
            grad_x, grad_y = torch.ops.pygraphnlp_kernels.distances_backward(*arguments)
        return grad_x if for_x else None, grad_y if for_y else None, None, None


class KeepLargest(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, adj: Tensor, k: int) -> Tensor:
        out, kept = torch.empty_like(adj), None if ctx is None else torch.empty_like(adj, dtype=torch.bool)
        core.keep_largest(adj, k, None, None, None, ctx is not None, out, kept)
        if ctx is not None:
            ctx.save_for_backward(kept)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (kept,) = ctx.saved_tensors
        if not is_plain_gradient(grad):
            return torch.ops.pygraphnlp_kernels.keep_marked(as_gradient(grad).contiguous(), kept), None
        grad = grad.contiguous()
        core.keep_marked(grad, kept, out := torch.empty_like(grad))
        return out, None


_distances, _keep_largest = quick_apply(Distances), quick_apply(KeepLargest)


def cdist(x: Any, y: Any, p: Any) -> Tensor | None:
    """Between two different sets of points."""
    if not (type(p) is int and 0 < p < 3 and _may_call_core("distance", x) and _is_ready(y)):
        return None
    (batch, rows, width), (y_batch, columns, y_width) = x.shape, y.shape
    if batch != y_batch or width != y_width:
        return None
    arguments = x, y, p, (batch, rows, columns)
    try:
        return _distances(*arguments) if needs_gradient(x, y) else Distances.forward(None, *arguments)
    except RuntimeError:  # the values are not in memory
        return None


def topk_sparsify(adj: Any, k: Any) -> Tensor | None:
    """With no masks."""
    if not (type(k) is int and _may_call_core("topk", adj) and 0 <= k <= adj.shape[2]):
        return None
    try:
        return _keep_largest(adj, k) if needs_gradient(adj) else KeepLargest.forward(None, adj, k)
    except RuntimeError:
        return None
