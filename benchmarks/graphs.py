"""What the graph families' cases share."""

import dataclasses
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .case import Call, Case, Setting

Function = Callable[[], Tensor]


def passage_mask(setting: Setting, batch: int) -> Tensor:
    """A node for each sentence of the first documents, padded to the longest."""
    lengths = torch.tensor([len(each.review) + len(each.rebuttal) for each in setting.documents[:batch]])
    return (torch.arange(int(lengths.max())) < lengths[:, None]).to(setting.device)


def compiled(function: Callable[..., Tensor], *args: Any) -> Function:
    """`function(*args)` under torch.compile, specialised to these shapes, which is the peer at its fastest."""

    # Dynamo keeps a few variants for each code object and then stops compiling, so each peer gets its own.
    def call(*given: Any) -> Tensor:
        return function(*given)

    own = types.FunctionType(call.__code__.replace(), call.__globals__, closure=call.__closure__)
    fast = torch.compile(own, dynamic=False)
    return lambda: fast(*args)


def _without_gradient(function: Function) -> Call:
    return torch.no_grad()(function)


def _with_gradient(function: Function, leaves: Sequence[Tensor], upstream: Function) -> Call:
    def call() -> tuple[Tensor, ...]:
        out = function()
        return out, *torch.autograd.grad(out, leaves, upstream().view(out.shape))

    return call


def forward_and_backward(forward: Case, leaves: Sequence[Tensor], backward_flops: float) -> Iterator[Case]:
    """`forward` without gradients, and then with those of `leaves`. Its calls return one tensor."""
    yield dataclasses.replace(
        forward,
        ours=_without_gradient(forward.ours),
        peers={name: _without_gradient(peer) for name, peer in forward.peers.items()},
    )
    upstream = functools.cache(lambda: torch.randn_like(forward.ours().detach()))
    yield dataclasses.replace(
        forward,
        work=f"{forward.work} + backward",
        ours=_with_gradient(forward.ours, leaves, upstream),
        peers={name: _with_gradient(peer, leaves, upstream) for name, peer in forward.peers.items()},
        flops=forward.flops + backward_flops,
        bytes=2 * forward.bytes + sum(leaf.nbytes for leaf in leaves),
    )
