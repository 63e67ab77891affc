"""The layers' linear projection, which is most of their time on small graphs."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..reference._graph import zero_masked
from ._backends import core, select, use_one_thread_if_forked
from ._checks import as_mask, check_tensor
from ._library import Kernel, if_wanted, needs_gradient, onnx_forms, public_op

# In multiply-adds. From here on, oneDNN earns back the code that it generates for each new shape.
SMALLEST_FOR_ONEDNN = 2**31
KERNEL_DTYPES = () if core.isa == "baseline" else (torch.float32, torch.float64)


@Kernel
def project_rows(x: Tensor, weight: Tensor, mask: Tensor | None) -> Tensor:
    return x.new_empty(size=(*x.shape[:-1], weight.shape[0]))


@Kernel
def project_rows_backward(
    grad: Tensor, x: Tensor, weight: Tensor, mask: Tensor | None, for_x: bool, for_weight: bool
) -> tuple[Tensor, Tensor]:
    return if_wanted(x, for_x, x.shape), if_wanted(x, for_weight, weight.shape)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
    x, weight, mask = ctx.saved_tensors
    if torch.is_grad_enabled():  # a second derivative may follow
        grad, x = zero_masked(grad, mask), zero_masked(x, mask)
        return grad @ weight, torch.tensordot(grad, x, [list(range(x.ndim - 1))] * 2)
    return project_rows_backward(grad.contiguous(), x, weight, mask, *ctx.needs_input_grad[:2])


project_rows.register_gradient(lambda ctx, inputs, output: ctx.save_for_backward(*inputs), _backward)


def _kernel_can_serve(x: Tensor, weight: Tensor) -> bool:
    return (
        x.is_cpu
        and x.dtype in KERNEL_DTYPES
        and x.dtype is weight.dtype
        and x.dim() <= 4
        and not torch.is_autocast_enabled("cpu")
        and select("projection", x).module is core
    )


def _through_onednn(x: Tensor, weight: Tensor) -> Tensor:
    """A channels-last 1×1 convolution is torch's public way there. `linear` uses MKL, which halves on AMD."""
    image = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    return functional.conv2d(image, weight[:, :, None, None]).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def _through_linear(x: Tensor, weight: Tensor, mask: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    return functional.linear(
        zero_masked(x, mask) if mask is not None and needs_gradient(x, weight) else x, weight, bias
    )


@public_op
def project(x: Tensor, weight: Tensor, mask: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias` by the quickest route, for the rows of `x [..., I]` that `mask [...]` marks as real.

    The other rows never reach the gradient of `weight`, and their results are unspecified.
    """
    check_tensor("x", x)
    check_tensor("weight", weight, x)
    shape, weight_shape = x.shape, weight.shape
    if len(weight_shape) != 2 or not shape or shape[-1] != weight_shape[1]:
        raise ValueError(f"x of shape {list(shape)} does not fit weight of shape {list(weight_shape)}")
    if mask is not None:
        mask = as_mask("mask", mask, shape[:-1], x)
    use_one_thread_if_forked()  # TorchScript comes straight here
    if not _kernel_can_serve(x, weight) or (bias is not None and bias.dtype is not x.dtype):
        return _through_linear(x, weight, mask, bias)

    work = x.numel() * weight_shape[0]
    # A compiled graph with dynamic shapes must not be tied to one side of a threshold.
    is_large = mask is None and type(work) is int and work >= SMALLEST_FOR_ONEDNN
    # On one thread, and in float64, torch's convolution does not use oneDNN.
    if is_large and x.dtype is torch.float32 and core.threads() > 1:
        out = _through_onednn(x, weight)
    else:
        out = project_rows(x.contiguous(), weight.contiguous(), mask)
    return out if bias is None else out.add_(bias)


onnx_forms["project"] = _through_linear
