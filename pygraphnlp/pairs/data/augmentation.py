"""Altered copies of training documents.

In the corpus every review has its own rebuttal, which answers in order and keeps its line breaks. A model that saw only
those would pair by position, and would find no point where it finds no answer.
"""

import dataclasses
import itertools
import random
import re
import textwrap
from collections.abc import Callable, Hashable, Iterator, Sequence

from .documents import Document
from .drafts import Draft, Row
from .outline import read_mark
from .phrases import ASSENTS, POINTERS, THANKS

PARAGRAPH = "\n\n"

# How often each thing is done to a copy.
_EDITS = {"keep": 0.38, "cut": 0.32, "foreign": 0.13, "reorder": 0.08, "intrude": 0.05, "blank": 0.04}
# In a brief text, position is at its most tempting.
_EDITS_OF_EXCERPT = {"keep": 0.15, "cut": 0.25, "foreign": 0.22, "reorder": 0.3, "intrude": 0.06, "blank": 0.02}
_LAYOUTS = {"keep": 0.6, "flatten": 0.26, "wrap": 0.07, "tighten": 0.07}
_KEEPS_SENTENCES = 0.22
_EXCERPT = 0.2
_RELABEL, _RELABEL_EXCERPT = 0.15, 0.8

_LABEL_STYLES = ("{}. ", "{}. ", "{}) ", "({}) ", "**W{}.** ", "W{}: ", "**Q{}:** ", "- [W{}] ", "- ", "")
_ANSWER_OPENINGS = ("", "", "**Response:** ", "A: ")


def wrap(text: str, width: int = 80) -> str:
    """`text` as a mail program or a PDF breaks its lines."""
    options = {"break_long_words": False, "break_on_hyphens": False}
    return "\n".join(textwrap.fill(line, width, **options) for line in text.split("\n"))  # type: ignore[arg-type]


def flatten(text: str) -> str:
    """`text` on one line, as it is after a trip through a spreadsheet."""
    return " ".join(text.split())


def without(rows: Sequence[Row], unwanted: Callable[[Row], bool]) -> list[Row]:
    """The other rows. A line break before a row that goes is kept."""
    kept, space = [], ""
    for row in rows:
        space = max(row.space, space, key=lambda candidate: candidate.count("\n"))
        if not unwanted(row):
            kept.append(row._replace(space=space))
            space = ""
    return kept


def _opened(rows: Sequence[Row], mark: str | None = None, space: str = PARAGRAPH) -> list[Row]:
    """`rows` on a line of their own, and with `mark` in place of the first one's."""
    first, *rest = rows
    text = first.text if mark is None else mark + (first.text[read_mark(first.text).length :] or first.text)
    return [Row(space, text, first.argument), *rest]


def _arguments(rows: Sequence[Row]) -> dict[Hashable, list[Row]]:
    groups = itertools.groupby(rows, lambda row: row.argument)
    return {argument: list(group) for argument, group in groups if argument is not None}


def _blocks(rebuttal: Sequence[Row]) -> tuple[list[Row], list[list[Row]], list[Row]]:
    """The greeting; each answer after the heading or quotation that leads to it; and the farewell."""
    start = next((i for i, row in enumerate(rebuttal) if row.argument or (i and "\n" in row.space)), len(rebuttal))
    blocks: list[list[Row]] = [[]]
    for argument, group in itertools.groupby(rebuttal[start:], lambda row: row.argument):
        blocks[-1] += group
        if argument is not None:
            blocks.append([])
    return list(rebuttal[:start]), blocks[:-1], blocks[-1]


def _renumbered(blocks: Sequence[list[Row]]) -> list[list[Row]]:
    """The blocks that have a number count from 1, whichever point they answer."""
    numbers = itertools.count(1)
    result = []
    for block in blocks:
        marks = [read_mark(row.text) for row in block]
        if marks[0].labels:
            number = str(next(numbers))
            block = [
                row._replace(text=re.sub(r"\d+", number, row.text[: mark.length], count=1) + row.text[mark.length :])
                if index == 0 or mark.speaker
                else row
                for index, (row, mark) in enumerate(zip(block, marks, strict=True))
            ]
        result.append(block)
    return result


