"""Files of the Review-Rebuttal corpus, of either version, as published or as a spreadsheet saves them."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

from ...tasks.records import Line, filled_lines, located, paragraphs
from ...tasks.tables import split_cells, unquoted
from .documents import Arguments, Document, Passage, Span

_SIDE_NAMES = {"review": 0, "reply": 1}
_LINE_BREAK = re.compile(r"<sep> ?|\[line_break_token\]")
_TAB = re.compile(r"<tab> ?|\[tab_token\]")
_PAIR_TAG = re.compile(r"O|([BI])-(\d{1,9})")
_FINISHED = re.compile(r"""[.?!][\W_]{0,6}$|[.?!]["')]?‚Ä.$""")
_AFTER_THE_SENTENCE = re.compile(r'(?i)([\t,;]) *"?[OBI][\w-]*"? *\1[^\t,;]*\1 *"?(?:review|reply)"? *\1')
_TAGGED = re.compile(r"(?i)\b(?:O|[BI]-\w+)\W+(?:O|[BI]-\w+)\W")
_LINES_OF_TITLES = 10


class _Row(NamedTuple):
    text: str
    tag: str
    pair: int


def _spans(rows: list[_Row]) -> dict[Span, int]:
    """Each span, with the pair index of its first sentence. An I with no B before it opens none."""
    spans = {}
    for first, row in enumerate(rows):
        if row.tag == "B":
            last = first
            while last + 1 < len(rows) and rows[last + 1].tag == "I":
                last += 1
            spans[first, last] = row.pair
    return spans


def _passage(rows: list[_Row], first_version: bool) -> Passage:
    pieces = []
    for before, row in zip([None, *rows], rows, strict=False):
        # Version 2 also splits at line breaks within a sentence, and there leaves one break unmarked.
        lost_break = before and not first_version and not _FINISHED.search(before.text[-12:].rstrip())
        pieces.append("\n" * bool(lost_break) + _TAB.sub("\t", _LINE_BREAK.sub("\n", row.text)))
    return Passage.from_sentences(pieces)


def _rr_document(path: Path, lines: list[Line], labelled: bool) -> Document:
    sides: tuple[list[_Row], list[_Row]] = ([], [])
    ids = set()
    for number, line in lines:
        with located(path, number):
            columns = line.split("\t")
            if len(columns) < 5 or any(column.strip() for column in columns[5:]):
                raise ValueError(f"expected five tab-separated columns, found {len(columns)}")
            _, tag, side_name, submission = (column.strip() for column in columns[1:5])
            side = _SIDE_NAMES.get(side_name.lower())
            if side is None:
                raise ValueError(f"the fourth column must be Review or Reply, not {side_name!r}")
            ids.add(submission)
            if len(ids) > 1 or (side == 0 and sides[1]):
                raise ValueError("a new document starts here, with no blank line before it")
            match = _PAIR_TAG.fullmatch(tag if labelled else "O")
            if not match:
                raise ValueError(f"the third column must be O, or B- or I- and a number, not {tag!r}")
            sides[side].append(_Row(columns[0], match[1] or "O", int(match[2] or 0)))
    points, answers = map(_spans, sides)
    pairs = [(point, answer) for point in points for answer in answers if points[point] == answers[answer]]
    first_version = any("[line_break_token]" in line for _, line in lines)
    with located(path, lines[0][0]):
        return Document(
            (_passage(sides[0], first_version), _passage(sides[1], first_version)),
            ids.pop(),
            Arguments((list(points), list(answers)), pairs) if labelled else None,
        )


def _first_row(text: str) -> tuple[int, str] | None:
    """Its line's number, and what separates its columns."""
    for number, line in itertools.islice(filled_lines(text), _LINES_OF_TITLES + 1):
        if match := _AFTER_THE_SENTENCE.search(line):
            return number, match[1]
    return None


def is_corpus(text: str) -> bool:
    """Whether a file opens with the corpus's rows."""
    return _first_row(text) is not None


def _as_published(path: Path, text: str) -> str:
    """With tabs, and without the titles and the quoting that a spreadsheet adds. Lines keep their numbers."""
    first, delimiter = _first_row(text) or (1, "\t")
    *above, rest = text.split("\n", first - 1)
    # A damaged row is no title, and is left to be reported.
    text = "".join(f"{line}\n" if _TAGGED.search(line) or line.count('"') % 2 else "\n" for line in above) + rest
    if delimiter != "\t":
        return "\n".join("\t".join(cells) for _, cells in split_cells(path, text, delimiter))
    # The corpus's own quote marks are text, and some sentences lie wholly within them.
    cells = [cell for _, line in filled_lines(text) if '"' in line for cell in line.split("\t") if '"' in cell]
    is_quoted = all(unquoted(cell) != cell for cell in cells) and (
        any('""' in cell or cell.lower() == '"review"' for cell in cells) or all("," in cell for cell in cells)
    )
    return re.sub(r"[^\t\n]+", lambda cell: unquoted(cell[0]), text) if cells and is_quoted else text


def corpus_documents(path: Path, text: str, labelled: bool) -> list[Document]:
    """Reads a corpus file's text.

    Args:
        path: The file, for messages.
        text: Its text.
        labelled: Whether to read the tags, as each document's `gold`.

    Returns:
        The documents, which keep the file's sentences.
    """
    documents: list[Document] = []
    for lines in paragraphs(path, _as_published(path, text)):
        document = _rr_document(path, lines, labelled)
        # Every review of the corpus has a reply, so this is one review cut in two.
        if labelled and documents and documents[-1].id == document.id and not len(documents[-1].passages[1]):
            raise ValueError(f"{path}, line {lines[0][0]}: the blank line above cuts a review off from its reply")
        documents.append(document)
    if not documents:
        raise ValueError(f"{path} holds no document")
    return documents
