"""Viterbi's tags as Python lists."""

import torch
from torch import Tensor

from ._backends import core
from .crf import crf_viterbi


def select_lists(tags: Tensor, mask: Tensor | None) -> list[list[int]]:
    """Each row's tags where the mask is on. TorchScript can compile this."""
    tags = tags.cpu()
    on = torch.ones_like(tags, dtype=torch.bool) if mask is None else mask.cpu() != 0
    lists: list[list[int]] = []
    for row in range(tags.shape[0]):
        kept: list[int] = tags[row].masked_select(on[row]).tolist()
        lists.append(kept)
    return lists


def best_tag_lists(
    emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, mask: Tensor | None
) -> list[list[int]]:
    with torch.no_grad():
        tags, _ = crf_viterbi(emissions, transitions, start, end, mask, True)
    lists = core.crf_tag_lists(tags.cpu().contiguous())
    # Only a row with no path comes back empty. It still gets a -1 for each real position.
    return lists if all(lists) else select_lists(tags, mask)
