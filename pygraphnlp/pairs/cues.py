"""What layout and quotation say about each sentence, and about each pair of sentences across the sides."""

import math
import re
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .. import ops
from ..rouge import PAD_ID
from .data.normalise import Clean

_NUMBER = re.compile(r"(?i)[\W_]{0,6}(?:[a-z]|re|point|question|comment|answer|response)?[\W_]{0,3}(\d{1,2})(?!\d)")
_OPENINGS = tuple(
    re.compile(pattern)
    for pattern in (
        r"[-*•+–—·]",
        r"[>#=]",
        r"""[\W\d]{0,6}["'`]""",
        r"\(?(?:[a-z]|[ivx]{2,4})[.)]",
        r"\W{0,4}(?:Q|C|R|Question|Comment|Reviewer)\W?\d*\W?[:.)\]]",
        r"(?i)\W{0,4}(?:a|ans|answer|response|reply|re)\W?\d*\W?[:.)\]]",
        r"\[\d+\]",
        r"[a-z]",
        r"[\W_]*$",
    )
)
_ENDINGS = (":", "?", ".", '"')

LAYOUT_CUES = 21 + len(_OPENINGS) + len(_ENDINGS)
OVERLAP_CUES = 14
BIGRAM_PRECISION = 2
"""The overlap cue that is the share of a rebuttal sentence's bigrams that the review's sentence has."""


def paragraphs(passage: Sequence[Clean]) -> Tensor:
    """The number of each sentence's paragraph."""
    return torch.tensor([sentence.breaks > 0 for sentence in passage], dtype=torch.long).cumsum(0)


def _list_numbers(passage: Sequence[Clean]) -> list[int]:
    """The number that opens each sentence, or 0."""
    return [int(match[1]) if (match := _NUMBER.match(sentence.text)) else 0 for sentence in passage]


def layout_cues(passage: Sequence[Clean], side: int) -> Tensor:
    """`[sentences, LAYOUT_CUES]`."""
    numbers = _list_numbers(passage)
    count = max(len(passage), 1)
    shares = [sum(sentence.breaks > least for sentence in passage) / count for least in (0, 1)]
    rows, last_number, quoting, since_break = [], 0, False, 0
    for index, (sentence, number) in enumerate(zip(passage, numbers, strict=True)):
        text = sentence.text
        breaks_after = passage[index + 1].breaks if index + 1 < len(passage) else 2
        quoting, since_break = (False, 0) if sentence.breaks else (quoting, since_break + 1)
        quotes = text.count('"') % 2 == 1
        rows.append(
            [
                *(side, index == 0, index + 1 == len(passage), index / count, math.log(min(count, 100)) / 4),
                *(sentence.breaks > 0, sentence.breaks > 1, sentence.breaks > 2, *shares),
                *(breaks_after > 0, breaks_after > 1, sentence.indented, sentence.inner_break),
                *(number > 0, number == last_number + 1, quoting, quotes, math.log1p(since_break) / 2),
                *(math.log1p(len(text)) / 2 - 2, len(text) < 25),
                *(bool(pattern.match(text)) for pattern in _OPENINGS),
                *map(text.endswith, _ENDINGS),
            ]
        )
        last_number, quoting = number or last_number, quoting != quotes
    return torch.tensor(rows, dtype=torch.float32).view(len(passage), LAYOUT_CUES)


def _latest(happens: Tensor) -> Tensor:
    """For each position, the last one up to it at which `happens` holds, or 0."""
    return (torch.arange(len(happens)) * happens).cummax(0).values


def _weighted_cosine(review: Tensor, rebuttal: Tensor, groups: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Cosines between sentences, and between paragraphs, of words weighted by their rarity here."""
    words = int(max(review.max(), rebuttal.max())) + 1
    bags = [torch.zeros(len(ids), words).scatter_(1, ids, 1.0) for ids in (review, rebuttal)]
    rarity = ((len(review) + len(rebuttal) + 1) / (bags[0].sum(0) + bags[1].sum(0) + 0.5)).log()
    rarity[PAD_ID] = 0
    merged = [
        torch.zeros(int(group[-1]) + 1, words).index_add_(0, group, bag).sqrt_()
        for bag, group in zip(bags, groups, strict=True)
    ]
    sentence, paragraph = (normalize(a * rarity) @ normalize(b * rarity).T for a, b in (bags, merged))
    return sentence, paragraph[groups[0]][:, groups[1]]


def overlap_cues(
    passages: Sequence[Sequence[Clean]], words: Sequence[Tensor], content: Sequence[Tensor], shared: Tensor
) -> Tensor:
    """`[review, rebuttal, OVERLAP_CUES]`, from the ids of each side's words and of its content words."""
    if not shared.numel():
        return torch.zeros(*shared.shape, OVERLAP_CUES)
    unigrams, bigrams = (ops.pairwise_rouge_n(words[0][None], words[1][None], PAD_ID, n)[0] for n in (1, 2))
    sentence, paragraph = _weighted_cosine(content[0], content[1], [paragraphs(side) for side in passages])

    # An answer belongs to whatever the rebuttal last quoted, and to the point with its own number.
    quoted = torch.maximum(bigrams[..., 2], bigrams[..., 0] * (shared > 2))
    last_quoted = quoted[:, _latest(quoted.amax(0) > 0.5)]
    own = [torch.tensor(_list_numbers(side)) for side in passages]
    current = [numbers[_latest(numbers > 0)] for numbers in own]
    same_number = [(a[:, None] == b) & (b > 0) for a, b in (own, current)]
    places = [(torch.arange(count) + 0.5) / count for count in shared.shape]
    offset = places[0][:, None] - places[1]
    columns = [
        *(*unigrams.unbind(2)[:2], *bigrams.unbind(2)[:2], shared.log1p() / 2, last_quoted, *same_number),
        *(2 * sentence, 2 * paragraph, offset, offset.abs()),
        *(2 * (paragraph - paragraph.amax(side, keepdim=True)) for side in (0, 1)),
    ]
    return torch.stack(columns, 2)
