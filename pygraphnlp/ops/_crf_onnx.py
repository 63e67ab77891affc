"""Viterbi for ONNX: the reference, with its loops recorded as loops so that the model runs at any length."""

import torch
from torch import Tensor

from ..reference.crf import crf_viterbi, viterbi_loop, viterbi_step
from . import _torch


def _viterbi_scan(
    emissions: Tensor, mask: Tensor, follows: Tensor, transitions: Tensor, start: Tensor, end: Tensor
) -> tuple[Tensor, Tensor]:
    scan = _torch.find_scan()
    if scan is None:
        raise RuntimeError("this torch has no `scan`, so it cannot export Viterbi's loop for any length")

    def advance(best: Tensor, step: list[Tensor]) -> tuple[Tensor, Tensor]:
        return viterbi_step(best, step[0], step[1], step[2], transitions, start)

    def trace_back(tag: Tensor, sources: Tensor) -> tuple[Tensor, Tensor]:
        return sources.gather(1, tag), tag.clone()

    steps = [tensor.transpose(0, 1) for tensor in (emissions, mask, follows)]
    best, history = scan(advance, emissions.new_zeros(emissions.shape[0], emissions.shape[2]), steps)
    score, tag = (best + end).max(1, keepdim=True)
    _, tags = scan(trace_back, tag, history.flip(0))
    return tags[..., 0].flip(0).T, score[:, 0]


def viterbi_for_onnx(
    emissions: Tensor,
    transitions: Tensor,
    start: Tensor | None = None,
    end: Tensor | None = None,
    mask: Tensor | None = None,
    validate: bool = False,
) -> tuple[Tensor, Tensor]:
    """ONNX cannot raise, so `validate` has no effect."""
    # The older exporter traces, and keeps a loop only if TorchScript compiled it.
    loop = torch.jit.script_if_tracing(viterbi_loop) if _torch.is_tracing() else _viterbi_scan
    start, end = (None if scores is None else scores.detach() for scores in (start, end))
    return crf_viterbi(emissions.detach(), transitions.detach(), start, end, mask, loop)
