"""Pairwise distances and min-max adjacency."""

from typing import Any

import torch
from torch import Tensor

from .. import reference
from . import _direct
from ._backends import select
from ._checks import accumulator, as_integer, as_number, at_most, cast, check_float, check_rank
from ._graph import as_batch_mask
from ._library import Kernel, if_wanted, needs_gradient, public_op

# In all of these kernels x is [B,N,D], y is [B,M,D] of the same dtype or None for x itself, and p is 1, 2 or COSINE.
COSINE = 0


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


def as_metric(p: float, cosine: bool) -> int:
    """The `p` that the kernels take."""
    if (p if type(p) is int else as_number("p", p)) not in ((2,) if cosine else (1, 2)):
        raise ValueError(f"p must be {'left at 2 with cosine=True' if cosine else '1 or 2'}, got {p!r}")
    return COSINE if cosine else int(p)


def _misfit(x: Tensor, y: Tensor) -> ValueError:
    return ValueError(f"y of shape {list(y.shape)} does not fit x of shape {list(x.shape)}")


def _broadcast(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The points with the same leading sizes, by torch's rule."""
    if y.ndim < 2 or y.shape[-1] != x.shape[-1]:
        raise _misfit(x, y)
    for ours, theirs in zip(reversed(x.shape[:-2]), reversed(y.shape[:-2]), strict=False):
        if ours != theirs and ours != 1 and theirs != 1:
            raise _misfit(x, y)
    leading = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return x.expand(*leading, -1, -1), y.expand(*leading, -1, -1)


def _paired(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Checks y against x, and gives both one dtype and the same leading sizes."""
    check_float("y", y, x)
    if y.dtype is not x.dtype:
        x, y = x.float(), y.float()
    ours, theirs = x.shape, y.shape
    if len(ours) == len(theirs) < 4 and ours[-1] == theirs[-1] and (len(ours) == 2 or ours[0] == theirs[0]):
        return x, y
    return _broadcast(x, y)


def as_graphs(
    x: Tensor, y: Tensor | None, mask: Tensor | None, y_mask: Tensor | None, edge_mask: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None]:
    """The points as `[B,N,D]` and `[B,M,D]`, and their masks as `[B,N]`, `[B,M]` and `[B,N,M]`."""
    check_float("x", x)
    if x.ndim != 3:
        check_rank("x", x, "BND", "ND")
    if y is not None or y_mask is not None:
        x, y = _paired(x, x if y is None else y)
        if y.ndim > 3:
            check_rank("y", y, "BMD", "MD")
    if x.ndim == 2:
        x, y = x.unsqueeze(0), None if y is None else y.unsqueeze(0)
    if mask is not None or y_mask is not None or edge_mask is not None:
        shape = _pair_shape(x, y)
        mask = as_batch_mask("mask", mask, shape[:2], x)
        y_mask = as_batch_mask("y_mask", y_mask, (shape[0], shape[2]), x)
        edge_mask = as_batch_mask("edge_mask", edge_mask, shape, x)
    return x, y, mask, y_mask, edge_mask


def as_diagonal(diagonal: float, x: Tensor, y: Tensor | None) -> float:
    if y is not None and x.shape[1] != y.shape[1]:
        raise ValueError(f"diagonal needs as many rows in y as in x, got {y.shape[1]} and {x.shape[1]}")
    return as_number("diagonal", diagonal)


def _as_batch(points: Tensor) -> Tensor:
    return points.unsqueeze(0) if points.ndim == 2 else points.flatten(0, -3)


@public_op
def cdist(x: Tensor, y: Tensor | None = None, p: float = 2, cosine: bool = False) -> Tensor:
    """The distance between each row of `x` and each row of `y`.

    Close points keep their accuracy, and equal rows give exactly 0, with a gradient of 0.

    Args:
        x: Points, `[..., N, D]`.
        y: Points, `[..., M, D]`, whose leading sizes broadcast with those of `x`. None compares `x` with itself, in
            half the time.
        p: 1 for L1, or 2 for L2.
        cosine: Whether to give `1 - cos(x, y)` instead. A row of zeros is then at 1 from every row.

    Returns:
        `[..., N, M]`, in the dtype of `x`.
    """
    if y is not None and y is not x and not cosine and (out := _direct.cdist(x, y, p)) is not None:
        return out
    check_float("x", x)
    if x.ndim < 2:
        raise ValueError(f"x must have shape [..., N, D], got {list(x.shape)}")
    metric = as_metric(p, cosine)
    rows, columns = (x, None) if y is None or y is x else _paired(x, y)
    backend = select("distance", x)
    if backend.is_reference:
        return cast(reference.cdist(rows, columns, p, cosine), x.dtype)

    shape = None
    if y is not None and y.ndim == 2 and x.ndim > 2:  # as one tall x, y needs no copy for each item
        shape, rows, columns = x.shape[:-1], rows.flatten(0, -2).unsqueeze(0), cast(y, rows.dtype).unsqueeze(0)
    elif rows.ndim != 3:
        shape, rows, columns = rows.shape[:-1], _as_batch(rows), None if columns is None else _as_batch(columns)
    out = distances(backend.prepare(rows), None if columns is None else backend.prepare(columns), metric)
    return cast(out if shape is None else out.view(*shape, out.shape[2]), x.dtype)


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
    cosine: bool = False,
) -> Tensor:
    """`1 - (d - min) / (max - min)` for the distances `d` of `cdist`.

    Min and max are each graph's own, over the pairs that the masks allow. Other pairs are 0.

    Args:
        x: Points, `[B, N, D]` or `[N, D]`.
        y: Points, `[B, M, D]` or `[M, D]`. None compares `x` with itself. One graph's points may serve a whole batch.
        p: 1 for L1, or 2 for L2.
        mask: The real rows of `x`, `[B, N]`. Without `y` it serves both sides.
        y_mask: The real rows of `y`, `[B, M]`.
        edge_mask: The allowed pairs, `[B, N, M]`.
        top_k: How many entries each row then keeps, as in `topk_sparsify`. None keeps all.
        diagonal: A number keeps self-pairs out of min, max and top-k, and is written there for each real node.
        cosine: Whether `d` is the cosine distance instead.

    Returns:
        `[B, N, M]`, or `[N, M]` if neither set of points has a batch, in the dtype of `x`.
    """
    rows, columns, mask, y_mask, edge_mask = as_graphs(x, y, mask, y_mask, edge_mask)
    metric = as_metric(p, cosine)
    if top_k is not None:
        top_k = at_most(as_integer("top_k", top_k), _pair_shape(rows, columns)[2])
    if diagonal is not None:
        diagonal = as_diagonal(diagonal, rows, columns)

    backend = select("distance", x)
    if backend.is_reference:
        out = reference.minmax_adjacency(rows, columns, p, mask, y_mask, edge_mask, top_k, diagonal, cosine)
    else:
        rows, columns = backend.prepare(rows), None if columns is None else backend.prepare(columns)
        out = minmax(rows, columns, metric, mask, y_mask, edge_mask, top_k, diagonal, needs_gradient(x, y))[0]
    return cast(out if x.ndim == 3 or (y is not None and y.ndim == 3) else out.squeeze(0), x.dtype)
