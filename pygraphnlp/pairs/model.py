"""SADGCN whole: the encoders, and one or more networks above them."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from .blocks import Sides, word_graph
from .config import Config
from .data.batches import Batch, Example, Queries
from .data.documents import Span
from .data.words import Vocabulary, content_words
from .encoding import QueryEncoder, SentenceEncoder
from .network import Asked, Encoded, Gold, Network
from .rot import FirstLayer
from .tags import to_tags

_SIMILARITIES = 4


class SADGCN(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(self, config: Config, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, self.vocabulary = config, vocabulary
        self.encoder: QueryEncoder | SentenceEncoder
        if config.encode_per_query:
            self.encoder = QueryEncoder(config)
            size = self.encoder.width
        else:
            self.encoder = SentenceEncoder(config.encoder, config.encoder_tuning, config.window)
            size = self.encoder.width * SentenceEncoder.VIEWS
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.weighs_words = config.word_graph and config.rot_weights
        self.rot = FirstLayer(config) if self.weighs_words and config.rot == "pretrained" else None

        content = set(content_words(vocabulary.tokens))
        is_content = torch.tensor([False, *(token in content for token in vocabulary.tokens)]).float()
        self.members: Sequence[Network] = nn.ModuleList(  # type: ignore[assignment]
            Network(config, size, _SIMILARITIES, is_content) for _ in range(config.members)
        )

    @property
    def device(self) -> torch.device:
        return self.centre.device

    def forward(self, examples: Sequence[Example]) -> Tensor:
        """The loss, for each document and member."""
        batch = Batch.of(examples, self.device)
        encoded = self.encode(batch)
        queries, gold = self._gold(batch)
        asked = self.ask(batch, self.rot_vectors(batch, encoded), queries) if len(queries) else None
        losses = [member.loss(batch, encoded, asked, gold) for member in self.members]
        return torch.stack(losses).mean() / len(examples)

    @torch.no_grad()
    def fill_caches(self, examples: Sequence[Example]) -> None:
        """Runs the frozen sentence encoders once, over many documents together so that little is padding."""
        once = self.encoder.frozen and not self.config.encode_per_query
        for name, encoder in {"rot": self.rot, "sentences": self.encoder if once else None}.items():
            if encoder is not None and (todo := [example for example in examples if name not in example.cache]):
                vectors = encoder(_all_texts(todo)).flatten(1).cpu()
                for example, part in zip(todo, vectors.split([len(e.layout) for e in todo]), strict=True):
                    example.cache[name] = part

    @torch.no_grad()
    def fit_scale(self, examples: Sequence[Example]) -> None:
        """An encoder's inner layers are far from centred, which would swamp their cosines."""
        vectors = self._sentence_vectors(examples)
        self.centre.copy_(vectors.mean(0))
        self.scale.copy_(vectors.std(0, correction=0).clamp(min=1e-3) * 2)

    def encode(self, batch: Batch) -> Encoded:
        vectors = (self._sentence_vectors(batch.examples) - self.centre) / self.scale
        vectors = vectors.unflatten(1, (-1, self.encoder.width))
        if not self.config.cross_evidence:
            return Encoded(vectors, None)
        columns = []
        for view in (0, 2):
            unit = batch.padded(normalize(vectors[:, view].detach()))
            columns.append(2 * (unit[0::2] @ unit[1::2].mT).float())
        real = columns[-1].masked_fill(~batch.cells, -2)
        columns += [real - real.amax(side, keepdim=True) for side in (1, 2)]
        cues = torch.cat([batch.overlap, torch.stack(columns, 3)], 3)
        return Encoded(vectors, cues * batch.cells[..., None])

    def rot_vectors(self, batch: Batch, encoded: Encoded) -> Tensor | None:
        """`[passages, sentences, C]`, for the weights of the word graph."""
        if self.rot is not None:
            self.fill_caches(batch.examples)
            return batch.padded(torch.cat([example.cache["rot"] for example in batch.examples]).to(self.device))
        if not self.weighs_words:
            return None
        return batch.padded(normalize(encoded.vectors[:, 0].detach()))

    def ask(self, batch: Batch, rot: Tensor | None, queries: Queries) -> Asked:
        sentences, query_mask = queries.sentences()
        asked = Asked(queries, sentences, Sides(query_mask, batch.mask[queries.passage ^ 1]), None, None)
        if self.config.word_graph:
            sides = None if rot is None else asked.gather(rot)
            asked.word_graph = word_graph(sides, asked.masks, asked.rows(batch.share_word))
        if self.config.encode_per_query:
            spans = queries.tolist()
            keys = [(batch.examples[passage // 2], (passage % 2, first, last)) for passage, first, last in spans]
            parts = [
                vectors.tensor_split([last - first + 1])
                for vectors, (_, first, last) in zip(self._read_with_queries(keys), spans, strict=True)
            ]
            rows = torch.cat([own for own, _ in parts] + [other for _, other in parts])
            asked.vectors = (rows - self.centre) / self.scale
        return asked

    def _sentence_vectors(self, examples: Sequence[Example]) -> Tensor:
        if self.config.encode_per_query:
            read = self._read_with_queries([(example, (side,)) for example in examples for side in (0, 1)])
            return torch.cat([vectors[1:] for vectors in read])
        if not self.encoder.frozen:
            return self.encoder(_all_texts(examples)).flatten(1)
        self.fill_caches(examples)
        return torch.cat([example.cache["sentences"] for example in examples]).to(self.device)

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

    def _gold(self, batch: Batch) -> tuple[Queries, Gold]:
        length = batch.mask.size(1)
        spans: list[Sequence[Span]] = []
        queries, answers = [], []
        links = torch.zeros(len(batch.examples), length, length)
        for index, example in enumerate(batch.examples):
            gold = example.document.gold
            assert gold is not None
            spans += gold.spans
            for point, answer in gold.pairs:
                links[index, point[0] : point[1] + 1, answer[0] : answer[1] + 1] = 1
            for side in self.config.asking_sides if example.texts[1] else ():
                for span in gold.spans[side]:
                    queries.append((2 * index + side, *span))
                    answers.append([pair[1 - side] for pair in gold.pairs if pair[side] == span])
        tensors = to_tags(spans, length), to_tags(answers, length), links
        return Queries.of(queries, self.device), Gold(*(tensor.to(self.device) for tensor in tensors))


def check_size(config: Config, vocabulary: Vocabulary, weights: Mapping[str, Tensor]) -> None:
    """Before a saved model is built, so that a wrong config cannot take all memory."""
    with torch.device("meta"):
        member = Network(config, 1, _SIMILARITIES, torch.empty(len(vocabulary)))
    least = config.members * sum(parameter.numel() for parameter in member.parameters())
    if least > sum(tensor.numel() for tensor in weights.values()):
        raise ValueError(f"its config describes {least:,} weights or more, and it holds fewer")


def _all_texts(examples: Sequence[Example]) -> list[str]:
    return [text for example in examples for side in example.texts for text in side]
