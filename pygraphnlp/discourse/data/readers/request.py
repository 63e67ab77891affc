"""Which of a corpus's relations the caller wants, and how much of each."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..relations import Relation
from .labels import read_labels

MOST_BYTES = 500_000_000

SECTIONS = {"train": range(2, 21), "dev": range(2), "test": range(21, 23)}

_NO_SENSE = {"entrel", "norel", "hypophora"}
RELATION_TYPES = {"implicit", "explicit", "altlex", "altlexc", *_NO_SENSE}


def section_of(document: str) -> int | None:
    """From the name of a Wall Street Journal article."""
    match = re.match(r"wsj_([0-9]{2})[0-9]{2}", document, re.IGNORECASE)
    return int(match[1]) if match else None


def in_text_order(arguments: Iterable[str], positions: Sequence[Sequence[Any]]) -> list[str]:
    """Which argument is Arg1 is part of the annotation, and often follows from the sense, so a model must not see it.

    `positions` has each argument's offsets in its document, in rising order, or none if the corpus omits them.
    """
    first, second = arguments
    return [second, first] if all(positions) and positions[1] < positions[0] else [first, second]  # type: ignore[operator]


@dataclass
class Request:
    split: str | None
    labelled: bool
    parses: bool
    sections_left_out: set[int] = field(default_factory=set)

    def wants_section(self, section: int | None) -> bool:
        """Documents that have no section are in every split."""
        if self.split is None or section is None or section in SECTIONS[self.split]:
            return True
        self.sections_left_out.add(section)
        return False

    def wants(self, kind: str, senses: Sequence[str]) -> bool:
        """A row typed Implicit whose sense is NoRel is no relation, so it is left out of predictions too."""
        kind = kind.strip().lower()
        if kind not in RELATION_TYPES:
            raise ValueError(f"the relation's type must be Implicit, Explicit or another of PDTB's, not {kind[:40]!r}")
        if any(sense.strip().lower() in _NO_SENSE for sense in senses):
            return False
        return kind == "implicit"

    def relation(
        self,
        place: tuple[Path, int],
        arguments: Iterable[str],
        senses: Sequence[str],
        connective: str = "",
        **known: Any,
    ) -> Relation:
        if self.labelled:
            known["labels"] = read_labels(senses)
            known["connective"] = " ".join(connective.lower().split()).strip("_") or None
        arg1, arg2 = arguments
        return Relation(arg1, arg2, source=f"{place[0]}, line {place[1]}", **known)
