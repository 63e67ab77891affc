"""Graph convolutions (Kipf and Welling, 2017), with the interfaces of PyTorch Geometric's."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ..ops import gcn_aggregate, gcn_aggregate_edges
from ._graph import DenseLayer, EdgeListLayer
from ._linear import make_linear, zeros


class DenseGCNConv(DenseLayer):
    """GCN over adjacency matrices. Self-loops overwrite the diagonal, and degrees below 1 count as 1."""

    def __init__(self, in_channels: int, out_channels: int, improved: bool = False, bias: bool = True) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.improved = improved
        self.lin = make_linear(in_channels, out_channels)
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        zeros(self.bias)

    def forward(self, x: Tensor, adj: Tensor, mask: Tensor | None = None, add_loop: bool = True) -> Tensor:
        """`x [B,N,F]`, `adj [B,N,N]` and `mask [B,N]`, any of them shared by the batch, to `[B,N,out_channels]`."""
        h, mask = self._project(x, mask)
        self_loop = (2.0 if self.improved else 1.0) if add_loop else None
        return gcn_aggregate(h, adj, mask, self.bias, self_loop, True, 1.0)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"


class GCNConv(EdgeListLayer):
    """GCN over an edge list. A node that already has a self-loop keeps its weight.

    With `cached`, the first call's graph serves every later call, until `reset_parameters`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if add_self_loops and not normalize:
            raise ValueError(f"'{type(self).__name__}' does not support adding self-loops when normalize is False")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.improved = improved
        self.cached = cached
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.normalize = normalize
        self.lin = make_linear(in_channels, out_channels)
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        zeros(self.bias)
        self._cached_edge_index: tuple[Tensor, Tensor | None] | None = None

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """`x [..., N, F]`, `edge_index [2,E]` and `edge_weight [E]` to `[..., N, out_channels]`."""
        if isinstance(x, (tuple, list)):
            raise ValueError(f"'{type(self).__name__}' does not support bipartite message passing: x is a tuple")
        if self.normalize and self._cached_edge_index is not None:
            edge_index, edge_weight = self._cached_edge_index
        else:
            edge_index = self._directed(edge_index)
            if self.normalize and self.cached:
                self._cached_edge_index = (
                    edge_index.clone(),
                    None if edge_weight is None else edge_weight.clone(),
                )
        if edge_weight is not None and edge_weight.dim() == 2:
            edge_weight = edge_weight.squeeze(1)

        h = self.lin(x)
        out = gcn_aggregate_edges(
            h.flatten(0, -3) if h.dim() > 3 else h,
            edge_index,
            edge_weight,
            bias=self.bias,
            self_loop=(2.0 if self.improved else 1.0) if self.normalize and self.add_self_loops else None,
            normalize=self.normalize,
            keep_loops=True,
        )
        return out.view(h.shape) if h.dim() > 3 else out

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"
