"""The GAT layers, with four heads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch_geometric import nn as pyg

from pygraphnlp import nn

from .case import Call
from .graphs import compiled
from .layers import Layers, layer_cases, wide_layer_cases

HEADS = 4


def _with_heads(layer: Callable[..., Module]) -> Callable[[int, int], Module]:
    return lambda width_in, width: layer(width_in, width // HEADS, heads=HEADS)


def _flex_peer(layer: Any, x: Tensor, adj: Tensor) -> dict[str, Call]:
    """FlexAttention with GAT's score function. It is handed its block mask ready-made."""
    batch, nodes, _ = x.shape
    edges = (adj != 0) | torch.eye(nodes, dtype=torch.bool, device=x.device)
    blocks = create_block_mask(lambda b, _, i, j: edges[b, i, j], batch, None, nodes, nodes, device=x.device)
    blank = x.new_zeros(batch, HEADS, nodes, 16)  # the narrowest queries and keys that it takes

    def attend(x: Tensor) -> Tensor:
        h = (x @ layer.lin.weight.T).view(batch, nodes, HEADS, -1)
        source, target = (h * layer.att_src).sum(-1), (h * layer.att_dst).sum(-1)

        def score(product: Tensor, b: Tensor, head: Tensor, i: Tensor, j: Tensor) -> Tensor:
            return torch.nn.functional.leaky_relu(product + target[b, i, head] + source[b, j, head], 0.2)

        out: Any = flex_attention(blank, blank, h.transpose(1, 2), score, blocks)
        return out.transpose(1, 2).flatten(2) + layer.bias

    return {"FlexAttention": compiled(attend, x)}


LAYERS = Layers(
    "GAT",
    _with_heads(nn.DenseGATConv),
    _with_heads(nn.GATConv),
    _with_heads(pyg.DenseGATConv),
    _with_heads(pyg.GATConv),
    _flex_peer,
)
cases, wide_cases = partial(layer_cases, LAYERS), partial(wide_layer_cases, LAYERS)
