"""The one normaliser, for training and prediction: each sentence as clean words, and the layout around it."""

import html
import re
from collections.abc import Sequence
from typing import NamedTuple

import ftfy

_LINK = re.compile(r"<a [^<>]{0,2000}>|</a>")
_ADDRESS = re.compile(r"https?://\S+")
# A list number that a sentence splitter left at the end of the sentence before its own.
_STRAY_NUMBER = re.compile(r"\n[\W_]{0,6}(?:[A-Za-z]?\d{1,2}(?:\.\d{1,2})?|[A-Za-z]|[ivx]{2,4})\.\s*\Z")
# The corpus predates Markdown on its site, and writes maths and emphasis bare.
_MARKUP = re.compile(r"(?<!\\)\$|(?<!\*)\*\*(?!\*)")


class Clean(NamedTuple):
    text: str
    """On one line, with single spaces."""
    breaks: int
    """How many line breaks come before it."""
    indented: bool
    inner_break: bool


def _repair(text: str) -> str:
    if not text.isascii():
        text = ftfy.fix_text(text, unescape_html=False)
    return _MARKUP.sub("", _ADDRESS.sub("URL", html.unescape(_LINK.sub("", text))))


def normalise(sentences: Sequence[str]) -> list[Clean]:
    """Each of `sentences` opens with the white space that came before it."""
    cleaned, carried = [], ""
    for index, sentence in enumerate(sentences):
        text, carried = carried + _repair(sentence), ""
        if index + 1 < len(sentences) and (stray := _STRAY_NUMBER.search(text)):
            cut = len(text[: stray.start()].rstrip())
            text, carried = text[:cut], text[cut:] + " "
        body = text.strip()
        before = text[: len(text) - len(text.lstrip())]
        indented = "\t" in before or len(before.rpartition("\n")[2]) > 2
        cleaned.append(Clean(" ".join(body.split()), before.count("\n"), indented, "\n" in body))
    return cleaned
