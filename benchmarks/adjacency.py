"""Min-max adjacency against torch.cdist followed by the same scaling."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from pygraphnlp import ops

from .case import Case, Setting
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


def _check(ours: Tensor | tuple[Tensor, ...], theirs: Tensor | tuple[Tensor, ...]) -> None:
    """torch's L2 diagonal is off by up to 0.1% of the range, and so is its minimum: it can agree no better."""
    pairs = [(ours, theirs)] if isinstance(ours, Tensor) else zip(ours, theirs, strict=True)
    for one, other in pairs:
        error = torch.linalg.vector_norm(one - other) / torch.linalg.vector_norm(one)
        assert error < 1e-2, f"relative error {error:.1e}"


def cases(setting: Setting) -> Iterator[Case]:
    inputs: list[tuple[tuple[int, ...], Tensor | None]]
    inputs = [(shape, None) for shape in (GPU_SHAPES if setting.on_gpu else SHAPES)]
    if setting.from_corpus:
        inputs = [
            ((*mask.shape, 384), mask) for mask in (passage_mask(setting, batch) for batch in (1, 8, 32))
        ]
    for p in (1, 2):
        for (batch, nodes, width), mask in inputs:
            x = torch.randn(batch, nodes, width, device=setting.device, requires_grad=True)
            peers = {"torch.cdist": partial(peer, x, p, mask)}
            if setting.on_gpu and setting.compile:
                peers["compiled cdist"] = compiled(peer, x, p, mask)  # type: ignore[assignment]
            pairs = batch * nodes**2 if mask is None else int(mask.sum(1).square().sum())
            forward = Case(
                f"L{p} adjacency",
                f"B={batch} N={nodes} D={width}",
                partial(ops.minmax_adjacency, x, p=p, mask=mask),
                dict(peers),
                flops=pairs * width,  # a multiply-add for each coordinate of each unordered pair
                bytes=x.nbytes + 4 * batch * nodes**2,
            )
            if p == 2:
                forward = Case(**vars(forward) | {"check": _check})
            yield from forward_and_backward(forward, [x], 2 * pairs * width)
