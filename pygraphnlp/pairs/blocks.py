"""SADGCN's blocks, named as in the paper. `CrossEvidence` and `SentenceInput`'s cues are ours."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize, pad, relu

from .. import ops
from ..nn.gcn import GCNConv
from .config import Config
from .cues import LAYOUT_CUES, OVERLAP_CUES
from .data.batches import OPENING_TOKENS, Batch, interleave
from .tags import LABELS, make_crf

TABLE_CHANNELS = 16


class BiLSTM(nn.Module):
    """Reverses each row within its own length, because packed sequences miss the CPU's fast LSTM."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.forwards = nn.LSTM(inputs, outputs // 2, batch_first=True)
        self.backwards = nn.LSTM(inputs, outputs // 2, batch_first=True)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        rows, length = mask.shape
        steps = torch.arange(length, device=x.device)
        order = (mask.sum(1, keepdim=True) - 1 - steps).where(mask, steps)
        order = (order + length * torch.arange(rows, device=x.device)[:, None]).flatten()

        def reverse(values: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, order).view(rows, length, -1)

        return torch.cat([self.forwards(x)[0], reverse(self.backwards(reverse(x))[0])], 2)


class Tagger(nn.Module):
    """BiLSTM + CRF. It gives each sentence's state and emissions."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.lstm = BiLSTM(inputs, hidden)
        self.emit = nn.Linear(hidden, len(LABELS))
        self.crf = make_crf()

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        states = self.lstm(x, mask)
        return states, self.emit(states)


class SentenceInput(nn.Module):
    """The encoder's vector, plus what it misses: the layout, and the words that open and close a sentence."""

    TOKEN_WIDTH = 24

    def __init__(self, config: Config, vector_size: int, vocabulary_size: int) -> None:
        super().__init__()
        self.project = nn.Linear(vector_size, config.hidden)
        self.has_cues = config.layout_cues
        if self.has_cues:
            self.tokens = nn.Embedding(vocabulary_size, self.TOKEN_WIDTH)
            nn.init.normal_(self.tokens.weight, std=0.1)
            self.edges = nn.Linear((OPENING_TOKENS + 1) * self.TOKEN_WIDTH, config.hidden, bias=False)
            self.layout = nn.Linear(LAYOUT_CUES, config.hidden, bias=False)
        self.dropout = nn.Dropout(config.dropout)
        # Hiding whole tokens, views and sentences keeps a small corpus from being learnt by heart.
        self.sentence_dropout, self.noise = config.sentence_dropout, config.input_noise
        self.view_dropout = nn.Dropout1d(config.view_dropout)

    def forward(self, batch: Batch, vectors: Tensor) -> Tensor:
        """`vectors [all sentences, views, C]`."""
        x = self.project(self.view_dropout(vectors).flatten(1))
        if self.training:
            # What Gaussian noise on the vectors would add to each output, from far fewer random numbers.
            x = x + torch.randn_like(x) * (self.noise * self.project.weight.norm(dim=1))
            x = x * (torch.rand_like(x[:, :1]) >= self.sentence_dropout)
        if self.has_cues:
            x = self.dropout(x + self.edges(self.view_dropout(self.tokens(batch.edge_tokens)).flatten(1)))
            return batch.padded(x + 2 * self.layout(batch.layout))
        return batch.padded(self.dropout(x))


class CrossEvidence(nn.Module):
    """Reads the table of review × rebuttal sentences, to show mining where the subject changes."""

    SIZE = 2 * TABLE_CHANNELS + 4

    def __init__(self, config: Config, similarities: int) -> None:
        super().__init__()
        self.read_cues = nn.Conv2d(OVERLAP_CUES + similarities, TABLE_CHANNELS, 3, padding=1)
        self.read_states = nn.Linear(config.hidden, 2 * TABLE_CHANNELS)
        self.mix = nn.Conv2d(TABLE_CHANNELS, TABLE_CHANNELS, 3, padding=1)
        self.link = nn.Linear(TABLE_CHANNELS, 1)
        nn.init.constant_(self.link.bias, -2.5)

    def forward(self, batch: Batch, states: Tensor, cues: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each sentence's evidence; the table; and for each cell, the logit that it lies in a pair."""
        cells = batch.cells[..., None]

        def convolve(layer: nn.Conv2d, table: Tensor) -> Tensor:
            return layer(table.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

        as_row, as_column = self.read_states(states).chunk(2, dim=2)
        table = relu(convolve(self.read_cues, cues) + as_row[0::2, :, None] + as_column[1::2, None]) * cells
        table = relu(table + convolve(self.mix, table)) * cells
        logits = self.link(table)[..., 0]
        links = logits.sigmoid() * cells[..., 0]
        views = (table, links), (table.transpose(1, 2), links.transpose(1, 2))
        return interleave(*(self._summarise(*view) for view in views)), table, logits

    @staticmethod
    def _summarise(table: Tensor, links: Tensor) -> Tensor:
        total = links.sum(2, keepdim=True)
        attended = ((links / (total + 0.1))[..., None] * table).sum(2)
        profile = normalize(links.square(), dim=2, eps=1e-4)
        like_next = (profile[:, :-1] * profile[:, 1:]).sum(2, keepdim=True)
        neighbours = pad(like_next, (0, 0, 1, 0)), pad(like_next, (0, 0, 0, 1))
        return torch.cat([table.max(2).values, attended, links.amax(2, True), total.log1p(), *neighbours], 2)


class NeuralTopicModel(nn.Module):
    """A variational autoencoder over each sentence's bag of content words."""

    is_content: Tensor

    def __init__(self, topics: int, is_content: Tensor) -> None:
        super().__init__()
        self.register_buffer("is_content", is_content, persistent=False)
        self.read_words = nn.Parameter(0.1 * torch.randn(len(is_content), topics))
        self.infer = nn.Linear(topics, 2 * topics)
        self.to_topics = nn.Linear(topics, topics)
        self.topic_embeddings = nn.Parameter(torch.randn(topics, topics))
        self.word_embeddings = nn.Parameter(torch.randn(len(is_content), topics))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """Each sentence's topic embedding θΦ; and in training, the sum of the sentences' losses."""
        counts, weights = batch.token_counts, self.is_content[batch.tokens]
        offsets = counts.cumsum(0) - counts
        bags = embedding_bag(batch.tokens, self.read_words, offsets, mode="sum", per_sample_weights=weights)
        mean, log_variance = self.infer(bags.tanh()).float().chunk(2, dim=1)
        # The graph takes the mean, so that it is the same in training as afterwards.
        embeddings = self.to_topics(mean).softmax(1) @ self.topic_embeddings
        if not self.training:
            return embeddings, None
        theta = self.to_topics(mean + torch.randn_like(mean) * (log_variance / 2).exp()).softmax(1)
        scale = math.sqrt(self.topic_embeddings.size(1))
        beta = (self.word_embeddings @ self.topic_embeddings.T / scale).softmax(0)
        sentences, words = torch.repeat_interleave(counts)[weights > 0], batch.tokens[weights > 0]
        likelihoods = (theta.index_select(0, sentences) * beta.index_select(0, words)).sum(1)
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        return embeddings, divergence - likelihoods.float().clamp(min=1e-12).log().sum()


class Sides(NamedTuple):
    """Something about each query's own sentences `[Q,Z,...]`, and about the passage asked `[Q,N,...]`."""

    query: Tensor
    passage: Tensor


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
