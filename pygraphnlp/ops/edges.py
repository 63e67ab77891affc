"""The index that the edge-list GCN and GAT kernels walk."""

from torch import Tensor

from ._checks import as_indices
from ._library import Kernel


@Kernel
def sort_edges(edge_index: Tensor, sources: int, targets: int, by_source: bool) -> Tensor:
    """Groups the edges by target, or by source, keeping their order within a group, and checks their ends.

    Three arrays in one: where each node's edges begin, and then E; each edge's other end; and each edge's
    position in `edge_index`.
    """
    return edge_index.new_empty((sources if by_source else targets) + 1 + 2 * edge_index.shape[1])


def as_edge_index(edge_index: Tensor, like: Tensor) -> Tensor:
    edge_index = as_indices("edge_index", edge_index, like)
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise ValueError(f"edge_index must have shape [2, E], got {list(edge_index.shape)}")
    return edge_index
