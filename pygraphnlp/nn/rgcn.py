"""The relational graph convolution (Schlichtkrull et al., 2018), with the interface of PyTorch Geometric's."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ..ops._checks import accumulator, as_indices, cast, check_rank, check_tensor
from ..ops._torch import assert_async, parameter
from ..ops.rgcn import as_typed_edges, check_ranges, rgcn_aggregate
from ..reference._graph import sum_by, take
from ..reference.rgcn import edge_shares
from ._graph import EdgeListLayer
from ._linear import check_dtype, glorot, zeros


class RGCNConv(EdgeListLayer):
    """GCN with a matrix for each type of edge, such as each dependency label.

    Args:
        in_channels: The width of `x`, or the sources' and the targets'. Without features, the number of nodes.
        out_channels: The width of the result.
        num_relations: The number of edge types.
        num_bases: If given, each relation's matrix is a learned mixture of this many shared ones.
        num_blocks: If given, each relation's matrix has this many diagonal blocks.
        aggr: "mean" or "add", over a node's neighbours under one relation. The relations are always summed.
        root_weight: Whether to add a projection of each node's own features.
        is_sorted: Accepted for compatibility. Edges may come in any order.
        bias: Whether to learn a bias.
        **kwargs: `MessagePassing`'s options, such as `flow`.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        num_relations: int,
        num_bases: int | None = None,
        num_blocks: int | None = None,
        aggr: Any = "mean",
        root_weight: bool = True,
        is_sorted: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        self._init_message_passing(aggr=aggr, **kwargs)
        source_width, target_width = in_channels if isinstance(in_channels, (tuple, list)) else (in_channels,) * 2
        if source_width <= 0 or (root_weight and target_width <= 0) or num_relations <= 0:
            raise ValueError(f"in_channels and num_relations must be positive, got {in_channels} and {num_relations}")
        if num_bases is not None and num_blocks is not None:
            raise ValueError("num_bases and num_blocks cannot both be given")
        if num_blocks is not None and (num_blocks <= 0 or source_width % num_blocks or out_channels % num_blocks):
            raise ValueError(f"num_blocks must divide {source_width} and {out_channels} channels, got {num_blocks}")
        self.in_channels = in_channels
        self.in_channels_l = source_width
        self.out_channels = out_channels
        self.num_relations = num_relations
        self.num_bases = num_bases
        self.num_blocks = num_blocks
        self.is_sorted = is_sorted

        if num_blocks is None:
            shape = [num_relations if num_bases is None else num_bases, source_width, out_channels]
        else:
            shape = [num_relations, num_blocks, source_width // num_blocks, out_channels // num_blocks]
        self.weight = Parameter(torch.empty(shape))
        self.comp = None if num_bases is None else Parameter(torch.empty(num_relations, num_bases))
        self.root = Parameter(torch.empty(target_width, out_channels)) if root_weight else None
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the matrices anew, and sets the bias to 0."""
        for matrix in (self.weight, self.comp, self.root):
            glorot(matrix)
        zeros(self.bias)

    def forward(
        self, x: Tensor | tuple[Tensor | None, Tensor] | None, edge_index: Tensor, edge_type: Tensor | None = None
    ) -> Tensor:
        """Convolves one graph.

        Args:
            x: Features `[N,in_channels]`; or integers `[N]`, which stand for one-hot features; or None, for
                `arange(in_channels)`. A pair of these gives the sources and the targets.
            edge_index: Sources and targets `[2,E]`.
            edge_type: `[E]`, each below `num_relations`.

        Returns:
            `[N,out_channels]`, with a row for each target.
        """
        weight, root, bias = parameter(self, "weight"), parameter(self, "root"), parameter(self, "bias")
        x_source, x_target = x if isinstance(x, (tuple, list)) else (x, x)
        if self.flow != "source_to_target" and x_target is not x_source:
            raise NotImplementedError("flow='target_to_source' is not supported on bipartite input")
        if x_source is None:
            x_source = torch.arange(self.in_channels_l, device=weight.device)
        x_target = x_source if x_target is None else x_target
        check_tensor("x", x_source, weight)
        if self.num_bases is not None:
            weight = (parameter(self, "comp") @ weight.flatten(1)).view(-1, *weight.shape[1:])
        graph: Any = self._directed(edge_index), edge_type, x_target.shape[0], self.aggr == "mean"

        has_features = x_source.is_floating_point()
        fused_root = root if has_features and x_target is x_source else None
        if has_features:
            if x_source.dtype is not weight.dtype:
                check_dtype("x", x_source, weight)
            out = rgcn_aggregate(x_source, weight, fused_root, bias, *graph)
        else:
            out = _look_up_neighbours(x_source, weight, *graph)
            out = out if bias is None else out + bias
        if root is not fused_root:
            out = out + (x_target @ root if x_target.is_floating_point() else take(root, _as_ids(x_target, root)))
        device_type = "cpu" if out.is_cpu else out.device.type
        if device_type != "meta" and torch.is_autocast_enabled(device_type) and out.dtype is not torch.float64:
            return cast(out, torch.get_autocast_dtype(device_type))
        return out

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, num_relations={self.num_relations})"


class FastRGCNConv(RGCNConv):
    """`RGCNConv`, under the name of PyTorch Geometric's other form of it. Here the two are equally fast."""


def _as_ids(x: Tensor, table: Tensor) -> Tensor:
    """Integers that stand for one-hot features, and so pick rows of `table [..., ids, O]`."""
    ids = as_indices("x", x, table)
    check_rank("an integer x", ids, "N")
    assert_async(((ids >= 0) & (ids < table.shape[-2])).all(), "an integer x must be from 0 to in_channels - 1")
    return ids


def _look_up_neighbours(
    x: Tensor, weight: Tensor, edge_index: Tensor, edge_type: Tensor, targets: int, mean: bool
) -> Tensor:
    """`rgcn_aggregate` for one-hot features, whose product with a matrix is one of its rows."""
    if weight.dim() != 3:
        raise ValueError("Block-diagonal decomposition not supported for non-continuous input features")
    relations, width, _ = weight.shape
    ids, (edge_index, edge_type) = _as_ids(x, weight), as_typed_edges(edge_index, edge_type, weight)
    check_ranges(edge_index, edge_type, ids.shape[0], targets, relations)
    source, target = edge_index
    messages = cast(take(weight.flatten(0, 1), edge_type * width + ids[source]), accumulator(weight.dtype))
    if mean:
        messages = messages * edge_shares(target * relations + edge_type, targets * relations, messages.dtype)[:, None]
    return cast(sum_by(messages, target, targets), weight.dtype)
