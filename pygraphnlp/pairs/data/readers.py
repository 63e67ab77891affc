"""Files of documents: the Review-Rebuttal corpus, and JSON lines. These need only the base install."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from ...tasks.files import read_text
from ...tasks.records import Line, filled_lines, json_objects, located, paragraphs
from .documents import Arguments, Document, Passage, Span

MOST_BYTES = 200_000_000

_SIDE_NAMES = {"review": 0, "reply": 1}
_LINE_BREAK = re.compile(r"<sep> ?|\[line_break_token\]")
_TAB = re.compile(r"<tab> ?|\[tab_token\]")
_PAIR_TAG = re.compile(r"O|([BI])-(\d{1,9})")
_FINISHED = re.compile(r"""[.?!][\W_]{0,6}$|[.?!]["')]?‚Ä.$""")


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


def _rr_documents(path: Path, text: str, labelled: bool) -> list[Document]:
    documents: list[Document] = []
    for lines in paragraphs(path, text):
        document = _rr_document(path, lines, labelled)
        # Every review of the corpus has a reply, so this is one review cut in two.
        if labelled and documents and documents[-1].id == document.id and not len(documents[-1].passages[1]):
            raise ValueError(f"{path}, line {lines[0][0]}: the blank line above cuts a review off from its reply")
        documents.append(document)
    if not documents:
        raise ValueError(f"{path} holds no document")
    return documents


def _json_document(item: dict[str, Any]) -> Document:
    if not {"review", "rebuttal"} <= item.keys():
        raise ValueError('expected a JSON object with "review" and "rebuttal"')
    rebuttal = "" if item["rebuttal"] is None else item["rebuttal"]
    return Document.from_texts(item["review"], rebuttal, item.get("id"))


def read_rr(path: str | Path) -> list[Document]:
    """A file of the Review-Rebuttal corpus, of either version, with its gold arguments."""
    return _rr_documents(Path(path), read_text(Path(path), MOST_BYTES), labelled=True)


def read_documents(path: str | Path) -> list[Document]:
    """JSON lines with `id`, `review` and `rebuttal`, or a corpus file, whose tags go unread."""
    path = Path(path)
    text = read_text(path, MOST_BYTES)
    first = next(filled_lines(text), (0, ""))[1].strip()
    is_json = path.suffix.lower() in (".json", ".jsonl") or (first[:1] == "{" and first.count("\t") < 4)
    if not first or not is_json:
        return _rr_documents(path, text, labelled=False)
    documents = []
    for number, item in json_objects(path, text):
        with located(path, number):
            documents.append(_json_document(item))
    return documents
