"""The graph layers' projection, and PyTorch Geometric's way of initialising it."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter, UninitializedParameter
from torch.nn.modules.lazy import LazyModuleMixin

from ..ops import _torch
from ..ops.projection import project
from ..ops.sparse import multiply_sparse
from ._pretrained import InitialisedOnLoad


def glorot(parameter: Tensor | None) -> None:
    """Xavier's uniform initialisation, with the last two sizes as the fans."""
    if parameter is not None:
        bound = math.sqrt(6 / (parameter.shape[-2] + parameter.shape[-1]))
        torch.nn.init.uniform_(parameter, -bound, bound)


def zeros(parameter: Tensor | None) -> None:
    if parameter is not None:
        torch.nn.init.zeros_(parameter)


class GlorotModule(InitialisedOnLoad):
    """A module whose bias starts at 0, and whose other parameters start as `glorot` draws them."""

    def _initialise(self, name: str, parameter: Parameter) -> None:
        if not isinstance(parameter, UninitializedParameter):
            (zeros if name == "bias" else glorot)(parameter)


def check_dtype(name: str, features: Tensor, weight: Tensor) -> None:
    """For features of another dtype than the weight's, which only autocast reconciles."""
    if torch.jit.is_scripting():
        return
    else:  # noqa: RET505 (TorchScript skips only an explicit else)
        castable = features.is_floating_point() and torch.float64 not in (features.dtype, weight.dtype)
        if not (castable and torch.is_autocast_enabled(features.device.type)):
            raise TypeError(f"{name} is {features.dtype}, but the layer's weights are {weight.dtype}")


class Linear(GlorotModule):
    """`x @ weight.T`, for a dense or sparse `x`. Rows that `mask` leaves out do not reach the gradient."""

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
        weight = self.weight
        if x.dtype != weight.dtype:
            check_dtype("x", x, weight)
        if x.layout != torch.strided:
            if not torch.jit.is_scripting():
                out = multiply_sparse(x, weight.T, self.bias)  # type: ignore[arg-type]
                if out is not None:
                    return out
            return torch.nn.functional.linear(x, weight, self.bias)  # type: ignore[arg-type]
        return project(x, weight, mask, self.bias)  # type: ignore[arg-type]

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, bias={self.bias is not None}"


class LazyLinear(LazyModuleMixin, Linear):
    """Becomes a `Linear` when its first input, or a checkpoint, shows how wide it is."""

    cls_to_become = Linear  # type: ignore[assignment]

    def initialize_parameters(self, x: Tensor, mask: Tensor | None = None) -> None:  # type: ignore[override]
        if isinstance(self.weight, UninitializedParameter):
            with torch.inference_mode(False):  # a weight made in inference mode could never be trained
                self.weight.materialize((self.out_channels, x.shape[-1]))
                self.reset_parameters()

    def _get_name(self) -> str:
        return "Linear"


def is_plain(module: object, kind: type[torch.nn.Module]) -> bool:
    """Whether reading its parameters is as good as calling it: it is not replaced, hooked or quantised."""
    return (
        type(module) is kind
        and not _torch.has_hooks(module)
        and "forward" not in module.__dict__
        and type(_torch.parameter(module, "weight")) is Parameter
    )


def plain_weight(layer: torch.nn.Module) -> Any:
    """The weight of `layer.lin`, if multiplying by it is as good as calling that. Compilers fuse for themselves."""
    if torch.compiler.is_compiling():
        return None
    lin = _torch.submodule(layer, "lin")
    return _torch.parameter(lin, "weight") if is_plain(lin, Linear) and _torch.parameter(lin, "bias") is None else None


def make_linear(in_channels: int, out_channels: int) -> Linear:
    return (Linear if in_channels > 0 else LazyLinear)(in_channels, out_channels)
