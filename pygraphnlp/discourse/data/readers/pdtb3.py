"""PDTB 3: pipe files in `gold/SS`, whose character spans point into the texts in `raw/SS`."""

import re
from collections.abc import Iterator
from pathlib import Path

from ....tasks.files import read_bytes
from ....tasks.records import located
from ..relations import Relation
from .folders import SECTION_FOLDER
from .pdtb2 import pipe_rows
from .request import MOST_BYTES, Request, in_text_order, section_of

COLUMNS = 34

_SPAN = re.compile(r"([0-9]{1,9})\.\.([0-9]{1,9})")
_INSIDE_WORD = re.compile(r"\w\w")


def _raw_text(gold: Path) -> tuple[Path, str]:
    """Line ends stay as they are, since the spans count them."""
    parts = list(gold.absolute().parts)
    if "gold" not in parts[-3:-1]:
        raise FileNotFoundError(f"{gold} is a PDTB 3 file, so it must lie in gold/SS, with its text in raw/SS")
    parts[-3 if parts[-3] == "gold" else -2] = "raw"
    path = Path(*parts)
    if not path.is_file():
        raise FileNotFoundError(f"{gold} needs its text, {path}, which is missing")
    content = read_bytes(path, MOST_BYTES)
    try:
        return path, content.decode("utf-8-sig")
    except UnicodeDecodeError:  # as in some of the Wall Street Journal's articles
        return path, content.decode("latin-1")


def _spans(field: str, length: int) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    for part in field.split(";"):
        match = _SPAN.fullmatch(part.strip())
        if not match:
            raise ValueError(f"expected character spans such as 3..9;12..20, found {field[:40]!r}")
        spans.append((int(match[1]), int(match[2])))
    if not all(start <= end <= length for start, end in spans) or sum(end - start for start, end in spans) > length:
        raise ValueError(f"the spans {field[:40]} do not lie within the raw text's {length:,} characters")
    return spans


def read_pipes(path: Path, text: str, request: Request) -> Iterator[tuple[int | None, Relation]]:
    folder = path.absolute().parent.name
    section = int(folder) if SECTION_FOLDER.fullmatch(folder) else section_of(path.name)
    if not request.wants_section(section):
        return
    raw_path, raw = _raw_text(path)
    ends = []
    for number, fields in pipe_rows(path, text, COLUMNS):
        with located(path, number):
            senses = [fields[place] for place in (8, 9, 11, 12)]
            if not request.wants(fields[0], senses):
                continue
            spans = [_spans(fields[place], len(raw)) for place in (14, 20)]
            ends += [end for own in spans for span in own for end in span if end]
            texts = [" ".join(word for start, end in own for word in raw[start:end].split()) for own in spans]
            texts = in_text_order(texts, spans)
            relation = request.relation((path, number), texts, senses, fields[7], id=f"{path.name}:{number}")
        yield section, relation
    # A text whose line ends or encoding were converted would otherwise give shifted arguments.
    if sum(bool(_INSIDE_WORD.match(raw, end - 1)) for end in ends) > 1 + len(ends) // 10:
        raise ValueError(f"the spans in {path} cut through the words of {raw_path}: use the text as it was released")
