"""The connectives of GDTB, which stand in CoNLL-U's MISC column and not in the `.rels` file."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable

from ..relations import MOST_CHARACTERS
from .conllu import Trees

_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_NOTES = re.compile(r"(?:^|\|)PDTB=([^|]*)")
_SPANS = r"([0-9,-]+)"
_NOTE = re.compile(rf"(?i)implicit:([^:]*):(.*):_:{_SPANS}:{_SPANS}")


def token_ranges(field: str) -> list[range]:
    """DISRPT's "3-5,8" counts words from 1. These count from 0."""
    matches = [_RANGE.fullmatch(part.strip()) for part in field.split(",")]
    ranges = [range(int(match[1]) - 1, int(match[2] or match[1])) for match in matches if match]
    if len(ranges) < len(matches) or not all(0 <= span.start < span.stop for span in ranges):
        raise ValueError(f"expected token spans such as 42-43,52, found {field[:40]!r}")
    return ranges


def token_indices(field: str) -> list[int]:
    """The words of `token_ranges`, in order."""
    ranges = token_ranges(field)
    if sum(map(len, ranges)) > MOST_CHARACTERS:
        raise ValueError(f"the spans {field[:40]} are over the limit of {MOST_CHARACTERS:,} tokens")
    return sorted({index for span in ranges for index in span})


def _key(sense: str, spans: Iterable[str]) -> tuple[str, frozenset[tuple[int, ...]]]:
    return sense.lower(), frozenset(tuple(token_indices(own)) for own in spans)


class Connectives:
    """A document's `PDTB=Implicit:Sense:connective:_:Arg1:Arg2` notes."""

    def __init__(self, trees: Trees) -> None:
        self._words = defaultdict(list)
        fields = (match[1] for misc in trees.misc if "PDTB=" in misc and (match := _NOTES.search(misc)))
        for match in filter(None, (_NOTE.fullmatch(note) for field in fields for note in field.split(";"))):
            with contextlib.suppress(ValueError):  # notes are optional, so a malformed one costs only its connective
                self._words[_key(match[1], match.groups()[2:])].append(match[2])

    def take(self, sense: str, spans: Iterable[str]) -> str:
        """The connective of a row, if it has one. Rows that differ only in their connective get one each."""
        words = self._words.get(_key(sense, spans))
        return words.pop(0) if words else ""
