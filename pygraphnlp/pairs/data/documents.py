"""A review with its rebuttal, and the arguments in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from ...tasks.sentences import Sentence, check_sentences, split_sentences

SIDES = ("review", "rebuttal")
MOST_CHARACTERS = 500_000

Span = tuple[int, int]
"""The first and last sentence of an argument, from 0."""
Pair = tuple[Span, Span]


@dataclass(frozen=True)
class Passage:
    text: str
    sentences: Sequence[Sentence]

    def __len__(self) -> int:
        return len(self.sentences)

    @classmethod
    def from_sentences(cls, pieces: Sequence[str]) -> Self:
        """From sentences that are split already, each with the white space before it."""
        parts: list[str] = []
        sentences, end = [], 0
        for piece in pieces:
            parts.append(piece if not parts or piece[:1].isspace() else f" {piece}")
            start = end + len(parts[-1]) - len(piece.lstrip())
            sentences.append(Sentence(piece.strip(), start, start + len(piece.strip())))
            end += len(parts[-1])
        return cls("".join(parts), sentences)

    def pieces(self) -> list[str]:
        """Each sentence with the white space before it."""
        ends = [sentence.end for sentence in self.sentences]
        return [self.text[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def offsets(self, span: Span) -> tuple[int, int]:
        return self.sentences[span[0]].start, self.sentences[span[1]].end


@dataclass(frozen=True)
class Arguments:
    spans: tuple[Sequence[Span], Sequence[Span]]
    """The review's, then the rebuttal's."""
    pairs: Sequence[Pair]

    @property
    def unanswered(self) -> list[Span]:
        answered = {point for point, _ in self.pairs}
        return [span for span in self.spans[0] if span not in answered]


@dataclass(frozen=True)
class Document:
    passages: tuple[Passage, Passage]
    id: Any = None
    gold: Arguments | None = None

    def __post_init__(self) -> None:
        if not self.passages[0]:
            raise ValueError("the review is empty")
        for side, passage in zip(SIDES, self.passages, strict=True):
            _check_length(side, passage.text)
            check_sentences(f"the {side}", passage.sentences)

    @classmethod
    def from_texts(cls, review: str, rebuttal: str | Sequence[str], id: Any = None) -> Self:
        """The parts of a rebuttal are joined by blank lines, and offsets count in the joined text."""
        if not isinstance(review, str):
            raise ValueError(f"the review must be text, got {type(review).__name__}")
        parts = [rebuttal] if isinstance(rebuttal, str) else rebuttal
        if not isinstance(parts, list | tuple) or not all(isinstance(part, str) for part in parts):
            raise ValueError("the rebuttal must be text, or a list of texts")
        passages = []
        for side, text in zip(SIDES, (review, "\n\n".join(parts)), strict=True):
            _check_length(side, text)
            passages.append(Passage(text, split_sentences(text)))
        return cls((passages[0], passages[1]), id)


def _check_length(side: str, text: str) -> None:
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"the {side} has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}")
