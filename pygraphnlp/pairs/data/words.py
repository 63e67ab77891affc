"""Words: those that join sentences in the co-occurrence graph, and those that a model has vectors for."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

_TOKEN = re.compile(r"[^\W\d_]+|\d+|\S")
STOP_WORDS = frozenset(
    """
    about above after again all also am an and any are as at be because been before being below between both
    but by can could did do does doing don during each et few for from further had has have having he her
    here his how however if in into is isn it its itself just ll may me might more most much must my no nor
    not now of off on once only or other our ours out over own re same she should since so some such than
    that the their them then there these they this those through thus to too under until up us ve very was
    we were what when where whether which while who why will with would you your
    """.split()  # noqa: SIM905
)


def tokenize(text: str) -> list[str]:
    """Lower-case words, numbers and marks."""
    return _TOKEN.findall(text.lower())


def content_words(tokens: Iterable[str]) -> list[str]:
    """The words and numbers among `tokens`, less the stop words."""
    return [token for token in tokens if (len(token) > 1 or token.isdigit()) and token not in STOP_WORDS]


class Vocabulary:
    """The commonest tokens of the training text. Id 0 stands for all others."""

    def __init__(self, tokens: Sequence[str]) -> None:
        if not isinstance(tokens, Sequence) or not all(isinstance(token, str) for token in tokens):
            raise ValueError("the vocabulary must be a list of tokens")
        self.tokens = list(tokens)
        self._ids = {token: index for index, token in enumerate(self.tokens, start=1)}

    @classmethod
    def count(cls, passages: Iterable[str], size: int) -> Self:
        """Counts a token once a passage, so that no one paper's jargon gets in."""
        counts = Counter(token for text in passages for token in set(tokenize(text)))
        return cls(sorted(counts, key=lambda token: (-counts[token], token))[:size])

    def __len__(self) -> int:
        return len(self.tokens) + 1

    def __contains__(self, token: str) -> bool:
        return token in self._ids

    def ids(self, tokens: Iterable[str]) -> list[int]:
        """The id of each token."""
        return [self._ids.get(token, 0) for token in tokens]
