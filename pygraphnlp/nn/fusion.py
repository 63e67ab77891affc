"""A learned gate between two views of the same nodes."""

import torch
from torch import Tensor

from ..ops.projection import project
from ._linear import check_dtype, is_plain


class GatedFusion(torch.nn.Module):
    """`g * first + (1 - g) * second`, with a gate `g = sigmoid(W [first; second] + b)` for each channel.

    Args:
        channels: The width of each view.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.gate = torch.nn.Linear(2 * channels, channels)

    def reset_parameters(self) -> None:
        self.gate.reset_parameters()

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Mixes the two views.

        Args:
            first: Features `[..., channels]`.
            second: Features of the same shape.

        Returns:
            `[..., channels]`.
        """
        shape = first.shape
        if shape != second.shape or shape[-1] != self.channels:
            raise ValueError(
                f"first and second must both have shape [..., {self.channels}], "
                f"got {list(shape)} and {list(second.shape)}"
            )
        both = torch.cat([first, second], dim=-1)
        gate = (self.gate(both) if torch.jit.is_scripting() else self._score(both)).sigmoid()
        if gate.dtype != first.dtype or gate.dtype != second.dtype:  # under autocast
            first, second, gate = first.to(both.dtype), second.to(both.dtype), gate.to(both.dtype)
        return torch.lerp(second, first, gate)

    @torch.jit.unused
    def _score(self, both: Tensor) -> Tensor:
        linear = self.gate
        if not is_plain(linear, torch.nn.Linear):
            return linear(both)
        weight = linear.weight
        if both.dtype is not weight.dtype:
            check_dtype("first or second", both, weight)
        return project(both, weight, None, linear.bias)
