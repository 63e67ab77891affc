"""What the encoder's vectors say of two sentences: across the sides, and next to each other."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from .config import Config
from .data.batches import Batch
from .data.documents import Pair, Span
from .encoding import FIRST_LAYER, LAST_LAYER

COHERENCE_CUES = 8


def similarity_count(config: Config) -> int:
    """The width of what `across_sides` gives."""
    return 8 if config.structure_cues else 4


def _cosines(unit: Tensor) -> Tensor:
    """Between reviews and rebuttals, doubled to about the other cues' spread."""
    return 2 * (unit[0::2] @ unit[1::2].mT).float()


def _below_best(cosines: Tensor, cells: Tensor) -> list[Tensor]:
    """How far each cell falls short of its column's best, and of its row's."""
    real = cosines.masked_fill(~cells, -2)
    return [real - real.amax(side, keepdim=True) for side in (1, 2)]


def _unit(batch: Batch, vectors: Tensor, view: int) -> Tensor:
    return batch.padded(normalize(vectors[:, view].detach()))


def across_sides(batch: Batch, vectors: Tensor, config: Config) -> Tensor:
    """From `vectors [all sentences, views, C]` to `[documents, review, rebuttal, similarity_count]`."""
    meanings = _unit(batch, vectors, LAST_LAYER)
    sentences = _cosines(meanings)
    columns = [_cosines(_unit(batch, vectors, FIRST_LAYER)), sentences, *_below_best(sentences, batch.cells)]
    if config.structure_cues:
        numbers = batch.padded(batch.paragraphs[:, None])
        paragraphs = _cosines(normalize((numbers == numbers.mT).float() @ meanings, dim=2))
        passages = _cosines(normalize(meanings.sum(1, keepdim=True), dim=2))
        columns += [paragraphs, *_below_best(paragraphs, batch.cells), passages.expand_as(sentences)]
    return torch.stack(columns, 3)


def between_arguments(meanings: Sequence[Tensor], points: Sequence[Span], answers: Sequence[Span]) -> dict[Pair, float]:
    """The cosine of each point with each answer, from each side's `meanings [sentences, C]`.

    An answer takes in the sentence before it, which may quote its point, unless that lies in another answer.
    """
    if not (points and answers):
        return {}
    ends = {last for _, last in answers}
    led_in = [(first if first - 1 in ends else max(first - 1, 0), last) for first, last in answers]
    own, other = (
        normalize(torch.stack([normalize(side[first : last + 1].float()).sum(0) for first, last in spans]))
        for side, spans in zip(meanings, (points, led_in), strict=True)
    )
    return dict(zip(itertools.product(points, answers), (own @ other.T).flatten().tolist(), strict=True))


def coherence(batch: Batch, vectors: Tensor) -> Tensor:
    """`[all sentences, COHERENCE_CUES]`: how alike the text is on both sides of a sentence's start, and of its end."""
    columns = []
    for view in (FIRST_LAYER, LAST_LAYER):
        unit = _unit(batch, vectors, view)
        around = pad(unit, (0, 0, 2, 2))
        two = normalize(around[:, :-1] + around[:, 1:], dim=2)
        for at_gaps in ((around[:, 1:-2] * around[:, 2:-1]).sum(2), (two[:, :-2] * two[:, 2:]).sum(2)):
            columns += [at_gaps[:, :-1], at_gaps[:, 1:]]
    return 2 * torch.stack(columns, 2)[batch.mask]
