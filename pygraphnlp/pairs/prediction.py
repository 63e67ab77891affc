"""What the model says of one document."""

from dataclasses import dataclass
from typing import Any, Self

from .data.documents import SIDES, Document, Span
from .evidence import STATUSES, Found, Status, Verdict

__all__ = ["STATUSES", "Argument", "ArgumentPair", "Point", "Prediction", "Status"]


@dataclass(frozen=True)
class Argument:
    """Some consecutive sentences of a review or a rebuttal.

    Attributes:
        span: The first and the last, from 0.
        text: The passage's `[start:end]`.
        start: In characters.
        end: In characters.
        score: The probability of exactly this span.
    """

    span: Span
    text: str
    start: int
    end: int
    score: float


@dataclass(frozen=True)
class Point(Argument):
    """An argument of a review.

    Attributes:
        span, text, start, end, score: As in `Argument`.
        status: "answered"; "deferred" if the reply only points elsewhere; "unanswered"; or "unsure".
        answered: The probability that it was answered.
        label: The reviewer's own, such as "W1" or "2", if there is one.
    """

    status: Status
    answered: float
    label: str | None


@dataclass(frozen=True)
class ArgumentPair:
    """A point and an answer to it.

    Attributes:
        review: The point.
        rebuttal: The answer.
        score: The probability of exactly these two spans' being a pair.
    """

    review: Point
    rebuttal: Argument
    score: float


@dataclass(frozen=True)
class Prediction:
    """What the model says of one document.

    Attributes:
        document: The input.
        review: The points, in order.
        rebuttal: The answers, in order.
        pairs: Which answers which.
        unanswered: The points of that status.
        problem: Why the model cannot judge the document, if it cannot. The lists are then empty.
    """

    document: Document
    review: list[Point]
    rebuttal: list[Argument]
    pairs: list[ArgumentPair]
    unanswered: list[Point]
    problem: str | None = None

    @classmethod
    def of(cls, document: Document, found: Found) -> Self:
        """Gives the spans their text.

        Args:
            document: The input.
            found: What decoding found in it.

        Returns:
            The prediction.
        """

        def argument(side: int, span: Span) -> Argument:
            passage = document.passages[side]
            start, end = passage.offsets(span)
            return Argument(span, passage.text[start:end], start, end, round(found.span_scores[side][span], 4))

        def point(span: Span) -> Point:
            # The paper's decoding may pair a span that mining did not find.
            status, answered, label = found.verdicts.get(span) or Verdict("answered", found.span_scores[0][span], None)
            return Point(**vars(argument(0, span)), status=status, answered=round(answered, 4), label=label)

        return cls(
            document,
            [point(span) for span in found.spans[0]],
            [argument(1, span) for span in found.spans[1]],
            [
                ArgumentPair(point(pair[0]), argument(1, pair[1]), round(found.pair_scores[pair], 4))
                for pair in found.pairs
            ],
            [point(span) for span in found.unanswered],
        )

    def answers(self, point: Argument) -> list[Argument]:
        """What the rebuttal says to a point.

        Args:
            point: One of `review`.

        Returns:
            The arguments that are paired with it, in order.
        """
        return [pair.rebuttal for pair in self.pairs if pair.review.span == point.span]

    @property
    def counts(self) -> dict[Status, int]:
        """How many points have each of `STATUSES`."""
        return {status: sum(point.status == status for point in self.review) for status in STATUSES}

    @property
    def summary(self) -> str:
        """One line, such as "2 of 4 review points answered, 1 deferred"."""
        if self.problem or not self.review:
            return self.problem or "no point was found in the review"
        counts, points = self.counts, len(self.review)
        others = [
            f", {count} {status}" for status, count in counts.items() if count and status in ("deferred", "unsure")
        ]
        return f"{counts['answered']} of {points} review point{'s' * (points != 1)} answered{''.join(others)}"

    def to_json(self) -> dict[str, Any]:
        """One line of `pygraphnlp pairs predict --output`. Once corrected, it is data for training.

        Returns:
            What `json.dumps` takes.
        """
        document = self.document
        passages = dict(zip(SIDES, document.passages, strict=True))
        arguments = {side: list(getattr(self, side)) for side in SIDES}
        for pair in self.pairs:
            for side, listed in arguments.items():
                if getattr(pair, side) not in listed:
                    listed.append(getattr(pair, side))
        return {
            **({} if document.id is None else {"id": document.id}),
            **{name: value for name in ("submission", "reviewer") if (value := getattr(document, name))},
            **({} if self.problem is None else {"problem": self.problem}),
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
            "sentences": {
                side: [[sentence.start, sentence.end] for sentence in passage.sentences]
                for side, passage in passages.items()
            },
            **({} if document.general is None else {"general": document.general}),
            "texts": {side: passage.text for side, passage in passages.items()},
        }
