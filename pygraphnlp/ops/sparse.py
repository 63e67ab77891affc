"""Products with a torch.sparse matrix, on the kernel for prepared graphs."""

import torch
from torch import Tensor

from ._backends import core, select
from ._library import needs_gradient
from .edges import MOST_PREPARED, compressed_rows, sort_edges
from .gcn import gcn_prepared


def multiply_sparse(matrix: Tensor, h: Tensor, bias: Tensor | None) -> Tensor | None:
    """`matrix [N,M] @ h [M,C] + bias`, or None if the CPU kernel cannot serve. Only gradients need any sorting."""
    if torch.compiler.is_compiling() or not (matrix.is_cpu and h.is_cpu) or select("gcn", h).module is not core:
        return None
    if matrix.layout not in (torch.sparse_csr, torch.sparse_coo) or needs_gradient(matrix) or matrix.dense_dim():
        return None
    if not (matrix.dim() == h.dim() == 2 and matrix.shape[1] == len(h)) or torch.is_autocast_enabled("cpu"):
        return None
    if h.dtype not in (torch.float32, torch.float64) or {matrix.dtype, h.dtype if bias is None else bias.dtype} != {
        h.dtype
    }:
        return None
    targets, sources = matrix.shape
    if matrix.is_sparse:
        matrix = matrix.coalesce()
        target, source = matrix.indices()
        offsets = torch.searchsorted(target, torch.arange(targets + 1))
    else:
        offsets, source = matrix.crow_indices(), matrix.col_indices()
    weights = matrix.values().contiguous()
    if len(weights) + targets + sources > MOST_PREPARED:
        return None
    index = source.new_empty(targets + 1 + len(weights), dtype=torch.int32)
    index[: targets + 1], index[targets + 1 :] = offsets, source
    reverse = index, weights  # never read without gradients
    if needs_gradient(h):
        edges = torch.stack([source, torch.repeat_interleave(offsets.diff(), output_size=len(source))]).long()
        reverse = compressed_rows(sort_edges(edges, sources, targets, True), weights)
    return gcn_prepared(h.contiguous()[None], bias, index, weights, *reverse, targets)[0]
