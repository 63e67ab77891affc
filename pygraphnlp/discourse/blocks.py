"""The layers of Ma, Yan and Liu (2021) that follow the encoder, under the paper's names."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..nn.gat import GATConv


class Standardise(nn.BatchNorm1d):
    """RoBERTa's vectors lie close to one point, far from 0. Left so, the first steps saturate tanh for good."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, affine=False)
        self._is_fixed = False

    def fix(self, vectors: Tensor) -> None:
        """Takes the statistics of `vectors [N,C]` for good, in place of each batch's. It suits a frozen encoder."""
        variance, mean = torch.var_mean(vectors, 0, correction=0)
        self.load_state_dict(self.state_dict() | {"running_mean": mean, "running_var": variance})
        self._is_fixed = True

    def forward(self, nodes: Tensor) -> Tensor:
        """`[N,C]`, less their mean and over their spread."""
        if self._is_fixed:
            return functional.batch_norm(nodes, self.running_mean, self.running_var, eps=self.eps)
        if self.training and self.num_batches_tracked is not None:
            self.momentum = max(0.1, 1 / (int(self.num_batches_tracked) + 1))  # so that a short run's statistics hold
        return super().forward(nodes)


class InteractionLayer(nn.Module):
    """Graph attention with summed heads (eq. 6 to 9)."""

    def __init__(self, channels: int, hidden: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.gat = GATConv(channels, hidden, heads, bias=False)

    def forward(self, nodes: Tensor, edge_index: Tensor) -> Tensor:
        """`[N,channels]` and `[2,E]` to `[N,hidden]`."""
        heads = self.gat(self.dropout(nodes), edge_index).unflatten(-1, (self.gat.heads, -1))
        return heads.sum(-2).tanh()


class DynamicConvolution(nn.Module):
    """The features of the n-gram that starts at each word, for n from 1 to `widest` (eq. 10)."""

    def __init__(self, channels: int, filters: int, widest: int) -> None:
        super().__init__()
        # As products of unfolded words: convolution libraries plan anew for each length that they meet.
        self.filters = nn.ModuleList(nn.Linear(channels * width, filters) for width in range(1, widest + 1))

    def forward(self, words: Tensor) -> Tensor:
        """`[B,N,C]`, with zeros for padding, to `[B,N,widths,filters]`."""
        features = [
            linear(functional.pad(words, (0, 0, 0, width - 1)).unfold(1, width, 1).flatten(2))
            for width, linear in enumerate(self.filters, start=1)
        ]
        return torch.stack(features, dim=2).relu()


class Aggregation(nn.Module):
    """Max pooling and attentional pooling of each width's features (eq. 11 to 15)."""

    def __init__(self, filters: int) -> None:
        super().__init__()
        self.score = nn.Sequential(
            nn.Linear(filters, filters, bias=False), nn.Tanh(), nn.Linear(filters, 1, bias=False)
        )

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        """`[B,N,widths,filters]` and `[B,N]` to `[B, 2 * widths * filters]`."""
        padding = ~mask[:, :, None, None]
        largest = features.masked_fill(padding, -torch.inf).amax(1)
        weights = self.score(features).masked_fill(padding, -torch.inf).softmax(1)
        return torch.cat([largest, (weights * features).sum(1)], dim=1).flatten(1)


def prediction_layer(channels: int, hidden: int, classes: int, dropout: float) -> nn.Sequential:
    """The MLP from both arguments' pooled features `[B,channels]` to scores `[B,classes]`."""
    return nn.Sequential(nn.Dropout(dropout), nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, classes))
