"""`nn.RGCNConv` against both of PyTorch Geometric's forms, on trees whose edges have labels as uneven as a parser's."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from pygraphnlp import nn

from .case import Call, Case, Setting
from .conditions import Condition
from .graphs import forward_and_backward
from .layers import sentence_graphs

RELATIONS = 40
# Sentences, channels, and the decomposition.
SHAPES: list[tuple[int, int, dict[str, int]]] = [
    (1, 64, {}),
    (1, 300, {}),
    (32, 32, {}),
    (32, 128, {}),
    (32, 300, {}),
    (256, 128, {}),
    (32, 200, {"num_bases": 8}),
    (32, 200, {"num_blocks": 5}),
]
# FastRGCNConv copies a matrix for every edge. Past this many bytes of copies it is far the slower peer.
MOST_COPIED = 2**28


def _cases(x: Tensor, edge_index: Tensor, options: dict[str, Any], compile_all: bool = False) -> Iterator[Case]:
    (nodes, width), edges = x.shape, edge_index.shape[1]
    zipf = 1 / torch.arange(1, RELATIONS + 1, device=x.device)
    edge_type = torch.multinomial(zipf, max(edges, 1), replacement=True)[:edges]
    ours = nn.RGCNConv(width, width, RELATIONS, **options).to(x.device, x.dtype)
    matrix = width * width // options.get("num_blocks", 1)
    copied = edges * matrix * x.itemsize
    peers: dict[str, Call] = {}
    for make in (pyg.RGCNConv, pyg.FastRGCNConv)[: 1 + (copied <= MOST_COPIED * (16 if x.is_cuda else 1))]:
        peer = make(width, width, RELATIONS, **options)
        for name, parameter in ours.named_parameters():
            setattr(peer, name, parameter)
        peers[f"PyG {make.__name__}"] = partial(peer, x, edge_index, edge_type)

    sums = len((edge_index[1] * RELATIONS + edge_type).unique())
    flops = 2 * (sums * matrix + nodes * width * width + edges * width)
    moved = 2 * x.nbytes + sum(each.nbytes for each in (edge_index, edge_type, *ours.parameters()))
    shape = " ".join([f"N={nodes} E={edges} C={width}", *(f"{name[4:]}={count}" for name, count in options.items())])
    forward = Case("RGCN", shape, partial(ours, x, edge_index, edge_type), peers, flops, moved)
    return forward_and_backward(forward, [x, *ours.parameters()], 2 * flops, compile_all)


def cases(setting: Setting) -> Iterator[Case]:
    for sentences, width, options in SHAPES:
        nodes, edge_index = sentence_graphs(setting, sentences)
        x = torch.randn(nodes, width, device=setting.device, requires_grad=True)
        yield from _cases(x, edge_index.to(setting.device), options)


def wide_cases(condition: Condition, setting: Setting) -> Iterator[Case]:
    x = condition.lay_out(condition.features().detach().flatten(0, 1)).requires_grad_()
    targets = torch.randint(len(x), (round(len(x) * min(condition.degree, condition.length)),))
    sources = targets - targets % condition.length + torch.randint_like(targets, condition.length)
    return _cases(x, condition.lay_out(torch.stack([sources, targets])), {}, condition.compiled)
