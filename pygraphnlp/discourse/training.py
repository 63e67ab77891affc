"""Training the semantic graph attention network."""

import dataclasses
import hashlib
import random
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ..training import Trainer
from .batches import Example
from .classifier import RelationClassifier
from .config import Config
from .model import SemanticGAT
from .parsing import parse
from .pmi import PMITable
from .relations import CLASSES, Relation


def _fingerprint(relations: Sequence[Relation]) -> str:
    facts = [(one.arg1, one.arg2, one.labels, one.parses, one.connective, one.implicit) for one in relations]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def choose_relations(relations: Sequence[Relation], config: Config) -> list[Relation]:
    """Each implicit relation once for each of its classes, and as many explicit ones of each class."""
    chosen = []
    for name in CLASSES:
        own = [dataclasses.replace(relation, labels=(name,)) for relation in relations if name in relation.labels]
        implicit = [relation for relation in own if relation.implicit]
        explicit = [relation for relation in own if not relation.implicit]
        random.Random(config.seed).shuffle(explicit)
        explicit.sort(key=lambda relation: not relation.between_sentences)  # as most implicit relations are
        chosen += implicit + explicit[: config.explicit_per_class]
    return chosen


def _log_priors(examples: Sequence[Example], config: Config) -> torch.Tensor:
    counts = torch.ones(2, len(config.labels))
    for example in examples:
        counts[int(example.relation.implicit), config.label_index(example.relation.labels[0])] += 1
    return (counts / counts.sum(1, keepdim=True)).log()


def train(
    relations: Sequence[Relation],
    dev: Sequence[Relation],
    output: str | Path,
    preset: str = "default",
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str | None = None,
) -> None:
    """Trains on labelled relations, and writes a model folder. `settings` change the preset's."""
    config = Config.of(preset, settings)
    dev = [relation for relation in dev if relation.implicit]
    if not dev or not any(one.implicit for one in relations) or not all(one.labels for one in (*relations, *dev)):
        raise ValueError("training needs implicit relations, each with a label, both to learn from and as `dev`")
    trainer = Trainer(Path(output), config, [_fingerprint(relations), _fingerprint(dev)], resume, overwrite, device)
    relations = choose_relations(relations, config)
    parses, dev_parses = parse(relations, config.parser), parse(dev, config.parser)
    model = SemanticGAT(config).to(trainer.device)

    started = time.monotonic()
    texts = [first.words + second.words for first, second in dict.fromkeys(parses)]
    table = PMITable.count(texts, config.pmi_window, config.pmi_threshold, config.pmi_min_windows)
    classifier = RelationClassifier(model, table)
    examples, dev_examples = classifier.prepare(relations, parses), classifier.prepare(dev, dev_parses)
    trainer.log(f"counted PMI and built the graphs in {time.monotonic() - started:.1f} s")
    model.log_priors.copy_(_log_priors(examples, config))

    def evaluate() -> tuple[float, dict[str, Any]]:
        scores = classifier.score(classifier.classify(dev_examples))
        f1 = scores["classes"][config.against_rest]["f1"] if config.against_rest else scores["macro_f1"]
        return f1, {"dev": scores}

    trainer.fit(model, examples, lambda example: example.size, evaluate, classifier.export)
