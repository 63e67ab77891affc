"""Scores and their confidence intervals, in place of `rouge_score.scoring`."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

_DRAWS_AT_A_TIME = 2**17  # they and their counts stay in cache


class Score(NamedTuple):
    """One ROUGE type's result, each from 0 to 1.

    Attributes:
        precision: the hits, as a share of the prediction.
        recall: the hits, as a share of the target.
        fmeasure: their harmonic mean, F1.
    """

    precision: float
    recall: float
    fmeasure: float


class AggregateScore(NamedTuple):
    """A mean score and its confidence interval.

    Attributes:
        low: the interval's lower end.
        mid: the mean.
        high: the interval's upper end.
    """

    low: Score
    mid: Score
    high: Score


def fmeasure(precision: float, recall: float) -> float:
    """F1.

    Args:
        precision: from 0 to 1.
        recall: from 0 to 1.

    Returns:
        Their harmonic mean, or 0 if both are 0.
    """
    return 2 * precision * recall / (precision + recall) if precision + recall > 0 else 0.0


class BootstrapAggregator:
    """Averages scores, and gives percentile bootstrap intervals for the means.

    Args:
        confidence_interval: the share of the resampled means that lies between `low` and `high`.
        n_samples: how many times to resample.
        seed: the same scores and seed give the same intervals. None draws a fresh one each time. NumPy's global
            state is neither read nor changed.
    """

    def __init__(self, confidence_interval: float = 0.95, n_samples: int = 1000, seed: int | None = 0) -> None:
        if not 0 <= confidence_interval <= 1:
            raise ValueError("confidence_interval must be in range [0, 1]")
        if n_samples <= 0:
            raise ValueError("n_samples must be positive")
        self._confidence_interval, self._n_samples, self._seed = confidence_interval, n_samples, seed
        self._scores: dict[str, list[Any]] = defaultdict(list)

    def add_scores(self, scores: Mapping[str, Score | Tensor]) -> None:
        """Adds the scores of one pair, or of a batch.

        Args:
            scores: for each type, a named tuple as from `RougeScorer.score`, or `[B, 3]` as from `score_batch`.
        """
        for name, score in scores.items():
            if isinstance(score, tuple):
                self._scores[name].append(score)
            elif score.ndim == 2 and score.shape[1] == len(Score._fields):
                self._scores[name] += map(Score._make, score.tolist())
            else:
                raise ValueError(f"the scores of {name} must have shape [B, 3], got {list(score.shape)}")

    def aggregate(self) -> dict[str, AggregateScore]:
        """Resamples all that has been added.

        Returns:
            For each type, the exact mean as `mid`, between the interval's `low` and `high`.
        """
        # Types with equally many scores share their draws, which take most of the time.
        by_count = defaultdict(list)
        for name, scores in self._scores.items():
            if scores:
                by_count[len(scores)].append(name)
        results = {}
        for count, names in by_count.items():
            tables = [
                np.fromiter(itertools.chain.from_iterable(self._scores[name]), np.float64).reshape(count, -1)
                for name in names
            ]
            bounds = self._low_mid_high(np.hstack(tables))
            for name, table in zip(names, tables, strict=True):
                own, bounds = np.hsplit(bounds, [table.shape[1]])
                results[name] = AggregateScore(*(type(self._scores[name][0])(*row) for row in own))
        return {name: results[name] for name in self._scores if name in results}

    def _low_mid_high(self, table: np.ndarray) -> np.ndarray:
        """`[3, measures]` from `[pairs, measures]`."""
        generator, pairs = np.random.default_rng(self._seed), len(table)
        step = max(1, _DRAWS_AT_A_TIME // pairs)
        sums = []
        for first in range(0, self._n_samples, step):
            draws = generator.integers(pairs, size=(min(step, self._n_samples - first), pairs))
            # Weighing each pair by how often it was drawn is far quicker than gathering the drawn rows.
            draws += pairs * np.arange(len(draws))[:, None]
            sums.append(np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape) @ table)
        tail = (1 - self._confidence_interval) / 2
        low, high = np.quantile(np.vstack(sums) / pairs, [tail, 1 - tail], axis=0)
        mean = table.mean(0)
        return np.stack([np.minimum(low, mean), mean, np.maximum(high, mean)])
