"""What the network says of candidate spans, and the choice of arguments and pairs from it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from .config import Config
from .data.documents import Arguments, Pair, Span

Status = Literal["answered", "deferred", "unanswered", "unsure"]
STATUSES: tuple[Status, ...] = get_args(Status)

_CLAIM_OF_NO_POINT = 0.1


class Verdict(NamedTuple):
    """What became of a point; see `Point`."""

    status: Status
    answered: float
    label: str | None


@dataclass(frozen=True)
class Found(Arguments):
    """A model's arguments and pairs, with their probabilities."""

    span_scores: tuple[dict[Span, float], dict[Span, float]]
    pair_scores: dict[Pair, float]
    verdicts: dict[Span, Verdict] = field(default_factory=dict)

    @property
    def unanswered(self) -> list[Span]:
        """The points that are in no pair, less those that it is unsure of."""
        unsure = {point for point, verdict in self.verdicts.items() if verdict.status == "unsure"}
        return [point for point in super().unanswered if point not in unsure]


class PartnerScore(NamedTuple):
    """What asking one span says of a span in the other passage."""

    exact: float
    """The probability that just that span is a partner."""
    covered: float
    """The mean probability of its sentences' lying in a partner."""


@dataclass
class Evidence:
    """About one document, by side."""

    candidates: tuple[dict[Span, float], dict[Span, float]]
    """The probability that each is exactly an argument."""
    partners: tuple[dict[Pair, PartnerScore], dict[Pair, PartnerScore]]
    """By the side that asked."""
    partnered: tuple[dict[Span, float], dict[Span, float]] = field(default_factory=lambda: ({}, {}))
    """The probability that each has any partner."""


def choose_union(evidence: Evidence) -> Found:
    """The paper's way. A pair's second span is as pairing tagged it, which mining may not have found."""
    mined = evidence.candidates
    span_scores, scores = (dict(mined[0]), dict(mined[1])), dict[Pair, float]()
    for side, partners in enumerate(evidence.partners):
        for pair, partner in partners.items():
            score = mined[side][pair[side]] * partner.exact
            scores[pair] = max(score, scores.get(pair, 0))
            span_scores[1 - side].setdefault(pair[1 - side], score)
    return Found((sorted(mined[0]), sorted(mined[1])), sorted(scores), span_scores, scores)


def pair_scores(evidence: Evidence, sides: Sequence[int]) -> tuple[dict[Pair, float], dict[Pair, float]]:
    """How likely each pair is, exactly; and how far its two spans belong together, whatever their ends.

    The first is the mean of each direction's estimate and of a third, in which mining chooses both spans and
    the review's candidates compete for each answer.
    """
    spans = evidence.candidates
    exact, covered = defaultdict[Pair, float](float), defaultdict[Pair, float](float)
    claims = defaultdict[Span, float](lambda: _CLAIM_OF_NO_POINT)
    for side in sides:
        for pair, partner in evidence.partners[side].items():
            exact[pair] += spans[side][pair[side]] * partner.exact
            covered[pair] += partner.covered / len(sides)
            claims[pair[1]] += spans[0][pair[0]] * partner.covered / len(sides)
    scores = {}
    for (point, answer), total in exact.items():
        share = min(1, covered[point, answer] / claims[answer])
        scores[point, answer] = (total + spans[0][point] * spans[1][answer] * share) / (len(sides) + 1)
    return scores, covered


def choose_jointly(evidence: Evidence, config: Config) -> Found:
    """Takes the likeliest pairs that do not clash, and then the likeliest spans in what is left."""
    spans = evidence.candidates
    scores, covered = pair_scores(evidence, config.asking_sides)
    owners: tuple[dict[int, Span], dict[int, Span]] = ({}, {})

    def fits(side: int, span: Span) -> bool:
        return all(owners[side].get(index, span) == span for index in range(span[0], span[1] + 1))

    def take(side: int, span: Span) -> None:
        owners[side].update(dict.fromkeys(range(span[0], span[1] + 1), span))

    pairs = {}
    for pair in sorted(scores, key=lambda pair: (-scores[pair], pair)):
        if scores[pair] > config.pair_threshold and fits(0, pair[0]) and fits(1, pair[1]):
            pairs[pair] = scores[pair]
            take(0, pair[0])
            take(1, pair[1])
    for side, candidates in enumerate(spans):
        for span in sorted(candidates, key=candidates.__getitem__, reverse=True):
            if candidates[span] > config.span_threshold and fits(side, span):
                take(side, span)
    kept = [{span: spans[side][span] for span in sorted(set(owners[side].values()))} for side in (0, 1)]

    # A point whose answer has doubtful ends is answered all the same, and must not be reported as ignored.
    answered = {point for point, _ in pairs}
    for pair in sorted(scores, key=lambda pair: (-covered[pair], pair)):
        if (
            covered[pair] > config.answer_threshold
            and pair[0] not in answered
            and pair[0] in kept[0]
            and pair[1] in kept[1]
        ):
            pairs[pair] = scores[pair]
            answered.add(pair[0])
    return Found((list(kept[0]), list(kept[1])), sorted(pairs), (kept[0], kept[1]), pairs)
