"""ROUGE as a torchmetrics metric, in place of `torchmetrics.text.ROUGEScore`."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .characters import describe_any_script
from .corpus import USUAL_TYPES, References, score_corpus
from .rouge_scorer import RougeScorer
from .scoring import Score

try:
    from torchmetrics import Metric
except ModuleNotFoundError as error:
    raise ImportError(f"ROUGEScore needs torchmetrics ({error}): run `pip install torchmetrics`") from error

# Sums are integers in units of 2^-32. They then add up alike in any order, and no cast of a model can round them.
_UNITS = 2**32


@functools.cache
def _fold(character: str) -> str:
    return "".join(part.spelling for part in describe_any_script(character))


def _normalise(text: str) -> str:
    """Words in lower case between single spaces: torchmetrics' default, but for every script."""
    return unicodedata.normalize("NFC", re.sub(" +", " ", "".join(map(_fold, text))))


@functools.lru_cache(2**16)
def _stem(word: str) -> str:
    from nltk.stem.porter import PorterStemmer

    return PorterStemmer().stem(word) if len(word) > 3 else word


def _custom_tokens(
    normalizer: Callable[[str], str], tokenizer: Callable[[str], Iterable[str]], use_stemmer: bool, text: str
) -> list[str]:
    tokens = [token for token in tokenizer(normalizer(text)) if token != ""]
    return [_stem(token) for token in tokens] if use_stemmer else tokens


class ROUGEScore(Metric):
    """Mean precision, recall and F1 over all updates, and over all processes.

    Args:
        use_stemmer: apply Porter's stemmer to words of over three characters.
        normalizer: a function from text to text. By default, words of any script are kept and case-folded.
        tokenizer: a function from normalised text to tokens. Or "rouge-score", which keeps only ASCII letters and
            digits, and so reproduces torchmetrics' scores on any text.
        accumulate: with several references, "best" takes the one with the best F1, and "avg" their mean.
        rouge_keys: one or several of "rouge1" to "rouge9", "rougeL" and "rougeLsum".
        split_summaries: find the sentences for "rougeLsum" with NLTK, as torchmetrics does. False takes each line as
            a sentence, as `evaluate` does, which is much faster.
        **kwargs: for `torchmetrics.Metric`.
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = True  # otherwise `forward` would lose the sums when it refuses a batch
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0
    count: Tensor

    def __init__(
        self,
        use_stemmer: bool = False,
        normalizer: Callable[[str], str] | None = None,
        tokenizer: Callable[[str], Sequence[str]] | str | None = None,
        accumulate: str = "best",
        rouge_keys: str | Sequence[str] = USUAL_TYPES,
        *,
        split_summaries: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if accumulate not in ("avg", "best"):
            raise ValueError(f"accumulate must be 'avg' or 'best', got {accumulate!r}")
        if normalizer is not None and isinstance(tokenizer, str):
            raise ValueError(f"tokenizer={tokenizer!r} has its own normalizer: give one or the other")
        choice: Any = tokenizer
        if normalizer is not None or callable(tokenizer):
            choice = functools.partial(_custom_tokens, normalizer or _normalise, choice or str.split, use_stemmer)
        self.accumulate = accumulate
        self.rouge_keys = (rouge_keys,) if isinstance(rouge_keys, str) else tuple(dict.fromkeys(rouge_keys))
        if not self.rouge_keys:
            raise ValueError("rouge_keys must name at least one type")
        self._scorer = RougeScorer(self.rouge_keys, use_stemmer, split_summaries, choice)
        self._result_dtype = torch.float32
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")
        # One for each key, as a `MetricCollection` merges metrics whose states have equal names and values.
        self._state_names = [f"{key}_sums" for key in self.rouge_keys]
        for name in self._state_names:
            self.add_state(name, torch.zeros(len(Score._fields), dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, preds: str | Iterable[str], target: str | References) -> None:
        """Adds a batch.

        Args:
            preds: `B` texts, or one.
            target: for each prediction, a text or a list of texts.
        """
        if isinstance(preds, str):
            target = [target] if isinstance(target, str) else list(target)
            preds, target = [preds], target if len(target) == 1 else [target]  # type: ignore[list-item]
        scores = score_corpus(
            self._scorer,
            preds,
            [target] if isinstance(target, str) else target,
            average_references=self.accumulate == "avg",
            dtype=torch.float32,  # references tie where they do in torchmetrics
            names=("preds", "target"),
        )
        table = np.stack(list(scores.values()))  # [keys, B, 3]
        sums = torch.from_numpy(np.rint(table * _UNITS).astype(np.int64).sum(1)).to(self.device)
        # Not in place: a reset under `torch.inference_mode` leaves states that cannot be changed outside it.
        for name, added in zip(self._state_names, sums, strict=True):
            setattr(self, name, getattr(self, name) + added)
        self.count = self.count + table.shape[1]

    def compute(self) -> dict[str, Tensor]:
        """Averages all that was added since the last reset.

        Returns:
            A scalar for each of "rouge1_fmeasure", "rouge1_precision", "rouge1_recall" and so on.
        """
        sums = torch.cat([getattr(self, name) for name in self._state_names]).cpu()  # not every device has doubles
        means = (sums.double() / _UNITS / self.count.cpu()).to(self.device, self._result_dtype)
        by_name = dict(zip(itertools.product(self.rouge_keys, Score._fields), means, strict=True))
        return {f"{key}_{field}": by_name[key, field] for key in self.rouge_keys for field in sorted(Score._fields)}

    def set_dtype(self, dst_type: Any) -> Self:
        """Chooses the results' dtype. The sums stay exact.

        Args:
            dst_type: a floating-point dtype, in place of float32.

        Returns:
            This metric.
        """
        self._result_dtype = dst_type
        return self

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Draws scores, as every torchmetrics metric does.

        Args:
            val: a result of `compute` or a list of them. By default, the present one.
            ax: the Matplotlib axes to draw on.

        Returns:
            The figure and its axes.
        """
        return self._plot(val, ax)
