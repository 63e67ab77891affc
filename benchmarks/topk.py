"""Top-k sparsification against topk followed by scatter, and against NumPy's partition."""

import dataclasses
import math
from collections.abc import Iterator
from functools import partial

import numpy
import torch
from torch import Tensor

from pygraphnlp import ops

from .case import Call, Case, Setting
from .conditions import Condition
from .graphs import compiled, forward_and_backward, passage_mask

SHAPES = [(1, 40, 4), (8, 47, 5), (32, 64, 8), (3, 211, 32), (4, 512, 8)]
GPU_SHAPES = [(1, 40, 4), (32, 64, 8), (4, 512, 8), (256, 512, 8)]


def peer(adj: Tensor, k: int, mask: Tensor | None) -> Tensor:
    real = None if mask is None else mask[:, :, None] & mask[:, None, :]
    values, columns = (adj if real is None else adj.where(real, 0)).topk(k)  # the entries are positive
    return torch.zeros_like(adj).scatter(-1, columns, values)


def by_partition(adj: Tensor, k: int, mask: Tensor | None) -> Tensor:
    """It keeps all that tie with the k-th, and has no gradient."""
    values = adj.detach().numpy()
    if mask is not None:
        values = values * (mask[:, :, None] & mask[:, None, :]).numpy()
    return torch.from_numpy(values * (values >= numpy.partition(values, -k)[..., -k, None]))


def _ranks(batch: int, rows: int, columns: int, device: str) -> Tensor:
    """No ties, which torch breaks in no fixed way."""
    return torch.rand(batch, rows, columns, device=device).argsort() + 1


def _both_passes(
    adj: Tensor, k: int, mask: Tensor | None, setting: Setting, compile_all: bool = False
) -> Iterator[Case]:
    peers: dict[str, Call] = {"topk + scatter": partial(peer, adj.requires_grad_(), k, mask)}
    if setting.on_gpu and setting.compile:
        peers["compiled topk"] = compiled(peer, adj, k, mask)
    ours = partial(ops.topk_sparsify, adj, k, mask)
    forward = Case("top-k", f"B={len(adj)} N={adj.shape[2]} k={k}", ours, peers, flops=0, bytes=2 * adj.nbytes)
    forward, backward = forward_and_backward(forward, [adj], 0, compile_all)
    if adj.is_cpu and adj.dtype is not torch.bfloat16:
        forward = dataclasses.replace(
            forward, peers=forward.peers | {"numpy.partition": partial(by_partition, adj, k, mask)}
        )
    yield from (forward, backward)


def cases(setting: Setting) -> Iterator[Case]:
    inputs: list[tuple[tuple[int, ...], Tensor | None]]
    inputs = [(shape, None) for shape in (GPU_SHAPES if setting.on_gpu else SHAPES)]
    if setting.from_corpus:
        inputs = [((*mask.shape, 4), mask) for mask in (passage_mask(setting, batch) for batch in (1, 8, 32))]
    for (batch, nodes, k), mask in inputs:
        yield from _both_passes(_ranks(batch, nodes, nodes, setting.device) / nodes, k, mask, setting)


def wide_cases(condition: Condition, setting: Setting) -> Iterator[Case]:
    ranks = _ranks(condition.batch, condition.rows or condition.length, condition.length, setting.device)
    adj = (1.02**-ranks).to(condition.dtype)  # steps that bfloat16 can tell apart
    k, mask = min(math.ceil(condition.degree), condition.length), condition.mask() if condition.padded else None
    return _both_passes(condition.lay_out(adj), k, mask, setting, condition.compiled)
