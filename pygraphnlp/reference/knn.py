"""Nearest-neighbour graphs, by sorting each row of distances."""

import torch
from torch import Tensor

from .distance import min_max_scaled, pair_distances, pair_roles

# How many differences knn_graph holds at a time.
_CHUNK = 1 << 24


def _nearest_first(distances: Tensor, allowed: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's columns by distance, with NaN last and ties by index, and which are its first k allowed ones."""
    order = distances.detach().abs().sort(dim=-1, stable=True).indices  # some devices sort -NaN first
    allowed = allowed.gather(-1, order)
    return order, allowed & (allowed.cumsum(-1) <= k)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
    p: float = 2,
) -> Tensor:
    """`ops.knn_graph`, with the same arguments and result."""
    points = (x[:, None] if x.ndim == 1 else x).detach().to(torch.promote_types(x.dtype, torch.float32))
    nodes, pieces = torch.arange(len(points), device=x.device), []
    for targets in nodes.split(max(1, _CHUNK // max(1, points.numel()))):
        own = targets[:, None]
        allowed = own != nodes if batch is None else (own != nodes) & (batch[own] == batch)
        sources, kept = _nearest_first(pair_distances(points[targets], points, p, cosine), allowed, k - bool(loop))
        if loop and k:
            sources, kept = torch.cat([own, sources], 1), torch.cat([torch.ones_like(own, dtype=torch.bool), kept], 1)
        pieces.append(torch.stack([sources[kept], own.expand_as(sources)[kept]]))
    edge_index = torch.cat(pieces, 1)
    return edge_index if flow == "source_to_target" else edge_index.flip(0)


def minmax_edges(
    x: Tensor,
    k: int,
    y: Tensor | None = None,
    p: float = 2,
    mask: Tensor | None = None,
    y_mask: Tensor | None = None,
    edge_mask: Tensor | None = None,
    diagonal: float | None = None,
    cosine: bool = False,
    batch: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`ops.minmax_edges`, with the same arguments and result. It holds all N·M·D differences."""
    wide = torch.promote_types(x.dtype, torch.float32)
    allowed, loops = pair_roles(x, y, mask, y_mask, edge_mask, skip_self=diagonal is not None)
    if batch is not None:
        allowed = allowed & (batch[:, None] == batch)
    distances = pair_distances(x.to(wide), y, p, cosine, allowed)
    if batch is None:
        adj = min_max_scaled(distances, allowed)
    else:
        graphs = (allowed & (batch == label) for label in batch.unique())
        adj = sum((min_max_scaled(distances.where(own, 0), own) for own in graphs), torch.zeros_like(distances))

    order, kept = _nearest_first(distances, allowed, k)
    weights = adj.gather(-1, order)
    rows, columns = allowed.shape[-2:]
    targets = torch.arange(allowed.shape[:-1].numel(), device=x.device).view(*allowed.shape[:-1], 1)
    sources = order + targets // max(rows, 1) * columns
    if diagonal:
        sources, kept = torch.cat([targets, sources], -1), torch.cat([loops.any(-1, keepdim=True), kept], -1)
        weights = torch.cat([torch.full_like(targets, diagonal, dtype=wide), weights], -1)
    return torch.stack([sources[kept], targets.expand_as(sources)[kept]]), weights[kept].to(x.dtype)
