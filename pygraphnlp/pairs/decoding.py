"""From the CRFs to arguments and pairs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..nn import CRF
from .config import Config
from .data.batches import Batch, Example, Queries
from .data.documents import Arguments, Pair, Span
from .model import SADGCN
from .tags import OUTSIDE, span_probabilities, to_spans

LEAST_CANDIDATE = 0.1
_LEAST_COVERED = 0.05
_CLAIM_OF_NO_POINT = 0.1
_NODES_PER_PASS = 16_384


@dataclass(frozen=True)
class Found(Arguments):
    span_scores: tuple[dict[Span, float], dict[Span, float]]
    pair_scores: dict[Pair, float]


class Opinion(NamedTuple):
    """What asking one span says of a span in the other passage."""

    exact: float
    """The probability that just that span is a partner."""
    covered: float
    """The mean probability of its sentences' lying in a partner."""


@dataclass
class Evidence:
    """About one document, by side."""

    candidates: tuple[dict[Span, float], dict[Span, float]]
    opinions: tuple[dict[Pair, Opinion], dict[Pair, Opinion]]


class Decoder:
    """Mines a batch once. An ensemble's members are averaged by their marginals."""

    def __init__(self, model: SADGCN, examples: Sequence[Example]) -> None:
        self.model, self.batch = model, Batch.of(examples, model.device)
        encoded = model.encode(self.batch)
        self.rot = model.rot_vectors(self.batch, encoded)
        self.mined = [member.mine(self.batch, encoded) for member in model.members]
        crfs, emissions = [member.mining.crf for member in model.members], [m.emissions for m in self.mined]
        self.marginals = _mean_marginals(crfs, emissions, self.batch.crf_mask)

    def extract(self) -> list[Found]:
        config = self.model.config
        if config.joint_decoding:
            return [choose_jointly(item, config) for item in self.weigh(*self.likely_spans())]
        return [_union(item) for item in self.weigh(*self._best_path_spans())]

    def pair_gold_arguments(self) -> list[Found]:
        spans = [
            (2 * index + side, *span)
            for index, example in enumerate(self.batch.examples)
            for side, spans in enumerate(example.document.gold.spans if example.document.gold else ())
            for span in spans
        ]
        config = self.model.config
        evidence = self.weigh(Queries.of(spans, self.model.device), torch.ones(len(spans)))
        return [choose_jointly(item, config) if config.joint_decoding else _union(item) for item in evidence]

    def likely_spans(self) -> tuple[Queries, Tensor]:
        passages, steps = (torch.arange(size, device=self.model.device) for size in self.batch.mask.shape)
        table = span_probabilities(self.marginals, passages[:, None, None], steps[:, None], steps)
        places = ((table > LEAST_CANDIDATE) & self.batch.mask[:, None]).nonzero(as_tuple=True)
        return Queries(*places), table[places]

    def _best_path_spans(self) -> tuple[Queries, Tensor]:
        crf = self.model.members[0].mining.crf
        queries = Queries(*to_spans(crf.decode_padded(self.mined[0].emissions, self.batch.crf_mask)))
        queries = queries[self.batch.mask[queries.passage, 0]]
        return queries, span_probabilities(self.marginals, queries.passage, queries.first, queries.last)

    def weigh(self, candidates: Queries, probabilities: Tensor) -> list[Evidence]:
        """Asks each candidate of the other passage."""
        documents = [Evidence(({}, {}), ({}, {})) for _ in self.batch.examples]
        spans = candidates.tolist()
        for (passage, first, last), probability in zip(spans, probabilities.tolist(), strict=True):
            documents[passage // 2].candidates[passage % 2][first, last] = probability
        for chunk in self._chunks(spans):
            for row, partner, opinion in self._opinions(candidates[chunk], candidates):
                passage, first, last = spans[chunk[row]]
                pair = (partner, (first, last)) if passage % 2 else ((first, last), partner)
                documents[passage // 2].opinions[passage % 2][pair] = opinion
        return documents

    def _chunks(self, spans: Sequence[tuple[int, int, int]]) -> Iterator[list[int]]:
        """The spans that can be asked, in groups that bound the memory."""
        filled = self.batch.mask[:, 0].tolist()
        asked = [
            i
            for i, (passage, _, _) in enumerate(spans)
            if passage % 2 in self.model.config.asking_sides and filled[passage ^ 1]
        ]
        asked.sort(key=lambda index: spans[index][2] - spans[index][1])
        size = max(1, _NODES_PER_PASS // self.batch.mask.size(1))
        for start in range(0, len(asked), size):
            yield asked[start : start + size]

    def _opinions(self, queries: Queries, candidates: Queries) -> Iterator[tuple[int, Span, Opinion]]:
        """Each query's opinions of the candidates; or without `joint_decoding`, of the spans that it tags."""
        members = self.model.members
        asked = self.model.ask(self.batch, self.rot, queries)
        mask = asked.masks.passage
        emissions = [member.pair(mined, asked) for member, mined in zip(members, self.mined, strict=True)]
        marginals = _mean_marginals([member.pairing.crf for member in members], emissions, mask)
        if self.model.config.joint_decoding:
            rows, columns = (queries.passage[:, None] ^ 1 == candidates.passage).nonzero(as_tuple=True)
            first, last = candidates.first[columns], candidates.last[columns]
        else:
            rows, first, last = to_spans(members[0].pairing.crf.decode_padded(emissions[0], mask))
        exact = span_probabilities(marginals, rows, first, last)
        outside = pad(marginals[..., OUTSIDE], (1, 0)).cumsum(1)
        covered = 1 - (outside[rows, last + 1] - outside[rows, first]) / (last - first + 1)
        notable = (covered > _LEAST_COVERED) | (not self.model.config.joint_decoding)
        parts = [part[notable].tolist() for part in (rows, first, last, exact, covered)]
        for row, start, end, *opinion in zip(*parts, strict=True):
            yield row, (start, end), Opinion(*opinion)


def _mean_marginals(crfs: Sequence[CRF], emissions: Sequence[Tensor], mask: Tensor) -> Tensor:
    return torch.stack([crf.marginals(own, mask) for crf, own in zip(crfs, emissions, strict=True)]).mean(0)


def _union(evidence: Evidence) -> Found:
    """The paper's way. A pair's second span is as pairing tagged it, which mining may not have found."""
    mined = evidence.candidates
    span_scores, pair_scores = (dict(mined[0]), dict(mined[1])), dict[Pair, float]()
    for side, opinions in enumerate(evidence.opinions):
        for pair, opinion in opinions.items():
            score = mined[side][pair[side]] * opinion.exact
            pair_scores[pair] = max(score, pair_scores.get(pair, 0))
            span_scores[1 - side].setdefault(pair[1 - side], score)
    return Found((sorted(mined[0]), sorted(mined[1])), sorted(pair_scores), span_scores, pair_scores)


def _pair_scores(evidence: Evidence, sides: Sequence[int]) -> tuple[dict[Pair, float], dict[Pair, float]]:
    """How likely each pair is, exactly; and how far its two spans belong together, whatever their ends.

    The first is the mean of each direction's estimate and of a third, in which mining chooses both spans and
    the review's candidates compete for each answer.
    """
    spans = evidence.candidates
    exact, covered = defaultdict[Pair, float](float), defaultdict[Pair, float](float)
    claims = defaultdict[Span, float](lambda: _CLAIM_OF_NO_POINT)
    for side in sides:
        for pair, opinion in evidence.opinions[side].items():
            exact[pair] += spans[side][pair[side]] * opinion.exact
            covered[pair] += opinion.covered / len(sides)
            claims[pair[1]] += spans[0][pair[0]] * opinion.covered / len(sides)
    scores = {}
    for (point, answer), total in exact.items():
        share = min(1, covered[point, answer] / claims[answer])
        scores[point, answer] = (total + spans[0][point] * spans[1][answer] * share) / (len(sides) + 1)
    return scores, covered


def choose_jointly(evidence: Evidence, config: Config) -> Found:
    """Takes the likeliest pairs that do not clash, and then the likeliest spans in what is left."""
    spans = evidence.candidates
    scores, covered = _pair_scores(evidence, config.asking_sides)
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
