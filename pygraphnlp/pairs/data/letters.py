"""A response letter: one text, in which the authors quote each reviewer's points and answer them."""

import dataclasses
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .documents import Document, Passage, check_length

_NUMBER = r" ?#? ?\d{1,2}(?:[.-]\d{1,2}|[a-z])?"
_REVIEWER = re.compile(
    r"(?i)[\W_]*(?:(?:responses?|repl(?:y|ies)|answers?|comments?) (?:to|from|by|of|for) (?:the )?(?:comments of )?)?"
    r"(?P<name>(?:reviewer|referee)[ _]?(?:#|no\.)? ?(?!comm|said|says|asks|note)\w{1,4}\b|(?:associate )?editor)"
    r"(?:['’]s)?(?: comments?| report| \([^()]*\))?[\W_]*"
)
_RESPONSE = re.compile(
    rf"[\W_]{{0,6}}(?:(?i:(?:our |authors?['’]?s?['’]? )?(?:response|reply|answer|ans)(?: to \w+)?|authors?)"
    rf"(?:{_NUMBER})?|A{_NUMBER}|(?:A|R|AR|Re)(?=:))(?: ?[:.\]]| [-–—]|$)"
)
# The ways to set a point apart. A letter keeps to one, and may use another for passages of the revised paper.
_STYLES = {
    "label": re.compile(
        r"[\W_]{0,6}(?:(?i:(?:(?:reviewer|referee)(?:['’]s)? )?(?:major |minor )?"
        rf"(?:comment|question|point|concern|weakness)|reviewer|referee)(?:{_NUMBER})?"
        rf"|R?[CQW]{_NUMBER}|R\d[.-]?C?\d\d?|(?:Q|C|RC)(?=:))[*_]{{0,2}}(?: ?[:.)\]]| [-–—]|$)"
    ),
    "quotation": re.compile(r">|&gt;"),
    "italics": re.compile(r"(?:\S{1,6} )?([*_])(?!\1)\S.*\1\W?$"),
    "quotation marks": re.compile(r"(?:\S{1,6} )?[\"“].*[\"”]\W?$"),
    "bold": re.compile(r"(?:\S{1,6} )?\*\*.{25,}\*\*\W?$"),
    "number": re.compile(r"\W{0,3}\d{1,2}(?:\.\d{1,2})?[.):]"),
}
_QUOTE_MARKS = re.compile(r"^(\s*)(?:(?:>|&gt;) *)+")
_AUTHORS_VOICE = re.compile(r"(?i)\b(?:we|our|thanks?|done|fixed|corrected|added)\b")
_REVIEWERS_VOICE = re.compile(r"(?i)\b(?:the authors?|this paper)\b")
_GREETING_SENTENCES = 4
"""An opening of no more than this only greets the editor, and is no general response."""


class _Line(NamedTuple):
    first: int
    last: int
    """Its sentences."""
    plain: str
    styles: list[str]
    is_response: bool
    reviewer: str | None
    """The one whose part it heads."""


def letter_documents(text: str) -> list[Document]:
    """Takes a letter apart.

    Args:
        text: Plain text, Markdown or LaTeX.

    Returns:
        A document for each reviewer, or none if the letter quotes no point. Its review is the quoted points, and its
        rebuttal is that reviewer's part of the letter. What comes before the first reviewer is a general response.
    """
    check_length("letter", text)
    letter = Passage.from_text(text)
    lines = _lines(letter)
    style = _style_of_points(lines)
    parts: list[tuple[str | None, list[_Line]]] = [(None, [])]
    for line in lines:
        if not line.reviewer:
            parts[-1][1].append(line)
        elif line.reviewer != parts[-1][0]:
            parts.append((line.reviewer, []))
    documents, general = [], list[Passage]()
    for reviewer, own in parts:
        if points := _points(own, style) or (_points(own, _style_of_points(own)) if reviewer else []):
            review = Passage.joined([_unquoted(letter.excerpt(first, last)) for first, last in points])
            reply = _quoting(letter, own[0].first, own[-1].last, points)
            passages = review, Passage.joined([reply, *general])
            documents.append(Document(passages, reviewer, general=len(reply) if general else None, reviewer=reviewer))
        elif reviewer is None and own and own[-1].last >= _GREETING_SENTENCES:
            general = [letter.excerpt(0, own[-1].last)]
        elif reviewer and style:
            warnings.warn(f"the letter quotes no point of {reviewer}, who is left out", stacklevel=2)
    return documents


