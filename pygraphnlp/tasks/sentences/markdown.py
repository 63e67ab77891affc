"""Where Markdown's blocks, code, formulas and emphasis lie in a text."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, backtick
from mdit_py_plugins.dollarmath.index import math_inline_dollar

DISPLAYED = "ẋ"
"""The letter that masks a displayed formula."""

_BLOCKS = MarkdownIt("zero").enable(["fence", "table", "hr"]).disable(["inline", "text_join"])
_EMPHASIS = MarkdownIt("zero").enable("emphasis")
_dollar_formula = math_inline_dollar(allow_double=True)

_OPENER = re.compile(r"\\[\\$`(\[]|[`$]")
_MAY_HOLD_BLOCKS = re.compile(r"```|~~~|--|___|\*\*\*|-:?\s*\|")
_MAY_HOLD_EMPHASIS = re.compile(r"\*|(?<![^\W_])_")
_LONGEST_SPAN = 2_000
_BRACKETS = {"\\(": "\\)", "\\[": "\\]"}

# Markdown pairs any two dollar signs or backticks, and writers also use them for prices and as quotation marks.
_PRICE = re.compile(r"\$ ?\d[\d,.]*+(?:[kKMB]\b)?+(?:[-–]\$\d|/[a-z]{3}|[.,;:?!)]*+(?:\n|\s+[A-Za-z]{2,}\b)|[.?!)]+\s)")
_PROSE = re.compile(r"[a-z]{2}\)?[.?!]\s+(?:\S{1,8}\s)?[A-Z][a-z]*,? [a-z]{2,}\b")
_WORDS = re.compile(r"[A-Za-z]{3} [a-z]{3}")
_NEW_BLOCK = re.compile(r"\n\s*(?:\n|[-*•] [A-Z][a-z]|\W{0,2}[A-Z]?\d{1,2}[.):]\W{0,2}\s)")


def rigid_lines(text: str) -> set[int]:
    """The numbers, from 0, of the lines in fenced code, tables and rules, which are neither joined nor split."""
    if not _MAY_HOLD_BLOCKS.search(text):
        return set()
    lines = text.split("\n")
    rigid: set[int] = set()
    for token in _BLOCKS.parse(text):
        numbers = range(*token.map or (0, 0))
        closed = token.type == "fence" and len(numbers) > 1 and lines[numbers[-1]].strip().startswith(token.markup)
        if closed or token.type == "hr":
            rigid.update(numbers)
        elif token.type == "table_open":  # to Markdown, prose straight after a table is one more row
            rigid.update(number for number in numbers if "|" in lines[number])
    return rigid


def verbatim_spans(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each formula and each span of inline code, with its delimiters."""
    state = StateInline(text, _EMPHASIS, {}, [])
    while opener := _OPENER.search(text, state.pos):
        start = state.pos = opener.start()
        if opener[0] == "`":
            backtick(state, silent=True)
        elif opener[0] == "$" and not _PRICE.match(text, start):
            _dollar_formula(state, True)
        elif opener[0] in _BRACKETS:
            state.pos = text.find(_BRACKETS[opener[0]], start, start + _LONGEST_SPAN) + 2
        if start < state.pos <= start + _LONGEST_SPAN and _is_verbatim(text[start : state.pos]):
            yield start, state.pos
        else:
            state.pos = opener.end()
            while opener[0] == "`" and text.startswith("`", state.pos):
                state.pos += 1


def _is_verbatim(span: str) -> bool:
    if span.startswith(("$$", "\\[")):
        return not _PROSE.search(span)
    if span.startswith("`") and (span.startswith("```") or not span.strip("`") or "''" in span):
        return False
    if span[0] == "$" and span[1].isdigit() and "\\" not in span and _WORDS.search(span):
        return False
    return not (_NEW_BLOCK.search(span) or _PROSE.search(span))


def mask_verbatim(text: str) -> str:
    """`text`, with letters in the place of its formulas and code, so that each reads as one word."""
    parts, done = [], 0
    for start, end in verbatim_spans(text):
        letter = DISPLAYED if text.startswith(("$$", "\\["), start) else "X"
        parts += [text[done:start], letter * (end - start)]
        done = end
    return "".join(parts) + text[done:]


def emphasis_marks(line: str) -> Iterator[tuple[int, int]]:
    """The start and end of each `*`, `**`, `_` and `__` that opens or closes emphasis in a masked line."""
    if _MAY_HOLD_EMPHASIS.search(line):
        place = 0
        for token in _EMPHASIS.parseInline(line)[0].children or ():
            if token.markup:
                yield place, place + len(token.markup)
            place += len(token.markup or token.content)
