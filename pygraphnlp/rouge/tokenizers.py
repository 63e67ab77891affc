"""Tokenizers, in place of `rouge_score.tokenizers`."""

import functools
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Protocol

from ..ops._backends import core
from .characters import describe_any_script, describe_as_rouge_score
from .scoring import Score


class Tokenizer(Protocol):
    """What a custom tokenizer must have."""

    def tokenize(self, text: str, /) -> Iterable[Hashable]:
        """Splits a text.

        Args:
            text: a whole text, or for "rougeLsum" one sentence.

        Returns:
            Its tokens in order: any hashable values.
        """


class DefaultTokenizer:
    """The built-in tokenizer. A `RougeScorer` runs it in compiled code, and makes no strings of the tokens.

    Args:
        use_stemmer: apply Porter's stemmer, as NLTK has it, to ASCII words of over three characters.
        ascii_only: keep only `a-z` and `0-9`, as rouge-score does, and not the letters and digits of every script.
    """

    def __init__(self, use_stemmer: bool = False, *, ascii_only: bool = False) -> None:
        self.use_stemmer, self.ascii_only = bool(use_stemmer), ascii_only

    def tokenize(self, text: str | bytes) -> list[str]:
        """Splits a text.

        Args:
            text: a string, or UTF-8.

        Returns:
            The tokens that the scorer compares: case-folded, in NFC, and stemmed if that was asked for.
        """
        return unicodedata.normalize("NFC", _compiled_for_text(self.use_stemmer, self.ascii_only).spell(text)).split()


class FunctionTokenizer:
    """Gives a function the method of a `Tokenizer`."""

    def __init__(self, tokenize: Callable[[str], Iterable[Hashable]]) -> None:
        self.tokenize = tokenize


def as_tokenizer(tokenizer: Any, use_stemmer: bool) -> Any:
    """What the argument `tokenizer` stands for: None, "rouge-score", a `Tokenizer` or a function."""
    if isinstance(tokenizer, str) and tokenizer != "rouge-score":
        raise ValueError(f"the only tokenizer with a name is 'rouge-score', got {tokenizer!r}")
    if tokenizer is None or isinstance(tokenizer, str):
        return DefaultTokenizer(use_stemmer, ascii_only=tokenizer is not None)
    if hasattr(tokenizer, "tokenize"):
        return tokenizer
    if callable(tokenizer):
        return FunctionTokenizer(tokenizer)
    raise TypeError(f"tokenizer must be a function or have a tokenize(text) method, got {type(tokenizer).__name__}")


@functools.cache
def _compiled_for_text(use_stemmer: bool, ascii_only: bool) -> Any:
    """One for the whole process, because it remembers characters and stems."""
    return core.TextScorer(Score, describe_as_rouge_score if ascii_only else describe_any_script, use_stemmer)


compiled_for_tokens = core.TextScorer(Score, None, False)
"""Takes each text as a list of sentences, and each sentence as a list of tokens."""


def compiled_scorer(tokenizer: Any) -> Any:
    """The core's scorer for a tokenizer. A subclass of the built-in one may split otherwise, and so is custom."""
    if type(tokenizer) is DefaultTokenizer:
        return _compiled_for_text(tokenizer.use_stemmer, tokenizer.ascii_only)
    return compiled_for_tokens
