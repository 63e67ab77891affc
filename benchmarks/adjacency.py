"""Distances and min-max adjacency, against torch.cdist, a compiled broadcast and faiss, with the same scaling."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pygraphnlp import ops

from .case import Call, Case, Setting, assert_agree
from .conditions import Condition
from .graphs import compiled, forward_and_backward, passage_mask

SHAPES = [(1, 40, 128), (8, 47, 768), (32, 64, 256), (3, 211, 300), (4, 512, 768)]
GPU_SHAPES = [(1, 40, 128), (32, 64, 256), (4, 512, 768), (32, 512, 256)]
METRICS: dict[str, dict[str, Any]] = {"L1": {"p": 1}, "L2": {"p": 2}, "cosine": {"cosine": True}}


def torch_distances(x: Tensor, y: Tensor, metric: str) -> Tensor:
    if x.dtype is torch.bfloat16:  # which torch.cdist refuses for p=1, and gets badly wrong for p=2
        return torch_distances(x.float(), y.float(), metric)
    if metric != "cosine":
        return torch.cdist(x, y, **METRICS[metric])
    units = normalize(x, dim=-1)
    return 1 - units @ (units if y is x else normalize(y, dim=-1)).mT


def broadcast_distances(x: Tensor, y: Tensor, metric: str) -> Tensor:
    """L1 only, for torch.compile, which fuses it."""
    return (x[:, :, None] - y[:, None]).abs().sum(-1)


def faiss_distances(x: Tensor, y: Tensor, metric: str) -> Tensor:
    import faiss

    kind = faiss.METRIC_L1 if metric == "L1" else faiss.METRIC_L2
    graphs = zip(x.detach().numpy(), y.detach().numpy(), strict=True)
    found = torch.stack([torch.from_numpy(faiss.pairwise_distances(rows, columns, kind)) for rows, columns in graphs])
    return found if metric == "L1" else found.clamp_(min=0).sqrt_()


def min_max(d: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        low, high = d.amin((1, 2), keepdim=True), d.amax((1, 2), keepdim=True)
        return 1 - (d - low) / (high - low if d.shape[1] > 1 else 1)
    real = mask[:, :, None] & mask[:, None, :]
    low, high = d.where(real, torch.inf).amin((1, 2), keepdim=True), (d * real).amax((1, 2), keepdim=True)
    return (1 - (d - low) / (high - low)) * real


def _both_passes(
    case: Case,
    peer: Callable[[Callable[..., Tensor]], Tensor],
    leaves: list[Tensor],
    metric: str,
    setting: Setting,
    compile_all: bool,
) -> Iterator[Case]:
    """Adds the peers to `case`. `peer(distances)` does its work with one of the functions above."""
    peers: dict[str, Call] = {
        "normalize + matmul" if metric == "cosine" else "torch.cdist": partial(peer, torch_distances)
    }
    if setting.compile and (setting.on_gpu or metric == "cosine"):
        peers["compiled torch"] = compiled(peer, torch_distances)
    if setting.compile and metric == "L1":
        peers["compiled broadcast"] = compiled(peer, broadcast_distances)
    forward, backward = forward_and_backward(
        dataclasses.replace(case, peers=peers), leaves, 2 * case.flops, compile_all
    )
    if leaves[0].is_cpu and leaves[0].dtype is torch.float32 and metric != "cosine":  # it has no gradients
        forward = dataclasses.replace(forward, peers=forward.peers | {"faiss": partial(peer, faiss_distances)})
    yield from (forward, backward)


def _shape(x: Tensor) -> str:
    return "B={} N={} D={}".format(*x.shape)


def _adjacency_cases(
    x: Tensor, metric: str, mask: Tensor | None, setting: Setting, compile_all: bool = False
) -> Iterator[Case]:
    batch, nodes, width = x.shape
    pairs = batch * nodes**2 if mask is None else int(mask.sum(1).square().sum())
    case = Case(
        f"{metric} adjacency",
        _shape(x),
        partial(ops.minmax_adjacency, x, mask=mask, **METRICS[metric]),
        {},
        flops=pairs * width,  # a multiply-add for each coordinate of each unordered pair
        bytes=x.nbytes + x.itemsize * batch * nodes**2,
        # The peers' L2 diagonal, and so their minimum, is off by about 0.1% of the range.
        check=partial(assert_agree, tolerance=1e-2) if metric == "L2" else assert_agree,
    )
    return _both_passes(case, lambda measure: min_max(measure(x, x, metric), mask), [x], metric, setting, compile_all)


def _distance_cases(x: Tensor, y: Tensor, metric: str, setting: Setting, compile_all: bool = False) -> Iterator[Case]:
    pairs = x.shape[:2].numel() * y.shape[1]
    case = Case(
        f"{metric} cdist, x to y",
        _shape(x),
        partial(ops.cdist, x, y, **METRICS[metric]),
        {},
        flops=2 * pairs * x.shape[2],
        bytes=x.nbytes + y.nbytes + x.itemsize * pairs,
    )
    return _both_passes(case, lambda measure: measure(x, y, metric), [x, y], metric, setting, compile_all)


def cases(setting: Setting) -> Iterator[Case]:
    inputs: list[tuple[tuple[int, ...], Tensor | None]]
    inputs = [(shape, None) for shape in (GPU_SHAPES if setting.on_gpu else SHAPES)]
    if setting.from_corpus:
        inputs = [((*mask.shape, 384), mask) for mask in (passage_mask(setting, batch) for batch in (1, 8, 32))]
    points = partial(torch.randn, device=setting.device, requires_grad=True)
    for metric in METRICS:
        for shape, mask in inputs[::2] if metric == "cosine" else inputs:
            yield from _adjacency_cases(points(shape), metric, mask, setting)
    for shape, _ in inputs[::2]:
        yield from _distance_cases(points(shape), points(shape), "L2", setting)


def wide_cases(condition: Condition, setting: Setting) -> Iterator[Case]:
    x, y, mask = condition.features(), condition.features(), condition.mask() if condition.padded else None
    if condition.rows:
        x = x.detach()[:, : condition.rows].contiguous().requires_grad_()
    for metric in () if condition.rows else METRICS:
        yield from _adjacency_cases(x, metric, mask, setting, condition.compiled)
    for metric in () if condition.padded else METRICS:
        yield from _distance_cases(x, y, metric, setting, condition.compiled)
