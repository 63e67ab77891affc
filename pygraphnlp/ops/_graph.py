"""Brings the graph ops' arguments to the batched form that their kernels take."""

import torch
from torch import Tensor

from ._checks import cast, check_rank, check_tensor


def as_batch_mask(name: str, mask: Tensor | None, shape: tuple[int, ...], like: Tensor) -> Tensor | None:
    """Contiguous booleans of `shape`, whose first size is the batch. One graph's mask serves a whole batch."""
    if mask is None:
        return None
    check_tensor(name, mask, like)
    if mask.dim() != len(shape) or mask.shape != shape:
        one_graph = mask[0] if mask.dim() == len(shape) and mask.shape[0] == 1 else mask
        if one_graph.dim() != len(shape) - 1 or one_graph.shape != shape[1:]:
            raise ValueError(f"{name} must have shape {list(shape)} or {list(shape[1:])}, got {list(mask.shape)}")
        mask = mask.expand(shape)
    return cast(mask, torch.bool).contiguous()


def batch_with_adjacency(h: Tensor, adj: Tensor, node_layout: str) -> tuple[Tensor, Tensor, bool]:
    """`h [B,M,...]`, `adj [B or 1,N,M]`, and whether either came with a batch."""
    check_tensor("adj", adj, h)
    h_batched, adj_batched = h.dim() == len(node_layout) + 1, adj.dim() == 3
    if not (h_batched and adj_batched):
        check_rank("h", h, "B" + node_layout, node_layout)
        check_rank("adj", adj, "BNN", "NN")
    nodes = h if h_batched else h.unsqueeze(0)
    matrices = adj if adj_batched else adj.unsqueeze(0)
    (batch, sources, *_), (graphs, _, columns) = nodes.shape, matrices.shape
    if columns != sources or not (graphs == batch or graphs == 1 or batch == 1):
        raise ValueError(f"adj of shape {list(adj.shape)} does not fit h of shape {list(h.shape)}")
    if graphs != batch and batch == 1:
        nodes = nodes.expand(graphs, *nodes.shape[1:])
    return nodes, matrices, h_batched or adj_batched
