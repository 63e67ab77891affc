"""Viterbi's tags as Python lists."""

import torch
from torch import Tensor

from ._backends import core, for_tensor, use_one_thread_if_forked
from .crf import crf_best_paths, crf_viterbi, prepare_inputs, swap_batch_and_time


def select_lists(tags: Tensor, mask: Tensor | None) -> list[list[int]]:
    """Each row's tags where the mask is on. TorchScript can compile this."""
    tags = tags.cpu()
    on = torch.ones_like(tags, dtype=torch.bool) if mask is None else mask.cpu() != 0
    lists: list[list[int]] = []
    for row in range(tags.shape[0]):
        kept: list[int] = tags[row].masked_select(on[row]).tolist()
        lists.append(kept)
    return lists


def quick_tag_lists(
    emissions: Tensor,
    transitions: Tensor,
    start: Tensor,
    end: Tensor,
    mask: Tensor | None,
    batch_first: bool,
    penalties: tuple[Tensor, Tensor, Tensor] | tuple[None, None, None] = (None, None, None),
) -> list[list[int]] | None:
    """`best_tag_lists` with the checks left to the core, as on one sentence ours would outlast the decoding.

    None if the inputs are not plain CPU tensors that it reads as they are, or if a row has no path.
    """
    if not (type(emissions) is Tensor and emissions.is_cpu and transitions.is_cpu and start.is_cpu and end.is_cpu):
        return None
    if mask is not None:
        if not (type(mask) is Tensor and mask.is_cpu and mask.ndim):
            return None
        if mask.dtype is torch.int64:  # as tokenizers give it
            use_one_thread_if_forked()
            mask = mask.bool()
    if for_tensor("crf", emissions).module is not core:
        return None
    try:
        lists = core.crf_decode(emissions, transitions, start, end, mask, batch_first, *penalties)
    except (RuntimeError, ValueError):  # the checked route converts the inputs, or names the fault
        return None
    return lists if all(lists) else None


def best_tag_lists(
    emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, mask: Tensor | None, batch_first: bool
) -> list[list[int]]:
    """`select_lists` of the best paths, by a shorter way, with one copy from a GPU."""
    use_one_thread_if_forked()
    backend, inputs = prepare_inputs(emissions, transitions, start, end, mask)
    inputs = inputs if batch_first else swap_batch_and_time(inputs)
    if not backend.is_reference and type(emissions) is Tensor:
        with torch.no_grad():
            lists = core.crf_tag_lists(crf_best_paths(*inputs, False, None)[0].cpu())
        if all(lists):
            return lists
    # A list is empty if its mask row is, which raises here, or if it has no path, and is owed -1s.
    return select_lists(crf_viterbi(*inputs, validate=True)[0], inputs[4])
