"""What the model says of one document."""

from dataclasses import dataclass
from typing import Any

from .data.documents import SIDES, Document, Span
from .decoding import Found


@dataclass(frozen=True)
class Argument:
    span: Span
    text: str
    start: int
    """`text` is the passage's `[start:end]`."""
    end: int
    score: float
    """The probability of exactly this span."""


@dataclass(frozen=True)
class ArgumentPair:
    review: Argument
    rebuttal: Argument
    score: float
    """The probability of exactly these two spans' being a pair."""


@dataclass(frozen=True)
class Prediction:
    document: Document
    review: list[Argument]
    rebuttal: list[Argument]
    pairs: list[ArgumentPair]
    unanswered: list[Argument]

    @classmethod
    def of(cls, document: Document, found: Found) -> "Prediction":
        def argument(side: int, span: Span) -> Argument:
            passage = document.passages[side]
            start, end = passage.offsets(span)
            return Argument(span, passage.text[start:end], start, end, round(found.span_scores[side][span], 4))

        return cls(
            document,
            [argument(0, span) for span in found.spans[0]],
            [argument(1, span) for span in found.spans[1]],
            [
                ArgumentPair(argument(0, pair[0]), argument(1, pair[1]), round(found.pair_scores[pair], 4))
                for pair in found.pairs
            ],
            [argument(0, span) for span in found.unanswered],
        )

    @property
    def summary(self) -> str:
        points = len(self.review)
        return f"{points - len(self.unanswered)} of {points} review point{'s' * (points != 1)} answered"

    def to_json(self) -> dict[str, Any]:
        """One line of `pygraphnlp pairs predict --output`."""
        arguments = {side: list(getattr(self, side)) for side in SIDES}
        for pair in self.pairs:  # the paper's decoding may pair a span that mining did not find
            for side, listed in arguments.items():
                if getattr(pair, side) not in listed:
                    listed.append(getattr(pair, side))
        return {
            **({} if self.document.id is None else {"id": self.document.id}),
            "review": [list(argument.span) for argument in self.review],
            "rebuttal": [list(argument.span) for argument in self.rebuttal],
            "pairs": [
                {"review": list(pair.review.span), "rebuttal": list(pair.rebuttal.span), "score": pair.score}
                for pair in self.pairs
            ],
            "unanswered": [list(argument.span) for argument in self.unanswered],
            "arguments": {
                side: [vars(argument) | {"span": list(argument.span)} for argument in listed]
                for side, listed in arguments.items()
            },
        }
