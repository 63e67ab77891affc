"""A review with its rebuttal, and the arguments in them."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ...tasks.sentences import Sentence, check_sentences, read_sentences

SIDES = ("review", "rebuttal")
MOST_CHARACTERS = 500_000
_BETWEEN_PARTS = "\n\n"

Span = tuple[int, int]
"""The first and last sentence of an argument, from 0."""
Pair = tuple[Span, Span]


@dataclass(frozen=True)
class Passage:
    """One side of a document.

    Attributes:
        text: As the user gave it.
        sentences: With their offsets in `text`.
        plain: What `pieces` gives, where that differs from the text.
        markdown: The same with its emphasis, for display.
    """

    text: str
    sentences: Sequence[Sentence]
    plain: Sequence[str] | None = field(default=None, repr=False)
    markdown: Sequence[str] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.sentences)

    @classmethod
    def from_text(cls, text: str, offsets: Sequence[Sequence[int]] | None = None) -> Self:
        """Splits plain text, Markdown or LaTeX.

        Args:
            text: The passage.
            offsets: Each sentence's `[start, end]`, if an earlier prediction has fixed them.

        Returns:
            The passage with its sentences.
        """
        reading = read_sentences(text)
        given = reading.sentences if offsets is None else [Sentence(text[a:b], a, b) for a, b in offsets]
        return cls(text, given, reading.plain, reading.markdown) if given == reading.sentences else cls(text, given)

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

    @classmethod
    def joined(cls, parts: Sequence["Passage"]) -> Self:
        """The parts, with blank lines between. Each keeps its sentences, as one may be wrapped and the next not."""
        sentences: list[Sentence] = []
        plain: list[str] = []
        markdown: list[str] = []
        shift = 0
        for part in parts:
            sentences += [Sentence(text, start + shift, end + shift) for text, start, end in part.sentences]
            for pieces, own in ((plain, part.pieces()), (markdown, part.markdown or part.pieces())):
                if own:
                    pieces += [_BETWEEN_PARTS + own[0].lstrip() if pieces else own[0], *own[1:]]
            shift += len(part.text) + len(_BETWEEN_PARTS)
        return cls(_BETWEEN_PARTS.join(part.text for part in parts), sentences, plain, markdown)

    def excerpt(self, first: int, last: int) -> Self:
        """Sentences `first` to `last`, inclusive, as a passage of their own."""
        shift, end = self.offsets((first, last))
        rows = slice(first, last + 1)
        sentences = [Sentence(own.text, own.start - shift, own.end - shift) for own in self.sentences[rows]]
        plain, markdown = (own and own[rows] for own in (self.plain, self.markdown))
        return type(self)(self.text[shift:end], sentences, plain, markdown)

    def pieces(self) -> list[str]:
        """Each sentence as it was meant, with the white space before it: unwrapped, and with no LaTeX or emphasis."""
        if self.plain is not None:
            return list(self.plain)
        ends = [sentence.end for sentence in self.sentences]
        return [self.text[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def shown(self, span: Span) -> str:
        """A span's sentences for people to read: Markdown, unwrapped and with no LaTeX commands."""
        return "".join((self.markdown or self.pieces())[span[0] : span[1] + 1]).strip()

    def offsets(self, span: Span) -> tuple[int, int]:
        """Where a span of sentences starts and ends in `text`."""
        return self.sentences[span[0]].start, self.sentences[span[1]].end


@dataclass(frozen=True)
class Arguments:
    """The points and answers of a document, and their pairs."""

    spans: tuple[Sequence[Span], Sequence[Span]]
    """The review's, then the rebuttal's."""
    pairs: Sequence[Pair]

    @property
    def unanswered(self) -> list[Span]:
        """The points that are in no pair."""
        answered = {point for point, _ in self.pairs}
        return [span for span in self.spans[0] if span not in answered]


@dataclass(frozen=True)
class Document:
    """One review, and all that the authors said to it.

    Attributes:
        passages: The review, then the rebuttal.
        id: The input's, if it has one.
        gold: The true arguments, if they are known.
        general: The first of the rebuttal's sentences that belongs to a response to all reviewers, which comes last.
        reviewer: The name under which the review was signed.
        submission: The paper's number and title.
    """

    passages: tuple[Passage, Passage]
    id: Any = None
    gold: Arguments | None = None
    general: int | None = None
    reviewer: str | None = None
    submission: str | None = None

    def __post_init__(self) -> None:
        if not self.passages[0]:
            raise ValueError("the review is empty")
        for side, passage in zip(SIDES, self.passages, strict=True):
            check_length(side, passage.text)
            check_sentences(f"the {side}", passage.sentences)

    @property
    def name(self) -> str | None:
        """The reviewer's name, or else the id."""
        return self.reviewer or (None if self.id is None else str(self.id))

    def is_general(self, span: Span) -> bool:
        """Tells where an answer comes from.

        Args:
            span: Of the rebuttal's sentences.

        Returns:
            Whether it lies in the general response.
        """
        return self.general is not None and span[0] >= self.general

    @classmethod
    def from_texts(
        cls,
        review: str,
        rebuttal: str | Sequence[str],
        id: Any = None,
        general: str | Sequence[str] = (),
        *,
        reviewer: str | None = None,
        submission: str | None = None,
    ) -> Self:
        """Splits a review and its rebuttal into sentences.

        Args:
            review: Plain text, Markdown or LaTeX.
            rebuttal: One text, or its parts. They are joined by blank lines, and offsets count in the joined text.
            id: Anything that names the document.
            general: The response to all reviewers, or its parts. It is joined on after the rebuttal.
            reviewer: The name under which the review was signed.
            submission: The paper's number and title.

        Returns:
            The document.

        Raises:
            ValueError: The review is empty, or a side is not text or is over a limit.
        """
        if not isinstance(review, str):
            raise ValueError(f"the review must be text, got {type(review).__name__}")
        own = _parts("rebuttal", rebuttal)
        shared = [part for part in _parts("general response", general) if part.strip()]
        check_length("review", review)
        check_length("rebuttal", _BETWEEN_PARTS.join(own + shared))
        answers = Passage.joined([Passage.from_text(part) for part in own + shared])
        own_end = len(_BETWEEN_PARTS.join(own))
        first_shared = bisect_left(answers.sentences, own_end, key=lambda sentence: sentence.start)
        general_at = first_shared if first_shared < len(answers) else None
        return cls((Passage.from_text(review), answers), id, None, general_at, reviewer, submission)


def _parts(name: str, text: str | Sequence[str]) -> list[str]:
    parts = [text] if isinstance(text, str) else text
    if not isinstance(parts, list | tuple) or not all(isinstance(part, str) for part in parts):
        raise ValueError(f"the {name} must be text, or a list of texts")
    return list(parts)


def check_length(side: str, text: str) -> None:
    """Raises a ValueError that names `side` if `text` is over the limit."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"the {side} has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}")
