"""Input on which the model's answer would be confident and meaningless."""

import re
from collections.abc import Sequence

from .data.batches import Example
from .data.documents import SIDES
from .data.words import Vocabulary

# Scripts that put no space between words count by the character.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\W\d_\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{3,}")
_FORMULA = re.compile(r"\\[A-Za-z]+")
_FEWEST_WORDS = 8
_LEAST_KNOWN = 0.25
"""Of a passage's words; about 0.8 of an English review's are in the shipped vocabulary."""
_SMALLEST_TELLING_VOCABULARY = 1000

_AUTHORS_VOICE = re.compile(r"(?i)\b(?:we|our|thanks?|thank you|the reviewers?|revis(?:ed|ion)|updated)\b")
_REVIEWERS_VOICE = re.compile(r"\bI\b(?!\.)|(?i:\b(?:authors?|(?:this|the) paper (?:\w+s|is))\b)|\?$")
_FEWEST_VOICED = 2
_LEAST_LEAD = 0.4
"""By which the review sounds more like the authors than the rebuttal does. It is about -0.85 when they are in order."""


def _is_foreign(sentences: Sequence[str], vocabulary: Vocabulary) -> bool:
    prose = (text for text in sentences if not text.startswith("|"))
    words = _WORD.findall(_FORMULA.sub(" ", " ".join(prose)).lower())
    return len(words) >= _FEWEST_WORDS and sum(word in vocabulary for word in words) < _LEAST_KNOWN * len(words)


def _voices(sentences: Sequence[str]) -> tuple[int, int]:
    """How many sentences speak as the authors would, and how many only as a reviewer would."""
    authors = [bool(_AUTHORS_VOICE.search(text)) for text in sentences]
    reviewer = [bool(_REVIEWERS_VOICE.search(text)) for text in sentences]
    both = list(zip(authors, reviewer, strict=True))
    return both.count((True, False)), both.count((False, True))


def _is_swapped(review: Sequence[str], rebuttal: Sequence[str]) -> bool:
    (review_as_authors, review_as_reviewer), (as_authors, as_reviewer) = _voices(review), _voices(rebuttal)
    lead = (review_as_authors - review_as_reviewer) / len(review) - (as_authors - as_reviewer) / max(len(rebuttal), 1)
    return (
        review_as_authors >= max(_FEWEST_VOICED, review_as_reviewer / 2)
        and as_reviewer >= max(as_authors, 1)
        and lead > _LEAST_LEAD
    )


def find_problem(example: Example, vocabulary: Vocabulary) -> str | None:
    """Why a model with this vocabulary cannot judge the document, as a message; or None if it can."""
    for side, sentences in zip(SIDES, example.texts, strict=True):
        if len(vocabulary) >= _SMALLEST_TELLING_VOCABULARY and _is_foreign(sentences, vocabulary):
            return (
                f"the {side} is not in the language that the model learnt, which for the shipped model is English: "
                "translate it first"
            )
    if _is_swapped(*example.texts):
        return "the review and the rebuttal seem to be swapped, as the review speaks for the authors: swap them"
    return None
