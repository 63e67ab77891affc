"""Trains the two-layer GAT of Veličković et al. (2018) on an adjacency matrix, as many papers' code does.

The graph is made up, in Cora's sizes: each class has words of its own, and its nodes mostly link to one another.
"""

import argparse
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, functional
from torch_geometric import nn as pyg

from pygraphnlp import nn

from ._training import Task, compare

WORDS, CLASSES, WORDS_A_NODE, DEGREE = 1433, 7, 18, 4
# The paper's settings.
HEADS, HIDDEN, DROPOUT, LEARNING_RATE, WEIGHT_DECAY = 8, 8, 0.6, 0.005, 5e-4


def make_graph(nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Bags of words `[N,WORDS]`, a symmetric `adj [N,N]` with self-loops, and labels `[N]`."""
    torch.manual_seed(0)
    labels = torch.randint(CLASSES, (nodes,))
    own_words = torch.arange(WORDS) % CLASSES == labels[:, None]
    x = torch.zeros(nodes, WORDS).scatter(1, torch.multinomial(1.0 + 3 * own_words, WORDS_A_NODE), 1 / WORDS_A_NODE)
    links = torch.multinomial(1.0 + 24 * (labels == labels[:, None]), DEGREE // 2)
    adj = torch.eye(nodes).scatter(1, links, 1.0)
    return x, adj.maximum(adj.T), labels


class ByHand(nn.DenseGATConv):
    """The formula as it is usually written: a masked softmax over all pairs, a head at a time."""

    def forward(self, x: Tensor, adj: Tensor) -> Tensor:  # type: ignore[override]
        projected = functional.linear(x, self.lin.weight).split(self.out_channels, dim=1)
        heads = []
        for h, source, target in zip(projected, self.att_src[0, 0], self.att_dst[0, 0], strict=True):
            scores = functional.leaky_relu((h @ target)[:, None] + h @ source, self.negative_slope)
            weights = torch.where(adj > 0, scores, -torch.inf).softmax(1)
            heads.append(functional.dropout(weights, self.dropout, self.training) @ h)
        return torch.cat(heads, dim=1) + self.get_parameter("bias")


class GAT(Module):
    def __init__(self, make_layer: Any, x: Tensor, graph: Tensor) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.first = make_layer(WORDS, HIDDEN, heads=HEADS, dropout=DROPOUT)
        self.second = make_layer(HEADS * HIDDEN, CLASSES, dropout=DROPOUT)
        self.x, self.graph = x, graph

    def forward(self) -> Tensor:
        hidden = functional.elu(self.first(functional.dropout(self.x, DROPOUT, self.training), self.graph))
        return self.second(functional.dropout(hidden, DROPOUT, self.training), self.graph).view(-1, CLASSES)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2708, help="default: %(default)s")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--epochs", type=int, default=0, help="train ours for this long first, and print its accuracy")
    parser.add_argument("--seconds", type=float, default=1, help="the least time spent timing (default: 1)")
    options = parser.parse_args(argv)

    x, adj, labels = (each.to(options.device) for each in make_graph(options.nodes))
    models: dict[str, Module] = {
        "ours": GAT(nn.DenseGATConv, x, adj),
        "by hand": GAT(ByHand, x, adj),
        "PyG dense": GAT(pyg.DenseGATConv, x, adj),
        "PyG, rewritten for an edge list": GAT(pyg.GATConv, x, adj.nonzero().T.contiguous()),
    }
    is_training = torch.arange(options.nodes, device=x.device) % 20 == 0
    task = Task(labels, is_training, partial(torch.optim.Adam, lr=LEARNING_RATE, weight_decay=WEIGHT_DECAY))
    compare(models, task, options.device, options.seconds, options.epochs)


if __name__ == "__main__":
    main()
