"""Accuracy, F1 and the confusion matrix."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

Scores = dict[str, Any]


def score(gold: Sequence[Collection[int]], predicted: Sequence[int], labels: Sequence[str]) -> Scores:
    """In percent. Any of an item's gold labels is right; a miss counts against the first.

    Macro F1 is the mean over the labels that are gold or predicted somewhere.
    """
    confusion = np.zeros((len(labels), len(labels)), int)
    for right, guess in zip(gold, predicted, strict=True):
        confusion[guess if guess in right else next(iter(right)), guess] += 1
    hits, wanted, given = 100 * confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    precision, recall = hits / np.maximum(given, 1), hits / np.maximum(wanted, 1)
    f1 = 2 * hits / np.maximum(wanted + given, 1)
    return {
        "count": len(gold),
        "accuracy": round(float(hits.sum() / len(gold)), 2),
        "macro_f1": round(float(f1[wanted + given > 0].mean()), 2),
        "classes": {
            label: {
                "precision": round(float(precision[index]), 2),
                "recall": round(float(recall[index]), 2),
                "f1": round(float(f1[index]), 2),
                "gold": int(wanted[index]),
            }
            for index, label in enumerate(labels)
        },
        "confusion": {
            label: dict(zip(labels, row, strict=True)) for label, row in zip(labels, confusion.tolist(), strict=True)
        },
    }
