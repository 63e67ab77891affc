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


def compile_apart(function: Callable[..., Tensor], **options: Any) -> Callable[..., Tensor]:
    """Dynamo keeps a few variants for each code object and then stops compiling, so each caller gets its own."""

    def call(*given: Any) -> Tensor:
        return function(*given)

    return torch.compile(
        types.FunctionType(call.__code__.replace(), call.__globals__, closure=call.__closure__), **options
    )


def compiled(function: Callable[..., Tensor], *args: Any) -> Function:
    """`function(*args)` under torch.compile, specialised to these shapes, which is the peer at its fastest."""
    fast = compile_apart(function, dynamic=False)
    return lambda: fast(*args)


def under_compile(case: Case) -> Case:
    """Ours compiled, against the peers both compiled and not."""
    peers = {f"{name}, compiled": compiled(peer) for name, peer in case.peers.items()}
    return dataclasses.replace(case, ours=compiled(case.ours), peers=case.peers | peers)


def _with_gradient(function: Function, leaves: Sequence[Tensor], upstream: Callable[..., Tensor]) -> Call:
    def call() -> tuple[Tensor, ...]:
        out = function()
        return out, *torch.autograd.grad(out, leaves, upstream(out.shape, out.dtype))

    return call


def forward_and_backward(
    forward: Case, leaves: Sequence[Tensor], backward_flops: float, compile_all: bool = False
) -> Iterator[Case]:
    """`forward` without gradients, and then with those of `leaves`. Its calls return one tensor."""
    forward = under_compile(forward) if compile_all else forward
    yield dataclasses.replace(forward, with_gradient=False)
    draws = functools.cache(lambda: torch.randn_like(forward.ours().detach()))
    upstream = functools.cache(lambda shape, dtype: draws().view(shape).to(dtype))
    yield dataclasses.replace(
        forward,
        work=f"{forward.work} + backward",
        ours=_with_gradient(forward.ours, leaves, upstream),
        peers={name: _with_gradient(peer, leaves, upstream) for name, peer in forward.peers.items()},
        flops=forward.flops + backward_flops,
        bytes=2 * forward.bytes + sum(leaf.nbytes for leaf in leaves),
    )
