"""Training the semantic graph attention network."""

import dataclasses
import hashlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ..tasks.training import Trainer
from . import inference
from .blocks import Standardise
from .calibration import fit_temperature
from .classifier import RelationClassifier
from .config import Config
from .data.batches import Example
from .data.parsing import parse
from .data.pmi import PMITable
from .data.relations import Relation
from .model import SemanticGAT


def _fingerprint(relations: Sequence[Relation]) -> str:
    facts = [(one.arg1, one.arg2, one.labels, one.parses, one.connective) for one in relations]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _log_prior(relations: Sequence[Relation], config: Config) -> torch.Tensor:
    labels = torch.tensor([config.label_index(relation.labels[0]) for relation in relations])
    counts = labels.bincount(minlength=len(config.labels)) + 1
    return (counts / counts.sum()).log()


def _fix_statistics(model: SemanticGAT, examples: Sequence[Example]) -> None:
    """Standardises by all of `examples`' kept encodings. A batch's own statistics vary with its pairs' length."""
    encodings = [example.encoding for example in examples if example.encoding is not None]
    if isinstance(model.standardise, Standardise):
        model.standardise.fix(torch.cat([encoding.nodes for encoding in encodings]))
    if model.probe is not None:
        model.probe.standardise.fix(torch.cat([encoding.slots for encoding in encodings]))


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
    """Trains a model, and writes its folder.

    Args:
        relations: Labelled pairs to learn from.
        dev: Other labelled pairs, which score each epoch and calibrate the probabilities.
        output: The model folder to write.
        preset: "default" tunes the encoder; "frozen" is the shipped model's, and far quicker; "paper" is the paper's.
        settings: Changes to the preset's, such as `{"epochs": 4}`.
        resume: Continue the run in `output`, or else begin it.
        overwrite: Replace the model in `output`.
        device: By default, the GPU if there is one.
    """
    config = Config.of(preset, settings)
    if not relations or not dev or not all(relation.labels for relation in (*relations, *dev)):
        raise ValueError("training needs relations, each with a label, both to learn from and as `dev`")
    seen = {config.labels[config.label_index(name)] for relation in relations for name in relation.labels}
    if len(seen) < 2:
        raise ValueError(f"every training pair is {seen.pop()}: there is nothing to tell apart")
    run = [_fingerprint(relations), _fingerprint(dev)], resume, overwrite, device
    try:
        trainer = Trainer(Path(output), config, *run)
    except ValueError:
        if not resume or "gated_graph" in (settings or {}):
            raise
        # The same command began a run without the gate, before that setting existed.
        config = config.changed(gated_graph=False)
        trainer = Trainer(Path(output), config, *run)
    if unseen := [label for label in config.labels if label not in seen]:
        trainer.log(f"no training pair is {' or '.join(unseen)}, so the model will seldom or never say so")
    # A relation of several classes is an example of each.
    relations = [
        dataclasses.replace(relation, labels=(name,))
        for relation in relations
        for name in config.right_answers(relation.labels)
    ]
    parses, dev_parses = parse(relations, config.parser), parse(dev, config.parser)
    model = SemanticGAT(config).to(trainer.device)

    started = time.monotonic()
    texts = [first.words + second.words for first, second in dict.fromkeys(parses)]
    table = PMITable.count(texts, config.pmi_window, config.pmi_threshold, config.pmi_min_windows)
    classifier = RelationClassifier(model, table)
    examples, dev_examples = classifier.prepare(relations, parses), classifier.prepare(dev, dev_parses)
    trainer.log(f"counted PMI and built the graphs in {time.monotonic() - started:.1f} s")
    model.log_prior.copy_(_log_prior(relations, config))
    if not any(parameter.requires_grad for parameter in model.encoder.parameters()):
        with trainer.progress_bar("encoding", len(examples) + len(dev_examples)) as bar:
            examples = inference.keep_encodings(model, examples, bar.update)
            dev_examples = inference.keep_encodings(model, dev_examples, bar.update)
        _fix_statistics(model, examples)

    def evaluate() -> tuple[float, dict[str, Any]]:
        logits = inference.logits(model, dev_examples)
        classifier.temperature = fit_temperature(logits, [config.right_indices(one.labels) for one in dev])
        scores = classifier.score(classifier.predictions_from(dev, logits))
        f1 = scores["classes"][config.against_rest]["f1"] if config.against_rest else scores["macro_f1"]
        return f1, {"dev": scores}

    trainer.fit(model, examples, lambda example: example.size, evaluate, classifier.export)
