"""What the dense layers share, and what the edge-list layers share."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..ops.edges import Graph
from ._linear import GlorotModule, Linear

# The methods through which a `MessagePassing` subclass changes what a layer computes.
MESSAGE_STEPS = (
    "propagate",
    "message",
    "aggregate",
    "message_and_aggregate",
    "update",
    "edge_updater",
    "edge_update",
)
# The values of `MessagePassing`'s options that the kernels serve.
_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "aggr": ("add", "sum", "mean"),
    "aggr_kwargs": (None, {}),
    "node_dim": (-2,),
    "decomposed_layers": (1,),
    "explain": (None, False),
}


class DenseLayer(GlorotModule):
    """A layer over a padded batch of adjacency matrices."""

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


class EdgeListLayer(GlorotModule):
    """Takes the options of PyTorch Geometric's `MessagePassing`, and refuses those that the kernels cannot honour."""

    def _init_message_passing(self, aggr: Any = "add", flow: str = "source_to_target", **options: Any) -> None:
        """In place of `super().__init__`, which in `geometric`'s subclasses would build the peer's layer as well."""
        torch.nn.Module.__init__(self)
        if flow not in ("source_to_target", "target_to_source"):
            raise ValueError(f"flow must be 'source_to_target' or 'target_to_source', got {flow!r}")
        for name, value in options.items():
            if name not in _SUPPORTED:
                raise TypeError(f"{type(self).__name__} got an unexpected keyword argument {name!r}")
            self._check_supported(name, value)
        for name in MESSAGE_STEPS:
            if hasattr(self, name):
                self._check_supported(name, getattr(self, name))
        self.aggr = aggr
        self.flow = flow

    def _check_supported(self, name: str, value: Any) -> None:
        if name in MESSAGE_STEPS or (name in _SUPPORTED and value not in _SUPPORTED[name]):
            what = f"a {name} method of your own" if name in MESSAGE_STEPS else f"{name}={value!r}"
            raise NotImplementedError(
                f"{type(self).__name__} cannot honour {what} without PyTorch Geometric. With that installed, "
                "take the layer from pygraphnlp.nn."
            )

    def __setattr__(self, name: str, value: Any) -> None:
        self._check_supported(name, value)
        super().__setattr__(name, value)

    def _directed(self, edge_index: Tensor) -> Tensor:
        """An edge list as a plain tensor whose first row holds the senders."""
        if type(edge_index) is not Tensor:
            if not isinstance(edge_index, Tensor):
                raise TypeError(
                    f"edge_index must be a [2, E] tensor or a torch.sparse matrix, got {type(edge_index).__name__}"
                )
            if hasattr(edge_index, "as_tensor"):  # torch_geometric.EdgeIndex
                edge_index = edge_index.as_tensor()
        return edge_index if self.flow == "source_to_target" else edge_index.flip(0)

    def _listed(self, graph: Graph) -> Tensor:
        if self.flow != "source_to_target":
            raise ValueError("flow='target_to_source' does not apply to a prepared graph: prepare the flipped edges")
        return graph.edge_index

    def _entries(self, adj_t: Tensor, sources: int, targets: int | None) -> tuple[Tensor, Tensor]:
        """The edges `[2,E]` and values `[E, ...]` of a sparse matrix that has a row for each target."""
        if self.flow != "source_to_target":
            raise ValueError("flow='target_to_source' does not apply to a sparse matrix: pass its transpose")
        shape = adj_t.shape[: adj_t.dim() - adj_t.dense_dim()]
        if len(shape) != 2 or shape[1] != sources or targets not in (None, shape[0]):
            raise ValueError(f"the sparse adj_t must have shape [{targets or 'targets'}, {sources}], got {list(shape)}")
        if adj_t.layout is torch.sparse_csr:
            source, target = adj_t.col_indices(), _expand_offsets(adj_t.crow_indices(), adj_t.col_indices())
        elif adj_t.layout is torch.sparse_csc:
            source, target = _expand_offsets(adj_t.ccol_indices(), adj_t.row_indices()), adj_t.row_indices()
        else:
            adj_t = adj_t.to_sparse_coo().coalesce()
            target, source = adj_t.indices()
        return torch.stack([source, target]).long(), adj_t.values()


def is_matrix(edge_index: Any) -> bool:
    """Whether a layer's graph is a torch.sparse matrix."""
    return isinstance(edge_index, Tensor) and edge_index.layout is not torch.strided


def _expand_offsets(offsets: Tensor, entries: Tensor) -> Tensor:
    return torch.repeat_interleave(offsets.diff(), output_size=len(entries))


def message_counts(edges: Tensor, targets: int, loops: int | None) -> Tensor:
    """`[targets]`: what a mean divides by. New loops on the first `loops` nodes replace the listed ones."""
    source, target = edges.long()
    ones = torch.ones_like(target) if loops is None else (source != target).long()
    counts = (torch.arange(targets, device=edges.device) < (loops or 0)).long()
    return counts.index_add(0, target, ones).clamp(min=1)
