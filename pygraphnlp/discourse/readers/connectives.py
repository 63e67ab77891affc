"""The connectives of GDTB, which stand in CoNLL-U's MISC column and not in the `.rels` file."""

import re
from collections import defaultdict
from typing import NamedTuple

from ..relations import MOST_CHARACTERS
from .conllu import Trees

_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_NOTES = re.compile(r"(?:^|\|)PDTB=([^|]*)")
_SPANS = r"([0-9,-]+)"
_NOTE = re.compile(rf"(?i)(implicit|explicit):([^:]*):(.*):(?:_|{_SPANS}):{_SPANS}:{_SPANS}")


def token_ranges(field: str) -> list[range]:
    """DISRPT's "3-5,8" counts words from 1. These count from 0."""
    matches = [_RANGE.fullmatch(part.strip()) for part in field.split(",")]
    ranges = [range(int(match[1]) - 1, int(match[2] or match[1])) for match in matches if match]
    if len(ranges) < len(matches) or not all(0 <= span.start < span.stop for span in ranges):
        raise ValueError(f"expected token spans such as 42-43,52, found {field[:40]!r}")
    return ranges


def token_indices(field: str) -> list[int]:
    ranges = token_ranges(field)
    if sum(map(len, ranges)) > MOST_CHARACTERS:
        raise ValueError(f"the spans {field[:40]} are over the limit of {MOST_CHARACTERS:,} tokens")
    return sorted({index for span in ranges for index in span})


class Note(NamedTuple):
    connective: str
    tokens: set[int]
    """Of the connective. Empty if it is implicit."""
    arguments: tuple[set[int], set[int]]


class Connectives:
    """A document's `PDTB=Type:Sense:connective:tokens:Arg1:Arg2` notes."""

    def __init__(self, trees: Trees) -> None:
        # Filed by where the arguments end, so that a row is compared with few notes.
        self._notes: dict[tuple[str, str, int], list[Note]] = defaultdict(list)
        fields = (match[1] for misc in trees.misc if "PDTB=" in misc and (match := _NOTES.search(misc)))
        for match in filter(None, (_NOTE.fullmatch(note) for field in fields for note in field.split(";"))):
            try:
                tokens, first, second = (set(token_indices(spans) if spans else ()) for spans in match.groups()[3:])
            except ValueError:  # notes are optional, so a malformed one costs only its connective
                continue
            note = Note(match[3], tokens, (first - tokens, second - tokens))
            last = max(first | second)
            for end in {last, *(token for token in tokens if token > last)}:
                self._notes[match[1].lower(), match[2].lower(), end].append(note)

    def take(self, kind: str, sense: str, units: list[list[int]]) -> Note | None:
        """The note of a row. Rows that differ only in their connective get one note each."""
        notes = self._notes.get((kind, sense.lower(), max(unit[-1] for unit in units)), [])
        for note in notes:
            first, second = (set(unit) - note.tokens for unit in units)
            if note.arguments in ((first, second), (second, first)):
                notes.remove(note)
                return note
        return None
