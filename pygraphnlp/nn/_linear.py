"""The graph layers' projection, and PyTorch Geometric's way of initialising it."""

import math

import torch
from torch import Tensor
from torch.nn import Parameter, UninitializedParameter
from torch.nn.modules.lazy import LazyModuleMixin

from ..ops.projection import project


def glorot(parameter: Tensor | None) -> None:
    """Xavier's uniform initialisation, with the last two sizes as the fans."""
    if parameter is not None:
        bound = math.sqrt(6 / (parameter.shape[-2] + parameter.shape[-1]))
        torch.nn.init.uniform_(parameter, -bound, bound)


def zeros(parameter: Tensor | None) -> None:
    if parameter is not None:
        torch.nn.init.zeros_(parameter)


class Linear(torch.nn.Module):
    """`x @ weight.T`. Rows that `mask` leaves out do not reach the gradient."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.weight = Parameter(torch.empty(out_channels, in_channels)) if in_channels > 0 else UninitializedParameter()
        self.register_parameter("bias", None)
        self.reset_parameters()

    @property
    @torch.jit.unused
    def in_channels(self) -> int:
        return -1 if isinstance(self.weight, UninitializedParameter) else self.weight.shape[1]

    def reset_parameters(self) -> None:
        if self.in_channels > 0:
            glorot(self.weight)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return project(x, self.weight, mask, self.bias)  # type: ignore[arg-type]

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, bias={self.bias is not None}"


class LazyLinear(LazyModuleMixin, Linear):
    """Becomes a `Linear` when its first input, or a checkpoint, shows how wide it is."""

    cls_to_become = Linear  # type: ignore[assignment]

    def initialize_parameters(self, x: Tensor, mask: Tensor | None = None) -> None:  # type: ignore[override]
        if isinstance(self.weight, UninitializedParameter):
            self.weight.materialize((self.out_channels, x.shape[-1]))
            self.reset_parameters()

    def _get_name(self) -> str:
        return "Linear"


def is_plain(module: object, kind: type[torch.nn.Module]) -> bool:
    """Whether reading its parameters is as good as calling it: it is not replaced, hooked or quantised."""
    return (
        type(module) is kind
        and not (module._forward_hooks or module._forward_pre_hooks)
        and not (module._backward_hooks or module._backward_pre_hooks)
        and "forward" not in module.__dict__
        and type(module._parameters.get("weight")) is Parameter
    )


def make_linear(in_channels: int, out_channels: int) -> Linear:
    return (Linear if in_channels > 0 else LazyLinear)(in_channels, out_channels)
