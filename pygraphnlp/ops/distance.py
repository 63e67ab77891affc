"""Pairwise distances and min-max adjacency."""

from typing import Any

import torch
from torch import Tensor

from .. import reference
from ._backends import select
from ._checks import accumulator, as_integer, as_number, at_most, cast, check_float, check_rank
from ._graph import as_batch_mask
from ._library import Kernel, if_wanted, needs_gradient, public_op

# In all of these kernels x is [B,N,D], y is [B,M,D] of the same dtype or None for x itself, and p is 1 or 2.


def _pair_shape(x: Tensor, y: Tensor | None) -> tuple[int, int, int]:
    batch, rows, _ = x.shape
    return batch, rows, rows if y is None else y.shape[1]


def _point_gradients(x: Tensor, y: Tensor | None, for_x: bool, for_y: bool) -> tuple[Tensor, Tensor]:
    return if_wanted(x, for_x, x.shape), if_wanted(x, for_y, (0,) if y is None else y.shape)


@Kernel
def distances(x: Tensor, y: Tensor | None, p: int) -> Tensor:
    return x.new_empty(size=_pair_shape(x, y), dtype=accumulator(x.dtype))


@Kernel
def distances_backward(
    grad: Tensor, x: Tensor, y: Tensor | None, p: int, dist: Tensor, for_x: bool, for_y: bool
) -> tuple[Tensor, Tensor]:
    return _point_gradients(x, y, for_x, for_y)


@Kernel
def minmax(
    x: Tensor,
    y: Tensor | None,
    p: int,
    mask: Tensor | None,  # [B,N]; for both sides when y is None
    y_mask: Tensor | None,  # [B,M]; None when y is
    edge_mask: Tensor | None,  # [B,N,M]
    top_k: int | None,  # at most M
    diagonal: float | None,
    for_gradient: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The adjacency and, for the gradient, the distances, each pair's role, and each graph's min and max.

    A role is 0 for a pair that is not allowed, 1 if top-k dropped it, else 2. Only the back end that wrote these
    may read them: each has its own use for the distance of a pair that is not allowed.
    """
    adj = x.new_empty(size=(shape := _pair_shape(x, y)))
    if not for_gradient:
        return adj, None, None, None  # type: ignore[return-value]
    wide = accumulator(x.dtype)
    dist, roles = x.new_empty(size=shape, dtype=wide), x.new_empty(size=shape, dtype=torch.uint8)
    return adj, dist, roles, x.new_empty(size=(shape[0], 2), dtype=wide)


@Kernel
def minmax_backward(
    grad: Tensor,
    x: Tensor,
    y: Tensor | None,
    p: int,
    dist: Tensor,
    roles: Tensor,
    extremes: Tensor,
    for_x: bool,
    for_y: bool,
) -> tuple[Tensor, Tensor]:
    return _point_gradients(x, y, for_x, for_y)


def _register_gradient(forward: Kernel, backward: Kernel) -> None:
    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        x, y, ctx.p = inputs[:3]
        ctx.save_for_backward(x, y, *(output[1:] if type(output) is tuple else (output,)))

    def differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        x, y, *saved = ctx.saved_tensors
        return backward(grad.contiguous(), x, y, ctx.p, *saved, *ctx.needs_input_grad[:2])

    forward.register_gradient(save, differentiate)


_register_gradient(distances, distances_backward)
_register_gradient(minmax, minmax_backward)


def _batch_points(x: Tensor, y: Tensor | None, p: float) -> tuple[Tensor, Tensor | None]:
    check_float("x", x)
    batched = x.ndim == 3
    if not batched:
        check_rank("x", x, "BND", "ND")
    if (p if type(p) is int else as_number("p", p)) not in (1, 2):
        raise ValueError(f"p must be 1 or 2, got {p!r}")
    if y is not None:
        check_float("y", y, x)
        x_shape, y_shape = x.shape, y.shape
        if len(y_shape) != len(x_shape) or y_shape[-1] != x_shape[-1] or (batched and y_shape[0] != x_shape[0]):
            raise ValueError(f"y of shape {list(y_shape)} does not fit x of shape {list(x_shape)}")
        if y.dtype is not x.dtype:
            x, y = x.float(), y.float()
    if batched:
        return x, y
    return x.unsqueeze(0), None if y is None else y.unsqueeze(0)


@public_op
def cdist(x: Tensor, y: Tensor | None = None, p: float = 2) -> Tensor:
    """L1 or L2 distances `[B,N,M]` between the rows of `x [B,N,D]` and those of `y [B,M,D]`, or of `x` again.

    They come from the differences themselves, so equal rows give exactly 0, with a gradient of 0.
    """
    rows, columns = _batch_points(x, None if y is x else y, p)
    backend = select("distance", x)
    if backend.is_reference:
        out = reference.cdist(rows, columns, p)
    else:
        out = distances(backend.prepare(rows), None if columns is None else backend.prepare(columns), int(p))
    return cast(out if x.dim() == 3 else out.squeeze(0), x.dtype)


@public_op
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
    """`1 - (d - min) / (max - min)` for the distances `d` of `cdist(x, y, p)`, as `[B,N,M]`.

    Min and max are each graph's own, over the pairs that `mask [B,N]`, `y_mask [B,M]` and `edge_mask [B,N,M]`
    allow; other pairs are 0. Without `y`, `mask` serves both sides. `top_k` then applies `topk_sparsify`.
    A number for `diagonal` keeps self-pairs out of all that, and is written there for each real node.
    """
    rows, columns = _batch_points(x, x if y is None and y_mask is not None else y, p)
    shape = _pair_shape(rows, columns)
    if mask is not None or y_mask is not None or edge_mask is not None:
        mask = as_batch_mask("mask", mask, shape[:2], x)
        y_mask = as_batch_mask("y_mask", y_mask, (shape[0], shape[2]), x)
        edge_mask = as_batch_mask("edge_mask", edge_mask, shape, x)
    if top_k is not None:
        top_k = at_most(as_integer("top_k", top_k), shape[2])
    if diagonal is not None:
        diagonal = as_number("diagonal", diagonal)
        if shape[1] != shape[2]:
            raise ValueError(f"diagonal needs as many rows in y as in x, got {shape[2]} and {shape[1]}")

    backend = select("distance", x)
    if backend.is_reference:
        out = reference.minmax_adjacency(rows, columns, p, mask, y_mask, edge_mask, top_k, diagonal)
    else:
        rows, columns = backend.prepare(rows), None if columns is None else backend.prepare(columns)
        out = minmax(rows, columns, int(p), mask, y_mask, edge_mask, top_k, diagonal, needs_gradient(x, y))[0]
    return cast(out if x.dim() == 3 else out.squeeze(0), x.dtype)
