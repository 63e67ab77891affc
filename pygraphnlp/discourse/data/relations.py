"""A pair of arguments, with whatever its source knows about it. This needs only the base install."""

import re
from dataclasses import dataclass, field
from typing import Any

CLASSES = ("Comparison", "Contingency", "Expansion", "Temporal")

CONLLU = "conllu"
"""The name of the parser, when parses come from CoNLL-U files."""

NO_PARSER = "none"
"""The name of the parser, when texts are only split into words."""

MOST_CHARACTERS = 20_000
"""Of one argument."""


@dataclass(frozen=True)
class Parse:
    """One argument's dependency tree.

    Attributes:
        words: Its words, in order.
        heads: The index of each word's head, or -1 where it has none within the argument.
    """

    words: tuple[str, ...]
    heads: tuple[int, ...]

    def __post_init__(self) -> None:
        if not self.words or len(self.words) != len(self.heads):
            raise ValueError(f"a parse needs a head for each word, got {len(self.heads)} for {len(self.words)} words")
        if not all(-1 <= head < len(self.words) for head in self.heads):
            raise ValueError(f"a parse's heads must be from -1 to {len(self.words) - 1}")


@dataclass(frozen=True)
class Relation:
    """Two pieces of text, and what is known of how they relate.

    Attributes:
        arg1: The argument that starts first in the text.
        arg2: The other.
        labels: Of Comparison, Contingency, Expansion and Temporal. Where there are several, any counts as right.
        id: Anything that JSON can hold, which predictions repeat.
        parses: Each argument's tree, for a model whose parser is "conllu".
        between_sentences: Whether the arguments lie in different sentences; None where the source does not say.
        connective: The one that the corpus gives, in lower case. Only training uses it.
        source: The file and line, for messages.
    """

    arg1: str
    arg2: str
    labels: tuple[str, ...] = ()
    id: Any = None
    parses: tuple[Parse, Parse] | None = None
    between_sentences: bool | None = None
    connective: str | None = None
    source: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        for name, text in (("arg1", self.arg1), ("arg2", self.arg2)):
            if not isinstance(text, str):
                raise ValueError(f"{name} must be text, not {type(text).__name__}")
            if not text.strip():
                raise ValueError(f"{name} is empty")
            if len(text) > MOST_CHARACTERS:
                raise ValueError(f"{name} has {len(text):,} characters, over the limit of {MOST_CHARACTERS:,}")
            if half := re.search("[\ud800-\udfff]", text):  # tokenizers fail on these
                raise ValueError(f"{name} holds half of a character (the surrogate {half[0]!r}): encode it as UTF-8")
        if isinstance(self.labels, str) or not set(self.labels) <= set(CLASSES):
            raise ValueError(f"labels must be a tuple drawn from {', '.join(CLASSES)}, got {self.labels!r}")
