"""Splitting: the text is brought to plain Markdown, one block a line, and Punkt splits each line."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .edits import Edit, Edited
from .latex import latex_to_markdown
from .lines import OPENERS, is_label, restoring, unwrapping
from .markdown import DISPLAYED, emphasis_marks, mask_verbatim, rigid_lines

# Of one passage.
MOST_SENTENCES = 2_000
MOST_PADDED_CHARACTERS = 50_000_000

_ODD_SPACE = re.compile(r"(?P<line_end>\r\n?|[\v\f\x1c-\x1e\x85\u2028\u2029])|[^\S \t\n]")
_CLOSING_MARKS = re.compile(r"(?<=[.?!])[*_”’\"]{1,3}(?!\S)")
_ABBREVIATION = re.compile(
    r"\b(?=[A-Za-z]{1,7}+\.)(?:"
    # These never end a sentence,
    r"(?:[Ee]\.g|[Ii]\.e|[Cc]\.?f|vs|viz|w\.r\.t|a\.k\.a|s\.t|Dr|Prof)\."
    # these do before a word that opens one,
    rf"|\b(?:al|approx|resp|incl|esp|(?:[A-Za-z]\.)+[a-z]|(?:[A-Z]\.)+[A-Z])\."
    rf"(?!\s+\W{{0,3}}(?:(?:{OPENERS})\b|\w?\d\d?[.):]\W{{0,2}}\s))"
    # and these do unless a number, or a word in lower case, follows.
    r"|\b(?i:algo?|app|appx|assump|ch|chap|col|cor|def|defn|eq|eqn|ex|exp|fig|lem"
    r"|ln|l|nos?(?=\. \d+\b(?![.)]))|p|pp|pg|par|para"
    r"|prop|ref|rem|sec|sect|supp|suppl|tab|tbl|th|thm|vol)s?\."
    r"(?= ?(?:[\d(\[a-z]|[A-Z]\.?\d|[B-HJ-Z]\b|A[.,)]|[IVX]{2,}\b|[Xẋ]))"
    r"|etc\.(?= ?[a-z,(])|(?:[A-Z][a-z]{1,3}|acc|avg|max|min|std)\.(?= [a-z]{2}))"
)
# Punkt takes every such letter for someone's initial.
_LAST_LETTER = re.compile(
    rf"\b(?=[A-Z]|[a-z]\.)(?:(?:Appendi(?:x|ces)|Section|Table|Figure|Part|Assumption|Theorem|Lemma|Model) [A-Z]"
    rf"|\b[A-Za-z](?=\.\W+(?:{OPENERS})\b)|(?<= )[a-z](?=\. [A-Z]))"
    r"(?=\.)"
)
_MAY_END = re.compile(r"[.?!]\S*\s+\S")
_FINISHED = re.compile(r"[.?!][\"”’*_)]{0,3}$")


class Sentence(NamedTuple):
    """`text` is the passage's `[start:end]`."""

    text: str
    start: int
    end: int


def check_sentences(name: str, sentences: Sequence[Sentence]) -> None:
    """Raises a ValueError that begins with `name` if there are too many `sentences`, or too long a one."""
    if len(sentences) > MOST_SENTENCES:
        raise ValueError(f"{name} has {len(sentences):,} sentences, and the limit is {MOST_SENTENCES:,}")
    longest = max((len(sentence.text) for sentence in sentences), default=0)
    if longest * len(sentences) > MOST_PADDED_CHARACTERS:  # the ops pad every sentence to the longest
        raise ValueError(
            f"{name} has a sentence of {longest:,} characters, and among {len(sentences):,} sentences "
            f"the limit is {MOST_PADDED_CHARACTERS // len(sentences):,}"
        )


def split_sentences(passage: str) -> list[Sentence]:
    """Splits plain text, Markdown or LaTeX.

    A line break ends a sentence unless it only wraps it. Formulas, code and a table's rows stay whole.

    Args:
        passage: The text.

    Returns:
        Its sentences, in order. Only white space and LaTeX's layout commands lie between them.
    """
    return read_sentences(passage).sentences


