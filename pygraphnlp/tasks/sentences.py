"""The sentences of a passage."""

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

# Of one passage.
MOST_SENTENCES = 2_000
MOST_PADDED_CHARACTERS = 50_000_000

_LINE = re.compile(r"\S[^\n]*")
_LIST_MARK = re.compile(r"(?:[-*+•#|]+|\(?\w{1,2}[.):]|\[\w{1,3}\])\s")
_FINISHED = re.compile(r"[.?!:][\"”’*_)]{0,3}$")
_LABEL = re.compile(r"[\W\d_]{0,12}(?:[A-Za-z][\W\d_]{1,12})?")  # "1." and "Q2." join what follows
_CLOSING_MARKS = re.compile(r"(?<=[.?!])[*_”’\"]{1,3}(?!\S)")
_SHORT_LINE = 40
# So that prices are not maths, a closing $ has no digit after it, and is spaced only if the opening one is.
_MATHS = re.compile(
    r"(?s)\\\$|\$\$.{1,2000}?\$\$|\\\[.{1,2000}?\\\]|\\\(.{1,500}?\\\)"
    r"|\$(?: (?:[^$\n]|\n(?!\s*\n)){1,500}|(?:[^$\n]|\n(?!\s*\n)){1,500}(?<!\s))\$(?!\d)"
)
_ABBREVIATIONS = "al approx cf e.g eq eqs fig figs i.e no ref resp sec tab vs w.r.t"


class Sentence(NamedTuple):
    """`text` is the passage's `[start:end]`."""

    text: str
    start: int
    end: int


def check_sentences(name: str, sentences: Sequence[Sentence]) -> None:
    if len(sentences) > MOST_SENTENCES:
        raise ValueError(f"{name} has {len(sentences):,} sentences, and the limit is {MOST_SENTENCES:,}")
    longest = max((len(sentence.text) for sentence in sentences), default=0)
    if longest * len(sentences) > MOST_PADDED_CHARACTERS:  # the ops pad every sentence to the longest
        raise ValueError(
            f"{name} has a sentence of {longest:,} characters, and among {len(sentences):,} sentences "
            f"the limit is {MOST_PADDED_CHARACTERS // len(sentences):,}"
        )


@functools.cache
def _punkt() -> Any:
    """Untrained, so that there is nothing to download."""
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    parameters = PunktParameters()
    parameters.abbrev_types = set(_ABBREVIATIONS.split())
    return PunktSentenceTokenizer(parameters)


def _only_wraps(line: str, following: str) -> bool:
    """Whether the break between two lines falls inside a sentence."""
    if line.startswith("#") or line.endswith("**"):
        return False
    if line.startswith(">") != following.startswith(">"):
        return following[0].islower()
    following = following.lstrip("> ")
    if _LIST_MARK.match(following):
        return False
    return following[:1].islower() or not (len(line) < _SHORT_LINE or _FINISHED.search(line[-4:]))


def _blocks(passage: str) -> list[tuple[int, int]]:
    """The stretches that no sentence crosses."""
    blocks: list[tuple[int, int]] = []
    previous = ""
    for match in _LINE.finditer(passage):
        start, line = match.start(), match[0].rstrip()
        if blocks and passage.count("\n", blocks[-1][1], start) == 1 and _only_wraps(previous, line):
            start = blocks.pop()[0]
        blocks.append((start, match.start() + len(line)))
        previous = line
    return blocks


def split_sentences(passage: str) -> list[Sentence]:
    """Plain text or Markdown. Line breaks end sentences unless they only wrap them, and maths stays whole."""
    # A displayed formula goes on from the line before, as a word in lower case does.
    masked = _MATHS.sub(lambda match: ("x" if match[0][:2] in ("$$", "\\[") else "X") * len(match[0]), passage)
    # Punkt keeps a closing bracket with its sentence, but not closing emphasis.
    masked = _CLOSING_MARKS.sub(lambda match: ")" * len(match[0]), masked)
    sentences = []
    for block_start, block_end in _blocks(masked):
        start = block_start
        ends = [block_start + end for _, end in _punkt().span_tokenize(masked[block_start:block_end])]
        for end in ends:
            text = passage[start:end].lstrip()
            if _LABEL.fullmatch(text) and end != ends[-1]:
                continue
            sentences.append(Sentence(text, end - len(text), end))
            start = end
    return sentences
