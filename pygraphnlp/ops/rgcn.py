"""The relational GCN's step. It sums a node's neighbours under each relation, and projects only the sums that exist."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..reference import rgcn as reference
from ..reference._graph import sum_by, take
from ._backends import core, select
from ._checks import accumulator, as_indices, as_parameter, at_most, cast, check_float, check_rank, check_shape
from ._library import Kernel, if_wanted, public_op, through_reference
from ._torch import assert_async
from .edges import as_edge_index
from .gcn import gcn_aggregate_edges


@Kernel
def rgcn_edges(
    x: Tensor,  # [N,I]
    weight: Tensor,  # [R,I,O] or [R,K,I/K,O/K]
    root: Tensor | None,  # [I,O]
    bias: Tensor | None,  # [O]
    edge_index: Tensor,
    edge_type: Tensor,
    targets: int,
    mean: bool,
) -> Tensor:
    return x.new_empty(size=(targets, _width_out(weight)))


@Kernel
def rgcn_edges_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    root: Tensor | None,
    edge_index: Tensor,
    edge_type: Tensor,
    mean: bool,
    for_x: bool,
    for_weight: bool,
    for_root: bool,
    for_bias: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return (
        if_wanted(x, for_x, x.shape),
        if_wanted(x, for_weight, weight.shape),
        if_wanted(x, for_root, (x.shape[1], grad.shape[1])),
        if_wanted(x, for_bias, grad.shape[1:]),
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:6])
    ctx.mean = inputs[7]


def _backward(ctx: Any, grad: Tensor) -> Any:
    x, weight, root, bias, *edges = ctx.saved_tensors
    needs = ctx.needs_input_grad[:4]
    if torch.is_grad_enabled():  # a second derivative may follow
        return through_reference(
            lambda x, weight, *rest: reference.rgcn_aggregate(x, _blocked(weight), *rest, *edges, len(grad), ctx.mean),
            (x, weight, root, bias),
            needs,
            grad,
        )
    return rgcn_edges_backward(grad.contiguous(), x, weight, root, *edges, ctx.mean, *needs)


rgcn_edges.register_gradient(_save, _backward)


def _blocked(weight: Tensor) -> Tensor:
    return weight.unsqueeze(1) if weight.dim() == 3 else weight


def _width_out(weight: Tensor) -> int:
    shape = weight.shape
    return shape[2] if len(shape) == 3 else shape[1] * shape[3]


def as_typed_edges(edge_index: Tensor, edge_type: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    """Both as contiguous int64, with their shapes checked."""
    edge_index, edge_type = as_edge_index(edge_index, like), as_indices("edge_type", edge_type, like)
    check_shape("edge_type", edge_type, (edge_index.shape[1],))
    return edge_index, edge_type


def check_ranges(edge_index: Tensor, edge_type: Tensor, sources: int, targets: int, relations: int) -> None:
    """For the routes with no kernel to do it. It does not wait for a GPU."""
    is_node = (edge_index >= 0).all() & (edge_index[0] < sources).all() & (edge_index[1] < targets).all()
    assert_async(is_node, "edge_index holds a node that is out of range")
    assert_async(((edge_type >= 0) & (edge_type < relations)).all(), "edge_type holds a relation that is out of range")


def _sum_rows(rows: Tensor, source: Tensor, target: Tensor, weights: Tensor | None, targets: int) -> Tensor:
    """The GCN op on a rectangular graph, squared with rows of zeros."""
    spare = targets - at_most(targets, rows.shape[0])
    return gcn_aggregate_edges(functional.pad(rows, (0, 0, 0, spare)), torch.stack([source, target]), weights)[:targets]


def _through_tiles(
    x: Tensor, weight: Tensor, edge_index: Tensor, edge_type: Tensor, targets: int, mean: bool
) -> Tensor:
    """The GPU's route: the sums go into tiles of one relation each, so that one batched product projects them all.

    Tiles are as tall as a relation's sums can be on average, so twice as many as there are relations always suffice.
    No size then depends on a tensor's values, and the host never waits for the device.
    """
    relations, blocks, block_width, _ = weight.shape
    tiles, height = 2 * relations, at_most(edge_type.shape[0], relations * targets) // relations + 1
    rows = torch.arange(tiles * height, device=x.device)

    key, order = (edge_type * targets + edge_index[1]).sort(stable=True)
    (source, target), relation = edge_index[:, order], edge_type[order]
    opens_sum = (key != functional.pad(key, (1, 0), value=-1)[:-1]).long()
    sums_in = sum_by(opens_sum, relation, relations)
    rows_in = (sums_in + height - 1) // height * height
    spare = rows_in - sums_in
    row = opens_sum.cumsum(0) - 1 + (spare.cumsum(0) - spare)[relation]
    tile_relation = (rows[::height, None] >= rows_in.cumsum(0)[:-1]).sum(1)

    shares = reference.edge_shares(row, tiles * height, accumulator(x.dtype)) if mean else None
    sums = _sum_rows(x, source, row, shares, tiles * height).view(tiles, height, blocks, block_width)
    messages = (sums.transpose(1, 2) @ take(cast(weight, x.dtype), tile_relation)).transpose(1, 2)
    # Spare rows hold zeros. They are spread over the targets, as one node with them all would be slow.
    row_target = (rows % torch.sym_max(targets, 1)).scatter(0, row, target)
    return _sum_rows(messages.flatten(2).flatten(0, 1), rows, row_target, None, targets)


@public_op
def rgcn_aggregate(
    x: Tensor,
    weight: Tensor,
    root: Tensor | None,
    bias: Tensor | None,
    edge_index: Tensor,
    edge_type: Tensor,
    targets: int,
    mean: bool,
) -> Tensor:
    """`out[i] = bias + x[i] @ root + sum over r of (the sum or mean of x[j] over i's edges of type r) @ weight[r]`.

    Args:
        x: The sources' features `[N,I]`.
        weight: `[R,I,O]`, or the K diagonal blocks of each matrix, `[R,K,I/K,O/K]`.
        root: `[I,O]`, only if the sources are the targets.
        bias: `[O]`.
        edge_index: Sources and targets `[2,E]`.
        edge_type: `[E]`, each below R.
        targets: The number of target nodes.
        mean: Whether to average each relation's neighbours rather than sum them.

    Returns:
        `[targets,O]`, in the dtype of `x`.
    """
    check_float("x", x)
    check_rank("x", x, "NI")
    check_float("weight", weight, x)
    check_rank("weight", weight, "RIO", "RKIO")
    (sources, width_in), shape, width = x.shape, weight.shape, _width_out(weight)
    if width_in != (shape[1] if len(shape) == 3 else shape[1] * shape[2]) or shape[0] == 0:
        raise ValueError(f"x of shape {list(x.shape)} does not fit weight of shape {list(weight.shape)}")
    if root is not None and targets != sources:
        raise ValueError(f"root needs as many targets as x has rows, got {targets} and {sources}")
    root = as_parameter("root", root, (width_in, width), x)
    bias = as_parameter("bias", bias, (width,), x)
    edge_index, edge_type = as_typed_edges(edge_index, edge_type, x)

    backend = select("gcn", x)
    if backend.module is core:
        wide = backend.prepare(x), backend.prepare(weight)
        return cast(rgcn_edges(*wide, root, bias, edge_index, edge_type, targets, bool(mean)), x.dtype)
    check_ranges(edge_index, edge_type, sources, targets, shape[0])
    blocked = _blocked(weight)
    if backend.is_reference:
        return reference.rgcn_aggregate(x, blocked, root, bias, edge_index, edge_type, targets, mean)
    return cast(
        reference.finish(_through_tiles(x, blocked, edge_index, edge_type, targets, mean), x, root, bias), x.dtype
    )