class Reading(NamedTuple):
    """A passage's sentences as they were typed, and as they were meant."""

    sentences: list[Sentence]
    markdown: list[str]
    """Each as Markdown, unwrapped, after the white space that the writer meant to put before it."""
    plain: list[str]
    """The same, less the marks of emphasis."""


def read_sentences(passage: str) -> Reading:
    """Splits as `split_sentences` does.

    Args:
        passage: The text.

    Returns:
        Its sentences, and each in a form that wrapping and LaTeX have not touched.
    """
    spaces = (Edit(*match.span(), "\n" if match["line_end"] else " ") for match in _ODD_SPACE.finditer(passage))
    steps = [Edited(passage, spaces)]
    steps.append(Edited(steps[-1].text, unwrapping(steps[-1].text)))
    steps += latex_to_markdown(steps[-1].text)
    masked = _mask(steps[-1].text)
    lost = list(restoring(masked))
    steps.append(Edited(steps[-1].text, lost))
    text, masked = steps[-1].text, Edited(masked, lost).text

    reading, done, source_done = Reading([], [], []), 0, 0
    hidden = bytearray(len(text))
    for start, end in _spans(masked, hidden):
        first, last = start, end
        for step in reversed(steps):
            first, last = step.origin(first, last)
        first = max(first, source_done)  # one LaTeX command may close a sentence and open the next
        if not (typed := passage[first:last].strip()):
            continue
        first = passage.index(typed, first)
        reading.sentences.append(Sentence(typed, first, first + len(typed)))
        piece, marks = text[done:end], hidden[done:end]
        reading.markdown.append(piece)
        reading.plain.append(
            "".join(c for c, mark in zip(piece, marks, strict=True) if not mark) if 1 in marks else piece
        )
        done, source_done = end, last
    return reading


def _mask(text: str) -> str:
    """`text` with all that only looks like the end of a sentence hidden."""
    masked = _ABBREVIATION.sub(lambda match: match[0].replace(".", "x"), mask_verbatim(text))
    return _LAST_LETTER.sub(lambda match: match[0][:-1] + "0", masked)


def _spans(masked: str, hidden: bytearray) -> Iterator[tuple[int, int]]:
    """The start and end of each sentence. Marks of emphasis are flagged in `hidden` before their sentence comes."""
    for start, line, is_rigid in _blocks(masked):
        ends = [len(line)]
        if not is_rigid:
            for first, last in emphasis_marks(line):
                hidden[start + first : start + last] = b"\1" * (last - first)
            if _MAY_END.search(line):
                # Punkt keeps a closing bracket with its sentence, but not closing emphasis.
                closed = _CLOSING_MARKS.sub(lambda match: ")" * len(match[0]), line)
                ends = [end for _, end in _punkt().span_tokenize(closed)]
        done = 0
        for end in ends:
            sentence = line[done:end].lstrip()
            if sentence and (end == ends[-1] or (line[end].isspace() and not is_label(sentence))):
                yield start + end - len(sentence), start + end
                done = end


def _blocks(masked: str) -> list[tuple[int, str, bool]]:
    """The stretches that no sentence crosses: each one's start and text, and whether it is to stay whole."""
    rigid, start = rigid_lines(masked), 0
    blocks: list[tuple[int, str, bool]] = []
    after_formula = False
    for number, line in enumerate(masked.split("\n")):
        if body := line.strip():
            first, end = start + len(line) - len(line.lstrip()), start + len(line.rstrip())
            goes_on = body[0] == DISPLAYED or (after_formula and body[0].islower())
            if goes_on and blocks and not blocks[-1][2] and not _FINISHED.search(blocks[-1][1][-4:]):
                first = blocks.pop()[0]
            blocks.append((first, masked[first:end], number in rigid))
            after_formula = body.rstrip(",").endswith(DISPLAYED)
        start += len(line) + 1
    return blocks


@functools.cache
def _punkt() -> Any:
    """Untrained, so that there is nothing to download."""
    from nltk.tokenize.punkt import PunktSentenceTokenizer

    return PunktSentenceTokenizer()
