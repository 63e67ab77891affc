"""Distances against torch.cdist, and min-max adjacency against that followed by the same scaling."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from pygraphnlp import ops

from .case import Call, Case, Setting, assert_agree
from .conditions import Condition
from .graphs import compiled, forward_and_backward, passage_mask

SHAPES = [(1, 40, 128), (8, 47, 768), (32, 64, 256), (3, 211, 300), (4, 512, 768)]
GPU_SHAPES = [(1, 40, 128), (32, 64, 256), (4, 512, 768), (32, 512, 256)]


def _cdist(x: Tensor, y: Tensor, p: int) -> Tensor:
    if x.dtype is torch.bfloat16:  # which torch.cdist refuses for p=1, and gets badly wrong for p=2
        return torch.cdist(x.float(), y.float(), p)
    return torch.cdist(x, y, p)


def peer(x: Tensor, p: int, mask: Tensor | None) -> Tensor:
    d = _cdist(x, x, p)
    if mask is None:
        low, high = d.amin((1, 2), keepdim=True), d.amax((1, 2), keepdim=True)
        return 1 - (d - low) / (high - low if x.shape[1] > 1 else 1)
    real = mask[:, :, None] & mask[:, None, :]
    low, high = d.where(real, torch.inf).amin((1, 2), keepdim=True), (d * real).amax((1, 2), keepdim=True)
    return (1 - (d - low) / (high - low)) * real


def _shape(x: Tensor) -> str:
    return "B={} N={} D={}".format(*x.shape)


def _adjacency_cases(
    x: Tensor, p: int, mask: Tensor | None, setting: Setting, compile_all: bool = False
) -> Iterator[Case]:
    batch, nodes, width = x.shape
    peers: dict[str, Call] = {"torch.cdist": partial(peer, x, p, mask)}
    if setting.on_gpu and setting.compile:
        peers["compiled cdist"] = compiled(peer, x, p, mask)
    pairs = batch * nodes**2 if mask is None else int(mask.sum(1).square().sum())
    forward = Case(
        f"L{p} adjacency",
        _shape(x),
        partial(ops.minmax_adjacency, x, p=p, mask=mask),
        peers,
        flops=pairs * width,  # a multiply-add for each coordinate of each unordered pair
        bytes=x.nbytes + x.itemsize * batch * nodes**2,
        # torch's L2 diagonal, and so its minimum, is off by about 0.1% of the range.
        check=assert_agree if p == 1 else partial(assert_agree, tolerance=1e-2),
    )
    return forward_and_backward(forward, [x], 2 * pairs * width, compile_all)


def cases(setting: Setting) -> Iterator[Case]:
    inputs: list[tuple[tuple[int, ...], Tensor | None]]
    inputs = [(shape, None) for shape in (GPU_SHAPES if setting.on_gpu else SHAPES)]
    if setting.from_corpus:
        inputs = [((*mask.shape, 384), mask) for mask in (passage_mask(setting, batch) for batch in (1, 8, 32))]
    for p in (1, 2):
        for shape, mask in inputs:
            yield from _adjacency_cases(torch.randn(shape, device=setting.device, requires_grad=True), p, mask, setting)


def wide_cases(condition: Condition, setting: Setting) -> Iterator[Case]:
    x, y, mask = condition.features(), condition.features(), condition.mask() if condition.padded else None
    if condition.rows:
        x = x.detach()[:, : condition.rows].contiguous().requires_grad_()
    for p in () if condition.rows else (1, 2):
        yield from _adjacency_cases(x, p, mask, setting, condition.compiled)
    for p in () if condition.padded else (1, 2):
        flops, moved = (
            2 * x.numel() * condition.length,
            x.nbytes + y.nbytes + x.nbytes // condition.width * condition.length,
        )
        peers: dict[str, Call] = {"torch.cdist": partial(_cdist, x, y, p)}
        forward = Case(f"L{p} cdist, x to y", _shape(x), partial(ops.cdist, x, y, p), peers, flops, moved)
        yield from forward_and_backward(forward, [x, y], 2 * flops, condition.compiled)
