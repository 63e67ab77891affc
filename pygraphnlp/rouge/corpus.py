"""ROUGE of a whole test set, in place of `evaluate.load("rouge")`."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from ._checks import are_strings, as_aligned_list, check_strings
from .rouge_scorer import RougeScorer, TokenizerChoice

USUAL_TYPES = ("rouge1", "rouge2", "rougeL", "rougeLsum")
References = Iterable[str | Iterable[str]]
_NAMES = ("predictions", "references")
_FEWEST_FOR_A_BATCH = 8  # making its arrays takes longer than scoring fewer pairs one by one


def _aligned(
    predictions: Iterable[str], references: References, names: tuple[str, str] = _NAMES
) -> tuple[list[str], list[Any]]:
    texts, items = (
        check_strings(names[0], as_aligned_list(names[0], predictions)),
        as_aligned_list(names[1], references),
    )
    if len(texts) != len(items):
        raise ValueError(f"{names[0]} has {len(texts)} texts, but {names[1]} has {len(items)}")
    return texts, items


def score_corpus(
    scorer: RougeScorer,
    predictions: Iterable[str],
    references: References,
    *,
    average_references: bool = False,
    dtype: torch.dtype = torch.float64,
    names: tuple[str, str] = _NAMES,
) -> dict[str, np.ndarray]:
    """Scores each prediction against its reference, or its list of them.

    Args:
        scorer: with the types and the tokenizer.
        predictions: `B` texts.
        references: for each, a text or a list of texts.
        average_references: take the mean over a list, not its first reference with the best F1.
        dtype: in which the scores are rounded, and so in which two may tie.
        names: what errors call `predictions` and `references`.

    Returns:
        For each type, precision, recall and F1 as `[B, 3]`.
    """
    predictions, items = _aligned(predictions, references, names)
    if are_strings(items):
        return {name: scores.numpy() for name, scores in scorer.score_batch(items, predictions, dtype).items()}

    groups = [_as_group(names[1], index, item) for index, item in enumerate(items)]
    targets = list(itertools.chain.from_iterable(groups))
    if not are_strings(targets):
        for index, group in enumerate(groups):
            check_strings(f"{names[1]}[{index}]", list(group))
    counts = np.array([len(group) for group in groups])
    repeated = [prediction for prediction, group in zip(predictions, groups, strict=True) for _ in group]
    combine = _mean_of_groups if average_references else _best_of_groups
    return {
        name: combine(scores.numpy(), counts) for name, scores in scorer.score_batch(targets, repeated, dtype).items()
    }


def _as_group(name: str, index: int, item: Any) -> Sequence[Any]:
    if isinstance(item, (str, bytes)):
        return [item]
    if isinstance(item, dict):
        raise TypeError(f"{name}[{index}] must be a text or a list of texts, got dict")
    group = item if isinstance(item, (list, tuple)) else list(item)
    if not group:
        raise ValueError(f"{name}[{index}] must hold at least one text")
    return group


def _mean_of_groups(scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.add.reduceat(scores, counts.cumsum() - counts) / counts[:, None]


def _best_of_groups(scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    starts, f1 = counts.cumsum() - counts, scores[:, 2]
    best = np.flatnonzero(f1 == np.maximum.reduceat(f1, starts).repeat(counts))
    return scores[best[best.searchsorted(starts)]]


def compute(
    *,
    predictions: Iterable[str],
    references: References,
    rouge_types: Sequence[str] | None = None,
    use_aggregator: bool = True,
    use_stemmer: bool = False,
    tokenizer: TokenizerChoice = None,
) -> dict[str, Any]:
    """The F1 of a test set, with the arguments and the dictionary of `evaluate`'s ROUGE.

    Args:
        predictions: `B` texts. For "rougeLsum", each line is a sentence.
        references: for each prediction, a text or a list of texts. Each type takes the one with its best F1.
        rouge_types: by default "rouge1", "rouge2", "rougeL" and "rougeLsum".
        use_aggregator: give means, not a score for each prediction.
        use_stemmer: as for `RougeScorer`.
        tokenizer: as for `RougeScorer`. "rouge-score" gives `evaluate`'s tokens on any text.

    Returns:
        For each type, the exact mean F1, or else a list of `B` of them.
    """
    scorer = RougeScorer(USUAL_TYPES if rouge_types is None else rouge_types, use_stemmer, tokenizer=tokenizer)
    texts, items = _aligned(predictions, references)
    if len(texts) < _FEWEST_FOR_A_BATCH and are_strings(items):
        pairs = list(map(scorer.score, items, texts))
        f1s = {name: [pair[name].fmeasure for pair in pairs] for name in scorer.rouge_types}
    else:
        f1s = {name: scores[:, 2].tolist() for name, scores in score_corpus(scorer, texts, items).items()}
    if not use_aggregator:
        return f1s
    if not texts:
        raise ValueError("predictions is empty, and so has no mean score")
    return {name: np.float64(math.fsum(values) / len(texts)) for name, values in f1s.items()}  # as `evaluate` types it


class CorpusRouge:
    """Gathers a test set batch by batch, as the object from `evaluate.load("rouge")` does, within one process."""

    def __init__(self) -> None:
        self._predictions: list[str] = []
        self._references: list[Any] = []

    def add(self, *, prediction: str, reference: str | Iterable[str]) -> None:
        """Adds one prediction.

        Args:
            prediction: a text.
            reference: a text, or a list of texts.
        """
        self.add_batch(predictions=[prediction], references=[reference])

    def add_batch(self, *, predictions: Iterable[str], references: References) -> None:
        """Adds predictions.

        Args:
            predictions: `B` texts.
            references: for each, a text or a list of texts.
        """
        predictions, references = _aligned(predictions, references)
        self._predictions += predictions
        self._references += references

    def compute(
        self, *, predictions: Iterable[str] = (), references: References = (), **options: Any
    ) -> dict[str, Any]:
        """Scores all that was added, and forgets it. After an error it is all still there.

        Args:
            predictions: a last batch, as for `add_batch`.
            references: its references.
            **options: the other arguments of `pygraphnlp.rouge.compute`.

        Returns:
            As `pygraphnlp.rouge.compute`.
        """
        predictions, references = _aligned(predictions, references)
        result = compute(
            predictions=self._predictions + predictions, references=self._references + references, **options
        )
        self._predictions, self._references = [], []
        return result
