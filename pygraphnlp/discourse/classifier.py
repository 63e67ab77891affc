"""A trained model, ready to use."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from tqdm import tqdm

from ..tasks import model_folder
from ..tasks.batching import by_length
from ..tasks.devices import autocast, cast_for_prediction, choose_device
from . import metrics
from .config import Config
from .data.batches import Example
from .data.graph import edge_index, word_edges, word_nodes
from .data.parsing import parse
from .data.pmi import PMITable
from .data.relations import Parse, Relation
from .model import SemanticGAT
from .prediction import Prediction, WordGraph

TASK = "discourse"

_PIECES_PER_BATCH = 1024
_RELATIONS_PREPARED_TOGETHER = 4096


def saved_parser(folder: Path) -> str:
    """The parser that a model was trained with."""
    return str(model_folder.read_settings(folder, TASK).get("parser"))


def _saved_table(words: Any, pmi: Any) -> PMITable:
    match words, pmi:
        case list(), {
            "keys": Tensor(dtype=torch.int64, ndim=1) as keys,
            "values": Tensor(dtype=torch.float32) as values,
        }:
            return PMITable([str(word) for word in words], keys.numpy().copy(), values.numpy().copy())
    raise ValueError("its PMI table has another layout")


class RelationClassifier:
    def __init__(self, model: SemanticGAT, table: PMITable, parser: str | None = None) -> None:
        self.model, self.table, self.config = model, table, model.config
        self.parser = parser or model.config.parser

    @classmethod
    def load(cls, folder: str | Path, device: str | torch.device | None = None, parser: str | None = None) -> Self:
        """On `device`, or on the GPU if there is one. `parser` replaces the one that the model was trained with."""
        folder = Path(folder)
        saved = model_folder.load(folder, TASK, ("weights", "pmi", "vocabulary"))
        with model_folder.interpreting(folder):
            config = Config.read(saved.config)
            table = _saved_table(saved.parts["vocabulary"], saved.parts["pmi"])
        with torch.random.fork_rng(devices=[]):
            model = SemanticGAT(config)
        model_folder.load_own_weights(model, saved.parts["weights"], folder)
        device = choose_device(device)
        cast_for_prediction(model.encoder, device, config.precision)
        return cls(model.to(device).eval(), table, parser)

    def export(self) -> model_folder.SavedModel:
        parts = {
            "weights": model_folder.own_weights(self.model),
            "pmi": {"keys": torch.from_numpy(self.table.keys), "values": torch.from_numpy(self.table.values)},
            "vocabulary": self.table.words,
        }
        return model_folder.SavedModel(TASK, self.config.model_dump(), parts)

    def predict(self, arg1: str, arg2: str) -> Prediction:
        return self.predict_relations([Relation(arg1, arg2)])[0]

    def predict_relations(self, relations: Sequence[Relation], progress: bool = False) -> list[Prediction]:
        """In the order given. Many relations at once are faster than one by one. `progress` shows on a terminal."""
        predictions = []
        with tqdm(total=len(relations), leave=False, disable=None if progress else True) as bar:
            for examples in self._prepare_in_parts(relations):
                predictions += self.classify(examples, bar.update)
        return predictions

    def evaluate(self, relations: Sequence[Relation], progress: bool = False) -> metrics.Scores:
        """On labelled relations. Where the source tells, "between_sentences" scores those pairs alone."""
        if not relations or not all(relation.labels for relation in relations):
            raise ValueError("evaluation needs relations, each with a label")
        return self.score(self.predict_relations(relations, progress))

    def graphs(self, relations: Sequence[Relation]) -> list[WordGraph]:
        """Each pair's words and edges, with each layer's attention."""
        return [self._graph(example) for examples in self._prepare_in_parts(relations) for example in examples]

    @torch.no_grad()
    def _graph(self, example: Example) -> WordGraph:
        first, second = example.parses
        edges = word_edges(example.parses, self.table, self.config)
        word_of = {node: word for word, node in enumerate(word_nodes(example.parses).tolist())}
        with autocast(self.model.device, self.config.precision):
            layers = self.model.attention(example)
        attention: list[list[dict[int, float]]] = [[{} for _ in word_of] for _ in layers]
        for rows, (ends, weights) in zip(attention, layers, strict=True):
            for source, target, weight in zip(*ends.tolist(), weights.tolist(), strict=True):
                if target in word_of:  # a marker has only its self-loop
                    rows[word_of[target]][word_of[source]] = weight
        pairs = {kind: list(zip(*ends.tolist(), strict=True)) for kind, ends in edges.items()}
        return WordGraph((first.words, second.words), pairs, attention)

    def _prepare_in_parts(self, relations: Sequence[Relation]) -> Iterator[list[Example]]:
        for start in range(0, len(relations), _RELATIONS_PREPARED_TOGETHER):
            yield self.prepare(relations[start : start + _RELATIONS_PREPARED_TOGETHER])

    def prepare(
        self, relations: Sequence[Relation], parses: Sequence[tuple[Parse, Parse]] | None = None
    ) -> list[Example]:
        parses = parses or parse(relations, self.parser)
        examples = []
        for relation, pair, pieces in zip(relations, parses, self.model.tokenizer(parses), strict=True):
            try:
                edges = word_edges(pair, self.table, self.config)
            except ValueError as error:
                raise ValueError(f"{relation.source}: {error}".removeprefix(": ")) from None
            examples.append(Example(relation, pair, pieces, edge_index(pair, edges)))
        return examples

    @torch.no_grad()
    def classify(self, examples: Sequence[Example], advance: Callable[[int], Any] = lambda _: None) -> list[Prediction]:
        labels = self.config.labels
        probabilities = torch.empty(len(examples), len(labels))
        with autocast(self.model.device, self.config.precision):
            for group in by_length([example.size for example in examples], _PIECES_PER_BATCH):
                probabilities[group] = self.model.probabilities([examples[index] for index in group]).cpu()
                advance(len(group))
        return [
            Prediction(example.relation, labels[row.index(max(row))], dict(zip(labels, row, strict=True)))
            for example, row in zip(examples, probabilities.tolist(), strict=True)
        ]

    def score(self, predictions: Sequence[Prediction]) -> metrics.Scores:
        config = self.config

        def score_of(chosen: Sequence[Prediction]) -> metrics.Scores:
            gold = [list(map(config.label_index, config.right_answers(one.relation.labels))) for one in chosen]
            return metrics.score(gold, [config.label_index(one.label) for one in chosen], config.labels)

        between = [prediction for prediction in predictions if prediction.relation.between_sentences]
        return score_of(predictions) | ({"between_sentences": score_of(between)} if between else {})
