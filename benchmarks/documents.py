"""The reviews and rebuttals that cases take their sentences and lengths from."""

import random
import re
import string
from pathlib import Path

from .case import Document

_LAYOUT_MARKS = re.compile(r"<sep>|<tab>|\[line_break_token\]|\[tab_token\]")


def read_rr(path: Path) -> list[Document]:
    """A file of the Review-Rebuttal corpus: a sentence a line, its side in column 4, documents set off by a blank."""
    documents = [Document([], [])]
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), start=1):
        if not line.strip():
            documents.append(Document([], []))
            continue
        columns = line.split("\t")
        side = columns[3].strip().lower() if len(columns) >= 5 else None
        if side not in ("review", "reply"):
            raise ValueError(f"{path}, line {number}: expected five tab-separated columns, the fourth Review or Reply")
        passage = documents[-1].review if side == "review" else documents[-1].rebuttal
        passage.append(_LAYOUT_MARKS.sub(" ", columns[0]).strip())
    complete = [document for document in documents if document.review and document.rebuttal]
    if not complete:
        raise ValueError(f"{path} holds no document with both a review and a reply")
    return complete


def generate(count: int = 130) -> list[Document]:
    """Made-up words at Zipf's frequencies, with the corpus's median lengths: 19 sentences of 16 words."""
    generator = random.Random(0)
    words = ["".join(generator.choices(string.ascii_lowercase, k=2 + rank.bit_length() // 2)) for rank in range(8000)]
    pool = iter(generator.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=count * 2000))

    def length(median: int) -> int:
        return max(1, round(median * generator.lognormvariate(0, 0.55)))

    def passage() -> list[str]:
        return [" ".join(next(pool) for _ in range(length(16))).capitalize() + "." for _ in range(length(19))]

    return [Document(passage(), passage()) for _ in range(count)]
