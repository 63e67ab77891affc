"""A labelled document that can be edited, written out as text, and read again as a user's text would be."""

import bisect
import html
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import ftfy

from .documents import Arguments, Document, Passage, Span


class Row(NamedTuple):
    """A sentence."""

    space: str
    """The white space before it."""
    text: str
    argument: Hashable | None = None
    """Any name for the argument that it lies in."""


def _rows(passage: Passage, spans: Sequence[Span], name: Hashable) -> list[Row]:
    arguments = {index: (name, span) for span in spans for index in range(span[0], span[1] + 1)}
    return [
        Row(piece[: len(piece) - len(piece.lstrip())], piece.strip(), arguments.get(index))
        for index, piece in enumerate(passage.pieces())
    ]


def _spans(arguments: Sequence[Hashable | None]) -> dict[Hashable, Span]:
    spans: dict[Hashable, Span] = {}
    for argument, group in itertools.groupby(range(len(arguments)), arguments.__getitem__):
        if argument is not None:
            indices = list(group)
            spans.setdefault(argument, (indices[0], indices[-1]))
    return spans


def _visible(text: str) -> int:
    return sum(map(len, text.split()))


def _arguments_of_sentences(passage: Passage, rows: Sequence[Row]) -> list[Hashable | None]:
    """The argument that holds most of each sentence. Layout changes only white space, so the rest is counted."""
    ends = list(itertools.accumulate(_visible(row.text) for row in rows))
    arguments, position, offset = [], 0, 0
    for sentence in passage.sentences:
        start = position + _visible(passage.text[offset : sentence.start])
        position, offset = start + _visible(passage.text[sentence.start : sentence.end]), sentence.end
        shares = Counter[Hashable | None]()
        for index in range(bisect.bisect_right(ends, start), min(bisect.bisect_left(ends, position) + 1, len(rows))):
            shares[rows[index].argument] += min(ends[index], position) - max(ends[index - 1] if index else 0, start)
        arguments.append(max(shares, key=shares.__getitem__, default=None))
    return arguments


@dataclass
class Draft:
    """Each side's rows, and the pairs of their arguments' names. A pair that has lost an argument is ignored."""

    review: list[Row]
    rebuttal: list[Row]
    pairs: list[tuple[Hashable, Hashable]]
    general: list[Row]
    """The general response, which follows the rebuttal."""

    @classmethod
    def of(cls, document: Document, name: Hashable = None) -> Self:
        """From a document with gold arguments. `name` keeps its arguments apart from another draft's."""
        assert document.gold is not None
        review, rebuttal = (_rows(*side, name) for side in zip(document.passages, document.gold.spans, strict=True))
        own = len(rebuttal) if document.general is None else document.general
        pairs = [((name, point), (name, answer)) for point, answer in document.gold.pairs]
        return cls(review, rebuttal[:own], list(pairs), rebuttal[own:])

    def as_typed(self) -> Self:
        """Without the corpus's mojibake and HTML entities."""

        def repair(rows: list[Row]) -> list[Row]:
            texts = (row.text if row.text.isascii() else ftfy.fix_encoding(row.text) for row in rows)
            return [row._replace(text=html.unescape(text)) for row, text in zip(rows, texts, strict=True)]

        return type(self)(repair(self.review), repair(self.rebuttal), self.pairs, repair(self.general))

    def with_own_sentences(self) -> Document:
        """The document whose sentences are the rows."""
        sides = self.review, self.rebuttal + self.general
        review, rebuttal = (Passage.from_sentences([row.space + row.text for row in rows]) for rows in sides)
        gold = self._gold([[row.argument for row in rows] for rows in sides])
        return Document((review, rebuttal), gold=gold, general=len(self.rebuttal) if self.general else None)

    def from_text(self, layout: Callable[[str], str] = str) -> Document:
        """The document that `Document.from_texts` makes of the text. `layout` may change its white space."""
        review, rebuttal, general = (
            layout("".join((row.space or " ") + row.text for row in rows).strip())
            for rows in (self.review, self.rebuttal, self.general)
        )
        read = Document.from_texts(review, rebuttal, general=general)
        sides = zip(read.passages, (self.review, self.rebuttal + self.general), strict=True)
        gold = self._gold([_arguments_of_sentences(*side) for side in sides])
        return Document(read.passages, gold=gold, general=read.general)

    def _gold(self, arguments: Sequence[Sequence[Hashable | None]]) -> Arguments:
        points, answers = map(_spans, arguments)
        pairs = {
            (points[point], answers[answer]) for point, answer in self.pairs if point in points and answer in answers
        }
        return Arguments((list(points.values()), list(answers.values())), sorted(pairs))
