"""The layers' linear projection, which is most of their time on small graphs."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..reference._graph import zero_masked
from ._backends import core, select, use_one_thread_if_forked
from ._checks import as_mask, check_tensor
from ._library import Kernel, if_wanted, needs_gradient, public_op

# In multiply-adds. Below the first, a call to a kernel of ours costs more than it saves. From the second on,
# oneDNN earns back the code that it generates for each new shape.
SMALLEST_FOR_KERNEL = 2**18
SMALLEST_FOR_ONEDNN = 2**31


@Kernel
def project_rows(x: Tensor, weight: Tensor, mask: Tensor | None) -> Tensor:
    return x.new_empty(size=(*x.shape[:-1], weight.shape[0]))


@Kernel
def project_rows_backward(
    grad: Tensor, x: Tensor, weight: Tensor, mask: Tensor | None, for_x: bool, for_weight: bool
) -> tuple[Tensor, Tensor]:
    return if_wanted(x, for_x, x.shape), if_wanted(x, for_weight, weight.shape)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
    return project_rows_backward(grad.contiguous(), *ctx.saved_tensors, *ctx.needs_input_grad[:2])


project_rows.register_gradient(lambda ctx, inputs, output: ctx.save_for_backward(*inputs), _backward)


def _kernel_can_serve(x: Tensor, weight: Tensor) -> bool:
    return (
        x.is_cpu
        and core.isa != "baseline"
        and x.dtype is weight.dtype
        and x.dtype in (torch.float32, torch.float64)
        and x.dim() <= 4
        and not torch.is_autocast_enabled("cpu")
        and select("projection", x).module is core
    )


def _through_onednn(x: Tensor, weight: Tensor) -> Tensor:
    """A channels-last 1×1 convolution is torch's public way there. `linear` uses MKL, which halves on AMD."""
    image = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    return functional.conv2d(image, weight[:, :, None, None]).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


@public_op
def project(x: Tensor, weight: Tensor, mask: Tensor | None = None) -> Tensor:
    """`x @ weight.T` by the quickest route, for the rows of `x [..., I]` that `mask [...]` marks as real.

    The other rows never reach a gradient, and their results are unspecified.
    """
    check_tensor("x", x)
    check_tensor("weight", weight, x)
    if weight.dim() != 2 or x.dim() == 0 or x.shape[-1] != weight.shape[1]:
        raise ValueError(f"x of shape {list(x.shape)} does not fit weight of shape {list(weight.shape)}")
    mask = as_mask("mask", mask, x.shape[:-1], x)
    use_one_thread_if_forked()  # TorchScript comes straight here

    if _kernel_can_serve(x, weight):
        work = x.numel() * weight.shape[0]
        # A compiled graph with dynamic shapes must not be tied to one side of a threshold.
        if mask is None and isinstance(work, int):
            if work < SMALLEST_FOR_KERNEL:
                return functional.linear(x, weight)
            # On one thread, and in float64, torch's convolution does not use oneDNN.
            if work >= SMALLEST_FOR_ONEDNN and x.dtype is torch.float32 and core.threads() > 1:
                return _through_onednn(x, weight)
        return project_rows(x.contiguous(), weight.contiguous(), mask)
    return functional.linear(zero_masked(x, mask) if needs_gradient(x, weight) else x, weight)
