"""Top-k sparsification."""

from torch import Tensor

from ._graph import allowed_pairs


def topk_sparsify(
    adj: Tensor,
    k: int,
    mask: Tensor | None = None,
    edge_mask: Tensor | None = None,
    y_mask: Tensor | None = None,
) -> Tensor:
    """`ops.topk_sparsify`, with the same arguments and result."""
    allowed = allowed_pairs(adj, mask, mask if y_mask is None else y_mask, edge_mask)
    # A stable sort puts NaN first and leaves ties in index order. Some devices sort -NaN apart from NaN.
    order = adj.masked_fill(adj.isnan(), float("nan")).sort(dim=-1, descending=True, stable=True).indices
    among_best = allowed.gather(-1, order).cumsum(-1) <= k
    return adj.where(allowed & among_best.scatter(-1, order, among_best), 0)
