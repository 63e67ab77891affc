"""Brings the graph ops' arguments to the batched form that their kernels take."""

from typing import Any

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


def check_count(name: str, count: Any) -> None:
    if type(count) is bool or not hasattr(count, "__index__"):
        raise TypeError(f"{name} must be an integer, got {count!r}")
    if count < 0:
        raise ValueError(f"{name} must not be negative, got {count}")


def if_wanted(like: Tensor, wanted: bool, shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
    """A kernel's optional output. When not wanted it is None, as even an empty tensor costs a microsecond."""
    return like.new_empty(*shape, dtype=dtype) if wanted else None  # type: ignore[return-value]


def keep_for_backward_only(ctx: Any, *outputs: Tensor | None) -> None:
    """Marks outputs that no gradient flows into, so that autograd makes no zeros for them."""
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*[output for output in outputs if output is not None])


def at_most(count: int, limit: int) -> int:
    """`min`, which for symbolic sizes must not tie a compiled graph to either answer."""
    return min(count, limit) if type(count) is type(limit) is int else torch.sym_min(count, limit)


def input_gradients(ctx: Any, gradients: dict[int, Tensor]) -> tuple[Tensor | None, ...]:
    """What a backward function returns, from the gradients by the position of their inputs."""
    return tuple([gradients[position] if need else None for position, need in enumerate(ctx.needs_input_grad)])
