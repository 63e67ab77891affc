"""Relational GCN aggregation, over an edge list with a type for each edge."""

import torch
from torch import Tensor

from ._graph import in_full_precision, sum_by, take


def edge_shares(group: Tensor, groups: int, dtype: torch.dtype) -> Tensor:
    """`[E]`: 1 over the number of edges in each edge's group."""
    return take(sum_by(torch.ones_like(group), group, groups), group).to(dtype).reciprocal()


def finish(out: Tensor, x: Tensor, root: Tensor | None, bias: Tensor | None) -> Tensor:
    """Adds each node's own term and the bias."""
    if root is not None:
        out = out + x @ root.to(x.dtype)
    return out if bias is None else out + bias.to(out.dtype)


@in_full_precision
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
    """`ops.rgcn.rgcn_aggregate`, through a row for every target and relation. `weight` has its blocks: `[R,K,I,O]`."""
    relations, blocks, block_width, _ = weight.shape
    source, target = edge_index
    group, messages = target * relations + edge_type, take(x, source)
    if mean:
        messages = messages * edge_shares(group, targets * relations, x.dtype)[:, None]
    sums = sum_by(messages, group, targets * relations).view(targets, relations, blocks, block_width)
    return finish(torch.einsum("nrki,rkio->nko", sums, weight.to(x.dtype)).flatten(1), x, root, bias)
