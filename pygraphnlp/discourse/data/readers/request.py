"""Which of a corpus's relations the caller wants, and how much of each."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..relations import Relation
from .labels import NO_CLASS, read_labels, split_senses

MOST_BYTES = 500_000_000

SECTIONS = {"train": range(2, 21), "dev": range(2), "test": range(21, 23)}

RELATION_TYPES = {"implicit", "explicit", "altlex", "altlexc", *NO_CLASS}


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
    """The arguments of `read_relations`, and a tally of what they left out."""

    split: str | None
    labelled: bool
    parses: bool
    sections_left_out: set[int] = field(default_factory=set)
    unusable: Counter[str] = field(default_factory=Counter)
    """Implicit relations, by the reason."""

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
        if kind != "implicit":
            return False
        named = split_senses(senses)
        if (named and NO_CLASS.issuperset(named)) or (self.labelled and not read_labels(senses)):
            example = f" ({named[0][:40]!r})" if named else ""
            self.unusable[f"with no sense in the four classes{example}"] += 1
            return False
        return True

    def wants_texts(self, texts: Sequence[str]) -> bool:
        """Corpora replace the letters of text that they may not share."""
        if all(text and not text.strip("_ ") for text in texts):
            self.unusable["whose text is masked with underscores (the corpus has a script to restore it)"] += 1
            return False
        return True

    def relation(
        self,
        place: tuple[Path, int],
        arguments: Iterable[str],
        senses: Sequence[str],
        connective: str = "",
        **known: Any,
    ) -> Relation:
        """Builds one from its file and line, its two texts, and whatever else the source tells."""
        if self.labelled:
            known["labels"] = read_labels(senses)
            known["connective"] = " ".join(connective.lower().split()).strip("_") or None
        arg1, arg2 = arguments
        return Relation(arg1, arg2, source=f"{place[0]}, line {place[1]}", **known)
