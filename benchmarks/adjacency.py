"""Min-max adjacency against torch.cdist followed by the same scaling."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from pygraphnlp import ops

from .case import Call, Case, Setting, assert_agree
from .graphs import compiled, forward_and_backward, passage_mask

SHAPES = [(1, 40, 128), (8, 47, 768), (32, 64, 256), (3, 211, 300), (4, 512, 768)]
GPU_SHAPES = [(1, 40, 128), (32, 64, 256), (4, 512, 768), (32, 512, 256)]


def peer(x: Tensor, p: int, mask: Tensor | None) -> Tensor:
    d = torch.cdist(x, x, p)
    if mask is None:
        low, high = d.amin((1, 2), keepdim=True), d.amax((1, 2), keepdim=True)
        return 1 - (d - low) / (high - low)
    real = mask[:, :, None] & mask[:, None, :]
    low, high = d.where(real, torch.inf).amin((1, 2), keepdim=True), (d * real).amax((1, 2), keepdim=True)
    return (1 - (d - low) / (high - low)) * real


def cases(setting: Setting) -> Iterator[Case]:
    inputs: list[tuple[tuple[int, ...], Tensor | None]]
    inputs = [(shape, None) for shape in (GPU_SHAPES if setting.on_gpu else SHAPES)]
    if setting.from_corpus:
        inputs = [((*mask.shape, 384), mask) for mask in (passage_mask(setting, batch) for batch in (1, 8, 32))]
    for p in (1, 2):
        for (batch, nodes, width), mask in inputs:
            x = torch.randn(batch, nodes, width, device=setting.device, requires_grad=True)
            peers: dict[str, Call] = {"torch.cdist": partial(peer, x, p, mask)}
            if setting.on_gpu and setting.compile:
                peers["compiled cdist"] = compiled(peer, x, p, mask)
            pairs = batch * nodes**2 if mask is None else int(mask.sum(1).square().sum())
            forward = Case(
                f"L{p} adjacency",
                f"B={batch} N={nodes} D={width}",
                partial(ops.minmax_adjacency, x, p=p, mask=mask),
                peers,
                flops=pairs * width,  # a multiply-add for each coordinate of each unordered pair
                bytes=x.nbytes + 4 * batch * nodes**2,
                # torch's L2 diagonal, and so its minimum, is off by about 0.1% of the range.
                check=assert_agree if p == 1 else partial(assert_agree, tolerance=1e-2),
            )
            yield from forward_and_backward(forward, [x], 2 * pairs * width)
