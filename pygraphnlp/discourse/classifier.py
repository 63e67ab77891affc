"""A trained model, ready to use."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence, Sized
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from tqdm import tqdm

from ..tasks import encoders, model_folder
from ..tasks.devices import cast_for_prediction, choose_device
from . import inference, metrics
from .config import Config
from .data.batches import Example
from .data.graph import edge_index, typed_edges, word_edges, word_nodes
from .data.parsing import parse
from .data.pmi import PMITable
from .data.relations import Parse, Relation
from .model import SemanticGAT
from .prediction import Prediction, WordGraph

TASK = "discourse"
SHIPPED_MODEL = Path(__file__).with_name("default_model")

# The first results come soon. Later parts are larger, as sorting more pairs by length leaves less padding.
_FIRST_PARTS, _LATER_PARTS = (64, 192), 512


def saved_parser(folder: Path | None) -> str:
    """The parser that the model in `folder`, or the one that ships, was trained with."""
    return str(model_folder.read_settings(folder or SHIPPED_MODEL, TASK).get("parser"))


def _saved_table(words: Any, pmi: Any) -> PMITable:
    match words, pmi:
        case list(), {
            "keys": Tensor(dtype=torch.int64, ndim=1) as keys,
            "values": Tensor(dtype=torch.float32) as values,
        }:
            return PMITable([str(word) for word in words], keys.numpy().copy(), values.numpy().copy())
    raise ValueError("its PMI table has another layout")


def _saved_temperature(calibration: Any) -> float:
    match calibration:
        case None:
            return 1.0
        case {"temperature": float(temperature)} if 0 < temperature < math.inf:
            return temperature
    raise ValueError("its calibration has no positive temperature")


def _in_parts(relations: Iterable[Relation]) -> Iterator[list[Relation]]:
    remaining = iter(relations)
    for size in itertools.chain(_FIRST_PARTS, itertools.repeat(_LATER_PARTS)):
        if not (part := list(itertools.islice(remaining, size))):
            return
        yield part


class RelationClassifier:
    """Says how one piece of text follows from another. `load` makes one.

    Args:
        model: The network.
        table: The pairs of words that PMI edges join.
        parser: Replaces the one that the model was trained with.
        temperature: Divides the scores, to calibrate the probabilities.
    """

    def __init__(
        self, model: SemanticGAT, table: PMITable, parser: str | None = None, temperature: float = 1.0
    ) -> None:
        self.model, self.table, self.config, self.temperature = model, table, model.config, temperature
        self.parser = model.config.changed(parser=parser).parser if parser else model.config.parser

    @classmethod
    def load(
        cls, folder: str | Path | None = None, device: str | torch.device | None = None, parser: str | None = None
    ) -> Self:
        """Opens a model. The first use of its encoder downloads it.

        Args:
            folder: What `train` wrote; by default, the model that ships.
            device: By default, the GPU if there is one.
            parser: A spaCy model or "conllu", in place of the one that the model was trained with.

        Returns:
            The classifier.
        """
        folder, device = SHIPPED_MODEL if folder is None else Path(folder), choose_device(device)
        saved = model_folder.load(folder, TASK, ("weights", "pmi", "vocabulary"))
        with model_folder.interpreting(folder):
            config = Config.read_saved(saved.config)
            table = _saved_table(saved.parts["vocabulary"], saved.parts["pmi"])
            temperature = _saved_temperature(saved.parts.get("calibration"))
        with torch.random.fork_rng(devices=[]), encoders.pinned(saved.encoders):
            model = SemanticGAT(config)
        model_folder.load_own_weights(model, saved.parts["weights"], folder)
        cast_for_prediction(model.encoder, device, config.precision)
        return cls(model.to(device).eval(), table, parser, temperature)

    def export(self) -> model_folder.SavedModel:
        """Gathers what a model folder holds.

        Returns:
            The settings, our own weights, the PMI table, the calibration and the encoder's pin.
        """
        parts = {
            "weights": model_folder.own_weights(self.model),
            "pmi": {"keys": torch.from_numpy(self.table.keys), "values": torch.from_numpy(self.table.values)},
            "vocabulary": self.table.words,
            "calibration": {"temperature": float(self.temperature)},
        }
        return model_folder.SavedModel(TASK, self.config.model_dump(), parts, encoders=encoders.pins_of(self.model))

    def predict(self, arg1: str, arg2: str) -> Prediction:
        """Classifies one pair.

        Args:
            arg1, arg2: The two texts, in the order in which they stand, with their punctuation.

        Returns:
            The likeliest class, and each class's probability.
        """
        return self.predict_relations([Relation(arg1, arg2)])[0]

    def predict_relations(self, relations: Iterable[Relation], progress: bool = False) -> list[Prediction]:
        """Classifies many pairs, faster than one by one.

        Args:
            relations: The pairs.
            progress: Show a bar on a terminal.

        Returns:
            A prediction for each, in the order given.
        """
        return [prediction for part in self.predict_in_parts(relations, progress) for prediction in part]

    def predict_in_parts(
        self, relations: Iterable[Relation], progress: bool = False, graphs: bool = False
    ) -> Iterator[list[Prediction]]:
        """Classifies any number of pairs in bounded memory, and gives results as they finish.

        Args:
            relations: The pairs, which are taken only as they are needed.
            progress: Show a bar on a terminal.
            graphs: Give each prediction its `graph`.

        Returns:
            Lists of up to 512 predictions, in the order given.
        """
        total = len(relations) if isinstance(relations, Sized) else None
        with tqdm(total=total, leave=False, disable=None if progress else True) as bar:
            for part in _in_parts(relations):
                examples = self.prepare(part)
                if not graphs:
                    yield self.predictions_from(part, inference.logits(self.model, examples, bar.update))
                    continue
                examples = inference.keep_encodings(self.model, examples, bar.update)
                predictions = self.predictions_from(part, inference.logits(self.model, examples))
                drawn = zip(predictions, map(self._graph, examples), strict=True)
                yield [dataclasses.replace(prediction, graph=graph) for prediction, graph in drawn]

    def evaluate(self, relations: Sequence[Relation], progress: bool = False) -> metrics.Scores:
        """Classifies labelled pairs, and scores the result.

        Args:
            relations: The pairs, each with a label.
            progress: Show a bar on a terminal.

        Returns:
            What `score` gives.
        """
        if not relations or not all(relation.labels for relation in relations):
            raise ValueError("evaluation needs relations, each with a label")
        return self.score(self.predict_relations(relations, progress))

    def graphs(self, relations: Iterable[Relation]) -> list[WordGraph]:
        """Shows what the graph layers see.

        Args:
            relations: The pairs.

        Returns:
            Each pair's words and edges, with each layer's attention.
        """
        return [one.graph for part in self.predict_in_parts(relations, graphs=True) for one in part if one.graph]

    def _graph(self, example: Example) -> WordGraph:
        first, second = example.parses
        edges = word_edges(example.parses, self.table, self.config)
        word_of = {node: word for word, node in enumerate(word_nodes(example.parses).tolist())}
        layers = inference.attention(self.model, example)
        attention: list[list[dict[int, float]]] = [[{} for _ in word_of] for _ in layers]
        for rows, (ends, weights) in zip(attention, layers, strict=True):
            for source, target, weight in zip(*ends.tolist(), weights.tolist(), strict=True):
                if target in word_of:  # a marker has only its self-loop
                    rows[word_of[target]][word_of[source]] = weight
        pairs = {kind: list(zip(*ends.tolist(), strict=True)) for kind, ends in edges.items()}
        return WordGraph((first.words, second.words), pairs, attention)

    def prepare(
        self, relations: Sequence[Relation], parses: Sequence[tuple[Parse, Parse]] | None = None
    ) -> list[Example]:
        """Does all that comes before the network.

        Args:
            relations: The pairs.
            parses: Theirs, if they are already made.

        Returns:
            Each pair with its word pieces and its graph.
        """
        parses = parses or parse(relations, self.parser)
        examples = []
        for relation, pair, pieces in zip(relations, parses, self.model.tokenizer(parses), strict=True):
            try:
                edges = word_edges(pair, self.table, self.config)
            except ValueError as error:
                raise ValueError(f"{relation.source}: {error}".removeprefix(": ")) from None
            examples.append(Example(relation, pair, pieces, edge_index(pair, edges), *typed_edges(pair, edges)))
        return examples

    def predictions_from(self, relations: Sequence[Relation], logits: Tensor) -> list[Prediction]:
        """Turns the network's scores into calibrated probabilities.

        Args:
            relations: The pairs.
            logits: Their scores, `[pairs,labels]`.

        Returns:
            A prediction for each.
        """
        labels, probabilities = self.config.labels, (logits / self.temperature).softmax(-1)
        return [
            Prediction(relation, labels[row.index(max(row))], dict(zip(labels, row, strict=True)))
            for relation, row in zip(relations, probabilities.tolist(), strict=True)
        ]

    def score(self, predictions: Sequence[Prediction]) -> metrics.Scores:
        """Compares predictions with their relations' labels.

        Args:
            predictions: Of labelled pairs.

        Returns:
            `count`; in percent, `accuracy`, `macro_f1` and `confidence`, the chosen class's mean probability; each
            of the `classes`' scores; and `confusion`. Where the source tells, `between_sentences` has the same for
            those pairs alone.
        """
        config = self.config

        def score_of(chosen: Sequence[Prediction]) -> metrics.Scores:
            gold = [config.right_indices(one.relation.labels) for one in chosen]
            scores = metrics.score(gold, [config.label_index(one.label) for one in chosen], config.labels)
            confidence = statistics.fmean(one.probabilities[one.label] for one in chosen)
            return scores | {"confidence": round(100 * confidence, 2)}

        between = [prediction for prediction in predictions if prediction.relation.between_sentences]
        return score_of(predictions) | ({"between_sentences": score_of(between)} if between else {})
