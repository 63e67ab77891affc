"""Training SADGCN."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from ..tasks import encoders, model_folder
from ..tasks.training import Trainer
from .config import Config
from .data.augmentation import altered_copies
from .data.batches import Example
from .data.documents import Document
from .data.words import Vocabulary
from .ensemble import Ensemble, KnownVectors
from .extractor import TASK, PairExtractor, load_model
from .rot import FirstLayer, RougePretraining, sample_pairs

_DOCUMENTS_FOR_SCALE = 128
_ROT_BATCH_SIZE = 64
_CONTINUING = {"epochs": 5, "learning_rate": 1e-3, "weight_decay": 0.01}
"""A model that continues has much to lose, and often little data."""
_FIXED = (
    *("encoder", "encode_per_query", "rot", "rot_encoder", "rot_weights", "word_graph", "topic_graph", "layout_cues"),
    *("cross_evidence", "members", "hidden", "pairing_hidden", "topics", "vocabulary", "gcn_layers"),
)
_ADDABLE = ("structure_cues", "mine_alone", "content_graphs")


def _fingerprint(documents: Sequence[Document]) -> str:
    digest = hashlib.sha256()
    for document in documents:
        digest.update(ascii(([passage.pieces() for passage in document.passages], document.gold)).encode())
    return digest.hexdigest()


def _pretrain_rot(trainer: Trainer, rot: FirstLayer, config: Config, examples: Sequence[Example]) -> None:
    trainer.pretrain(
        "ROT",
        RougePretraining(rot, config.rot_drift),
        sample_pairs(examples, rot, config.rot_pairs, config.seed),
        lambda pair: len(pair[0]) + len(pair[1]),
        epochs=1,
        batch_size=_ROT_BATCH_SIZE,
        learning_rate=config.rot_learning_rate,
        weight_decay=0,
    )


def _choose_config(
    output: Path, preset: str, settings: Mapping[str, Any], resume: bool, start: Ensemble | None
) -> Config:
    if start is not None:
        if preset != "default":
            raise ValueError("a model that continues keeps its own settings: give no preset")
        rate = min(start.config.learning_rate, _CONTINUING["learning_rate"])
        return start.config.changed(**{**_CONTINUING, "learning_rate": rate, **settings})
    if resume and (output / model_folder.CONFIG).exists():
        stored = model_folder.read_settings(output, TASK)
        if "copies" not in stored:  # begun by a release with other defaults, which it goes on with
            return Config.stored({**stored, **Config.PRESETS.get(preset, {}), **settings})
    return Config.of(preset, settings)


def _continued(start: Ensemble, config: Config) -> Ensemble:
    """`start` under `config`. What that adds has weights of 0, so the model begins as it was."""
    before = start.config
    fixed = [*_FIXED, *(name for name in _ADDABLE if getattr(before, name))]
    fixed += ["encoder_tuning"] * (before.encoder_tuning != "frozen")
    for name in fixed:
        if getattr(config, name) != getattr(before, name):
            raise ValueError(f"a model that continues keeps its {name}={getattr(before, name)}: or train a new one")
    with encoders.pinned(encoders.pins_of(start)):
        model = Ensemble(config, start.vocabulary)
    for parameter in model.members.parameters():  # type: ignore[attr-defined]
        nn.init.zeros_(parameter)
    weights = model.state_dict()
    for name, tensor in model_folder.own_weights(start).items():
        weights[name][tuple(map(slice, tensor.shape))] = tensor
    return model


def _examples(trainer: Trainer, model: Ensemble, documents: Sequence[Document]) -> list[Example]:
    """A document that is given twice counts twice, but is prepared once."""
    made: dict[str, Example] = {}
    examples = []
    with trainer.progress_bar("reading", len(documents)) as bar:
        for document in documents:
            key = f"{_fingerprint([document])} {document.general}"
            if key not in made:
                made[key] = model.example(document)
            examples.append(made[key])
            bar.update()
    return examples


def train(
    documents: Sequence[Document],
    dev: Sequence[Document],
    output: str | Path,
    preset: str = "default",
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    start_from: str | Path | None = None,
) -> None:
    """Trains a model, and writes its folder.

    Args:
        documents: To learn from, with gold arguments, as `read_rr` and `read_labelled` give them.
        dev: To score each epoch on. If there are none, the last epoch is kept unscored.
        output: The folder to write.
        preset: "default" or "paper".
        settings: Changes to the preset's settings, or to those of `start_from`.
        resume: Continue the run that stopped in `output`.
        overwrite: Replace the model in `output`.
        device: By default, the GPU if there is one.
        start_from: A model folder whose weights and vocabulary to start from, such as `SHIPPED_MODEL`.

    Raises:
        ValueError: There is no labelled document, or a setting is wrong or does not fit `start_from`.
    """
    if not documents or any(document.gold is None for document in (*documents, *dev)):
        raise ValueError("training needs documents with gold arguments, both to learn from and as `dev`")
    start = None if start_from is None else load_model(Path(start_from))
    config = _choose_config(Path(output), preset, settings or {}, resume, start)
    config = config if dev else config.changed(keep_best=False)
    identity = [_fingerprint(documents), _fingerprint(dev)]
    if start is not None:
        identity.append(hashlib.sha256(Path(start_from or "", model_folder.CONFIG).read_bytes()).hexdigest())
        model = _continued(start, config)
    trainer = Trainer(Path(output), config, identity, resume, overwrite, device)
    if start is None:
        texts = [passage.text for document in documents for passage in document.passages]
        model = Ensemble(config, Vocabulary.count(texts, config.vocabulary))
    extractor = PairExtractor(model.to(trainer.device).eval())

    given = _examples(trainer, model, documents)
    examples = given + _examples(trainer, model, list(altered_copies(documents, config.copies, config.seed)))
    dev_examples = _examples(trainer, model, dev)
    if model.rot is not None:
        if start is None:
            _pretrain_rot(trainer, model.rot, config, given)
        model.rot.requires_grad_(False)
        model.rot.frozen = True
    everything, known = examples + dev_examples, KnownVectors()
    with trainer.autocast(), trainer.progress_bar("encoding", len(everything)) as bar:
        for first in range(0, len(everything), _DOCUMENTS_FOR_SCALE):
            chunk = everything[first : first + _DOCUMENTS_FOR_SCALE]
            model.fill_caches(chunk, known)
            bar.update(len(chunk))
        if config.encoder_tuning != "full" and start is None:
            model.fit_scale(given[:: len(given) // _DOCUMENTS_FOR_SCALE + 1])

    def evaluate() -> tuple[float, dict[str, Any]]:
        if not dev_examples:
            return math.nan, {}
        scores = extractor.score(dev_examples)
        return scores["pairs"]["f1"], {"dev": scores}

    trainer.fit(model, examples, lambda example: example.longest, evaluate, extractor.export)
