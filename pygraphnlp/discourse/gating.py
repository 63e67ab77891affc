"""A graph layer that adds to the words' vectors, where the paper's replaces them.

The paper's layer squeezes each word's vector into a few channels, of which tanh saturates many, so some of what the
encoder knew is gone before the pooling.
"""

import torch
from torch import Tensor, nn

from ..nn.rgcn import RGCNConv
from .blocks import InteractionLayer
from .data.graph import EDGE_TYPES

# Adam moves a weight by about the learning rate a step, which in a few hundred steps would barely open the gate.
_GATE_SCALE = 10


class GatedInteraction(nn.Module):
    """`x + gate * W [attention(x), tanh(RGCN(x))]`. The gate starts at 0, where the model is one with no graph."""

    def __init__(self, channels: int, hidden: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention = InteractionLayer(channels, hidden, heads, dropout)
        self.typed = RGCNConv(channels, hidden, len(EDGE_TYPES), root_weight=False)
        self.output = nn.Linear(2 * hidden, channels, bias=False)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, nodes: Tensor, edge_index: Tensor, typed_edge_index: Tensor, edge_type: Tensor) -> Tensor:
        """`[N,channels]` to the same, by attention over `edge_index [2,E]` and a mean over each type of the others."""
        messages = self.attention(nodes, edge_index), self.typed(nodes, typed_edge_index, edge_type).tanh()
        return nodes + _GATE_SCALE * self.gate * self.output(torch.cat(messages, dim=-1))
