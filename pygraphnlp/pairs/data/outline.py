"""How a writer organised a passage: its sections, bullets and labels, such as "Weaknesses" and "W2"."""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from .normalise import Clean

_SECTION_TITLES = {
    "mixed": r"(?:strengths?|pros) ?(?:and|&|/) ?(?:weakness(?:es)?|cons)",
    "summary": r"(?:paper )?summary(?: of (?:the )?(?:paper|work|contributions?))?|overview|contributions?",
    "strengths": r"strengths?|pros?|positives?|(?:strong|positive|good) (?:points|aspects)|reasons to accept",
    "weaknesses": r"weakness(?:es)?|cons?|negatives?|(?:weak|negative) (?:points|aspects)|concerns?|issues?"
    r"|limitations?|reasons to reject",
    "questions": r"questions?(?: (?:to|for) (?:the )?authors?)?|clarifications?|requested changes",
    "minor": r"(?:minor|small(?:er)?)(?: \w+){0,2}|typos?|nits?|nitpicks?",
    "comments": r"comments?|remarks?|suggestions?|feedback|review|details|quality|clarity|originality|significance",
    "closing": r"references?|refs?|conclusions?|overall|recommendation|decision|rating|confidence|update|edit",
}
SECTIONS = tuple(_SECTION_TITLES)
SECTION_LETTERS = {"weaknesses": "W", "questions": "Q"}
"""Authors call the second weakness W2, whether or not the reviewer did."""

_HEADING = re.compile(
    r"(?i)[\W\d_]{0,12}(?:(?:main|major|other|further|additional|detailed|specific|general|some|key|summary of) )?"
    rf"(?:{'|'.join(f'(?P<{name}>{titles})' for name, titles in _SECTION_TITLES.items())})"
    r"(?:(?: and | ?[/&] ?)\w+)?(?:[\W_]*$|[*_ ]*:)"
)
_NOUN = r"(?i:weakness(?:es)?|questions?|comments?|concerns?|points?|issues?|remarks?|answers?|ans|response|reply)"
_KIND = rf"(?:{_NOUN} ?#? ?|(?:[A-Z]|[wqa])[-.#]?|[WQ] )"
_NUMBER = r"\d{1,2}(?:\.\d{1,2}|[a-h](?![a-z]))?(?!\d)"
_AND = r"[*_\])]{0,3} ?(?:, and|and|[,&+/–-]) ?[*_\[(]{0,3}"
_LABELS = (
    r"(?P<lead>(?i:(?:(?:response|reply|answers?) (?:to|for)|regarding|re|for|on|about|to|ad)[:.]? )[\[(#]?)?"
    # Only some kinds can do without a closing mark: "W2 is" has a label, and "L2 is" has none.
    rf"(?P<plain>(?=[WQ]|{_NOUN}))?(?P<labels>(?P<kind>{_KIND})?{_NUMBER}(?:{_AND}{_KIND}?{_NUMBER}){{0,8}})"
    r"(?:[*_ ]{0,3}[.:)\]]{1,2}(?!\d)|[*_]{0,3} [-–—] |,(?= [A-Z][a-z ])|(?(plain)[*_,]{0,3}(?: |$)|(?(lead),|(?!))))"
)
_LETTER = r"(?P<letter>[a-h]|[ivx]{1,4})(?:\)|\.(?= |$))"
_SPEAKER = (
    r"(?:(?P<answer>(?i:(?:our |authors?'?s?'? )?(?:response|reply|answer|ans)|authors?|re)|A|R)"
    r"|(?i:(?:reviewer(?:'s)? )?(?:comment|question)|reviewer)|Q|C)[*_ ]{0,3}[:\]]"
)
_DECORATION = r"[-–—•●▪◦·*+>#=_ ]{0,12}"
_MARK = re.compile(
    rf"{_DECORATION}(?:[\[(]?(?:{_LABELS}|{_LETTER}|(?P<speaker>{_SPEAKER}))[*_:\] ]{{0,4}}{_DECORATION})?"
)
_ONE_LABEL = re.compile(rf"(?P<range>[-–] ?)?(?P<kind>{_KIND})?(?P<number>{_NUMBER})")
_BULLET = re.compile(r"[> ]*(?:[-–—•●▪◦·+]|\*(?= ))")
_CITATION = re.compile(r"\[\d+\] [A-Z]\S* ?\S*[.,]")
_ORDINALS = "first second third fourth fifth sixth seventh eighth".split()  # noqa: SIM905
_MENTION = re.compile(rf"(?i).{{0,40}}?\b(?:your|the) (?P<ordinal>{'|'.join(_ORDINALS)}) (?:\w+ )?(?P<kind>{_NOUN})\b")
_LONGEST_RANGE = 8


class Mark(NamedTuple):
    """What opens a sentence, before its own words."""

    length: int
    """In characters."""
    labels: tuple[str, ...]
    """Such as `("W1", "W3")`, `("2",)` or `("a",)`."""
    bullet: bool
    speaker: str | None
    """ "authors" after the likes of "Response:" and "A1.", and "reviewer" after "Comment:"."""
    heading: str | None
    """The one of `SECTIONS` that the sentence opens."""


