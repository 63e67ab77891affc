"""What sections and labels say about each sentence, and about each pair of sentences across the sides."""

import math
import re
from collections.abc import Collection, Hashable, Iterable, Sequence

import torch
from torch import Tensor

from .. import ops
from ..rouge import PAD_ID
from .cues import paragraphs
from .data.normalise import Clean
from .data.outline import SECTIONS, Entry
from .data.phrases import is_pointer, is_stock
from .data.words import Vocabulary, content_words

OUTLINE_CUES = 17 + len(SECTIONS)
CORRESPONDENCE_CUES = 8

_PART_OF_PAPER = re.compile(
    r"(?i)\b(fig|tab|eq|sec|th|lem|alg|app|def|prop|page|line)[a-z]{0,9}\.? ?\(?(\d+(?:\.\d+)?)"
)
_STEM = 6
"""Rare words count as equal if they begin with the same letters, up to this many."""


def outline_cues(
    passages: Sequence[Sequence[Clean]], outlines: Sequence[Sequence[Entry]], general: int | None
) -> Tensor:
    """`[all sentences, OUTLINE_CUES]`. `general` is the first sentence of the general response."""
    rows = []
    for side, (passage, entries) in enumerate(zip(passages, outlines, strict=True)):
        numbers = paragraphs(passage)
        sizes, ends = numbers.bincount()[numbers].tolist(), numbers.bincount().cumsum(0)[numbers].tolist()
        on_one_line = not any(sentence.breaks for sentence in passage[1:])
        listed = False
        for index, (sentence, entry) in enumerate(zip(passage, entries, strict=True)):
            mark = entry.mark
            listed = bool(mark.labels or mark.bullet or (listed and not sentence.breaks))
            rows.append(
                [
                    *(bool(mark.labels), mark.bullet, listed, entry.opens_name, bool(entry.names), bool(entry.numbers)),
                    *(mark.speaker == "authors", mark.speaker == "reviewer", mark.heading is not None),
                    *(math.log(sizes[index]) / 2, math.log(ends[index] - index) / 2, on_one_line),
                    *(is_stock(entry.words), side == 1 and is_pointer(entry.words), not entry.words),
                    *(side == 1 and general is not None and index >= general, bool(_PART_OF_PAPER.search(entry.words))),
                    *(entry.section == section for section in SECTIONS),
                ]
            )
    return torch.tensor(rows, dtype=torch.float32)


def _shared(sides: Iterable[Sequence[Collection[Hashable]]]) -> Tensor:
    """`[review, rebuttal]`: how many distinct items two sentences have in common."""
    ids: dict[Hashable, int] = {}
    tensors = []
    for side in sides:
        width = max(map(len, side)) + 1
        rows = [
            [ids.setdefault(item, PAD_ID + 1 + len(ids)) for item in row] + [PAD_ID] * (width - len(row))
            for row in side
        ]
        tensors.append(torch.tensor([rows]))
    return ops.shared_token_count(tensors[0], tensors[1], PAD_ID)[0].float()


def correspondence_cues(
    passages: Sequence[Sequence[Clean]],
    outlines: Sequence[Sequence[Entry]],
    tokens: Sequence[Sequence[Sequence[str]]],
    vocabulary: Vocabulary,
) -> Tensor:
    """`[review, rebuttal, CORRESPONDENCE_CUES]`: equal labels, and rare words or parts of the paper in common."""
    if not passages[1]:
        return torch.zeros(len(passages[0]), 0, CORRESPONDENCE_CUES)
    same_name = _shared([entry.names for entry in entries] for entries in outlines) > 0
    same_number = _shared([entry.numbers for entry in entries] for entries in outlines) > 0
    parts = _shared([_PART_OF_PAPER.findall(entry.words.lower()) for entry in entries] for entries in outlines)
    rare = [
        [{word[:_STEM] for word in content_words(row) if word not in vocabulary} for row in side] for side in tokens
    ]
    # Two texts about one paper share its jargon.
    jargon = [set[str]().union(*side) for side in rare]
    same_paper = len(jargon[0] & jargon[1]) / math.sqrt((len(jargon[0]) + 1) * (len(jargon[1]) + 1))
    # An answer with no words of its own can only go by its label.
    numbers = paragraphs(passages[1])
    wordy = torch.tensor([not is_stock(entry.words) for entry in outlines[1]]).float()
    terse = numbers.bincount(wordy)[numbers] == 0
    columns = [
        *(same_name, same_name.any(0) & ~same_name, same_number, same_number & terse, terse),
        *(parts > 0, _shared(rare).log1p(), torch.tensor(4 * same_paper)),
    ]
    return torch.stack([column.float().expand(same_name.shape) for column in columns], 2)
