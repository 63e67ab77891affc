"""Trains TextGCN (Yao et al., 2019) to tell a review's sentences from a rebuttal's.

Texts and words are the nodes of one fixed graph, with one-hot features. TF-IDF weighs the edges between a text and its
words, and positive pointwise mutual information those between words that share texts.
"""

import argparse
import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, functional
from torch_geometric import nn as pyg
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from pygraphnlp import nn

from .. import documents
from ._training import Task, compare

# The paper's settings.
HIDDEN, DROPOUT, LEARNING_RATE, LEAST_COUNT = 200, 0.5, 0.02, 5


def build_graph(texts: list[str]) -> Tensor:
    """A symmetric sparse matrix over the texts and then the words, with an empty diagonal."""
    tokens = [re.findall(r"\w+", text.lower()) for text in texts]
    totals = Counter(word for text in tokens for word in text)
    ids = {word: at for at, word in enumerate(word for word, total in totals.items() if total >= LEAST_COUNT)}
    pairs = torch.tensor([(row, ids[word]) for row, text in enumerate(tokens) for word in text if word in ids]).T
    counts = _sparse(pairs, torch.ones(pairs.shape[1]), (len(texts), len(ids)))
    text, word = counts.indices()
    share = torch.bincount(word) / len(texts)
    occurs = _sparse(counts.indices(), torch.ones(len(word)), counts.shape)
    together = torch.sparse.mm(occurs.T, occurs).coalesce()
    first, second = together.indices()
    pmi = (together.values() / len(texts) / (share[first] * share[second])).log()
    kept = (pmi > 0) & (first < second)

    upper = torch.cat([torch.stack([text, word + len(texts)]), together.indices()[:, kept] + len(texts)], dim=1)
    weights = torch.cat([counts.values() * -share[word].log(), pmi[kept]])
    return _sparse(torch.cat([upper, upper.flip(0)], dim=1), weights.repeat(2), (len(texts) + len(ids),) * 2)


def _sparse(indices: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch.sparse_coo_tensor(indices, values, shape, check_invariants=True).coalesce()


class TextGCN(Module):
    """With a library's layer. The features are a sparse identity matrix."""

    def __init__(self, make_layer: Any, nodes: int, *graph: Tensor) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = make_layer(nodes, HIDDEN, cached=True), make_layer(HIDDEN, 2, cached=True)
        diagonal = torch.arange(nodes, device=graph[0].device).expand(2, -1)
        self.x, self.graph = _sparse(diagonal, torch.ones_like(diagonal[0]).float(), (nodes, nodes)), graph

    def forward(self) -> Tensor:
        hidden = functional.dropout(self.first(self.x, *self.graph).relu(), DROPOUT, self.training)
        return self.second(hidden, *self.graph)


class ByHand(Module):
    """With sparse products on a matrix normalised beforehand, and the first weights used as they are."""

    def __init__(self, like: TextGCN, adj: Tensor) -> None:
        super().__init__()
        self.adj = gcn_norm(adj, num_nodes=len(adj))[0]
        self.embedding = torch.nn.Parameter(like.first.lin.weight.detach().T.contiguous())
        self.weight = torch.nn.Parameter(like.second.lin.weight.detach().T.contiguous())
        self.biases = torch.nn.ParameterList([torch.zeros(HIDDEN), torch.zeros(2)])

    def forward(self) -> Tensor:
        hidden = (torch.sparse.mm(self.adj, self.embedding) + self.biases[0]).relu()
        hidden = functional.dropout(hidden, DROPOUT, self.training)
        return torch.sparse.mm(self.adj, hidden @ self.weight) + self.biases[1]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rr", type=Path, metavar="FILE", help="an RR corpus file (default: made-up text)")
    parser.add_argument("--documents", type=int, default=130, help="how many to take (default: %(default)s)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--epochs", type=int, default=0, help="train ours for this long first, and print its accuracy")
    parser.add_argument("--seconds", type=float, default=1, help="the least time spent timing (default: 1)")
    options = parser.parse_args(argv)

    found = documents.read_rr(options.rr)[: options.documents] if options.rr else documents.generate(options.documents)
    rows = [
        (text, side, number % 5 > 0)  # every fifth document is held out whole
        for number, document in enumerate(found)
        for side, passage in enumerate((document.review, document.rebuttal))
        for text in passage
    ]
    texts, labels, is_training = zip(*rows, strict=True)
    adj = build_graph(list(texts)).to(options.device)
    nodes, edge_list, csr = len(adj), (adj.indices(), adj.values()), adj.to_sparse_csr()
    print(f"{len(texts)} texts, {nodes - len(texts)} words and {len(adj.values())} edges")

    ours = TextGCN(nn.GCNConv, nodes, *edge_list)
    models: dict[str, Module] = {
        "ours": ours,
        "PyG, cached edge list": TextGCN(pyg.GCNConv, nodes, *edge_list),
        "PyG, cached CSR": TextGCN(pyg.GCNConv, nodes, csr),
        "by hand, on CSR": ByHand(ours, csr),
    }
    labelled = (torch.tensor(each, device=options.device) for each in (labels, is_training))
    task = Task(next(labelled), next(labelled), partial(torch.optim.Adam, lr=LEARNING_RATE))
    compare(models, task, options.device, options.seconds, options.epochs)


if __name__ == "__main__":
    main()
