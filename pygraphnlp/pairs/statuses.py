"""From the pairs to a status for each point, and the probability that it was answered."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from . import labels
from .config import Config
from .data.batches import Example
from .data.documents import Pair, Span
from .data.outline import Entry
from .data.phrases import is_pointer
from .evidence import Evidence, Found, Status, Verdict, pair_scores

_UNANSWERED_BELOW = 0.55
"""Above a half, as overlooking an ignored point is worse than a false alarm."""
_DOUBTFUL_BELOW = 0.75
_BY_LABEL = 0.95
"""The probability given to a point whose label is answered, if the network's is lower."""
_POINTED_TO = 0.1
"""The support that an answer in the general response needs, when the authors have said that it is there."""
_UNRELATED_BELOW, _RELATED_ABOVE = 0.2, 0.4
"""Cosines of a point with an answer."""
_FEWEST_UNRELATED = 3
"""So many answers, all unrelated to every point, are another paper's. One or two may only be tersely put."""
_OVERRULED = 0.3
"""The most probability that a point keeps when the words speak against the network's answer to it."""
_CALIBRATION = (0.75, 0.21, -0.17)
"""Each direction's weight, and the bias. Fitted for the shipped model: see docs/pairs.md."""


def _logit(probability: float) -> float:
    probability = min(max(probability, 0.005), 0.995)
    return math.log(probability / (1 - probability))


def _answered(evidence: Evidence, point: Span) -> float:
    """A logistic regression on both directions: that the point has any partner, and that an answer chooses it."""
    chosen = [partner.covered for pair, partner in evidence.partners[1].items() if pair[0] == point]
    backward = max(chosen, default=0.0)
    forward = evidence.partnered[0].get(point, backward)
    backward = backward if evidence.partnered[1] or not evidence.candidates[1] else forward
    *weights, bias = _CALIBRATION
    return 1 / (1 + math.exp(-weights[0] * _logit(forward) - weights[1] * _logit(backward) - bias))


def _best(support: Mapping[Pair, float], point: Span, answers: set[Span]) -> tuple[float, Pair | None]:
    own = [(value, pair) for pair, value in support.items() if pair[0] == point and pair[1] in answers]
    return max(own, default=(0.0, None))


def _is_unrelated(rebuttal: Sequence[Entry], cosines: Mapping[Pair, float]) -> bool:
    worded = {answer for _, answer in cosines if not labels.says_nothing_itself(labels.text_of(rebuttal, answer))}
    return len(worded) >= _FEWEST_UNRELATED and max(cosines.values()) < _UNRELATED_BELOW


def _by_meaning(
    pairs: Mapping[Pair, float], answered: dict[Span, float], cosines: Mapping[Pair, float]
) -> dict[Pair, float]:
    """Moves each answer that is plainly about another point to that one, and with it the probability in `answered`.

    Authors nearly always answer in order, so the network can prefer the order to the words.
    """
    before, moved = dict(answered), {}
    for (point, answer), score in pairs.items():
        nearest = max(before, key=lambda other: cosines[other, answer])
        is_misplaced = cosines[nearest, answer] > max(_RELATED_ABOVE, 2 * cosines[point, answer])
        owner = nearest if is_misplaced else point
        moved[owner, answer] = score
        answered[owner] = max(answered[owner], before[point])
    for point in {point for point, _ in pairs} - {point for point, _ in moved}:
        answered[point] = min(before[point], _OVERRULED)
    return moved


