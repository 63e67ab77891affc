"""Micro-averaged exact matches."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence

from .data.documents import Arguments

Scores = dict[str, dict[str, float]]


def _spans(arguments: Arguments) -> Iterable[Hashable]:
    return [(side, span) for side, spans in enumerate(arguments.spans) for span in spans]


def _cells(arguments: Arguments) -> Iterable[Hashable]:
    for point, answer in arguments.pairs:
        yield from itertools.product(range(point[0], point[1] + 1), range(answer[0], answer[1] + 1))


def _score(
    gold: Sequence[Arguments], found: Sequence[Arguments], items: Callable[[Arguments], Iterable[Hashable]]
) -> dict[str, float]:
    right = expected = predicted = 0
    for truth, guess in zip(gold, found, strict=True):
        true_items, guessed_items = set(items(truth)), set(items(guess))
        right += len(true_items & guessed_items)
        expected += len(true_items)
        predicted += len(guessed_items)
    return {
        "precision": round(100 * right / max(predicted, 1), 2),
        "recall": round(100 * right / max(expected, 1), 2),
        "f1": round(200 * right / max(predicted + expected, 1), 2),
        "gold": expected,
    }


def score(
    gold: Sequence[Arguments], found: Sequence[Arguments], from_gold: Sequence[Arguments] | None = None
) -> Scores:
    """In percent. `from_gold` holds the pairs that the model finds when it is given the gold arguments."""
    scores = {
        "mining": _score(gold, found, _spans),
        "pairs": _score(gold, found, lambda arguments: arguments.pairs),
        "unanswered": _score(gold, found, lambda arguments: arguments.unanswered),
        "pairing_sentence_cells": _score(gold, found, _cells),
    }
    if from_gold is not None:
        scores["pairing_from_gold_arguments"] = _score(gold, from_gold, lambda arguments: arguments.pairs)
    return scores
