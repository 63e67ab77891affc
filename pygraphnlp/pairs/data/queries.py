"""Arguments as queries of the other passage, and the graph that each of them makes with it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from .batches import Batch


class Sides(NamedTuple):
    """Something about each query's own sentences `[Q,Z,...]`, and about the passage that it asks `[Q,N,...]`."""

    query: Tensor
    passage: Tensor


@dataclass
class Queries:
    """Spans in a batch's passages, each of which may be asked of the other passage."""

    passage: Tensor
    first: Tensor
    last: Tensor

    @classmethod
    def of(cls, spans: Sequence[tuple[int, int, int]], device: torch.device) -> Self:
        """From each span's passage, first sentence and last sentence."""
        return cls(*torch.tensor(spans, dtype=torch.long, device=device).view(-1, 3).unbind(1))

    def __len__(self) -> int:
        return len(self.passage)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(getattr(self, part.name)[index] for part in dataclasses.fields(self)))

    def tolist(self) -> list[tuple[int, int, int]]:
        """What `of` takes."""
        return list(zip(self.passage.tolist(), self.first.tolist(), self.last.tolist(), strict=True))

    def sentences(self) -> tuple[Tensor, Tensor]:
        """The indices of each span's sentences, `[queries, longest span]`, and their mask."""
        steps = torch.arange(int((self.last - self.first).max()) + 1, device=self.first.device)
        indices = self.first[:, None] + steps
        return indices.minimum(self.last[:, None]), indices <= self.last[:, None]


class GraphNodes:
    """The nodes of each query's graph: its own sentences, and those of the other passage.

    Attributes:
        queries: The Q queries, of at most Z sentences.
        sentences: `[Q,Z]`, the index of each query's sentences in its own passage.
        masks: Which nodes are real.
        ids: Each node's row, when the real nodes of all graphs are rows of one matrix.
        share_word: `[Q,Z,N]`, whether two nodes have a content word in common.
    """

    def __init__(self, batch: Batch, queries: Queries) -> None:
        self.queries = queries
        self.sentences, query_mask = queries.sentences()
        self.masks = Sides(query_mask, batch.mask[queries.passage ^ 1])
        self.share_word = self._of_queries(batch.share_word)
        real = torch.cat([mask.flatten() for mask in self.masks])
        query_ids, passage_ids = (real.cumsum(0) - 1).split([mask.numel() for mask in self.masks])
        self.ids = Sides(query_ids.view_as(query_mask), passage_ids.view_as(self.masks.passage))
        places = torch.arange(batch.mask.numel(), device=real.device).view_as(batch.mask)
        self._places = torch.cat([side.flatten() for side in self.gather(places)])[real]

    def gather(self, values: Tensor) -> Sides:
        """The nodes' part of `values [passages, sentences, ...]`."""
        return Sides(self._of_queries(values), values.index_select(0, self.queries.passage ^ 1))

    def as_rows(self, values: Tensor) -> Tensor:
        """From `[passages, sentences, C]` to `[real nodes, C]`."""
        return values.flatten(0, 1).index_select(0, self._places)

    def of_passages(self, rows: Tensor) -> Tensor:
        """From `[real nodes, C]` to the passages' nodes, `[Q,N,C]`."""
        return rows.index_select(0, self.ids.passage.flatten()).unflatten(0, self.ids.passage.shape)

    def _of_queries(self, values: Tensor) -> Tensor:
        index = self.queries.passage[:, None] * values.size(1) + self.sentences
        return values.flatten(0, 1).index_select(0, index.flatten()).unflatten(0, index.shape)
