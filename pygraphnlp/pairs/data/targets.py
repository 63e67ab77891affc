"""A batch's gold arguments, as the tensors that the losses take."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..tags import to_tags
from .batches import Batch
from .documents import Span
from .queries import Queries


class Targets(NamedTuple):
    """What a model should say of a batch."""

    arguments: Tensor
    """`[passages, sentences]`, the tags of mining."""
    queries: Queries
    """The true arguments that are asked of the other passage."""
    partners: Tensor
    """`[queries, sentences]`, the tags of each one's partners there."""
    links: Tensor
    """`[documents, review, rebuttal]`, 1 where two sentences lie in a pair."""

    @classmethod
    def of(cls, batch: Batch, asking_sides: Sequence[int]) -> Self:
        """From a batch whose documents have gold arguments, with those of `asking_sides` as queries."""
        length, device = batch.mask.size(1), batch.mask.device
        spans: list[Sequence[Span]] = []
        queries, partners = [], []
        links = torch.zeros(len(batch.examples), length, length)
        for index, example in enumerate(batch.examples):
            gold = example.document.gold
            assert gold is not None
            spans += gold.spans
            for point, answer in gold.pairs:
                links[index, point[0] : point[1] + 1, answer[0] : answer[1] + 1] = 1
            for side in asking_sides if example.texts[1] else ():
                for span in gold.spans[side]:
                    queries.append((2 * index + side, *span))
                    partners.append([pair[1 - side] for pair in gold.pairs if pair[side] == span])
        arguments, partner_tags = (to_tags(rows, length).to(device) for rows in (spans, partners))
        return cls(arguments, Queries.of(queries, device), partner_tags, links.to(device))
