"""SADGCN's blocks, named as in the paper."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, relu

from .. import ops
from ..nn.gcn import GCNConv
from ..tasks.devices import autocast
from .data.batches import Batch
from .data.queries import Sides
from .tags import LABELS, make_crf


class BiLSTM(nn.Module):
    """Reverses each row within its own length, because packed sequences miss the CPU's fast LSTM."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.forwards = nn.LSTM(inputs, outputs // 2, batch_first=True)
        self.backwards = nn.LSTM(inputs, outputs // 2, batch_first=True)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """From `x [rows, steps, inputs]` and its `mask [rows, steps]` to `[rows, steps, outputs]`."""
        rows, length = mask.shape
        steps = torch.arange(length, device=x.device)
        order = (mask.sum(1, keepdim=True) - 1 - steps).where(mask, steps)
        order = (order + length * torch.arange(rows, device=x.device)[:, None]).flatten()

        def reverse(values: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, order).view(rows, length, -1)

        # oneDNN refuses a bfloat16 LSTM on processors that could only emulate it.
        with autocast(x.device, "auto" if torch.is_autocast_enabled(x.device.type) else "fp32"):
            x = x.to(next(self.parameters()).dtype)
            return torch.cat([self.forwards(x)[0], reverse(self.backwards(reverse(x))[0])], 2)


class Tagger(nn.Module):
    """BiLSTM + CRF, over the sentences of a passage."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.lstm = BiLSTM(inputs, hidden)
        self.emit = nn.Linear(hidden, len(LABELS))
        self.crf = make_crf()

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """From `x [rows, sentences, inputs]`: the states `[rows, sentences, hidden]`, and the CRF's emissions."""
        states = self.lstm(x, mask)
        return states, self.emit(states)


class NeuralTopicModel(nn.Module):
    """A variational autoencoder over each sentence's bag of content words.

    Args:
        topics: How many, which is also the width of their embeddings.
        is_content: `[vocabulary]`, 1 for the tokens that count.
        meaning_size: If not 0, inference also reads a vector of this width, as one sentence has too few common words
            to show its topic.
    """

    is_content: Tensor

    def __init__(self, topics: int, is_content: Tensor, meaning_size: int = 0) -> None:
        super().__init__()
        self.register_buffer("is_content", is_content, persistent=False)
        self.read_words = nn.Parameter(0.1 * torch.randn(len(is_content), topics))
        self.infer = nn.Linear(topics, 2 * topics)
        self.to_topics = nn.Linear(topics, topics)
        self.topic_embeddings = nn.Parameter(torch.randn(topics, topics))
        self.word_embeddings = nn.Parameter(torch.randn(len(is_content), topics))
        self.read_meaning = nn.Linear(meaning_size, topics, bias=False) if meaning_size else None

    def forward(self, batch: Batch, meanings: Tensor) -> tuple[Tensor, Tensor]:
        """Each sentence's topic embedding θΦ, `[passages, sentences, topics]`; and in training, the summed L_NTM."""
        counts, weights = batch.token_counts, self.is_content[batch.tokens]
        offsets = counts.cumsum(0) - counts
        bags = embedding_bag(batch.tokens, self.read_words, offsets, mode="sum", per_sample_weights=weights)
        if self.read_meaning is not None:
            bags = bags + self.read_meaning(meanings)
        mean, log_variance = self.infer(bags.tanh()).float().chunk(2, dim=1)
        # The graph takes the mean, so that it is the same in training as afterwards.
        embeddings = batch.padded(self.to_topics(mean).softmax(1) @ self.topic_embeddings)
        if not self.training:
            return embeddings, mean.new_zeros(())
        theta = self.to_topics(mean + torch.randn_like(mean) * (log_variance / 2).exp()).softmax(1)
        scale = math.sqrt(self.topic_embeddings.size(1))
        beta = (self.word_embeddings @ self.topic_embeddings.T / scale).softmax(0)
        sentences, words = torch.repeat_interleave(counts)[weights > 0], batch.tokens[weights > 0]
        likelihoods = (theta.index_select(0, sentences) * beta.index_select(0, words)).sum(1)
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        return embeddings, divergence - likelihoods.float().clamp(min=1e-12).log().sum()


def word_graph(rot: Sides | None, masks: Sides, share_word: Tensor) -> Sides:
    """The edges into each side, where sentences share a word. L1 min-max weights, or 1 without `rot`."""
    if rot is None:
        weights = (share_word & masks.query[:, :, None]).float()
    else:
        weights = ops.minmax_adjacency(rot.query, rot.passage, 1, masks.query, masks.passage, share_word)
    return Sides(weights, weights.transpose(1, 2))


def topic_graph(topics: Sides, masks: Sides, top_k: int) -> Sides:
    """The weights of the edges into each side: L2 min-max, from each sentence's `top_k` nearest."""
    weights = ops.minmax_adjacency(topics.query, topics.passage, 2, masks.query, masks.passage)
    return Sides(ops.topk_sparsify(weights, top_k), ops.topk_sparsify(weights.transpose(1, 2), top_k))


class GraphConvolution(nn.Module):
    """`relu(A H W)`, with 1 on A's diagonal. Edges only cross sides, so a list holds Z·N, not (Z+N)²."""

    def __init__(self, channels: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(GCNConv(channels, channels, normalize=False) for _ in range(layers))

    def forward(self, nodes: Tensor, ids: Sides, graph: Sides) -> Tensor:
        """`nodes [all real nodes, C]`, whose rows `ids` name."""
        loops = torch.arange(len(nodes), device=nodes.device)
        edges, weights = [loops.expand(2, -1)], [graph.query.new_ones(len(nodes))]
        directions = [(graph.passage, ids.passage, ids.query), (graph.query, ids.query, ids.passage)]
        # Only the passage's nodes are read afterwards, so one layer needs no edges into the query.
        for adjacency, targets, sources in directions[: len(self.layers)]:
            query, target, source = adjacency.nonzero(as_tuple=True)
            edges.append(torch.stack([sources[query, source], targets[query, target]]))
            weights.append(adjacency[query, target, source])
        edge_index, edge_weight = torch.cat(edges, 1), torch.cat(weights)
        for layer in self.layers:
            nodes = relu(layer(nodes, edge_index, edge_weight))
        return nodes
