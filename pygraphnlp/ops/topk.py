"""Top-k sparsification."""

from typing import Any

import torch
from torch import Tensor

from .. import reference
from . import _direct
from ._backends import select
from ._checks import as_integer, at_most, cast, check_float, check_rank
from ._graph import as_batch_mask
from ._library import Kernel, needs_gradient, public_op


@Kernel
def keep_largest(
    adj: Tensor,  # [B,N,M]
    k: int,  # at most M
    row_mask: Tensor | None,  # [B,N]
    column_mask: Tensor | None,  # [B,M]
    edge_mask: Tensor | None,  # [B,N,M]
    for_gradient: bool,
) -> tuple[Tensor, Tensor]:
    """The result and, for the gradient, which entries were kept."""
    kept = torch.empty_like(adj, dtype=torch.bool) if for_gradient else None
    return torch.empty_like(adj), kept  # type: ignore[return-value]


@Kernel
def keep_marked(values: Tensor, kept: Tensor) -> Tensor:
    """`values` where `kept`, else 0: the gradient of keep_largest, and its own."""
    return torch.empty_like(values)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
    return (keep_marked(grad.contiguous(), *ctx.saved_tensors),)


keep_largest.register_gradient(lambda ctx, inputs, output: ctx.save_for_backward(output[1]), _backward)
keep_marked.register_gradient(lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]), _backward)


@public_op
def topk_sparsify(
    adj: Tensor,
    k: int,
    mask: Tensor | None = None,
    edge_mask: Tensor | None = None,
    y_mask: Tensor | None = None,
) -> Tensor:
    """Keeps the `k` largest allowed entries in each row, and zeroes the rest.

    The lowest index wins a tie, and NaN ranks highest.

    Args:
        adj: Matrices, `[B, N, M]` or `[N, M]`.
        k: How many entries a row keeps. More than `M` keeps all.
        mask: The real rows, `[B, N]`, and the real columns too unless `y_mask` is given.
        edge_mask: The entries that may be kept, `[B, N, M]`.
        y_mask: The real columns, `[B, M]`.

    Returns:
        A tensor like `adj`.
    """
    if mask is y_mask is edge_mask is None and (out := _direct.topk_sparsify(adj, k)) is not None:
        return out
    check_float("adj", adj)
    k = as_integer("k", k)
    matrices = adj
    if adj.dim() != 3:
        check_rank("adj", adj, "BNM", "NM")
        matrices = adj.unsqueeze(0)
    batch, rows, columns = matrices.shape
    if mask is not None or y_mask is not None or edge_mask is not None:
        if mask is not None and y_mask is None and rows != columns:
            raise ValueError(f"mask cannot serve both sides of adj of shape {list(adj.shape)}: pass y_mask too")
        mask = as_batch_mask("mask", mask, (batch, rows), adj)
        y_mask = mask if y_mask is None else as_batch_mask("y_mask", y_mask, (batch, columns), adj)
        edge_mask = as_batch_mask("edge_mask", edge_mask, (batch, rows, columns), adj)

    backend = select("topk", adj)
    k = at_most(k, columns)
    if backend.is_reference:
        out = reference.topk_sparsify(matrices, k, mask, edge_mask, y_mask)
    else:
        out = keep_largest(backend.prepare(matrices), k, mask, y_mask, edge_mask, needs_gradient(adj))[0]
    return cast(out if matrices is adj else out.squeeze(0), adj.dtype)
