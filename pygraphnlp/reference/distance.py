"""Pairwise distances and min-max adjacency. These hold all N·M·D differences."""

import torch
from torch import Tensor

from ._graph import allowed_pairs, in_full_precision, self_pairs, zero_masked
from .topk import topk_sparsify


def _norm(differences: Tensor, p: float) -> Tensor:
    if p == 1:
        return differences.abs().sum(-1)
    squares = differences.square().sum(-1)
    return squares.where(squares != 0, 1).sqrt().where(squares != 0, 0)  # the root has no slope at 0


def _differences(x: Tensor, y: Tensor | None) -> Tensor:
    return x[..., :, None, :] - (x if y is None else y)[..., None, :, :]


@in_full_precision
def cdist(x: Tensor, y: Tensor | None = None, p: float = 2) -> Tensor:
    return _norm(_differences(x, y), p)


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
) -> Tensor:
    differences = _differences(x, y)
    pairs = differences.sum(-1)
    if pairs.numel() == 0:
        return pairs
    real = allowed_pairs(pairs, mask, mask if y is None and y_mask is None else y_mask)
    allowed = real if edge_mask is None else real & edge_mask.bool()
    if diagonal is not None:
        allowed = allowed & ~self_pairs(pairs)

    distances = _norm(zero_masked(differences, allowed), p)
    low = distances.where(allowed, torch.inf).amin((-2, -1), keepdim=True)
    high = distances.where(allowed, -torch.inf).amax((-2, -1), keepdim=True)
    flat = high <= low  # also a graph with no allowed pair
    scaled = (distances - low).where(~flat, 0) / (high - low).where(~flat, 1)
    adj = (1 - scaled).where(allowed, 0)

    if top_k is not None:
        adj = topk_sparsify(adj, top_k, edge_mask=allowed)
    return adj if diagonal is None else adj.masked_fill(real & self_pairs(pairs), diagonal)
