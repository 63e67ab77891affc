"""SADGCN, the Semantics-Aware Dual Graph Convolutional Network (Guan, Qiu, Li and Xue, LREC-COLING 2024).

Each passage is mined for arguments. Each argument is then a query: two graphs join it to the other passage,
and a tagger over their fused convolutions marks its partners there. Lines marked "ours" use `additions.py`.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..nn import GatedFusion
from .additions import QUERY_EVIDENCE_SIZE, CrossEvidence, EdgeEvidence, SentenceInput, Table
from .blocks import BiLSTM, GraphConvolution, NeuralTopicModel, Tagger, topic_graph, word_graph
from .config import Config
from .data.batches import Batch
from .data.queries import GraphNodes, Sides
from .data.targets import Targets
from .encoding import Encoded, EncodedQueries
from .tags import LABELS


class Mined(NamedTuple):
    """What mining gives, each as `[passages, sentences, ...]`."""

    states: Tensor
    emissions: Tensor
    emissions_alone: Tensor | None
    """From each passage with no sight of the other."""
    table: Table | None
    topics: Tensor | None
    topic_loss: Tensor | float


class SADGCN(nn.Module):
    """The network above the encoders.

    Args:
        config: Its sizes, and which blocks it has.
        views: How many vectors the encoder gives for a sentence.
        encoder_width: The size of each.
        is_content: `[vocabulary]`, 1 for the tokens that topics are made of.
    """

    def __init__(self, config: Config, views: int, encoder_width: int, is_content: Tensor) -> None:
        super().__init__()
        self.config = config
        hidden, width, crosses = config.hidden, config.pairing_hidden, config.cross_evidence
        self.dropout = nn.Dropout(config.dropout)
        self.input = SentenceInput(config, views * encoder_width, len(is_content))
        if crosses:
            self.context, self.cross_evidence = BiLSTM(hidden, hidden), CrossEvidence(config)
        self.mining = Tagger(hidden + crosses * CrossEvidence.SIZE, hidden)
        self.to_nodes = nn.Linear(encoder_width if config.encode_per_query else hidden, width)
        self.graph_convolutions = nn.ModuleDict()
        if config.word_graph:
            self.graph_convolutions["word"] = GraphConvolution(width, config.gcn_layers)
        if config.topic_graph:
            self.topic_model = NeuralTopicModel(config.topics, is_content, config.content_graphs * encoder_width)
            self.graph_convolutions["topic"] = GraphConvolution(width, config.gcn_layers)
        if config.word_graph and config.topic_graph:
            self.fusion = GatedFusion(width)
        self.pairing = Tagger(width + crosses * QUERY_EVIDENCE_SIZE, width)
        self.emit_alone = nn.Linear(hidden, len(LABELS)) if crosses and config.mine_alone else None
        self.edge_evidence = nn.ModuleDict(
            {name: EdgeEvidence(width) for name in self.graph_convolutions if crosses and config.content_graphs}
        )

    def mine(self, batch: Batch, encoded: Encoded) -> Mined:
        """Argument mining, Y = CRF(BiLSTM(H)); and each sentence's topic embedding, θΦ."""
        x = self.input(batch, encoded.vectors, encoded.sentence_cues)
        alone = table = None
        if self.config.cross_evidence:  # ours
            context = self.context(x, batch.mask)
            evidence, table = self.cross_evidence(batch, context, encoded.table_cues)
            context = self.dropout(context)
            alone = self.emit_alone(context) if self.emit_alone else None
            x = torch.cat([context, evidence], 2)
        states, emissions = self.mining(x, batch.mask)
        topics, topic_loss = self.topic_model(batch, encoded.meanings) if self.config.topic_graph else (None, 0.0)
        return Mined(states, emissions, alone, table, topics, topic_loss)

    def build_graphs(self, mined: Mined, queries: EncodedQueries) -> dict[str, Sides]:
        """The edge weights of the co-occurring-word graph, A^co, and of the topic graph, A^topic."""
        nodes, graphs = queries.nodes, {}
        if self.config.word_graph:
            graphs["word"] = word_graph(queries.rot, nodes.masks, nodes.share_word)
        if mined.topics is not None:
            graphs["topic"] = topic_graph(nodes.gather(mined.topics), nodes.masks, self.config.top_k)
        return graphs

    def convolve(self, name: str, graph: Sides, features: Tensor, nodes: GraphNodes, table: Table | None) -> Tensor:
        """H' = relu(A H W) on one graph, from `features [real nodes, C]`; the passages' part, `[Q,N,C]`."""
        convolved = nodes.of_passages(self.graph_convolutions[name](features, nodes.ids, graph))
        if name in self.edge_evidence:  # ours
            convolved = convolved + self.edge_evidence[name](table, nodes, graph.passage)
        return convolved

    def fuse(self, views: list[Tensor]) -> Tensor:
        """H^gate = α H^co + (1 - α) H^topic, or the one graph's view in an ablation."""
        return self.fusion(*views) if len(views) == 2 else views[0]

    def pair(self, mined: Mined, queries: EncodedQueries) -> Tensor:
        """Sentence pairing: the emissions that tag each query's partners in the other passage, `[Q,N,tags]`."""
        nodes = queries.nodes
        if queries.vectors is None:  # ours: mining's states stand in for reading the passage again with each query
            features = nodes.as_rows(self.to_nodes(self.dropout(mined.states)))
        else:
            features = self.to_nodes(self.dropout(queries.vectors))
        graphs = self.build_graphs(mined, queries)
        views = [self.convolve(name, graph, features, nodes, mined.table) for name, graph in graphs.items()]
        x = self.fuse(views) if views else nodes.of_passages(features)
        if mined.table is not None:  # ours
            x = torch.cat([x, mined.table.for_queries(nodes.queries, mined.emissions)], 2)
        return self.pairing(x, nodes.masks.passage)[1]

    def loss(self, batch: Batch, encoded: Encoded, queries: EncodedQueries | None, targets: Targets) -> Tensor:
        """L = L_AM + L_NTM + L_SP, summed over the batch. `queries` are the true arguments, if there are any."""
        mined = self.mine(batch, encoded)
        loss = -self.mining.crf(mined.emissions, targets.arguments, batch.crf_mask)
        loss = loss + self.config.topic_loss_weight * mined.topic_loss
        if queries is not None:
            loss = loss - self.pairing.crf(self.pair(mined, queries), targets.partners, queries.nodes.masks.passage)
        if mined.table is not None:  # ours
            loss = loss + mined.table.loss(batch, targets.links)
        if mined.emissions_alone is not None:  # ours
            loss = loss - self.mining.crf(mined.emissions_alone, targets.arguments, batch.crf_mask) / 2
        return loss
