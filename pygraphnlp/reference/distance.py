"""Pairwise distances and min-max adjacency. These hold all N·M·D differences."""

import torch
from torch import Tensor

from ._graph import allowed_pairs, in_full_precision, self_pairs, zero_masked
from .topk import topk_sparsify


def _length(vectors: Tensor) -> Tensor:
    """Scaled by a power of two first, so that the squares stay in range. Its gradient at 0 is 0."""
    if vectors.shape[-1] == 0:
        return vectors.sum(-1)
    largest = vectors.detach().abs().amax(-1, keepdim=True)
    unit = (
        largest.where(largest.isfinite(), 1).clamp(min=torch.finfo(vectors.dtype).tiny * 2).log2().sub(1).floor().exp2()
    )
    squares = (vectors / unit).square().sum(-1)
    return squares.where(squares != 0, 1).sqrt().where(squares != 0, 0) * unit.squeeze(-1)


def _directions(points: Tensor) -> Tensor:
    length = _length(points)[..., None]
    return (points / length.where(length != 0, 1)).where(length != 0, 0)


def pair_distances(x: Tensor, y: Tensor | None, p: float, cosine: bool, allowed: Tensor | None = None) -> Tensor:
    """`[..., N, M]`. The points of a pair that is not allowed reach neither its distance nor a gradient."""
    y = x if y is None else y.to(x.dtype)
    if cosine:
        x = _directions(zero_masked(x, None if allowed is None else allowed.any(-1)))
        y = _directions(zero_masked(y, None if allowed is None else allowed.any(-2)))
    left, right = x[..., :, None, :], y[..., None, :, :]
    if not cosine:
        differences = zero_masked(left - right, allowed)
        return differences.abs().sum(-1) if p == 1 else _length(differences)
    left, right = zero_masked(left, allowed), zero_masked(right, allowed)
    distances = 1 - (left * right).sum(-1)
    # The same in exact arithmetic, and it does not cancel for close directions.
    return distances.where(~(distances < 0.5), (left - right).square().sum(-1) / 2)


def min_max_scaled(distances: Tensor, allowed: Tensor) -> Tensor:
    """`1 - (d - min) / (max - min)` over each graph's allowed pairs, and 0 for the others."""
    if distances.numel() == 0:
        return distances
    low = distances.where(allowed, torch.inf).amin((-2, -1), keepdim=True)
    high = distances.where(allowed, -torch.inf).amax((-2, -1), keepdim=True)
    flat = high <= low  # also a graph with no allowed pair
    scaled = (distances - low).where(~flat, 0) / (high - low).where(~flat, 1)
    return (1 - scaled).where(allowed, 0)


def pair_roles(
    x: Tensor, y: Tensor | None, mask: Tensor | None, y_mask: Tensor | None, edge_mask: Tensor | None, skip_self: bool
) -> tuple[Tensor, Tensor]:
    """Which pairs `[..., N, M]` are allowed, and which are a real node with itself."""
    pairs = x.detach().sum(-1)[..., :, None] + (x if y is None else y).detach().sum(-1)[..., None, :]
    real = allowed_pairs(pairs, mask, mask if y is None and y_mask is None else y_mask)
    allowed = real if edge_mask is None else real & edge_mask.bool()
    return allowed & ~self_pairs(pairs) if skip_self else allowed, real & self_pairs(pairs)


@in_full_precision
def cdist(x: Tensor, y: Tensor | None = None, p: float = 2, cosine: bool = False) -> Tensor:
    """`ops.cdist`, with the same arguments and result."""
    return pair_distances(x, y, p, cosine)


@in_full_precision
def minmax_adjacency(
    x: Tensor,
    y: Tensor | None = None,
    p: float = 2,
    mask: Tensor | None = None,
    y_mask: Tensor | None = None,
    edge_mask: Tensor | None = None,
    top_k: int | None = None,
    diagonal: float | None = None,
    cosine: bool = False,
) -> Tensor:
    """`ops.minmax_adjacency`, with the same arguments and result."""
    allowed, loops = pair_roles(x, y, mask, y_mask, edge_mask, skip_self=diagonal is not None)
    adj = min_max_scaled(pair_distances(x, y, p, cosine, allowed), allowed)
    if top_k is not None:
        adj = topk_sparsify(adj, top_k, edge_mask=allowed)
    return adj if diagonal is None else adj.masked_fill(loops, diagonal)
