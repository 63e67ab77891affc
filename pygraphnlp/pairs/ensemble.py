"""The encoders, what they cache, and the one or more networks that share them."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ..tasks.devices import autocast
from . import similarity
from .config import Config
from .cues import OVERLAP_CUES
from .data.batches import Batch, Example
from .data.documents import Document
from .data.queries import GraphNodes, Queries
from .data.targets import Targets
from .data.words import Vocabulary, content_words
from .encoding import FIRST_LAYER, Encoded, EncodedQueries, QueryEncoder, SentenceEncoder
from .model import SADGCN
from .rot import FirstLayer

KnownVectors = dict[str, dict[str, Tensor]]
"""For each frozen encoder, by name, the vector of each sentence that it has read."""


class Ensemble(nn.Module):
    """A whole model: `config.members` networks above one encoder.

    Args:
        config: The settings.
        vocabulary: The tokens that the networks have vectors for.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, config: Config, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, self.vocabulary = config, vocabulary
        self.encoder: QueryEncoder | SentenceEncoder
        if config.encode_per_query:
            self.encoder = QueryEncoder(config)
        else:
            self.encoder = SentenceEncoder(config.encoder, config.encoder_tuning, config.window)
        views, width = self.encoder.VIEWS, self.encoder.width
        self.register_buffer("centre", torch.zeros(views * width))
        self.register_buffer("scale", torch.ones(views * width))
        self.weighs_words = config.word_graph and config.rot_weights
        self.rot = FirstLayer(config) if self.weighs_words and config.rot == "pretrained" else None

        content = set(content_words(vocabulary.tokens))
        is_content = torch.tensor([False, *(token in content for token in vocabulary.tokens)]).float()
        self.members: Sequence[SADGCN] = nn.ModuleList(  # type: ignore[assignment]
            SADGCN(config, views, width, is_content) for _ in range(config.members)
        )

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.centre.device

    def example(self, document: Document) -> Example:
        """`document`, with the cues that this model reads."""
        return Example.of(document, self.vocabulary, self.config.structure_cues)

    def forward(self, examples: Sequence[Example]) -> Tensor:
        """The mean loss of a document and member."""
        batch = Batch.of(examples, self.device)
        encoded, targets = self.encode(batch), Targets.of(batch, self.config.asking_sides)
        queries = self.encode_queries(batch, encoded, targets.queries) if len(targets.queries) else None
        losses = [member.loss(batch, encoded, queries, targets) for member in self.members]
        return torch.stack(losses).mean() / len(examples)

    @torch.no_grad()
    def fill_caches(self, examples: Sequence[Example], known: KnownVectors | None = None) -> None:
        """Runs the frozen sentence encoders, over many documents together so that little is padding.

        Args:
            examples: Each keeps its sentences' vectors.
            known: Kept between calls, it has a sentence encoded and stored once, however many documents hold it.
        """
        once = self.encoder.frozen and not self.config.encode_per_query
        for name, encoder in {"rot": self.rot, "sentences": self.encoder if once else None}.items():
            waiting = [example for example in examples if name not in example.cache]
            if encoder is None or not waiting:
                continue
            vectors = {} if known is None else known.setdefault(name, {})
            if texts := [text for text in dict.fromkeys(_all_texts(waiting)) if text not in vectors]:
                with autocast(self.device, "bf16" if self._in_bfloat16() else self.config.encoder_precision):
                    vectors.update(zip(texts, encoder(texts).flatten(1).cpu(), strict=True))
            for example in waiting:
                example.cache[name] = [vectors[text] for text in _all_texts([example])]

    @torch.no_grad()
    def fit_scale(self, examples: Sequence[Example]) -> None:
        """Standardises the encoder's vectors on `examples`: inner layers are far from centred, which swamps cosines."""
        vectors = self._sentence_vectors(examples)
        self.centre.copy_(vectors.mean(0))
        self.scale.copy_(vectors.std(0, correction=0).clamp(min=1e-3) * 2)

    def encode(self, batch: Batch) -> Encoded:
        """All that the members read of a batch."""
        config = self.config
        vectors = self._standardised(self._sentence_vectors(batch.examples)).unflatten(1, (-1, self.encoder.width))
        sentence_cues, table_cues, rot = batch.layout, None, None
        if config.structure_cues:
            sentence_cues = torch.cat([sentence_cues, similarity.coherence(batch, vectors)], 1)
        if config.cross_evidence:
            cosines = similarity.across_sides(batch, vectors, config)
            # Those of `structure_cues` come last, so that a model that had none can be continued with them.
            overlap, correspondence = batch.overlap.tensor_split([OVERLAP_CUES], 3)
            table_cues = torch.cat([overlap, cosines, correspondence], 3) * batch.cells[..., None]
        if self.rot is not None:
            rot = batch.padded(self._cached("rot", batch.examples))
        elif self.weighs_words:
            rot = batch.padded(normalize(vectors[:, FIRST_LAYER].detach()))
        return Encoded(vectors, sentence_cues, table_cues, rot)

    def encode_queries(self, batch: Batch, encoded: Encoded, queries: Queries) -> EncodedQueries:
        """All that the members read of some arguments that are asked of the other passage."""
        nodes, rows = GraphNodes(batch, queries), None
        if self.config.encode_per_query:
            spans = queries.tolist()
            keys = [(batch.examples[passage // 2], (passage % 2, first, last)) for passage, first, last in spans]
            parts = [
                vectors.tensor_split([last - first + 1])
                for vectors, (_, first, last) in zip(self._read_with_queries(keys), spans, strict=True)
            ]
            rows = self._standardised(torch.cat([own for own, _ in parts] + [other for _, other in parts]))
        return EncodedQueries(nodes, None if encoded.rot is None else nodes.gather(encoded.rot), rows)

    def _in_bfloat16(self) -> bool:
        return torch.is_autocast_enabled(self.device.type)

    def _standardised(self, vectors: Tensor) -> Tensor:
        return (vectors - self.centre) / self.scale

    def _cached(self, name: str, examples: Sequence[Example]) -> Tensor:
        self.fill_caches(examples)
        return torch.stack([row for example in examples for row in example.cache[name]]).to(self.device)

    def _sentence_vectors(self, examples: Sequence[Example]) -> Tensor:
        if self.config.encode_per_query:
            read = self._read_with_queries([(example, (side,)) for example in examples for side in (0, 1)])
            return torch.cat([vectors[1:] for vectors in read])
        if not self.encoder.frozen:
            return self.encoder(_all_texts(examples)).flatten(1)
        return self._cached("sentences", examples)

    def _read_with_queries(self, keys: Sequence[tuple[Example, tuple[int, ...]]]) -> list[Tensor]:
        """A key is `(side,)` to mine that side, or `(side, first, last)` to ask that span of the other."""

        def request(example: Example, key: tuple[int, ...]) -> tuple[list[str] | None, list[str]]:
            own, other = example.running_texts[key[0]], example.running_texts[1 - key[0]]
            return (None, own) if len(key) == 1 else (own[key[1] : key[2] + 1], other)

        if not self.encoder.frozen:
            return self.encoder([request(*key) for key in keys])
        for example, key in keys:
            if key not in example.cache:  # one at a time, so that rounding does not depend on the batch
                example.cache[key] = self.encoder([request(example, key)])[0].cpu()
        return [example.cache[key].to(self.device) for example, key in keys]


def check_size(config: Config, vocabulary: Vocabulary, weights: Mapping[str, Tensor]) -> None:
    """Raises ValueError if `weights` are too few for `config`, before building it could take all memory."""
    with torch.device("meta"):
        member = SADGCN(config, 1, 1, torch.empty(len(vocabulary)))
    least = config.members * sum(parameter.numel() for parameter in member.parameters())
    if least > sum(tensor.numel() for tensor in weights.values()):
        raise ValueError(f"its config describes {least:,} weights or more, and it holds fewer")


def _all_texts(examples: Sequence[Example]) -> list[str]:
    return [text for example in examples for side in example.texts for text in side]
