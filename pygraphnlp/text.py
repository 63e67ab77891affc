"""Text files, and the sentences in them."""

import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

MOST_BYTES = 5_000_000

# A blank line, or a new line that opens with a list mark. Other line breaks may only be wrapping.
_BLOCK_BREAK = re.compile(r"\n[^\S\n]*\n|\n(?=[^\S\n]*(?:[-*•>#]+|\(?\w{1,2}[.):])\s)")
_ABBREVIATIONS = "al approx cf e.g eq eqs fig figs i.e no ref resp sec tab vs w.r.t"


class Sentence(NamedTuple):
    """`text` is the passage's `[start:end]`."""

    text: str
    start: int
    end: int


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(f"{path} is over the limit of {MOST_BYTES:,} bytes")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text (at byte {error.start}): save it as UTF-8") from None
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text (it holds NUL bytes): save it as UTF-8")
    return re.sub(r"\r\n?", "\n", text)


@functools.cache
def _punkt() -> Any:
    """Untrained, so that there is nothing to download."""
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    parameters = PunktParameters()
    parameters.abbrev_types = set(_ABBREVIATIONS.split())
    return PunktSentenceTokenizer(parameters)


def split_sentences(passage: str) -> list[Sentence]:
    breaks = [match.end() for match in _BLOCK_BREAK.finditer(passage)]
    sentences = []
    for block_start, block_end in zip([0, *breaks], [*breaks, len(passage)], strict=True):
        start = block_start
        ends = [block_start + end for _, end in _punkt().span_tokenize(passage[block_start:block_end])]
        for end in ends:
            text = passage[start:end].lstrip()
            if any(character.isalpha() for character in text) or end == ends[-1]:  # "1." joins what follows
                sentences.append(Sentence(text, end - len(text), end))
                start = end
    return sentences
