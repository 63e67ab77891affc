"""What the dense layers share, and what the edge-list layers share."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ._linear import Linear


class DenseLayer(torch.nn.Module):
    if TYPE_CHECKING:  # TorchScript would take the annotation for an attribute's type
        lin: Linear  # or whatever module a user puts there

    def _project(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """`lin(x)` with a batch dimension, and the mask as `[B,N]`."""
        if x.dim() == 2:
            x = x.unsqueeze(0)
        if x.dim() != 3:
            raise ValueError(f"x must have shape [B, N, F] or [N, F], got {list(x.shape)}")
        if mask is None:
            return self.lin(x), mask

        if mask.dim() != 2 or mask.size(1) != x.size(1):
            mask = mask.flatten().unsqueeze(0)
            if x.size(1) > 0 and mask.size(1) % x.size(1) == 0:
                mask = mask.view(-1, x.size(1))
        if mask.size(1) != x.size(1) or not (mask.size(0) == x.size(0) or mask.size(0) == 1 or x.size(0) == 1):
            raise ValueError(f"mask of shape {list(mask.shape)} does not fit x of shape {list(x.shape)}")
        if mask.dtype != torch.bool:
            mask = mask != 0
        if mask.size(0) != x.size(0):
            x, mask = (x.expand(mask.size(0), -1, -1), mask) if x.size(0) == 1 else (x, mask.expand(x.size(0), -1))
        if not torch.jit.is_scripting() and isinstance(self.lin, Linear):
            return self.lin(x, mask), mask
        return self.lin(torch.where(mask.unsqueeze(-1), x, 0)), mask


class EdgeListLayer(torch.nn.Module):
    """Takes the keyword arguments of PyTorch Geometric's `MessagePassing`, and refuses those it cannot honour."""

    def __init__(self, aggr: Any = "add", flow: str = "source_to_target", **others: Any) -> None:
        super().__init__()
        name = type(self).__name__
        if aggr not in ("add", "sum"):
            raise NotImplementedError(f"pygraphnlp's {name} sums its messages: aggr={aggr!r} is not supported")
        if flow not in ("source_to_target", "target_to_source"):
            raise ValueError(f"flow must be 'source_to_target' or 'target_to_source', got {flow!r}")
        defaults = {"aggr_kwargs": None, "node_dim": -2, "decomposed_layers": 1}
        for key, value in others.items():
            if key not in defaults:
                raise TypeError(f"{name} got an unexpected keyword argument {key!r}")
            if value != defaults[key]:
                raise NotImplementedError(f"pygraphnlp's {name} does not support {key}={value!r}")
        self.aggr = aggr
        self.flow = flow

    def _directed(self, edge_index: Tensor) -> Tensor:
        """A plain tensor whose first row holds the senders."""
        if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
            raise NotImplementedError(
                "edge_index must be a [2, E] tensor of node indices: sparse matrices are not supported. "
                "torch_geometric.utils.to_edge_index converts one."
            )
        if hasattr(edge_index, "as_tensor"):  # torch_geometric.EdgeIndex
            edge_index = edge_index.as_tensor()
        return edge_index if self.flow == "source_to_target" else edge_index.flip(0)
