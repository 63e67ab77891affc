"""Graph convolutions (Kipf and Welling, 2017), with the interfaces of PyTorch Geometric's."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ..ops import gcn_aggregate, gcn_aggregate_edges, layers
from ..ops._checks import accumulator
from ..ops._torch import parameter
from ..ops.edges import SYMMETRIC, UNNORMALIZED, Graph, prepare_graph
from ..ops.sparse import multiply_sparse
from ._graph import DenseLayer, EdgeListLayer, is_matrix, message_counts
from ._linear import make_linear, plain_weight, zeros


class DenseGCNConv(DenseLayer):
    """GCN over adjacency matrices. Self-loops overwrite the diagonal, and degrees below 1 count as 1.

    Args:
        in_channels: The width of `x`, or -1 to take it from the first input or a checkpoint.
        out_channels: The width of the result.
        improved: Whether self-loops weigh 2 rather than 1.
        bias: Whether to learn a bias.
    """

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
        """Convolves a padded batch. Any of the tensors may lack `B`, and is then shared by the batch.

        Args:
            x: Features `[B,N,in_channels]`.
            adj: Weights `[B,N,N]`, where `adj[b, i, j]` is the edge from j into i.
            mask: `[B,N]`, true for real nodes.
            add_loop: Whether to write self-loops over the diagonal.

        Returns:
            `[B,N,out_channels]`, with 0 for masked nodes.
        """
        self_loop = (2.0 if self.improved else 1.0) if add_loop else None
        if not torch.jit.is_scripting():
            weight = plain_weight(self)
            out = None if weight is None else layers.dense_gcn(x, weight, parameter(self, "bias"), adj, mask, self_loop)
            if out is not None:
                return out
        h, mask = self._project(x, mask)
        return gcn_aggregate(h, adj, mask, self.bias, self_loop, True, 1.0)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"


class GCNConv(EdgeListLayer):
    """GCN over an edge list or a sparse matrix.

    Args:
        in_channels: The width of `x`, or -1 to take it from the first input or a checkpoint.
        out_channels: The width of the result.
        improved: Whether new self-loops weigh 2 rather than 1.
        cached: Whether the first call's graph serves every later call, until `reset_parameters`. A later graph
            with another number of nodes or edges is an error.
        add_self_loops: By default, as `normalize`. A loop in an edge list keeps its weight, and a matrix's diagonal
            is added to.
        normalize: Whether to divide each weight by the roots of both its ends' degrees.
        bias: Whether to learn a bias.
        **kwargs: `MessagePassing`'s options, such as `aggr` and `flow`.
    """

    # Defaults for pickles that lack them.
    _cached_size: tuple[int, int] | None = None
    _cached_graph: Graph | None = None
    _improves_unweighted = True  # PyTorch Geometric's layer does not, and `speed_up` must not change its results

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
        self._init_message_passing(**kwargs)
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
        self._cached_size = self._cached_graph = None

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Convolves one graph, which any leading dimensions of `x` share.

        Args:
            x: Features `[..., N, in_channels]`, or a sparse `[N, in_channels]`.
            edge_index: Sources and targets `[2,E]`, a sparse `adj_t [N,N]` with a row for each target, or a graph
                from `ops.prepare_graph`.
            edge_weight: `[E]`. A sparse matrix has its own weights, and this is then not used.

        Returns:
            `[..., N, out_channels]`.
        """
        if isinstance(x, (tuple, list)):
            raise ValueError(
                f"'{type(self).__name__}' received a tuple of node features, "
                "but does not support bipartite message passing"
            )
        if x.dim() < 2:
            raise ValueError(f"x must have shape [..., N, F], got {list(x.shape)}")
        nodes, is_mean, bias = x.shape[-2], self.aggr == "mean", parameter(self, "bias")
        h = None
        if not (self.normalize or is_mean) and is_matrix(edge_index) and self.flow == "source_to_target":
            h = self.lin(x)
            out = multiply_sparse(edge_index, h, bias) if len(edge_index) == nodes else None
            if out is not None:
                return out
        edges, edge_weight = self._graph(edge_index, edge_weight, nodes)
        self_loop = self._self_loop(edge_weight)
        graph: Any = edges
        if self.normalize and self._cached_edge_index is not None:
            graph, edge_weight = self._prepared(x, nodes, self_loop), None
        elif isinstance(edge_index, Graph):
            graph, edge_weight = edge_index, None if edge_weight is edge_index.edge_weight else edge_weight
        weight = None if is_mean or h is not None else plain_weight(self)
        if weight is not None:
            normalize = SYMMETRIC if self.normalize else UNNORMALIZED
            out = layers.edge_gcn(x, weight, bias, graph, edge_weight, self_loop, normalize)
            if out is not None:
                return out

        h = self.lin(x) if h is None else h
        out = gcn_aggregate_edges(
            h.flatten(0, -3) if h.dim() > 3 else h,
            graph,
            edge_weight,
            bias=None if is_mean else bias,
            self_loop=self_loop,
            normalize=self.normalize,
            keep_loops=True,
        )
        if is_mean:
            out = out / message_counts(edges, nodes, None if self_loop is None else nodes)[:, None]
            out = out if bias is None else out + bias.to(out.dtype)
        return out.view(h.shape) if h.dim() > 3 else out

    def _prepared(self, x: Tensor, nodes: int, self_loop: float | None) -> Graph:
        """The cached graph, prepared again if the layer has moved to another device or precision."""
        graph, dtype = self._cached_graph, accumulator(x.dtype)
        if graph is None or graph.edge_weight.dtype is not dtype or graph.edge_weight.device != x.device:
            edges, weights = (None if each is None else each.to(x.device) for each in self._cached_edge_index)  # type: ignore[union-attr]
            self._cached_graph = graph = prepare_graph(edges, nodes, weights, self_loop, True, True, dtype=dtype)  # type: ignore[arg-type]
        return graph

    def _self_loop(self, edge_weight: Tensor | None) -> float | None:
        """The weight of a new self-loop, if the layer adds them."""
        if not (self.normalize and self.add_self_loops):
            return None
        return 2.0 if self.improved and (edge_weight is not None or self._improves_unweighted) else 1.0

    def _graph(self, edge_index: Tensor, edge_weight: Tensor | None, nodes: int) -> tuple[Tensor, Tensor | None]:
        """The edges, senders first, and their weights before normalising: this call's, or the cached ones."""
        if self.normalize and self._cached_edge_index is not None:
            self._check_fits_cache(edge_index, nodes)
            return self._cached_edge_index
        if isinstance(edge_index, Graph):
            return self._listed(
                edge_index
            ), edge_index.edge_weight if edge_weight is None and edge_index.is_weighted else edge_weight
        if is_matrix(edge_index):
            edges, edge_weight = self._entries(edge_index, nodes, nodes)
            self_loop = self._self_loop(edge_weight)
            if self_loop is not None:
                edge_weight = edge_weight + self_loop * (edges[0] == edges[1])
        else:
            edges = self._directed(edge_index)
        if edge_weight is not None and edge_weight.dim() == 2:
            edge_weight = edge_weight.squeeze(1)
        if self.normalize and self.cached:
            with torch.inference_mode(False):  # or training could not use what an evaluation has cached
                self._cached_edge_index = edges.clone(), None if edge_weight is None else edge_weight.clone()
            self._cached_size, self._cached_graph = (nodes, _count_edges(edge_index)), None
        return edges, edge_weight

    def _check_fits_cache(self, edge_index: Tensor | None, nodes: int) -> None:
        cached = self._cached_size or (nodes, self._cached_edge_index[0].shape[1])  # type: ignore[index]
        size = nodes, cached[1] if edge_index is None else _count_edges(edge_index)
        if size != cached:
            raise ValueError(
                f"with cached=True, {type(self).__name__} keeps its first graph, of {cached[0]} nodes and {cached[1]} "
                f"edges, but this one has {size[0]} and {size[1]}. Use cached=False for graphs that change."
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"


def _count_edges(edge_index: Tensor) -> int:
    if isinstance(edge_index, Graph):
        return edge_index.num_edges
    if edge_index.layout is torch.strided:
        return edge_index.shape[-1]
    return (edge_index.coalesce() if edge_index.is_sparse else edge_index).values().shape[0]
