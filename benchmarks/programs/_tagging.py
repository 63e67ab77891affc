"""What the tagging programs share: sentences with entity spans, their batches, and span F1."""

import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pygraphnlp.discourse.data.readers import conllu
from pygraphnlp.tasks.files import read_text

TYPES = ["abstract", "animal", "event", "object", "organization", "person", "place", "plant", "substance", "time"]
LABELS = ["O", *(f"{prefix}-{kind}" for kind in TYPES for prefix in "BI")]

_ENTITIES = re.compile(r"(?:^|\|)Entity=([^|]*)")
_BRACKET = re.compile(r"\([0-9]+-([a-z]+)|\)")


class Sentence(NamedTuple):
    words: list[str]
    tags: list[int]


def _outermost_mentions(misc: Sequence[str]) -> list[int]:
    """GUM writes nested mentions as brackets: `Entity=(1-person-...` opens one, and `1)` closes it."""
    tags, depth, opening = [], 0, 0
    for notes in misc:
        tag = opening + 1 if depth else 0
        for bracket in _BRACKET.finditer("".join(_ENTITIES.findall(notes))):
            if bracket[1] and not depth:
                tag = opening = LABELS.index(f"B-{bracket[1]}")
            depth = depth + 1 if bracket[1] else max(0, depth - 1)
        tags.append(tag)
    return tags


def read_sentences(folder: Path) -> list[Sentence]:
    """From GUM's CoNLL-U files, in a fixed random order."""
    sentences = [
        Sentence(trees.words, _outermost_mentions(trees.misc))
        for path in sorted(folder.glob("*.conllu"))
        for trees, _ in conllu.sentences(path, read_text(path))
        if trees.words
    ]
    return random.Random(0).sample(sentences, len(sentences))


def made_up_sentences(count: int) -> list[Sentence]:
    """Of about GUM's lengths. Each word is a span of its own, or outside any."""
    generator = random.Random(0)
    rows = [generator.choices(range(5000), k=1 + int(generator.gammavariate(2, 9))) for _ in range(count)]
    return [Sentence(list(map(str, row)), [word % 20 * (word % 2) for word in row]) for row in rows]


def batches_of(sentences: Sequence[Sentence], size: int) -> list[list[Sentence]]:
    """Each of about one length, in a fixed random order."""
    ordered = sorted(sentences, key=lambda sentence: len(sentence.words))
    batches = [ordered[start : start + size] for start in range(0, len(ordered), size)]
    return random.Random(0).sample(batches, len(batches))


def _spans(tags: Sequence[int]) -> set[tuple[int, int, str]]:
    """As in conlleval, an I- that continues nothing opens a span."""
    spans: list[tuple[int, int, str]] = []
    for position, tag in enumerate(tags):
        prefix, _, kind = LABELS[tag].partition("-")
        if prefix == "I" and spans and spans[-1][1:] == (position, kind):
            spans[-1] = spans[-1][0], position + 1, kind
        elif kind:
            spans.append((position, position + 1, kind))
    return set(spans)


def span_f1(gold: Sequence[Sentence], predicted: Sequence[Sequence[int]]) -> float:
    """In percent. A span counts if its ends and its type are right."""
    pairs = [(_spans(sentence.tags), _spans(tags)) for sentence, tags in zip(gold, predicted, strict=True)]
    return 200 * sum(len(true & found) for true, found in pairs) / sum(len(true) + len(found) for true, found in pairs)