def _without_borrowed(
    pairs: Mapping[Pair, float], answered: dict[Span, float], cosines: Mapping[Pair, float], rebuttal: Sequence[Entry]
) -> dict[Pair, float]:
    """Unpairs each doubtful point whose answers are unrelated to it or a likelier point's, and lowers its `answered`.

    A point that the authors skipped is drawn to whatever stands where its answer would.
    """

    def is_borrowed(point: Span, answer: Span) -> bool:
        if any(own == answer and answered[other] > answered[point] for other, own in pairs):
            return True
        is_terse = labels.says_nothing_itself(labels.text_of(rebuttal, answer))
        return cosines[point, answer] < _UNRELATED_BELOW and not is_terse

    kept = {pair[0] for pair in pairs if answered[pair[0]] >= _DOUBTFUL_BELOW or not is_borrowed(*pair)}
    for point in {point for point, _ in pairs} - kept:
        answered[point] = min(answered[point], _OVERRULED)
    return {pair: score for pair, score in pairs.items() if pair[0] in kept}


def judge(example: Example, found: Found, evidence: Evidence, cosines: Mapping[Pair, float], config: Config) -> Found:
    """Gives each point its verdict, and makes the pairs agree with it.

    Args:
        example: The document.
        found: The pairs that decoding chose.
        evidence: What the network says when the final arguments, its candidates, are asked.
        cosines: Of each of those points with each answer.
        config: With an `unsure_below` of 0 the pairs stay as they are, and decide the statuses alone.
    """
    review, rebuttal = example.outlines
    points, answers = map(list, evidence.candidates)
    scores, support = pair_scores(evidence, config.asking_sides)
    pairs, by_label = dict(found.pair_scores), list[Pair]()
    answered = {point: _answered(evidence, point) if rebuttal else 0.0 for point in points}
    if config.unsure_below:
        is_foreign = _is_unrelated(rebuttal, cosines)
        for point in points:
            nearest = max((cosines[point, answer] for answer in answers), default=0.0)
            if is_foreign or (answered[point] < config.unsure_below and nearest < _UNRELATED_BELOW):
                answered[point] = min(answered[point], _OVERRULED)
        likely = {point for point in points if answered[point] >= _UNANSWERED_BELOW}
        pairs = {pair: score for pair, score in pairs.items() if pair[0] in likely and pair[1] in answers}
        for point in likely - {point for point, _ in pairs}:
            value, pair = _best(support, point, set(answers))
            if pair and value > config.answer_threshold:
                pairs[pair] = scores[pair]
        pairs = _without_borrowed(_by_meaning(pairs, answered, cosines), answered, cosines, rebuttal)
    if config.structure_cues:
        sure = [pair for pair in pairs if answered.get(pair[0], 0) >= config.unsure_below]
        by_label = labels.pairs_by_label(example, points, answers, sure)
        claimed = {answer for _, answer in by_label}
        pairs = {pair: score for pair, score in pairs.items() if pair[1] not in claimed or pair in by_label}
        for point, answer in by_label:
            pairs.setdefault((point, answer), evidence.candidates[0][point] * evidence.candidates[1][answer])
            answered[point] = max(answered[point], _BY_LABEL)

    pointers = {answer for answer in answers if is_pointer(labels.text_of(rebuttal, answer))}
    general = example.document.general
    verdicts = {}
    for point in points:
        own = {answer for other, answer in pairs if other == point}
        probability = answered[point]
        status: Status
        if own and own <= pointers:
            status = "deferred"
            elsewhere = {answer for answer in answers if general is not None and answer[0] >= general} - pointers
            value, pair = _best(support, point, elsewhere)
            if pair and value > _POINTED_TO:
                status, pairs[pair] = "answered", scores[pair]
            else:
                probability = min(probability, _best(support, point, set(answers) - pointers)[0])
        elif own:
            status = "answered" if probability >= config.unsure_below else "unsure"
        else:
            status = "unsure" if config.unsure_below and probability >= _UNANSWERED_BELOW else "unanswered"
        verdicts[point] = Verdict(status, probability, labels.label_of(review, point))
    span_scores = (evidence.candidates[0] | found.span_scores[0], evidence.candidates[1] | found.span_scores[1])
    return dataclasses.replace(
        found,
        spans=(points, answers),
        pairs=sorted(pairs),
        span_scores=span_scores,
        pair_scores=pairs,
        verdicts=verdicts,
    )
