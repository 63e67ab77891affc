"""ROUGE as one would write it for speed in PyTorch.

These have an easier job than our ops: padding is 0 and comes last, and two ids fit in one key.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad


def _bigrams(ids: Tensor) -> Tensor:
    return torch.where(ids[..., 1:] > 0, ids[..., :-1] << 24 | ids[..., 1:], 0)


def _scores(hits: Tensor, targets: Tensor, predictions: Tensor) -> Tensor:
    recall_base, precision_base = ((keys > 0).sum(-1).clamp(min=1) for keys in (targets, predictions))
    return torch.stack([hits / precision_base, hits / recall_base, 2 * hits / (recall_base + precision_base)], -1)


def _earlier_copies(keys: Tensor) -> Tensor:
    return (keys[..., :, None] == keys[..., None, :]).tril(-1).sum(-1, dtype=torch.int32)


def _sorted_with_earlier_copies(keys: Tensor) -> tuple[Tensor, Tensor]:
    keys = keys.contiguous().sort().values
    return keys, torch.arange(keys.shape[-1], device=keys.device) - torch.searchsorted(keys, keys)


def rouge_2_comparing(targets: Tensor, predictions: Tensor) -> Tensor:
    a, b = _bigrams(targets), _bigrams(predictions)
    available = (a[..., :, None] == b[..., None, :]).sum(-1, dtype=torch.int32)
    return _scores(((a > 0) & (_earlier_copies(a) < available)).sum(-1), a, b)


def rouge_2_sorting(targets: Tensor, predictions: Tensor) -> Tensor:
    (a, earlier), b = _sorted_with_earlier_copies(_bigrams(targets)), _bigrams(predictions).contiguous().sort().values
    available = torch.searchsorted(b, a, right=True) - torch.searchsorted(b, a)
    return _scores(((a > 0) & (earlier < available)).sum(-1), a, b)


def pairwise_comparing(targets: Tensor, predictions: Tensor) -> Tensor:
    return rouge_2_comparing(targets[:, :, None], predictions[:, None])


def shared_comparing(a: Tensor, b: Tensor) -> Tensor:
    first_copy = (a > 0) & (_earlier_copies(a) == 0)
    return (first_copy[:, :, None] & (a[:, :, None, :, None] == b[:, None, :, None, :]).any(-1)).sum(-1)


@torch.compiler.disable
def _padded_count(ranks: Tensor) -> int:
    return (int(ranks.max()) // 64 + 1) * 64


def shared_product(a: Tensor, b: Tensor) -> Tensor:
    """Distinct positive keys in common, as a product of incidence matrices: on a GPU, by the tensor cores."""
    keys = torch.cat([a, b], 1)
    ordered = keys.flatten(1).sort()
    ranks = (ordered.values.diff(prepend=ordered.values[:, :1]) != 0).cumsum(1)
    columns = torch.empty_like(ranks).scatter_(1, ordered.indices, ranks).view(keys.shape)
    width = _padded_count(ranks)
    dtype = torch.half if keys.is_cuda else torch.float32
    incidence = keys.new_zeros((*keys.shape[:2], width), dtype=dtype).scatter_(2, columns, (keys > 0).to(dtype))
    return incidence[:, : a.shape[1]] @ incidence[:, a.shape[1] :].mT


def pairwise_product(targets: Tensor, predictions: Tensor) -> Tensor:
    a, b = _bigrams(targets), _bigrams(predictions)
    # Numbering the copies of a bigram turns clipped counts into counts of distinct keys.
    numbered = (torch.where(keys > 0, keys << 10 | _earlier_copies(keys), 0) for keys in (a, b))
    return _scores(shared_product(*numbered).float(), a[:, :, None], b[:, None])


def _next_row(lengths: Tensor, token: Tensor, predictions: Tensor) -> Tensor:
    matches = (token == predictions) & (token > 0)
    return torch.maximum(lengths, pad(lengths, (1, -1)) + matches).cummax(-1).values


def rouge_l_by_rows(targets: Tensor, predictions: Tensor, next_row: Callable[..., Tensor] = _next_row) -> Tensor:
    lengths = torch.zeros_like(predictions, dtype=torch.int32)
    for token in targets.T.contiguous():
        lengths = next_row(lengths, token[:, None], predictions)
    return _scores(lengths[:, -1], targets, predictions)


def compiled(formulation: Callable[..., Tensor]) -> Callable[..., Tensor]:
    if formulation is rouge_l_by_rows:  # the whole loop would take minutes to compile
        return partial(rouge_l_by_rows, next_row=torch.compile(_next_row, dynamic=False))
    return torch.compile(formulation, dynamic=False)
