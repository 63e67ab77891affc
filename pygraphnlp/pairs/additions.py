"""What we add to the paper's network. Each has a setting, which the paper preset turns off."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, normalize, pad, relu

from .config import Config
from .cues import LAYOUT_CUES, OVERLAP_CUES
from .data.batches import OPENING_TOKENS, Batch, from_both_sides, interleave
from .data.queries import GraphNodes, Queries
from .similarity import COHERENCE_CUES, similarity_count
from .structure_cues import CORRESPONDENCE_CUES, OUTLINE_CUES
from .tags import LABELS

_TABLE_CHANNELS = 16
_CELL_SIZE = _TABLE_CHANNELS + 1
QUERY_EVIDENCE_SIZE = 2 * _CELL_SIZE + len(LABELS)
_FIRST_LINK_LOGIT = -2.5
"""About one cell in thirteen lies in a pair."""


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
            cues = LAYOUT_CUES + config.structure_cues * (OUTLINE_CUES + COHERENCE_CUES)
            self.layout = nn.Linear(cues, config.hidden, bias=False)
        self.dropout = nn.Dropout(config.dropout)
        # Hiding whole tokens, views and sentences keeps a small corpus from being learnt by heart.
        self.sentence_dropout, self.noise = config.sentence_dropout, config.input_noise
        self.view_dropout = nn.Dropout1d(config.view_dropout)

    def forward(self, batch: Batch, vectors: Tensor, cues: Tensor) -> Tensor:
        """From `vectors [all sentences, views, C]` and their `cues` to `[passages, sentences, hidden]`."""
        x = self.project(self.view_dropout(vectors).flatten(1))
        if self.training:
            # What Gaussian noise on the vectors would add to each output, from far fewer random numbers.
            x = x + torch.randn_like(x) * (self.noise * self.project.weight.norm(dim=1))
            x = x * (torch.rand_like(x[:, :1]) >= self.sentence_dropout)
        if self.has_cues:
            x = self.dropout(x + self.edges(self.view_dropout(self.tokens(batch.edge_tokens)).flatten(1)))
            return batch.padded(x + 2 * self.layout(cues))
        return batch.padded(self.dropout(x))


class Table(NamedTuple):
    """What `CrossEvidence` makes of every review sentence with every rebuttal sentence."""

    link_logits: Tensor
    """`[documents, review, rebuttal]`, that a cell lies in a pair."""
    cells: Tensor
    """`[passages, own sentences, the other's, C]`."""
    sums: Tensor
    """`cells`, summed up to each own sentence, so that any span's mean is one subtraction."""

    def for_queries(self, queries: Queries, emissions: Tensor) -> Tensor:
        """`[Q,N,QUERY_EVIDENCE_SIZE]`: the mean over the query, its first sentence's row, and the tags from mining."""
        start = queries.passage * self.sums.size(1)
        rows = torch.cat([start + queries.first, start + queries.first + 1, start + queries.last + 1])
        before, after_first, after = self.sums.flatten(0, 1).index_select(0, rows).chunk(3)
        mean = (after - before) / (queries.last - queries.first + 1)[:, None, None]
        return torch.cat([mean, after_first - before, emissions.softmax(2).index_select(0, queries.passage ^ 1)], 2)

    def loss(self, batch: Batch, links: Tensor) -> Tensor:
        """Against the true `links`. A document weighs as its sentences do, and not as its cells."""
        cells = batch.cells.float()
        weights = cells * cells.sum((1, 2), keepdim=True).clamp(min=1).rsqrt() * 2
        return binary_cross_entropy_with_logits(self.link_logits.float(), links, weights, reduction="sum")


class CrossEvidence(nn.Module):
    """Reads the table of review × rebuttal sentences, to show mining where the subject changes."""

    SIZE = 2 * _TABLE_CHANNELS + 4

    def __init__(self, config: Config) -> None:
        super().__init__()
        cues = OVERLAP_CUES + config.structure_cues * CORRESPONDENCE_CUES + similarity_count(config)
        self.read_cues = nn.Conv2d(cues, _TABLE_CHANNELS, 3, padding=1)
        self.read_states = nn.Linear(config.hidden, 2 * _TABLE_CHANNELS)
        self.mix = nn.Conv2d(_TABLE_CHANNELS, _TABLE_CHANNELS, 3, padding=1)
        self.link = nn.Linear(_TABLE_CHANNELS, 1)
        nn.init.constant_(self.link.bias, _FIRST_LINK_LOGIT)

    def forward(self, batch: Batch, states: Tensor, cues: Tensor) -> tuple[Tensor, Table]:
        """Each sentence's evidence `[passages, sentences, SIZE]` and the table, from its `cues` and the `states`."""
        real = batch.cells[..., None]

        def convolve(layer: nn.Conv2d, table: Tensor) -> Tensor:
            return layer(table.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

        as_row, as_column = self.read_states(states).chunk(2, dim=2)
        table = relu(convolve(self.read_cues, cues) + as_row[0::2, :, None] + as_column[1::2, None]) * real
        table = relu(table + convolve(self.mix, table)) * real
        logits = self.link(table)[..., 0]
        links = logits.sigmoid() * real[..., 0]
        evidence = interleave(self._summarise(table, links), self._summarise(table.transpose(1, 2), links.mT))
        cells = from_both_sides(torch.cat([table, logits[..., None].sigmoid()], 3).float())
        return evidence, Table(logits, cells, pad(cells, (0, 0, 0, 0, 1, 0)).cumsum(1))

    @staticmethod
    def _summarise(table: Tensor, links: Tensor) -> Tensor:
        total = links.sum(2, keepdim=True)
        attended = ((links / (total + 0.1))[..., None] * table).sum(2)
        profile = normalize(links.square(), dim=2, eps=1e-4)
        like_next = (profile[:, :-1] * profile[:, 1:]).sum(2, keepdim=True)
        neighbours = pad(like_next, (0, 0, 1, 0)), pad(like_next, (0, 0, 0, 1))
        return torch.cat([table.max(2).values, attended, links.amax(2, True), total.log1p(), *neighbours], 2)


class EdgeEvidence(nn.Module):
    """The table's cells as features of a graph's edges.

    Min-max weights say which of a query's edges is best, and not whether any is good: they look the same for
    another paper's rebuttal.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.read = nn.Linear(_CELL_SIZE + 1, channels)

    def forward(self, table: Table, nodes: GraphNodes, adjacency: Tensor) -> Tensor:
        """From the weights `[Q,N,Z]` of the edges into the passages' sentences, to what each receives, `[Q,N,C]`."""
        count, length, _ = adjacency.shape
        query, target, source = adjacency.nonzero(as_tuple=True)
        cell = (nodes.queries.passage[query] * length + nodes.sentences[query, source]) * length + target
        messages = pad(table.cells.flatten(0, 2).index_select(0, cell), (0, 1), value=1)
        messages = messages * adjacency[query, target, source, None]
        totals = messages.new_zeros(count * length, _CELL_SIZE + 1).index_add(0, query * length + target, messages)
        degree = totals[:, -1:]
        return self.read(torch.cat([totals[:, :-1] / (degree + 0.1), degree.log1p()], 1)).unflatten(0, (count, length))
