"""From the CRFs to arguments, pairs and statuses."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..nn import CRF
from . import labels, similarity
from .data.batches import Batch, Example
from .data.documents import Span
from .data.queries import Queries
from .ensemble import Ensemble
from .evidence import Evidence, Found, PartnerScore, choose_jointly, choose_union
from .statuses import judge
from .tags import BEGIN, OUTSIDE, SINGLE, span_probabilities, to_spans

_LEAST_CANDIDATE = 0.1
_LEAST_COVERED = 0.05
_NODES_PER_PASS = 16_384


class Decoder:
    """Mines a batch of `examples` once. An ensemble's members are averaged by their marginals."""

    def __init__(self, model: Ensemble, examples: Sequence[Example]) -> None:
        self.model, self.batch = model, Batch.of(examples, model.device)
        self.encoded = model.encode(self.batch)
        self.mined = [member.mine(self.batch, self.encoded) for member in model.members]
        crfs, mask = [member.mining.crf for member in model.members], self.batch.crf_mask
        self.marginals = _mean_marginals(crfs, [mined.emissions for mined in self.mined], mask)
        alone = [mined.emissions_alone for mined in self.mined if mined.emissions_alone is not None]
        self.marginals_alone = _mean_marginals(crfs, alone, mask) if alone else None

    def extract(self) -> list[Found]:
        """Each document's arguments, pairs and verdicts."""
        config = self.model.config
        if config.joint_decoding:
            chosen = [choose_jointly(item, config) for item in self.weigh(self._likely_spans())]
        else:
            chosen = [choose_union(item) for item in self.weigh(self._best_path_spans())]
        final = [self._completed(index, found) for index, found in enumerate(chosen)]
        meanings = self.batch.padded(self.encoded.meanings).unflatten(0, (-1, 2))
        cosines = [
            similarity.between_arguments(own.unbind(), *spans) for own, spans in zip(meanings, final, strict=True)
        ]
        documents = zip(self.batch.examples, chosen, self.weigh(self._queries(final)), cosines, strict=True)
        return [judge(*parts, config) for parts in documents]

    def pair_gold_arguments(self) -> list[Found]:
        """Each document's pairs, when its true arguments are given."""
        config, golds = self.model.config, [example.document.gold for example in self.batch.examples]
        evidence = self.weigh(self._queries([gold.spans if gold else () for gold in golds]), certain=True)
        return [choose_jointly(item, config) if config.joint_decoding else choose_union(item) for item in evidence]

    def _queries(self, documents: Sequence[Sequence[Sequence[Span]]]) -> Queries:
        spans = [
            (2 * index + side, *span)
            for index, sides in enumerate(documents)
            for side, own in enumerate(sides)
            for span in own
        ]
        return Queries.of(spans, self.model.device)

    def _likely_spans(self) -> Queries:
        passages, steps = (torch.arange(size, device=self.model.device) for size in self.batch.mask.shape)
        table = span_probabilities(self.marginals, passages[:, None, None], steps[:, None], steps)
        return Queries(*((table > _LEAST_CANDIDATE) & self.batch.mask[:, None]).nonzero(as_tuple=True))

    def _best_path_spans(self) -> Queries:
        crf = self.model.members[0].mining.crf
        queries = Queries(*to_spans(crf.decode_padded(self.mined[0].emissions, self.batch.crf_mask)))
        return queries[self.batch.mask[queries.passage, 0]]

    def _completed(self, index: int, found: Found) -> tuple[Sequence[Span], Sequence[Span]]:
        """Adds the points that the review holds whatever its rebuttal says, and applies the writers' labels."""
        example, config = self.batch.examples[index], self.model.config
        points, answers = found.spans
        if self.marginals_alone is not None:
            marginals = self.marginals_alone[2 * index, : len(example.texts[0])]
            points = with_overlooked(points, marginals, config.point_threshold)
        if config.structure_cues:
            points, answers = labels.apply_to_spans(example, points, answers)
            praise = labels.praise(example.outlines[0])
            points = [point for point in points if point[1] not in praise]
        return points, answers

    def weigh(self, candidates: Queries, certain: bool = False) -> list[Evidence]:
        """Asks each candidate of the other passage. Unless they are `certain`, mining gives their probabilities."""
        documents = [Evidence(({}, {}), ({}, {})) for _ in self.batch.examples]
        spans = candidates.tolist()
        probabilities = span_probabilities(self.marginals, candidates.passage, candidates.first, candidates.last)
        for (passage, first, last), probability in zip(spans, probabilities.tolist(), strict=True):
            documents[passage // 2].candidates[passage % 2][first, last] = 1.0 if certain else probability
        for chunk in self._chunks(spans):
            partnered, partners = self._ask(candidates[chunk], candidates)
            for row, probability in zip(chunk, partnered, strict=True):
                passage, first, last = spans[row]
                documents[passage // 2].partnered[passage % 2][first, last] = probability
            for row, start, end, *score in partners:
                passage, first, last = spans[chunk[row]]
                pair = ((start, end), (first, last)) if passage % 2 else ((first, last), (start, end))
                documents[passage // 2].partners[passage % 2][pair] = PartnerScore(*score)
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

    def _ask(
        self, queries: Queries, candidates: Queries
    ) -> tuple[list[float], list[tuple[int, int, int, float, float]]]:
        """The probability that each query has a partner; and its row, a span and that span's `PartnerScore`.

        The spans are the candidates; or without `joint_decoding`, those that the query tags.
        """
        members = self.model.members
        encoded = self.model.encode_queries(self.batch, self.encoded, queries)
        mask, crfs = encoded.nodes.masks.passage, [member.pairing.crf for member in members]
        emissions = [member.pair(mined, encoded) for member, mined in zip(members, self.mined, strict=True)]
        marginals = _mean_marginals(crfs, emissions, mask)
        no_partner = torch.full_like(mask, OUTSIDE, dtype=torch.long)
        alone = [crf(own, no_partner, mask, "none").exp() for crf, own in zip(crfs, emissions, strict=True)]
        if self.model.config.joint_decoding:
            rows, columns = (queries.passage[:, None] ^ 1 == candidates.passage).nonzero(as_tuple=True)
            first, last = candidates.first[columns], candidates.last[columns]
        else:
            rows, first, last = to_spans(crfs[0].decode_padded(emissions[0], mask))
        exact = span_probabilities(marginals, rows, first, last)
        outside = pad(marginals[..., OUTSIDE], (1, 0)).cumsum(1)
        covered = 1 - (outside[rows, last + 1] - outside[rows, first]) / (last - first + 1)
        notable = (covered > _LEAST_COVERED) | (not self.model.config.joint_decoding)
        columns_of_result = [part[notable].tolist() for part in (rows, first, last, exact, covered)]
        return (1 - torch.stack(alone).mean(0)).tolist(), list(zip(*columns_of_result, strict=True))


def _mean_marginals(crfs: Sequence[CRF], emissions: Sequence[Tensor], mask: Tensor) -> Tensor:
    return torch.stack([crf.marginals(own, mask) for crf, own in zip(crfs, emissions, strict=True)]).mean(0)


def with_overlooked(points: Sequence[Span], marginals: Tensor, threshold: float) -> list[Span]:
    """Adds the points that were passed over because no answer marks them out, or because their ends are in doubt.

    Args:
        points: Those chosen so far.
        marginals: `[sentences, tags]`, from the review alone.
        threshold: A sentence lies in a point if its probability of that is above this.

    Returns:
        `points`, and what they leave of each stretch that they cover less than half of.
    """
    inside = 1 - marginals[:, OUTSIDE]
    held = inside > threshold
    opens = (marginals[:, BEGIN] + marginals[:, SINGLE] > inside / 2) | ~pad(held, (1, 0))[:-1]
    stretches = (opens.cumsum(0) * held).tolist()
    taken = {index for point in points for index in labels.sentences_of(point)}
    result = list(points)
    for stretch, group in itertools.groupby(range(len(stretches)), stretches.__getitem__):
        rows = list(group)
        free = [list(run) for is_taken, run in itertools.groupby(rows, taken.__contains__) if not is_taken]
        longest = max(free, key=len, default=[])
        if stretch and 2 * len(longest) > len(rows):
            result.append((longest[0], longest[-1]))
    return sorted(result)
