"""A trained model, ready to use."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from ..tasks import encoders, model_folder
from ..tasks.batching import by_length
from ..tasks.devices import cast_for_prediction, choose_device
from . import metrics
from .checks import find_problem
from .config import Config
from .data.batches import Batch, Example
from .data.documents import Document
from .data.queries import Queries
from .data.words import Vocabulary
from .decoding import Decoder
from .ensemble import Ensemble, check_size
from .evidence import Found
from .prediction import Prediction

TASK = "pairs"
SHIPPED_MODEL = Path(__file__).with_name("default_model")

_DOCUMENTS_ENCODED_TOGETHER = 32
_CELLS_ENCODED_TOGETHER = 4_000_000
_CELLS_PER_BATCH = 32_768


class PairExtractor:
    """Finds a review's points, the answers in its rebuttal, and which answers which. Make one with `load`.

    Args:
        model: The encoder and the networks.
    """

    def __init__(self, model: Ensemble) -> None:
        self.model = model
        self._latest: list[Example] = []

    @classmethod
    def load(cls, folder: str | Path | None = None, device: str | torch.device | None = None) -> Self:
        """Loads a model.

        Args:
            folder: A model folder. By default, the one that ships.
            device: By default, the GPU if there is one.

        Returns:
            The extractor.
        """
        model = load_model(SHIPPED_MODEL if folder is None else Path(folder)).to(choose_device(device)).eval()
        if model.encoder.frozen and not model.config.encode_per_query:
            cast_for_prediction(model.encoder, model.device, model.config.encoder_precision)
        return cls(model)

    def export(self) -> model_folder.SavedModel:
        """The model, with its networks' matrices in float16, which halves the folder.

        Returns:
            What `model_folder.save` takes.
        """
        weights = {
            name: tensor.half() if name.startswith("members.") and tensor.dim() > 1 else tensor
            for name, tensor in model_folder.own_weights(self.model).items()
        }
        parts = {"weights": weights, "vocabulary": self.model.vocabulary.tokens}
        return model_folder.SavedModel(
            TASK, self.model.config.model_dump(), parts, encoders=encoders.pins_of(self.model)
        )

    def predict(self, review: str, rebuttal: str | Sequence[str], general: str | Sequence[str] = ()) -> Prediction:
        """Reads one review with its rebuttal.

        Args:
            review: Plain text, Markdown or LaTeX.
            rebuttal: One text, or its parts.
            general: The authors' response to all reviewers, or its parts.

        Returns:
            The points with their statuses, the answers, and the pairs.

        Raises:
            ValueError: The review is empty, a side is too long or in another language, or the two are swapped.
        """
        prediction = next(self.predict_documents([Document.from_texts(review, rebuttal, general=general)]))
        if prediction.problem:
            raise ValueError(prediction.problem)
        return prediction

    def predict_documents(self, documents: Iterable[Document]) -> Iterator[Prediction]:
        """Reads many documents, which is faster than one by one.

        Args:
            documents: They are taken a few dozen at a time.

        Yields:
            Their predictions, in order. That of a document which the model cannot judge has a `problem`.
        """
        for examples in self.prepare(documents):
            self._latest = examples
            problems = {example: find_problem(example, self.model.vocabulary) for example in examples}
            found = self.extract([example for example in examples if not problems[example]])
            for example, problem in problems.items():
                document = example.document
                yield (
                    Prediction(document, [], [], [], [], problem)
                    if problem
                    else Prediction.of(document, found[example])
                )

    def evaluate(self, documents: Sequence[Document]) -> metrics.Scores:
        """Scores the model.

        Args:
            documents: With gold arguments, as `read_rr` and `read_labelled` give them.

        Returns:
            Precision, recall and F1 in percent, for each measure.
        """
        if any(document.gold is None for document in documents):
            raise ValueError("evaluation needs documents with gold arguments, as `read_rr` gives them")
        return self.score([example for examples in self.prepare(documents) for example in examples])

    @torch.no_grad()
    def extract(self, examples: Sequence[Example]) -> dict[Example, Found]:
        """Decodes documents, without checking that the model can judge them.

        Args:
            examples: From `prepare`.

        Returns:
            What is found in each.
        """
        found: dict[Example, Found] = {}
        for batch in _batches(examples):
            found.update(zip(batch, Decoder(self.model, batch).extract(), strict=True))
        return found

    @torch.no_grad()
    def score(self, examples: Sequence[Example]) -> metrics.Scores:
        """`evaluate`, for documents that are prepared already.

        Args:
            examples: From `prepare`, with gold arguments.

        Returns:
            What `evaluate` does.
        """
        gold, found, from_gold = [], [], []
        for batch in _batches(examples):
            decoder = Decoder(self.model, batch)
            gold += [example.document.gold for example in batch if example.document.gold]
            found += decoder.extract()
            from_gold += decoder.pair_gold_arguments()
        return metrics.score(gold, found, from_gold)

    def prepare(self, documents: Iterable[Document]) -> Iterator[list[Example]]:
        """Computes the documents' cues and sentence vectors.

        Args:
            documents: Any number.

        Yields:
            Their examples, in order and in groups that bound the memory.
        """
        for chunk in _chunks(documents):
            examples = [self.model.example(document) for document in chunk]
            self.model.fill_caches(examples)
            yield examples

    @torch.no_grad()
    def graphs(self, prediction: Prediction) -> dict[str, Tensor]:
        """The graphs of a prediction's points. Nothing is encoded again for one that has just been made.

        Args:
            prediction: From this extractor.

        Returns:
            For "word" and "topic", the `[review, rebuttal]` weights of the edges into the rebuttal's sentences. Of an
            ensemble's topic graphs, this is the first.
        """
        model, document = self.model, prediction.document
        member, shape = model.members[0], [len(passage) for passage in document.passages]
        graphs = {name: torch.zeros(shape) for name in member.graph_convolutions}
        if not (graphs and prediction.review and shape[1]):
            return graphs
        example = next((item for item in self._latest if item.document is document), None) or model.example(document)
        batch = Batch.of([example], model.device)
        encoded = model.encode(batch)
        mined = member.mine(batch, encoded)
        for first, last in (point.span for point in prediction.review):
            queries = model.encode_queries(batch, encoded, Queries.of([(0, first, last)], model.device))
            for name, sides in member.build_graphs(mined, queries).items():
                graphs[name][first : last + 1] = sides.passage[0, : shape[1]].T
        return graphs


def load_model(folder: Path) -> Ensemble:
    """The model in `folder`, on the CPU and in float32."""
    saved = model_folder.load(folder, TASK, ("weights", "vocabulary"))
    with model_folder.interpreting(folder):
        config = Config.stored(saved.config)
        vocabulary = Vocabulary(saved.parts["vocabulary"])
        check_size(config, vocabulary, saved.parts["weights"])
    with torch.random.fork_rng(devices=[]), encoders.pinned(saved.encoders):
        model = Ensemble(config, vocabulary)
    model_folder.load_own_weights(model, saved.parts["weights"], folder)
    return model


def _chunks(documents: Iterable[Document]) -> Iterator[list[Document]]:
    """In order. Each document holds a table of review × rebuttal sentences, so long ones go in smaller chunks."""
    chunk, cells = [], 0
    for document in documents:
        chunk.append(document)
        cells += len(document.passages[0]) * len(document.passages[1])
        if len(chunk) == _DOCUMENTS_ENCODED_TOGETHER or cells >= _CELLS_ENCODED_TOGETHER:
            yield chunk
            chunk, cells = [], 0
    if chunk:
        yield chunk


def _batches(examples: Sequence[Example]) -> Iterator[list[Example]]:
    for group in by_length([example.longest**2 for example in examples], _CELLS_PER_BATCH):
        yield [examples[index] for index in group]