class Entry(NamedTuple):
    """A sentence's place in its passage."""

    words: str
    """The sentence without its mark."""
    mark: Mark
    section: str | None
    names: tuple[str, ...]
    """The lettered labels of the item that it lies in, such as "W2", whether written or implied by the section."""
    numbers: tuple[str, ...]
    """The latest labels, without their letters."""
    opens_name: bool
    """Whether it is the first sentence under its `names`."""
    listed: bool
    """Whether it opens an item of a list, or a paragraph under a Markdown heading, as in a form's field."""


def _letter_of(kind: str) -> str:
    """Nothing for a kind that only counts, as "Point 2" and "Answer 2" do."""
    letter = kind[0].upper()
    return "" if letter in "APIR" and (len(kind.strip("-.# ")) > 1 or letter == "A") else letter


def _labels(text: str) -> tuple[str, ...]:
    """ "W1, 3" is W1 and W3, and "Q2-4" is three questions."""
    labels, letter, previous = list[str](), "", ""
    for match in _ONE_LABEL.finditer(text):
        letter, number = _letter_of(match["kind"]) if match["kind"] else letter, match["number"]
        if match["range"] and previous.isdigit() and number.isdigit() and int(number) - int(previous) <= _LONGEST_RANGE:
            labels += [f"{letter}{between}" for between in range(int(previous) + 1, int(number))]
        labels.append(letter + number)
        previous = number
    return tuple(labels)


@functools.lru_cache(maxsize=4096)
def read_mark(text: str) -> Mark:
    """The mark that opens `text`, a sentence on one line. Its length is 0 if there is none."""
    match = _MARK.match(text)
    assert match, "every part of the pattern is optional"
    length, labels = match.end(), _labels(match["labels"] or "") or ((match["letter"],) if match["letter"] else ())
    if _CITATION.match(text):
        labels = ()
    speaker = match["speaker"] and ("authors" if match["answer"] else "reviewer")
    if re.match(r"(?i)a|res|rep", match["kind"] or ""):
        speaker = "authors"
    if not labels and (mention := _MENTION.match(text)):
        labels = (f"{_letter_of(mention['kind'])}{_ORDINALS.index(mention['ordinal'].lower()) + 1}",)
    # "Q1: ... A: ..." has two marks on a line that lost its break, and "1. (a)" has two by design.
    if length and (second := _MARK.match(text, length)) and (second["speaker"] or second["letter"]):
        length = second.end()
    heading = None if match["speaker"] and text[length:] else _HEADING.match(text)
    return Mark(length, labels, bool(_BULLET.match(text)), speaker, heading and heading.lastgroup)


def is_name(label: str) -> bool:
    """Whether `label` is lettered, as "W2" is, and so says more than a place in a list."""
    return label[0].isupper()


def _implied_numbers(passage: Sequence[Clean], marks: Sequence[Mark]) -> dict[int, str]:
    """Counts the bullets, or failing those the paragraphs, of each section that has no labels of its own."""
    implied: dict[int, str] = {}
    headings = [index for index, mark in enumerate(marks) if mark.heading]
    for heading, end in itertools.pairwise([*headings, len(marks)]):
        rows = range(heading + 1, end)
        if marks[heading].heading in SECTION_LETTERS and not any(marks[row].labels for row in rows):
            items = [row for row in rows if marks[row].bullet and not passage[row].indented]
            items = items or [row for row in rows if passage[row].breaks]
            implied |= {row: str(number) for number, row in enumerate(items, start=1)}
    return implied


def outline(passage: Sequence[Clean], count_items: bool = False, restart: int | None = None) -> list[Entry]:
    """Places each sentence under its section and labels.

    Args:
        passage: The sentences.
        count_items: Whether unlabelled weaknesses and questions are numbered, as a review's are by those who answer it.
        restart: A sentence at which another text begins, to which earlier sections and labels do not reach.

    Returns:
        An entry for each sentence.
    """
    marks = [read_mark(sentence.text) for sentence in passage]
    implied = _implied_numbers(passage, marks) if count_items else {}
    entries, section, written, in_form = [], None, False, False
    names: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    for index, (sentence, mark) in enumerate(zip(passage, marks, strict=True)):
        if index == restart or (mark.heading and not mark.labels):
            names, numbers, written = (), (), False
        section = mark.heading or (None if index == restart else section)
        labels = (implied[index],) if index in implied else mark.labels
        opened = tuple(filter(is_name, labels))
        written = written or bool(opened)
        # A list inside a named item, or inside another item, does not count as the section's own.
        if labels and not written and section in SECTION_LETTERS and not sentence.indented:
            opened = tuple(SECTION_LETTERS[section] + label for label in labels if label[0].isdigit())
        opens_name = bool(opened) and opened != names
        names = opened or names
        numbers = tuple(label[1:] if is_name(label) else label for label in labels) or numbers
        in_form = sentence.text.startswith("## ") if mark.heading else in_form
        listed = bool(mark.labels or mark.bullet or (in_form and index in implied))
        entries.append(Entry(sentence.text[mark.length :], mark, section, names, numbers, opens_name, listed))
    return entries
