"""A trained model, ready to use."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from ..tasks import model_folder
from ..tasks.batching import by_length
from ..tasks.devices import choose_device
from . import metrics
from .blocks import topic_graph
from .config import Config
from .data.batches import Batch, Example, Queries
from .data.documents import Document
from .data.words import Vocabulary
from .decoding import Decoder, Found
from .model import SADGCN, check_size
from .prediction import Prediction

TASK = "pairs"
SHIPPED_MODEL = Path(__file__).with_name("default_model")

_DOCUMENTS_ENCODED_TOGETHER = 256
_CELLS_ENCODED_TOGETHER = 4_000_000
_CELLS_PER_BATCH = 32_768


class PairExtractor:
    def __init__(self, model: SADGCN) -> None:
        self.model = model

    @classmethod
    def load(cls, folder: str | Path | None = None, device: str | torch.device | None = None) -> Self:
        """The model in `folder`, or the one that ships; on `device`, or on the GPU if there is one."""
        folder = SHIPPED_MODEL if folder is None else Path(folder)
        saved = model_folder.load(folder, TASK, ("weights", "vocabulary"))
        with model_folder.interpreting(folder):
            config = Config.read(saved.config)
            vocabulary = Vocabulary(saved.parts["vocabulary"])
            check_size(config, vocabulary, saved.parts["weights"])
        with torch.random.fork_rng(devices=[]):
            model = SADGCN(config, vocabulary)
        model_folder.load_own_weights(model, saved.parts["weights"], folder)
        return cls(model.to(choose_device(device)).eval())

    def export(self) -> model_folder.SavedModel:
        """The networks' matrices are stored as float16, which halves the folder."""
        weights = {
            name: tensor.half() if name.startswith("members.") and tensor.dim() > 1 else tensor
            for name, tensor in model_folder.own_weights(self.model).items()
        }
        parts = {"weights": weights, "vocabulary": self.model.vocabulary.tokens}
        return model_folder.SavedModel(TASK, self.model.config.model_dump(), parts)

    def predict(self, review: str, rebuttal: str | Sequence[str]) -> Prediction:
        """`rebuttal` is one text, or its parts."""
        return next(self.predict_documents([Document.from_texts(review, rebuttal)]))

    def predict_documents(self, documents: Sequence[Document]) -> Iterator[Prediction]:
        """In the order given. Many documents at once are faster than one by one."""
        for examples in self.prepare(documents):
            found: dict[Example, Found] = {}
            with torch.no_grad():
                for batch in _batches(examples):
                    found.update(zip(batch, Decoder(self.model, batch).extract(), strict=True))
            yield from (Prediction.of(example.document, found[example]) for example in examples)

    def evaluate(self, documents: Sequence[Document]) -> metrics.Scores:
        """Precision, recall and F1 on documents from `read_rr`."""
        if any(document.gold is None for document in documents):
            raise ValueError("evaluation needs documents with gold arguments, as `read_rr` gives them")
        return self.score([example for examples in self.prepare(documents) for example in examples])

    @torch.no_grad()
    def score(self, examples: Sequence[Example]) -> metrics.Scores:
        gold, found, from_gold = [], [], []
        for batch in _batches(examples):
            decoder = Decoder(self.model, batch)
            gold += [example.document.gold for example in batch if example.document.gold]
            found += decoder.extract()
            from_gold += decoder.pair_gold_arguments()
        return metrics.score(gold, found, from_gold)

    def prepare(self, documents: Sequence[Document]) -> Iterator[list[Example]]:
        for chunk in _chunks(documents):
            examples = [Example.of(document, self.model.vocabulary) for document in chunk]
            self.model.fill_caches(examples)
            yield examples

    @torch.no_grad()
    def graphs(self, prediction: Prediction) -> dict[str, Tensor]:
        """The "word" and "topic" graphs of the review's arguments, each as `[review, rebuttal]` edge weights.

        These are the edges into the rebuttal's sentences, and of an ensemble's topic graphs, the first.
        """
        model = self.model
        shape = [len(passage) for passage in prediction.document.passages]
        graphs = {name: torch.zeros(shape) for name in model.members[0].graph_convolutions}
        if not (graphs and prediction.review and shape[1]):
            return graphs
        batch = Batch.of([Example.of(prediction.document, model.vocabulary)], model.device)
        rot = model.rot_vectors(batch, model.encode(batch))
        topics = batch.padded(model.members[0].topic_model(batch)[0]) if "topic" in graphs else None
        for first, last in (argument.span for argument in prediction.review):
            asked = model.ask(batch, rot, Queries.of([(0, first, last)], model.device))
            edges = {"word": asked.word_graph}
            if topics is not None:
                edges["topic"] = topic_graph(asked.gather(topics), asked.masks, model.config.top_k)
            for name, sides in edges.items():
                if sides is not None:
                    graphs[name][first : last + 1] = sides.passage[0, : shape[1]].T
        return graphs


def _chunks(documents: Sequence[Document]) -> Iterator[Sequence[Document]]:
    """In order. Each document holds a table of review × rebuttal sentences, so long ones go in smaller chunks."""
    start = cells = 0
    for end, document in enumerate(documents, start=1):
        cells += len(document.passages[0]) * len(document.passages[1])
        if end - start == _DOCUMENTS_ENCODED_TOGETHER or cells >= _CELLS_ENCODED_TOGETHER or end == len(documents):
            yield documents[start:end]
            start, cells = end, 0


def _batches(examples: Sequence[Example]) -> Iterator[list[Example]]:
    for group in by_length([example.longest**2 for example in examples], _CELLS_PER_BATCH):
        yield [examples[index] for index in group]
