"""The scorer, in place of `rouge_score.rouge_scorer`."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._checks import as_list, check_strings, check_text
from .scoring import Score
from .sentences import split_sentences
from .token_lists import _create_ngrams as _create_ngrams
from .token_lists import _lcs_table as _lcs_table
from .token_lists import _score_lcs as _score_lcs
from .token_lists import _score_ngrams as _score_ngrams
from .token_lists import _summary_level_lcs as _summary_level_lcs
from .tokenizers import Tokenizer, as_tokenizer, compiled_for_tokens, compiled_scorer

PAD_ID = 0
"""What `RougeScorer.encode` pads with."""

TokenizerChoice = Tokenizer | Callable[[str], Iterable[Hashable]] | str | None


def _is_double(dtype: torch.dtype) -> bool:
    if dtype is not torch.float32 and dtype is not torch.float64:
        raise TypeError(f"dtype must be torch.float32 or torch.float64, got {dtype}")
    return dtype is torch.float64


class RougeScorer:
    """Scores predictions against targets. A text is a `str` or UTF-8 `bytes`.

    Args:
        rouge_types: any of "rouge1" to "rouge9", "rougeL" and "rougeLsum".
        use_stemmer: apply Porter's stemmer, as NLTK has it, to ASCII words of over three characters. A custom
            tokenizer does its own stemming.
        split_summaries: find the sentences for "rougeLsum" with NLTK, not at line breaks.
        tokenizer: None keeps the letters and digits of every script, normalised. "rouge-score" keeps those of ASCII
            only, and so reproduces published scores. Or a function of a text, or an object with `tokenize(text)`.
    """

    def __init__(
        self,
        rouge_types: Sequence[str],
        use_stemmer: bool = False,
        split_summaries: bool = False,
        tokenizer: TokenizerChoice = None,
    ) -> None:
        if isinstance(rouge_types, str):
            raise ValueError(f"rouge_types must be a list, such as [{rouge_types!r}]")
        self.rouge_types = rouge_types
        self._split_summaries = split_summaries
        self._tokenizer = as_tokenizer(tokenizer, use_stemmer)
        compiled_for_tokens.score(rouge_types, (), ())  # refuses an invalid type

    @property
    def _tokenizer(self) -> Any:
        """Private in rouge-score too, but scripts call it and replace it."""
        return self._current_tokenizer

    @_tokenizer.setter
    def _tokenizer(self, tokenizer: Any) -> None:
        self._current_tokenizer = tokenizer
        self._compiled = compiled_scorer(tokenizer)
        self._is_custom = self._compiled is compiled_for_tokens
        self._reads_text_as_given = not self._is_custom and not self._split_summaries

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compiled": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _compiled=compiled_scorer(state["_current_tokenizer"]))

    def score(self, target: str, prediction: str) -> dict[str, Score]:
        """Scores one pair.

        Args:
            target: the reference text.
            prediction: the text to score.

        Returns:
            Each type's precision, recall and F1.
        """
        score = self._compiled.score
        if self._reads_text_as_given:
            return score(self.rouge_types, target, prediction)
        check_text("target", target)
        check_text("prediction", prediction)
        return self._by_view(lambda types, view: score(types, view(target), view(prediction)))

    def score_multi(self, targets: Iterable[str], prediction: str) -> dict[str, Score]:
        """Scores a prediction against several references.

        Args:
            targets: at least one reference text.
            prediction: the text to score.

        Returns:
            For each type, the score of the first target with the best F1.
        """
        score = self._compiled.score_multi
        if self._reads_text_as_given:
            return score(self.rouge_types, targets, prediction)
        targets = self._as_texts("targets", targets)
        check_text("prediction", prediction)
        return self._by_view(lambda types, view: score(types, map(view, targets), view(prediction)))

    def score_batch(
        self, targets: Iterable[str], predictions: Iterable[str], dtype: torch.dtype = torch.float32
    ) -> dict[str, Tensor]:
        """Scores each prediction against its own target.

        Args:
            targets: `B` reference texts.
            predictions: `B` texts to score.
            dtype: `torch.float32`, or `torch.float64` for the numbers of `score`.

        Returns:
            For each type, precision, recall and F1 as `[B, 3]`.
        """
        if self._reads_text_as_given:
            return self._compiled.score_batch(self.rouge_types, targets, predictions, _is_double(dtype))
        return self._lists_by_view(self._compiled.score_batch, targets, predictions, _is_double(dtype))

    def score_matrix(
        self, targets: Iterable[str], predictions: Iterable[str], dtype: torch.dtype = torch.float32
    ) -> dict[str, Tensor]:
        """Scores every prediction against every target. Each text is tokenised once.

        Args:
            targets: `N` reference texts.
            predictions: `M` texts to score.
            dtype: `torch.float32`, or `torch.float64` for the numbers of `score`.

        Returns:
            For each type, precision, recall and F1 as `[N, M, 3]`.
        """
        if self._reads_text_as_given:
            return self._compiled.score_matrix(self.rouge_types, targets, predictions, _is_double(dtype))
        return self._lists_by_view(self._compiled.score_matrix, targets, predictions, _is_double(dtype))

    def encode(self, *text_lists: Iterable[str]) -> tuple[Tensor, ...]:
        """Turns texts into token ids for the ops.

        Args:
            *text_lists: all the lists that are to be compared, as equal tokens get equal ids within one call only.

        Returns:
            For each list, int64 `[texts, longest]`, counting from 1 and padded with `PAD_ID`.
        """
        groups = [self._as_texts(f"text_lists[{index}]", texts) for index, texts in enumerate(text_lists)]
        ids, lengths = self._compiled.encode([self._whole(text) for texts in groups for text in texts])
        padded = []
        for group in lengths.split([len(texts) for texts in groups]):
            real = torch.arange(max(group.tolist(), default=0), device="cpu") < group[:, None]
            padded.append(ids.new_full(real.shape, PAD_ID).masked_scatter_(real, ids))
            ids = ids[int(group.sum()) :]
        return tuple(padded)

    def _as_texts(self, name: str, texts: Iterable[str]) -> list[str]:
        return as_list(name, texts) if self._is_custom else check_strings(name, as_list(name, texts))

    def _lists_by_view(
        self, score: Callable[..., Any], targets: Iterable[str], predictions: Iterable[str], doubles: bool
    ) -> dict[str, Tensor]:
        targets, predictions = self._as_texts("targets", targets), self._as_texts("predictions", predictions)
        return self._by_view(lambda types, view: score(types, map(view, targets), map(view, predictions), doubles))

    def _by_view(self, score: Callable[[list[str], Callable[[str], Any]], dict[str, Any]]) -> dict[str, Any]:
        """Scores "rougeLsum" apart, as a text's sentences need not have the tokens that it has as a whole."""
        others = [name for name in self.rouge_types if name != "rougeLsum"]
        scores = score(others, self._whole) if others else {}
        if "rougeLsum" not in self.rouge_types:
            return scores
        scores |= score(["rougeLsum"], self._in_sentences)
        return {name: scores[name] for name in self.rouge_types}

    def _whole(self, text: str) -> Any:
        return [self._tokenizer.tokenize(text)] if self._is_custom else text

    def _in_sentences(self, text: str | bytes) -> Any:
        text = text.decode() if isinstance(text, bytes) else text
        sentences = split_sentences(text) if self._split_summaries else text.split("\n")
        if self._is_custom:
            return [self._tokenizer.tokenize(sentence) for sentence in sentences if sentence]
        return "\n".join(sentence.replace("\n", " ") for sentence in sentences)
