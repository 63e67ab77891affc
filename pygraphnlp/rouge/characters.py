"""What each character counts as in a word. The compiled core asks about a character once, and remembers."""

import unicodedata
from typing import Any, NamedTuple

from ..ops._backends import core

Role = core.CharacterRole

# Scripts with no spaces between words, by how Unicode's names for their letters begin.
_UNSPACED_SCRIPTS = (
    *("CJK ", "IDEOGRAPHIC ", "HIRAGANA ", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO ", "YI "),
    *("THAI ", "LAO ", "KHMER ", "MYANMAR ", "TAI ", "NEW TAI ", "JAVANESE ", "BALINESE "),
)


class Part(NamedTuple):
    """One code point of what a character folds to."""

    role: Any
    spelling: str
    combining_class: int = 0


_SEPARATOR = Part(Role.separator, " ")


def _is_invisible(character: str) -> bool:
    """As in Unicode's word boundaries (UAX 29), the zero-width space is the one format character that ends a word."""
    if unicodedata.category(character) == "Cf":
        return character != "\N{ZERO WIDTH SPACE}"
    return character == "\N{COMBINING GRAPHEME JOINER}" or "VARIATION SELECTOR" in unicodedata.name(character, "")


def _role(character: str) -> Any:
    category = unicodedata.category(character)
    if category in ("Mn", "Mc"):
        return Role.mark
    if unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS) and (category[0] == "L" or category == "Nl"):
        return Role.word
    return Role.letter if category[0] == "L" or category == "Nd" else Role.separator


def describe_any_script(character: str) -> list[Part]:
    """A letter, digit or mark as NFKD and case folding leave it. Signs such as ™ and ² are not made into letters."""
    if _is_invisible(character):
        return []
    # Text taken from a PDF often has a radical in place of the ideograph that looks the same.
    if _role(character) == Role.separator and not unicodedata.name(character, "").startswith("KANGXI RADICAL"):
        return [_SEPARATOR]
    parts = []
    for piece in unicodedata.normalize("NFKD", character):
        # The role and class are from before folding, which turns Greek's iota subscript from a mark into a letter.
        role, order = _role(piece), unicodedata.combining(piece)
        parts += [_SEPARATOR] if role == Role.separator else [Part(role, folded, order) for folded in piece.casefold()]
    return parts


def describe_as_rouge_score(character: str) -> list[Part]:
    """All beyond ASCII are separators, but İ and the Kelvin sign leave an ASCII letter behind when lowered."""
    return [Part(Role.letter, part) if part.isascii() and part.isalnum() else _SEPARATOR for part in character.lower()]