class _Editor:
    """Alters a draft at random. `other` is of another submission."""

    def __init__(self, draft: Draft, other: Draft, generator: random.Random) -> None:
        self.draft, self.other, self.random = dataclasses.replace(draft), other, generator

    def happens(self, probability: float) -> bool:
        return self.random.random() < probability

    def choose(self, weights: dict[str, float]) -> str:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def _rearrange(self, change: Callable[[list[list[Row]]], list[list[Row]]], renumber: float) -> None:
        greeting, blocks, farewell = _blocks(self.draft.rebuttal)
        blocks = change(blocks) if blocks else blocks
        blocks = _renumbered(blocks) if self.happens(renumber) else blocks
        self.draft.rebuttal = [*greeting, *itertools.chain(*blocks), *farewell]

    def keep(self) -> None:
        pass

    def cut(self) -> None:
        """Some answers go, with or without the quotations that led to them."""
        answers = list(_arguments(self.draft.rebuttal))
        count = 1 if self.happens(0.5) else self.random.randint(1, len(answers) * 2 // 3 + 1)
        cut = self.random.sample(answers, min(count, len(answers)))
        if self.happens(0.5):
            self.draft.rebuttal = without(self.draft.rebuttal, lambda row: row.argument in cut)
        else:
            self._rearrange(lambda blocks: [block for block in blocks if block[-1].argument not in cut], renumber=0.6)

    def reorder(self) -> None:
        self._rearrange(lambda blocks: [*map(_opened, self.random.sample(blocks, len(blocks)))], renumber=0.5)

    def foreign(self) -> None:
        self.draft.rebuttal, self.draft.general = self.other.rebuttal, []

    def intrude(self) -> None:
        """An answer from another paper takes the place, and the number, of a true one."""

        def replace_one(blocks: list[list[Row]]) -> list[list[Row]]:
            index, intruder = self.random.randrange(len(blocks)), self.random.choice(intruders)
            first = blocks[index][0]
            block = _opened(intruder, first.text[: read_mark(first.text).length], first.space)
            return [*blocks[:index], block, *blocks[index + 1 :]]

        if intruders := [rows for rows in _arguments(self.other.rebuttal).values() if len(rows) > 1]:
            self._rearrange(replace_one, renumber=0)

    def blank(self) -> None:
        self.draft.general = []
        self.draft.rebuttal = [Row(" ", text) for text in self.random.sample(THANKS, self.random.randrange(4))]

    def excerpt(self) -> None:
        """Both drafts become brief: an opening, the shortest points, and the start of their answers."""
        self.draft, self.other = self._excerpt(self.draft), self._excerpt(self.other)

    def _excerpt(self, draft: Draft) -> Draft:
        points = _arguments(draft.review)
        kept = sorted(points, key=lambda point: len(points[point]))[: self.random.randint(2, 6)]
        answers = {answer for point, answer in draft.pairs if point in kept}
        space, length = self.random.choice(["\n", PARAGRAPH]), self.random.randint(1, 3)

        def brief(rows: list[Row], wanted: Sequence[Hashable] | set[Hashable], opening: int, most: int) -> list[Row]:
            parts = [_opened(own[:most], space=space) for name, own in _arguments(rows).items() if name in wanted]
            return [*itertools.takewhile(lambda row: row.argument is None, rows[:opening]), *itertools.chain(*parts)]

        review = brief(draft.review, kept, self.random.randrange(3), 3) or draft.review
        return Draft(review, brief(draft.rebuttal, answers, self.random.randrange(2), length + 1), draft.pairs, [])

    def relabel(self) -> None:
        """Today's layout: a form's headings, one style of label, and answers that may rest on the label alone."""
        style, space = self.random.choice(_LABEL_STYLES), self.random.choice(["\n", PARAGRAPH])
        space = space if style else PARAGRAPH
        as_form = self.happens(0.4)
        numbers: dict[Hashable, int] = {}
        review = [Row("", "## Summary")] if as_form and self.draft.review[0].argument is None else []
        for argument, group in itertools.groupby(self.draft.review, lambda row: row.argument):
            if argument is None:
                review += _opened(list(group))
                continue
            if as_form and not numbers:
                review.append(Row(PARAGRAPH, "## Questions" if "Q" in style else "## Weaknesses"))
            numbers[argument] = len(numbers) + 1
            review += _opened(list(group), style.format(numbers[argument]), space)
        self.draft.review = review
        if as_form and "Q" not in style and self.happens(0.6):
            style = "**W{}.** "
        self._relabel_answers(numbers, style, space)

    def _relabel_answers(self, numbers: dict[Hashable, int], style: str, space: str) -> None:
        draft = self.draft
        points, partners = _arguments(draft.review), {answer: point for point, answer in reversed(draft.pairs)}
        greeting, blocks, farewell = _blocks(draft.rebuttal)
        quotes, opening = self.happens(0.25), self.random.choice(_ANSWER_OPENINGS)
        # Authors who count their own answers give numbers that mean nothing, and so need words of their own.
        counts = "W" not in style and self.happens(0.25)
        terse = self.random.choice([0, 0.2, 0.8]) if quotes or ("{}" in style and not counts) else 0
        rows, general = greeting, list(draft.general)
        for place, block in enumerate(blocks, start=1):
            name = block[-1].argument
            answer, point = [row for row in block if row.argument], partners.get(name)
            mark = style.format(place if counts else numbers.get(point, place))
            if point in points and self.happens(terse):
                points_away = self.happens(0.3)
                if points_away and self.happens(0.6):
                    general += _opened([row._replace(argument=(name, "moved")) for row in answer], "")
                    draft.pairs = [*draft.pairs, (point, (name, "moved"))]
                answer = [Row("", self.random.choice(POINTERS if points_away else ASSENTS), name)]
            if quotes and point in points:
                rows += _opened([Row(" ", row.text) for row in points[point][:2]], f"> {mark}")
                rows += _opened(answer, opening)
            else:
                rows += _opened(answer, mark, space)
        if general and not draft.general:
            strangers = list(_arguments(self.other.rebuttal).values())[: self.random.randrange(2)]
            used = {row.argument for row in rows}
            general += itertools.chain(*(_opened(own, "") for own in strangers if own[0].argument not in used))
            general[:0] = [Row(PARAGRAPH, text) for text in ("## General response", self.random.choice(THANKS))]
        draft.rebuttal, draft.general = rows + (farewell and _opened(farewell)), general

    def layout(self) -> Callable[[str], str]:
        width = self.random.randint(60, 100)
        layouts: dict[str, Callable[[str], str]] = {
            "keep": str,
            "flatten": flatten,
            "wrap": lambda text: wrap(text, width),
            "tighten": lambda text: re.sub(r"\n\s*\n", "\n", text),
        }
        return layouts[self.choose(_LAYOUTS)]


def altered_copies(documents: Sequence[Document], copies: int, seed: int) -> Iterator[Document]:
    """Copies whose rebuttal is blank, foreign, cut, renumbered or reordered, and whose text is laid out anew.

    Most are written out and split again, so that training takes the path from raw text that prediction takes.

    Args:
        documents: Documents with gold arguments.
        copies: How many to make of each.
        seed: Decides every choice.

    Yields:
        `copies` documents for each of `documents`, with their gold arguments.
    """
    if not copies:
        return
    generator = random.Random(seed)
    given = [Draft.of(document, index) for index, document in enumerate(documents)]
    typed = [Draft.of(draft.as_typed().from_text(), index) for index, draft in enumerate(given)]
    for index, document in enumerate(documents):
        for _ in range(copies):
            keeps_sentences = generator.random() < _KEEPS_SENTENCES
            drafts, other = given if keeps_sentences else typed, generator.randrange(len(documents))
            related = other == index or (document.id is not None and documents[other].id == document.id)
            editor = _Editor(
                drafts[index], Draft(drafts[index].review, [], [], []) if related else drafts[other], generator
            )
            brief = not keeps_sentences and editor.happens(_EXCERPT)
            if brief:
                editor.excerpt()
            getattr(editor, editor.choose(_EDITS_OF_EXCERPT if brief else _EDITS))()
            if keeps_sentences:
                yield editor.draft.with_own_sentences()
                continue
            if editor.happens(_RELABEL_EXCERPT if brief else _RELABEL):
                editor.relabel()
            yield editor.draft.from_text(editor.layout())