def _lines(letter: Passage) -> list[_Line]:
    pieces, marked = letter.pieces(), letter.markdown or letter.pieces()
    starts = [index for index, piece in enumerate(pieces) if not index or "\n" in piece.removesuffix(piece.lstrip())]
    lines: list[_Line] = []
    for line_start, line_end in itertools.pairwise([*starts, len(pieces)]):
        inside = (index for index in range(line_start + 1, line_end) if _RESPONSE.match(pieces[index].lstrip()))
        for first, end in itertools.pairwise([line_start, *inside, line_end]):
            plain, markdown = ("".join(own[first:end]).strip() for own in (pieces, marked))
            heading = _REVIEWER.fullmatch(plain)
            is_response = not heading and bool(_RESPONSE.match(plain))
            styles = [name for name, style in _STYLES.items() if not (heading or is_response) and style.match(markdown)]
            lines.append(_Line(first, end - 1, plain, styles, is_response, heading and heading["name"]))
    return lines


def _style_of_points(lines: Sequence[_Line]) -> str | None:
    """The style that comes before most responses. Where those have no label, the commonest."""
    votes: Counter[str] = Counter()
    if responses := [index for index, line in enumerate(lines) if line.is_response]:
        for start, end in itertools.pairwise([0, *responses]):
            votes.update({style for line in lines[start:end] for style in line.styles})
        if 2 * max(votes.values(), default=0) < len(responses):
            return None
    else:  # a number alone opens an answer as often as a point
        votes.update(style for line, following in itertools.pairwise(lines) for style in _ending(line, following))
        # A review has headings and labels too, and does not speak for the authors.
        prose = "\n".join(line.plain for line in lines if not line.styles)
        margin = len(_AUTHORS_VOICE.findall(prose)) - len(_REVIEWERS_VOICE.findall(prose))
        if margin <= 0:
            return "quotation" if votes["quotation"] and not margin else None
    return max(_STYLES, key=votes.__getitem__) if votes else None


def _ending(line: _Line, following: _Line) -> set[str]:
    return set(line.styles) - set(following.styles) - {"number"}


def _points(lines: Sequence[_Line], style: str | None) -> list[tuple[int, int]]:
    """The first and last sentence of each quoted point."""
    points = []
    opened = None  # the first line of a point that a labelled response may yet close
    for index, line in enumerate(lines):
        if style in line.styles:
            is_bare = line.first == line.last and len(line.plain.split()) <= 3 and style == "label"
            following = lines[index + 1 : index + 2]
            points.append((line.first, following[0].last if is_bare and following else line.last))
            opened = index
        elif line.is_response:
            if opened is not None:
                points[-1] = (points[-1][0], line.first - 1)
            elif index and _may_be_a_point(lines[index - 1], style):
                points.append((lines[index - 1].first, line.first - 1))
            opened = None
    # A bare label may have taken in the next point, and a quotation's blank line is a lone mark.
    ends = [first - 1 for first, _ in points[1:]] + [lines[-1].last] if points else []
    blank = {line.first for line in lines if not any(map(str.isalnum, line.plain))}
    return [(first, min(last, end)) for (first, last), end in zip(points, ends, strict=True) if first not in blank]


def _may_be_a_point(line: _Line, style: str | None) -> bool:
    """Of the line before a labelled response. If the letter's other points have a style, it may be an answer's end."""
    return not line.is_response and (style is None or not _AUTHORS_VOICE.search(line.plain))


def _unquoted(point: Passage) -> Passage:
    plain, markdown = ([_QUOTE_MARKS.sub(r"\1", piece) for piece in own or ()] for own in (point.plain, point.markdown))
    return dataclasses.replace(point, plain=plain, markdown=markdown)


def _quoting(letter: Passage, first: int, last: int, points: Sequence[tuple[int, int]]) -> Passage:
    """A part of the letter, whose points the model will see marked as a rebuttal marks its quotations."""
    reply = letter.excerpt(first, last)
    plain = reply.pieces()
    for start, end in points:
        for index in range(start - first, end + 1 - first):
            words = plain[index].lstrip()
            space = plain[index].removesuffix(words)
            if (index == start - first or "\n" in space) and not _QUOTE_MARKS.match(words):
                plain[index] = f"{space}> {words}"
    return dataclasses.replace(reply, plain=plain)
