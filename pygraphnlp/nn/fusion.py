"""A learned gate between two views of the same nodes."""

import torch
from torch import Tensor


class GatedFusion(torch.nn.Module):
    """`g * first + (1 - g) * second`, with a gate `g = sigmoid(W [first; second] + b)` for each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.gate = torch.nn.Linear(2 * channels, channels)

    def reset_parameters(self) -> None:
        self.gate.reset_parameters()

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        if first.shape != second.shape or first.size(-1) != self.channels:
            raise ValueError(
                f"first and second must both have shape [..., {self.channels}], "
                f"got {list(first.shape)} and {list(second.shape)}"
            )
        gate = self.gate(torch.cat([first, second], dim=-1)).sigmoid()
        return second + gate * (first - second)
