"""`nn.GatedFusion` against its formula in PyTorch."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from pygraphnlp.nn import GatedFusion

from .case import Case, Setting
from .conditions import Condition
from .graphs import forward_and_backward


def peer(first: Tensor, second: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    gate = functional.linear(torch.cat([first, second], -1), weight, bias).sigmoid()
    return gate * first + (1 - gate) * second


def wide_cases(condition: Condition, setting: Setting) -> Iterator[Case]:
    first, second, layer = condition.features(), condition.features(), GatedFusion(condition.width).to(condition.dtype)
    leaves = [first, second, *layer.parameters()]
    flops = 4 * first.numel() * condition.width
    forward = Case(
        "GatedFusion",
        f"B={condition.batch} N={condition.length} C={condition.width}",
        partial(layer, first, second),
        {"torch": partial(peer, *leaves)},
        flops,
        bytes=3 * first.nbytes + leaves[2].nbytes,
    )
    yield from forward_and_backward(forward, leaves, 2 * flops, condition.compiled)
