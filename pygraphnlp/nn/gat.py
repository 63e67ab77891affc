"""Graph attention (Veličković et al., 2018), with the interfaces of PyTorch Geometric's layers."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from .. import reference
from ..ops import gat_aggregate, gat_aggregate_edges, layers
from ..ops._checks import at_most
from ..ops._torch import parameter, submodule
from ..ops.edges import Graph, as_edge_index
from ..reference._graph import sum_by, with_self_loops
from ..reference.gat import draw_seed
from ._graph import DenseLayer, EdgeListLayer, is_matrix, message_counts
from ._linear import Linear, check_dtype, glorot, is_plain, make_linear, plain_weight, zeros

_LOOP_REDUCTIONS = {"add": "sum", "sum": "sum", "mean": "mean", "min": "amin", "max": "amax", "mul": "prod"}


def _merge_heads(out: Tensor, concat: bool, bias: Tensor | None) -> Tensor:
    """When the heads are concatenated, the kernel has already added the bias."""
    if concat:
        return out.flatten(-2)
    out = out.mean(-2)
    return out if bias is None else out + bias.to(out.dtype)


def _plain_parameters(layer: Any) -> tuple[Any, Any, Any, Any] | None:
    """What `ops.layers` takes, if the heads need no averaging."""
    weight = plain_weight(layer) if layer.concat or layer.heads == 1 else None
    if weight is None:
        return None
    return weight, parameter(layer, "att_src"), parameter(layer, "att_dst"), parameter(layer, "bias")


class DenseGATConv(DenseLayer):
    """GAT over adjacency matrices, in which any entry but 0 is an edge.

    Args:
        in_channels: The width of `x`, or -1 to take it from the first input or a checkpoint.
        out_channels: The width of each head.
        heads: The number of attention heads.
        concat: Whether to concatenate the heads rather than average them.
        negative_slope: That of the leaky ReLU on the scores.
        dropout: The share of attention weights dropped in training.
        bias: Whether to learn a bias.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.heads = heads
        self.concat = concat
        self.negative_slope = negative_slope
        self.dropout = dropout
        self.lin = make_linear(in_channels, heads * out_channels)
        self.att_src = Parameter(torch.empty(1, 1, heads, out_channels))
        self.att_dst = Parameter(torch.empty(1, 1, heads, out_channels))
        width = heads * out_channels if concat else out_channels
        self.bias = Parameter(torch.empty(width)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        glorot(self.att_src)
        glorot(self.att_dst)
        zeros(self.bias)

    def forward(
        self,
        x: Tensor,
        adj: Tensor,
        mask: Tensor | None = None,
        add_loop: bool = True,
        return_attention_weights: bool = False,
    ) -> Tensor:
        """Attends over a padded batch. Any of the tensors may lack `B`, and is then shared by the batch.

        Args:
            x: Features `[B,N,in_channels]`.
            adj: `[B,N,N]`. Node i attends to node j where `adj[b, i, j]` is not 0.
            mask: `[B,N]`, true for real nodes.
            add_loop: Whether each node also attends to itself.
            return_attention_weights: Whether to return the weights too.

        Returns:
            `[B,N,heads·out_channels]`, or `[B,N,out_channels]` without `concat`. With `return_attention_weights`, a
            pair: that, and the weights `[B,N,N,heads]` after dropout.
        """
        if not torch.jit.is_scripting():
            parameters = None if return_attention_weights else _plain_parameters(self)
            if parameters is not None:
                settings = add_loop, self.negative_slope, float(self.dropout) if self.training else 0.0
                fused = layers.dense_gat(x, parameters, self.heads, adj, mask, settings)
                if fused is not None:
                    return fused
        h, mask = self._project(x, mask)
        h = h.reshape(h.size(0), h.size(1), self.heads, self.out_channels)
        att_src = self.att_src.reshape(self.heads, self.out_channels)
        att_dst = self.att_dst.reshape(self.heads, self.out_channels)
        slope, dropout = float(self.negative_slope), float(self.dropout) if self.training else 0.0
        seed = draw_seed(h.device) if dropout > 0 else None
        bias = self.bias
        out = gat_aggregate(
            h, adj, att_src, att_dst, mask, add_loop, slope, dropout, bias if self.concat else None, seed
        )
        out = _merge_heads(out, self.concat, bias)
        if mask is not None and bias is not None and not self.concat:
            out = torch.where(mask.unsqueeze(-1), out, 0)
        if return_attention_weights:
            if torch.jit.is_scripting():
                raise NotImplementedError("TorchScript fixes the return type, so it cannot return attention weights")
            else:  # noqa: RET506 (TorchScript skips only an explicit else)
                weights = reference.gat_attention(h, adj, att_src, att_dst, mask, add_loop, slope, dropout, seed)
                return out, weights  # type: ignore[return-value]
        return out

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"


class GATConv(EdgeListLayer):
    """GAT over an edge list or a sparse matrix, which may be bipartite and carry edge features.

    Args:
        in_channels: The width of `x`, or the sources' and the targets'. -1 takes it from the first input.
        out_channels: The width of each head.
        heads: The number of attention heads.
        concat: Whether to concatenate the heads rather than average them.
        negative_slope: That of the leaky ReLU on the scores.
        dropout: The share of attention weights dropped in training.
        add_self_loops: Whether to give each node one self-loop, in place of any that it has.
        edge_dim: The width of `edge_attr`, which is not used without it.
        fill_value: The new loops' features, or how to reduce each node's incoming edges to them.
        bias: Whether to learn a bias.
        residual: Whether to add a learned projection of the targets' features.
        **kwargs: `MessagePassing`'s options, such as `aggr` and `flow`.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str | None = "mean",
        bias: bool = True,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        self._init_message_passing(**kwargs)
        if isinstance(fill_value, str) and fill_value not in _LOOP_REDUCTIONS:
            raise ValueError(f"fill_value must be a number, a tensor or one of {list(_LOOP_REDUCTIONS)}")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.heads = heads
        self.concat = concat
        self.negative_slope = negative_slope
        self.dropout = dropout
        self.add_self_loops = add_self_loops
        self.edge_dim = edge_dim
        self.fill_value = fill_value
        self.residual = residual

        width = heads * out_channels
        out_width = width if concat else out_channels
        shared = isinstance(in_channels, int)
        source_width, target_width = (in_channels, in_channels) if isinstance(in_channels, int) else in_channels
        self.lin = make_linear(source_width, width) if shared else None
        self.lin_src = None if shared else make_linear(source_width, width)
        self.lin_dst = None if shared else make_linear(target_width, width)
        self.att_src = Parameter(torch.empty(1, heads, out_channels))
        self.att_dst = Parameter(torch.empty(1, heads, out_channels))
        self.lin_edge = None if edge_dim is None else make_linear(edge_dim, width)
        self.att_edge = None if edge_dim is None else Parameter(torch.empty_like(self.att_src))
        self.res = make_linear(target_width, out_width) if residual else None
        self.bias = Parameter(torch.empty(out_width)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for linear in (self.lin, self.lin_src, self.lin_dst, self.lin_edge, self.res):
            if linear is not None:
                linear.reset_parameters()
        for attention in (self.att_src, self.att_dst, self.att_edge):
            glorot(attention)
        zeros(self.bias)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        size: tuple[int | None, int | None] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """Attends over one graph, which a batch of features may share.

        Args:
            x: Features `[N,F]` (which may be sparse) or `[B,N,F]`, or a pair of them for sources and targets.
            edge_index: Sources and targets `[2,E]`, a sparse `adj_t` with a row for each target, or a graph from
                `ops.prepare_graph`.
            edge_attr: `[E,edge_dim]`. By default, a sparse matrix's values if they are vectors.
            size: The numbers of sources and targets, for when the targets have no features.
            return_attention_weights: Whether to return the weights too.

        Returns:
            `[N,heads·out_channels]`, or `[N,out_channels]` without `concat`. With `return_attention_weights`,
            `out, (edge_index, weights)`: the graph with its new self-loops, and the weights `[E,heads]` after dropout.
        """
        reverse = self.flow != "source_to_target"
        is_usual = (
            edge_attr is None and size is None and not (return_attention_weights or reverse or self.aggr == "mean")
        )
        if is_usual and (parameters := _plain_parameters(self)):
            settings = self.add_self_loops, self.negative_slope, float(self.dropout) if self.training else 0.0
            out = layers.edge_gat(x, parameters, self.heads, edge_index, settings)  # type: ignore[arg-type]
            if out is not None:
                res = submodule(self, "res")
                return out if res is None else out + res(x)

        x_source, x_target = (x, x) if isinstance(x, Tensor) else x
        if reverse and x_target is not x_source:
            raise NotImplementedError("flow='target_to_source' is not supported on bipartite input")
        residual = None if self.res is None or x_target is None else self.res(x_target)
        if isinstance(edge_index, Graph):
            edges, size = self._listed(edge_index), size or (edge_index.sources, edge_index.targets)
        elif is_matrix(edge_index):
            edges, values = self._entries(
                edge_index, x_source.shape[-2], None if x_target is None else x_target.shape[-2]
            )
            size = edge_index.shape[1], edge_index.shape[0]
            edge_attr = values if edge_attr is None and values.dim() > 1 else edge_attr
        else:
            edges = as_edge_index(self._directed(edge_index), x_source)
            if x_target is None and size is None and hasattr(edge_index, "sparse_size"):  # torch_geometric.EdgeIndex
                size = edge_index.sparse_size()
        h, att_src, att_dst, target_scores = self._project(x_source, x_target, size)
        targets = h.shape[-3] if target_scores is None else target_scores.shape[-2]
        loops = at_most(h.shape[-3], targets)

        dropout = self.dropout if self.training else 0.0
        shared = att_src, att_dst, None, self.add_self_loops, self.negative_slope, dropout
        extra: dict[str, Any] = {
            "seed": draw_seed(h.device) if dropout > 0 else None,
            "edge_scores": self._edge_scores(edge_attr, edges.flip(0) if reverse else edges, targets, loops),
            "target_scores": target_scores,
        }
        bias, graph = self.bias, edge_index if isinstance(edge_index, Graph) else edges
        if self.aggr == "mean":
            out = gat_aggregate_edges(h, graph, *shared, **extra)
            out = out / message_counts(edges, targets, loops if self.add_self_loops else None)[:, None, None]
            if self.concat and bias is not None:
                out = out + bias.view(self.heads, -1).to(out.dtype)
        else:
            out = gat_aggregate_edges(h, graph, *shared, bias if self.concat else None, **extra)
        out = _merge_heads(out, self.concat, bias)
        if residual is not None:
            out = out + residual
        if not return_attention_weights:
            return out

        weights = reference.gat_attention_edges(h, edges, *shared, **extra)
        if self.add_self_loops:
            edges, counts = with_self_loops(edges, loops)
            edges, weights = edges[:, counts], weights[..., counts, :]
        if is_matrix(edge_index):
            return out, _weights_as_matrix(edges, weights, edge_index)
        return out, (edges.flip(0) if reverse else edges, weights)

    def _project(
        self, x_source: Tensor, x_target: Tensor | None, size: tuple[int | None, int | None] | None
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        """The op's h, att_src, att_dst and target_scores."""
        if x_source.dim() not in (2, 3):
            raise ValueError(f"x must have shape [N, F] or [B, N, F], got {list(x_source.shape)}")
        for given, features in zip(size or (), (x_source, x_target), strict=False):
            if given is not None and features is not None and given != features.shape[-2]:
                raise ValueError(f"size is {tuple(size or ())}, but x has {features.shape[-2]} nodes on that side")

        shape = self.heads, self.out_channels
        att_src, att_dst = self.att_src.reshape(shape), self.att_dst.reshape(shape)
        lin: Any = self.lin
        h = (self.lin_src if lin is None else lin)(x_source).unflatten(-1, shape)  # type: ignore[misc]
        if x_target is x_source and lin is not None:
            return h, att_src, att_dst, None
        if x_target is not None:
            return h, att_src, None, _score(self.lin_dst if lin is None else lin, att_dst, x_target)  # type: ignore[arg-type]
        targets = h.shape[-3] if size is None or size[1] is None else size[1]
        return h, att_src, None, h.new_zeros(*h.shape[:-3], targets, self.heads)

    def _edge_scores(self, edge_attr: Tensor | None, edges: Tensor, targets: int, loops: int) -> Tensor | None:
        if edge_attr is None or self.lin_edge is None or self.att_edge is None:
            return None
        if edge_attr.dim() == 1:
            edge_attr = edge_attr.unsqueeze(1)
        if edge_attr.dim() != 2 or edge_attr.shape[0] != edges.shape[1]:
            raise ValueError(f"edge_attr must have shape [{edges.shape[1]}, edge_dim], got {list(edge_attr.shape)}")
        if edge_attr.dtype is not self.att_edge.dtype:
            check_dtype("edge_attr", edge_attr, self.att_edge)
        if self.add_self_loops:
            edge_attr = torch.cat([edge_attr, self._loop_features(edge_attr, edges, targets)[:loops]])
        return _score(self.lin_edge, self.att_edge.reshape(self.heads, self.out_channels), edge_attr)

    def _loop_features(self, edge_attr: Tensor, edges: Tensor, targets: int) -> Tensor:
        fill = 1.0 if self.fill_value is None else self.fill_value
        if not isinstance(fill, str):
            return torch.as_tensor(fill).to(edge_attr).expand(targets, edge_attr.shape[1])
        # Loops being replaced go to a spare row, as do bad indices, which the op then reports.
        source, target = edges
        target = target.where((source != target) & (target >= 0) & (target < targets), targets)
        reduction = _LOOP_REDUCTIONS[fill]
        if reduction in ("sum", "mean"):
            totals = sum_by(torch.nn.functional.pad(edge_attr, (0, 1), value=1), target, targets + 1)
            return totals[:-1, :-1] / (totals[:-1, -1:].clamp(min=1) if reduction == "mean" else 1)
        empty = edge_attr.new_full((targets + 1, edge_attr.shape[1]), 1 if reduction == "prod" else 0)
        index = target[:, None].expand_as(edge_attr)
        return empty.scatter_reduce(0, index, edge_attr, reduction, include_self=False)[:-1]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"


def _weights_as_matrix(edges: Tensor, weights: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    """A sparse `[targets, sources, H]`, COO if `like` is and otherwise CSR, and its values."""
    if weights.dim() != 2:
        raise NotImplementedError("attention weights for a batch of features need an edge list, not a sparse matrix")
    rows, columns = like.shape[:2]
    source, target = edges
    order = (target * columns + source).argsort()
    indices, weights, shape = edges.flip(0)[:, order], weights[order], (rows, columns, weights.shape[1])
    matrix = torch.sparse_coo_tensor(indices, weights, shape, is_coalesced=True, check_invariants=False)
    return matrix if like.is_sparse else matrix.to_sparse_csr(), weights


def _score(linear: torch.nn.Module, attention: Tensor, features: Tensor) -> Tensor:
    """`attention · linear(features)` for each head."""
    if not is_plain(linear, Linear) or linear.bias is not None or not features.is_floating_point():
        return (linear(features).unflatten(-1, attention.shape) * attention).sum(-1)
    # Folding the attention into the weight first needs nothing of size E·H·C.
    return features @ (linear.weight.unflatten(0, attention.shape) * attention[..., None]).sum(1).T
