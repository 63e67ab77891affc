"""SADGCN above its encoders: argument mining, then sentence pairing over two graphs."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from ..nn import GatedFusion
from .blocks import (
    TABLE_CHANNELS,
    BiLSTM,
    CrossEvidence,
    GraphConvolution,
    NeuralTopicModel,
    SentenceInput,
    Sides,
    Tagger,
    topic_graph,
)
from .config import Config
from .data.batches import Batch, Queries, from_both_sides
from .tags import LABELS


class Encoded(NamedTuple):
    """What the encoders give for mining."""

    vectors: Tensor
    """`[all sentences, views, C]`."""
    table_cues: Tensor | None


@dataclass
class Asked:
    """Queries, with all that is the same for every member of an ensemble."""

    queries: Queries
    sentences: Tensor
    masks: Sides
    word_graph: Sides | None
    vectors: Tensor | None
    """With `encode_per_query`: the rows of the queries' sentences, and then those of the passages asked."""

    def gather(self, values: Tensor) -> Sides:
        """From `[passages, sentences, C]`."""
        return Sides(self.rows(values), values.index_select(0, self.queries.passage ^ 1))

    def rows(self, values: Tensor) -> Tensor:
        """The queries' own part of `[passages, sentences, ...]`."""
        index = self.queries.passage[:, None] * values.size(1) + self.sentences
        return values.flatten(0, 1).index_select(0, index.flatten()).unflatten(0, index.shape)


@dataclass
class Mined:
    emissions: Tensor
    nodes: Tensor | None = None
    topics: Tensor | None = None
    topic_loss: Tensor | None = None
    link_logits: Tensor | None = None
    table_sums: Tensor | None = None
    """The table from each side, summed up to each sentence, so that any span's mean is one subtraction."""


class Gold(NamedTuple):
    tags: Tensor
    answers: Tensor
    """The tags of each query's partners."""
    links: Tensor


class Network(nn.Module):
    def __init__(self, config: Config, vector_size: int, similarities: int, is_content: Tensor) -> None:
        super().__init__()
        self.config = config
        hidden, width = config.hidden, config.pairing_hidden
        self.dropout = nn.Dropout(config.dropout)
        self.input = SentenceInput(config, vector_size, len(is_content))
        mining_inputs, pairing_inputs = hidden, width
        if config.cross_evidence:
            self.context = BiLSTM(hidden, hidden)
            self.cross_evidence = CrossEvidence(config, similarities)
            mining_inputs += CrossEvidence.SIZE
            pairing_inputs += 2 * (TABLE_CHANNELS + 1) + len(LABELS)
        self.mining = Tagger(mining_inputs, hidden)

        self.to_nodes = nn.Linear(vector_size if config.encode_per_query else hidden, width)
        self.graph_convolutions = nn.ModuleDict()
        if config.word_graph:
            self.graph_convolutions["word"] = GraphConvolution(width, config.gcn_layers)
        if config.topic_graph:
            self.topic_model = NeuralTopicModel(config.topics, is_content)
            self.graph_convolutions["topic"] = GraphConvolution(width, config.gcn_layers)
        if config.word_graph and config.topic_graph:
            self.fusion = GatedFusion(width)
        self.pairing = Tagger(pairing_inputs, width)

    def mine(self, batch: Batch, encoded: Encoded) -> Mined:
        x = self.input(batch, encoded.vectors)
        logits = table_sums = None
        if self.config.cross_evidence:
            context = self.context(x, batch.mask)
            evidence, table, logits = self.cross_evidence(batch, context, encoded.table_cues)
            x = torch.cat([self.dropout(context), evidence], 2)
            table = torch.cat([table, logits[..., None].sigmoid()], 3).float()
            table_sums = pad(from_both_sides(table), (0, 0, 0, 0, 1, 0)).cumsum(1)
        states, emissions = self.mining(x, batch.mask)
        mined = Mined(emissions, link_logits=logits, table_sums=table_sums)
        if not self.config.encode_per_query:
            mined.nodes = self.to_nodes(self.dropout(states))
        if self.config.topic_graph:
            topics, mined.topic_loss = self.topic_model(batch)
            mined.topics = batch.padded(topics)
        return mined

    def pair(self, mined: Mined, asked: Asked) -> Tensor:
        """The emissions that tag each query's partners in the other passage, `[queries, sentences, tags]`."""
        masks = asked.masks
        nodes, ids = self._nodes(mined, asked)
        graphs = {"word": asked.word_graph}
        if mined.topics is not None:
            graphs["topic"] = topic_graph(asked.gather(mined.topics), masks, self.config.top_k)
        views = [convolve(nodes, ids, graphs[name]) for name, convolve in self.graph_convolutions.items()]
        fused = self.fusion(*views) if len(views) == 2 else views[0] if views else nodes
        x = fused.index_select(0, ids.passage.flatten()).unflatten(0, ids.passage.shape)
        if mined.table_sums is not None:
            x = torch.cat([x, *self._table_evidence(mined, mined.table_sums, asked.queries)], 2)
        return self.pairing(x, masks.passage)[1]

    def loss(self, batch: Batch, encoded: Encoded, asked: Asked | None, gold: Gold) -> Tensor:
        """L_AM + L_NTM + L_SP, summed over the batch; and with `cross_evidence`, the loss of its links."""
        mined = self.mine(batch, encoded)
        loss = -self.mining.crf(mined.emissions, gold.tags, batch.crf_mask)
        if mined.topic_loss is not None:
            loss = loss + self.config.topic_loss_weight * mined.topic_loss
        if asked is not None:
            loss = loss - self.pairing.crf(self.pair(mined, asked), gold.answers, asked.masks.passage)
        if mined.link_logits is not None:
            cells = batch.cells.float()
            weights = cells * cells.sum((1, 2), keepdim=True).clamp(min=1).rsqrt() * 2
            loss = loss + binary_cross_entropy_with_logits(
                mined.link_logits.float(), gold.links, weights, reduction="sum"
            )
        return loss

    def _nodes(self, mined: Mined, asked: Asked) -> tuple[Tensor, Sides]:
        """Every graph's real nodes as rows, and where each sentence's row is."""
        flat = torch.cat([mask.flatten() for mask in asked.masks])
        query_ids, passage_ids = (flat.cumsum(0) - 1).split([mask.numel() for mask in asked.masks])
        ids = Sides(query_ids.view_as(asked.masks.query), passage_ids.view_as(asked.masks.passage))
        if mined.nodes is None:
            return self.to_nodes(self.dropout(asked.vectors)), ids
        places = torch.arange(mined.nodes.shape[:2].numel(), device=flat.device).view(*mined.nodes.shape[:2])
        sources = torch.cat([side.flatten() for side in asked.gather(places)])[flat]
        return mined.nodes.flatten(0, 1).index_select(0, sources), ids

    @staticmethod
    def _table_evidence(mined: Mined, sums: Tensor, queries: Queries) -> tuple[Tensor, Tensor, Tensor]:
        """The table's mean over the query, its row for the query's first sentence, and mining's own view."""
        start = queries.passage * sums.size(1)
        rows = torch.cat([start + queries.first, start + queries.first + 1, start + queries.last + 1])
        before, after_first, after = sums.flatten(0, 1).index_select(0, rows).chunk(3)
        mean = (after - before) / (queries.last - queries.first + 1)[:, None, None]
        return mean, after_first - before, mined.emissions.softmax(2).index_select(0, queries.passage ^ 1)
