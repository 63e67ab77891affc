"""ROUGE on text, in place of `rouge_score.rouge_scorer`."""

import functools
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ..ops._backends import core

PAD_ID = 0
"""What `RougeScorer.encode` pads with."""

# Scripts with no spaces between words, by how Unicode's names for their letters begin.
_UNSPACED_SCRIPTS = (
    *("CJK ", "IDEOGRAPHIC ", "HIRAGANA ", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO ", "YI "),
    *("THAI ", "LAO ", "KHMER ", "MYANMAR ", "TAI ", "NEW TAI ", "JAVANESE ", "BALINESE "),
)


class Score(NamedTuple):
    precision: float
    recall: float
    fmeasure: float


class Tokenizer(Protocol):
    def tokenize(self, text: str, /) -> Iterable[Hashable]: ...


def _describe_any_script(character: str) -> tuple[Any, str]:
    """The role in a word of a character beyond ASCII, and its spelling."""
    role, category = core.CharacterRole, unicodedata.category(character)
    name = unicodedata.name(character, "")
    if category[0] == "M" and "VARIATION SELECTOR" not in name:
        return role.mark, character
    if name.startswith(_UNSPACED_SCRIPTS) and (category[0] == "L" or category == "Nl"):
        return role.word, character
    if category[0] == "L" or category == "Nd":
        # Turkish İ would fold to i and a second dot.
        return role.letter, "i" if character == "İ" else character.casefold()
    return role.separator, " "


def _describe_as_rouge_score(character: str) -> tuple[Any, str]:
    # All are separators, but İ and the Kelvin sign leave an ASCII letter behind when lowered.
    return core.CharacterRole.separator, "".join(part if part.isascii() else " " for part in character.lower())


@functools.cache
def _compiled_scorer(describe: Callable[[str], Any] | None, use_stemmer: bool) -> Any:
    """One for the whole process, because it remembers characters and stems."""
    return core.TextScorer(Score, describe, use_stemmer)


def _is_double(dtype: torch.dtype) -> bool:
    if dtype is not torch.float32 and dtype is not torch.float64:
        raise TypeError(f"dtype must be torch.float32 or torch.float64, got {dtype}")
    return dtype is torch.float64


def _as_list(name: str, texts: Iterable[str]) -> list[str]:
    if isinstance(texts, (str, bytes)):
        raise TypeError(f"{name} must be a list of texts, not one text")
    return list(texts)


class RougeScorer:
    """Scores predictions against targets.

    Args:
        rouge_types: any of "rouge1" to "rouge9", "rougeL" and "rougeLsum".
        use_stemmer: apply Porter's stemmer, as NLTK has it, to ASCII words of over three characters. A custom
            tokenizer does its own stemming.
        split_summaries: find the sentences for "rougeLsum" with NLTK, not at line breaks.
        tokenizer: None keeps the letters and digits of every script; "rouge-score" keeps those of ASCII only;
            or an object with a `tokenize(text)` method.
    """

    def __init__(
        self,
        rouge_types: Sequence[str],
        use_stemmer: bool = False,
        split_summaries: bool = False,
        tokenizer: Tokenizer | str | None = None,
    ) -> None:
        if isinstance(rouge_types, str):
            raise ValueError(f"rouge_types must be a list, such as [{rouge_types!r}]")
        if isinstance(tokenizer, str) and tokenizer != "rouge-score":
            raise ValueError(f"the only tokenizer with a name is 'rouge-score', got {tokenizer!r}")
        self._custom: Any = None if isinstance(tokenizer, str) else tokenizer
        if self._custom is not None and not hasattr(self._custom, "tokenize"):
            raise TypeError(f"tokenizer must have a tokenize(text) method, got {type(tokenizer).__name__}")
        self.rouge_types = rouge_types
        self._split_summaries = split_summaries
        self._reads_text_as_given = self._custom is None and not split_summaries
        describe = _describe_any_script if tokenizer is None else _describe_as_rouge_score
        self._settings = (describe, bool(use_stemmer)) if self._custom is None else (None, False)
        self._compiled = _compiled_scorer(*self._settings)
        self._compiled.score_batch(rouge_types, (), (), False)  # refuses an invalid type

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compiled": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _compiled=_compiled_scorer(*state["_settings"]))

    def score(self, target: str, prediction: str) -> dict[str, Score]:
        """Each type's precision, recall and F1."""
        if self._reads_text_as_given:
            return self._compiled.score(self.rouge_types, target, prediction)
        return self._by_view(lambda types, view: self._compiled.score(types, view(target), view(prediction)))

    def score_multi(self, targets: Iterable[str], prediction: str) -> dict[str, Score]:
        """For each type, the score of the first target with the best F1."""
        score = self._compiled.score_multi
        if self._reads_text_as_given:
            return score(self.rouge_types, targets, prediction)
        targets = _as_list("targets", targets)
        return self._by_view(lambda types, view: score(types, map(view, targets), view(prediction)))

    def score_batch(
        self, targets: Iterable[str], predictions: Iterable[str], dtype: torch.dtype = torch.float32
    ) -> dict[str, Tensor]:
        """Each target against its own prediction: precision, recall and F1 as `[B, 3]` for each type."""
        if self._reads_text_as_given:
            return self._compiled.score_batch(self.rouge_types, targets, predictions, _is_double(dtype))
        return self._lists_by_view(self._compiled.score_batch, targets, predictions, _is_double(dtype))

    def score_matrix(
        self, targets: Iterable[str], predictions: Iterable[str], dtype: torch.dtype = torch.float32
    ) -> dict[str, Tensor]:
        """Every target against every prediction: `[N, M, 3]` for each type."""
        if self._reads_text_as_given:
            return self._compiled.score_matrix(self.rouge_types, targets, predictions, _is_double(dtype))
        return self._lists_by_view(self._compiled.score_matrix, targets, predictions, _is_double(dtype))

    def encode(self, *text_lists: Iterable[str]) -> tuple[Tensor, ...]:
        """Token ids for the ops: an int64 `[texts, longest]` tensor for each list, padded with `PAD_ID`.

        Equal tokens get equal ids within one call only, so pass together all that is to be compared.
        """
        groups = [_as_list("each argument", texts) for texts in text_lists]
        ids, lengths = self._compiled.encode([self._whole(text) for texts in groups for text in texts])
        padded = []
        for group in lengths.split([len(texts) for texts in groups]):
            real = torch.arange(max(group.tolist(), default=0), device="cpu") < group[:, None]
            padded.append(ids.new_full(real.shape, PAD_ID).masked_scatter_(real, ids))
            ids = ids[int(group.sum()) :]
        return tuple(padded)

    def _lists_by_view(
        self, score: Callable[..., Any], targets: Iterable[str], predictions: Iterable[str], doubles: bool
    ) -> dict[str, Tensor]:
        targets, predictions = _as_list("targets", targets), _as_list("predictions", predictions)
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
        return text if self._custom is None else [self._custom.tokenize(text)]

    def _in_sentences(self, text: str | bytes) -> Any:
        text = text.decode() if isinstance(text, bytes) else text
        if self._split_summaries:
            import nltk

            sentences = nltk.sent_tokenize(text)
        else:
            sentences = text.split("\n")
        if self._custom is None:
            return "\n".join(sentence.replace("\n", " ") for sentence in sentences)
        return [self._custom.tokenize(sentence) for sentence in sentences if sentence]
