"""Spans as the CRFs' tags, and back."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ..nn import CRF
from ..nn.tag_schemes import forbidden_transitions
from .data.documents import Span

LABELS = "OBIES"
OUTSIDE, BEGIN, INSIDE, END, SINGLE = range(len(LABELS))
_TINY = 1e-12


def make_crf() -> CRF:
    return CRF(len(LABELS), batch_first=True, forbidden=forbidden_transitions(LABELS, "BIOES"))


def to_tags(rows: Iterable[Iterable[Span]], length: int) -> Tensor:
    tags = []
    for spans in rows:
        row = [OUTSIDE] * length
        for first, last in spans:
            row[first : last + 1] = [SINGLE] if first == last else [BEGIN, *[INSIDE] * (last - first - 1), END]
        tags.append(row)
    return torch.tensor(tags, dtype=torch.long).view(-1, length)


def to_spans(tags: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The row, first sentence and last sentence of each span in `tags [rows, sentences]`."""
    rows, first = ((tags == BEGIN) | (tags == SINGLE)).nonzero(as_tuple=True)
    return rows, first, ((tags == END) | (tags == SINGLE)).nonzero()[:, 1]


def span_probabilities(marginals: Tensor, rows: Tensor, first: Tensor, last: Tensor) -> Tensor:
    """The probability of exactly each span, from `marginals [rows, sentences, tags]`; the indices broadcast.

    An open span either goes on or ends, in the ratio of those two tags' marginals. That is exact if B and I
    have the same transitions out, and close otherwise.
    """
    marginals = marginals.float().clamp(min=_TINY)
    is_open = marginals[..., INSIDE] + marginals[..., END]
    goes_on = (marginals[..., INSIDE] / is_open).log()
    so_far = goes_on.cumsum(1)
    opens = marginals[..., BEGIN].log() - so_far
    closes = (marginals[..., END] / is_open).log() + so_far - goes_on
    several = (opens[rows, first] + closes[rows, last]).exp().where(last > first, 0)
    return several.where(first != last, marginals[rows, first, SINGLE]).clamp(max=1)
