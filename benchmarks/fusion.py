"""`nn.GatedFusion` against its formula as a plain PyTorch module."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from pygraphnlp.nn import GatedFusion

from .case import Case, Setting
from .conditions import Condition
from .graphs import forward_and_backward


class Formula(GatedFusion):
    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        gate = self.gate(torch.cat([first, second], -1)).sigmoid()
        return gate * first + (1 - gate) * second


def wide_cases(condition: Condition, setting: Setting) -> Iterator[Case]:
    first, second = condition.features(), condition.features()
    layer, peer = GatedFusion(condition.width).to(condition.dtype), Formula(condition.width)
    peer.gate = layer.gate
    leaves = [first, second, *layer.parameters()]
    flops = 4 * first.numel() * condition.width
    forward = Case(
        "GatedFusion",
        f"B={condition.batch} N={condition.length} C={condition.width}",
        partial(layer, first, second),
        {"torch": partial(peer, first, second)},
        flops,
        bytes=3 * first.nbytes + leaves[2].nbytes,
    )
    yield from forward_and_backward(forward, leaves, 2 * flops, condition.compiled)
