"""PDTB 3: pipe files in `gold/SS`, whose character spans point into the texts in `raw/SS`."""

import re
from collections.abc import Iterator
from pathlib import Path

from ....tasks.records import located
from ..relations import Relation
from .folders import SECTION_FOLDER
from .pdtb2 import pipe_rows
from .request import Request, in_text_order, section_of
from .standoff import Span, raw_text

COLUMNS = 34

# Places in a row.
_TYPE, _CONNECTIVE_SPANS, _CONNECTIVE = 0, 1, 7
_SENSES = (8, 9, 11, 12)
_ARGUMENT_SPANS = (14, 20)

_SPAN = re.compile(r"([0-9]{1,9})\.\.([0-9]{1,9})")


def _spans(field: str, length: int) -> list[Span]:
    spans: list[Span] = []
    for part in field.split(";"):
        match = _SPAN.fullmatch(part.strip())
        if not match:
            raise ValueError(f"expected character spans such as 3..9;12..20, found {field[:40]!r}")
        spans.append((int(match[1]), int(match[2])))
    if not all(start <= end <= length for start, end in spans) or sum(end - start for start, end in spans) > length:
        raise ValueError(f"the spans {field[:40]} do not lie within the raw text's {length:,} characters")
    return spans


def read_pipes(path: Path, text: str, request: Request) -> Iterator[tuple[int | None, Relation]]:
    """The implicit relations of a pipe file, each with its section."""
    folder = path.absolute().parent.name
    section = int(folder) if SECTION_FOLDER.fullmatch(folder) else section_of(path.name)
    if not request.wants_section(section):
        return
    rows = list(pipe_rows(path, text, COLUMNS))
    cells = (fields[place] for _, fields in rows for place in (_CONNECTIVE_SPANS, *_ARGUMENT_SPANS))
    raw = raw_text(path, ((int(start), int(end)) for cell in cells for start, end in _SPAN.findall(cell)))
    for number, fields in rows:
        with located(path, number):
            senses = [fields[place] for place in _SENSES]
            if not request.wants(fields[_TYPE], senses):
                continue
            spans = [_spans(fields[place], len(raw)) for place in _ARGUMENT_SPANS]
            texts = [" ".join(word for start, end in own for word in raw[start:end].split()) for own in spans]
            if not request.wants_texts(texts):
                continue
            texts = in_text_order(texts, spans)
            relation = request.relation((path, number), texts, senses, fields[_CONNECTIVE], id=f"{path.name}:{number}")
        yield section, relation
