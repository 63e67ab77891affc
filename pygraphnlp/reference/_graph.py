"""What the graph references share: masks, precision, and repeatable sums over edges."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def in_full_precision(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Computes in float32 or float64 whatever autocast says, and answers in the first argument's dtype."""

    first_name = function.__code__.co_varnames[0]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        first, args = args[0] if args else kwargs.pop(first_name), args[1:]
        wide = first.to(torch.promote_types(first.dtype, torch.float32))
        if not torch.amp.is_autocast_available(first.device.type):
            return function(wide, *args, **kwargs).to(first.dtype)
        with torch.autocast(first.device.type, enabled=False):
            return function(wide, *args, **kwargs).to(first.dtype)

    return call


def zero_masked(nodes: Tensor, mask: Tensor | None, feature_dims: int = 1) -> Tensor:
    """Selects rather than multiplies, so that NaN under the mask is gone."""
    return nodes if mask is None else nodes.where(mask.bool()[(..., *[None] * feature_dims)], 0)


def allowed_pairs(
    pairs: Tensor, row_mask: Tensor | None, column_mask: Tensor | None, edge_mask: Tensor | None = None
) -> Tensor:
    allowed = torch.ones_like(pairs, dtype=torch.bool)
    if row_mask is not None:
        allowed = allowed & row_mask.bool()[..., :, None]
    if column_mask is not None:
        allowed = allowed & column_mask.bool()[..., None, :]
    return allowed if edge_mask is None else allowed & edge_mask.bool()


def self_pairs(pairs: Tensor) -> Tensor:
    rows, columns = (torch.arange(size, device=pairs.device) for size in pairs.shape[-2:])
    return rows[:, None] == columns


def with_self_loops(edge_index: Tensor, loops: int) -> tuple[Tensor, Tensor]:
    """The edges followed by a loop on each of the first nodes, and which of them count: not the old loops."""
    nodes = torch.arange(loops, device=edge_index.device)
    counts = torch.cat([edge_index[0] != edge_index[1], torch.ones_like(nodes, dtype=torch.bool)])
    return torch.cat([edge_index, nodes.expand(2, -1)], dim=1), counts


# index_add is repeatable on the CPU and index_put on a GPU, but neither is on both. The same goes for the
# gathers whose gradients they are.


def take(nodes: Tensor, index: Tensor) -> Tensor:
    return nodes.index_select(0, index) if nodes.is_cpu else nodes[index]


def sum_by(edges: Tensor, index: Tensor, nodes: int) -> Tensor:
    zeros = edges.new_zeros(nodes, *edges.shape[1:])
    return zeros.index_add(0, index, edges) if edges.is_cpu else zeros.index_put((index,), edges, True)
