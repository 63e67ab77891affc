"""Pointwise mutual information of words that share a sliding window (the paper's eq. 5)."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


def offsets(lengths: Sequence[int] | Integers) -> Integers:
    """Where each item starts, when they lie end to end."""
    return np.cumsum(lengths) - lengths


def ranges(starts: Integers, lengths: Integers) -> Integers:
    """`range(start, start + length)` for each start and length, end to end."""
    return np.repeat(starts - offsets(lengths), lengths) + np.arange(lengths.sum())


class PMITable:
    """The pairs of lower-case words above a threshold: sorted `keys` of `i * len(words) + j`, for i ≤ j."""

    def __init__(self, words: Sequence[str], keys: Integers, values: NDArray[np.float32]) -> None:
        self.words, self.keys, self.values = list(words), keys, values
        self._ids = {word: index for index, word in enumerate(words)}

    @classmethod
    def count(cls, texts: Sequence[Sequence[str]], window: int, threshold: float, min_windows: int = 1) -> Self:
        """A text shorter than `window` is one window. Pairs seen in fewer than `min_windows` are left out."""
        from scipy import sparse  # slow to import, and prediction does without

        ids: dict[str, int] = {}
        tokens = np.array([ids.setdefault(word.lower(), len(ids)) for text in texts for word in text], np.int64)
        lengths = np.array([len(text) for text in texts], np.int64)
        windows = np.maximum(lengths - window + 1, 1)
        starts = ranges(offsets(lengths), windows)
        sizes = np.repeat(np.minimum(lengths, window), windows)
        holds = sparse.csr_array(
            (np.ones(sizes.sum(), np.int32), tokens[ranges(starts, sizes)], np.append(0, np.cumsum(sizes))),
            shape=(len(starts), len(ids)),
        )
        holds.sum_duplicates()
        holds.data[:] = 1
        together = sparse.triu(holds.T @ holds).tocoo()
        alone = together.diagonal().astype(np.float64)
        values = np.log(together.data / alone[together.row] / alone[together.col] * len(starts))
        kept = (values > threshold) & (together.data >= min_windows)
        # Only the words that have a pair, and sorted: in the order first seen, they would spell out the training text.
        ends, seen = np.stack([together.row[kept], together.col[kept]]), list(ids)
        paired = sorted(np.unique(ends).tolist(), key=seen.__getitem__)
        renumbered = np.zeros(len(ids), np.int64)
        renumbered[paired] = np.arange(len(paired))
        lower, higher = np.sort(renumbered[ends], axis=0)
        keys = lower * len(paired) + higher
        order = keys.argsort()
        return cls([seen[index] for index in paired], keys[order], values[kept][order].astype(np.float32))

    def related(self, first: Sequence[str], second: Sequence[str]) -> NDArray[np.bool_]:
        """`[len(first), len(second)]`: whether the table holds each pair."""
        if not len(self.keys):
            return np.zeros((len(first), len(second)), bool)
        (rows, row_of), (columns, column_of) = (
            np.unique([self._ids.get(word.lower(), -1) for word in text], return_inverse=True)
            for text in (first, second)
        )
        # An unknown word makes the key negative, which no pair has.
        keys = np.minimum.outer(rows, columns) * len(self.words) + np.maximum.outer(rows, columns)
        return (self.keys.take(self.keys.searchsorted(keys), mode="clip") == keys)[row_of].take(column_of, axis=1)
