"""Training SADGCN."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..tasks.training import Trainer
from .config import Config
from .data.batches import Example
from .data.documents import Document
from .data.words import Vocabulary
from .extractor import PairExtractor
from .model import SADGCN
from .rot import RougePretraining, sample_pairs

_DOCUMENTS_FOR_SCALE = 128
_ROT_BATCH_SIZE = 64


def _fingerprint(documents: Sequence[Document]) -> str:
    digest = hashlib.sha256()
    for document in documents:
        digest.update(ascii(([passage.pieces() for passage in document.passages], document.gold)).encode())
    return digest.hexdigest()


def _pretrain_rot(trainer: Trainer, model: SADGCN, examples: Sequence[Example]) -> None:
    if model.rot is None:
        return
    config = model.config
    trainer.pretrain(
        "ROT",
        RougePretraining(model.rot, config.rot_drift),
        sample_pairs(examples, model.rot, config.rot_pairs, config.seed),
        lambda pair: len(pair[0]) + len(pair[1]),
        epochs=1,
        batch_size=_ROT_BATCH_SIZE,
        learning_rate=config.rot_learning_rate,
        weight_decay=0,
    )
    model.rot.requires_grad_(False)
    model.rot.frozen = True


def train(
    documents: Sequence[Document],
    dev: Sequence[Document],
    output: str | Path,
    preset: str = "default",
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str | None = None,
) -> None:
    """Trains on documents from `read_rr`, and writes a model folder. `settings` change the preset's."""
    config = Config.of(preset, settings)
    if not documents or not dev or any(document.gold is None for document in (*documents, *dev)):
        raise ValueError("training needs documents with gold arguments, both to learn from and as `dev`")
    trainer = Trainer(Path(output), config, [_fingerprint(documents), _fingerprint(dev)], resume, overwrite, device)
    texts = [passage.text for document in documents for passage in document.passages]
    model = SADGCN(config, Vocabulary.count(texts, config.vocabulary)).to(trainer.device).eval()
    extractor = PairExtractor(model)

    # A document that is given twice counts twice, but is encoded once.
    keys = [_fingerprint([document]) for document in (*documents, *dev)]
    distinct = dict(zip(keys, (*documents, *dev), strict=True))
    made = {key: Example.of(document, model.vocabulary) for key, document in distinct.items()}
    examples, dev_examples = ([made[key] for key in part] for part in (keys[: len(documents)], keys[len(documents) :]))
    everything = list(made.values())
    _pretrain_rot(trainer, model, examples)
    with trainer.autocast(), trainer.progress_bar("encoding", len(everything)) as bar:
        for start in range(0, len(everything), _DOCUMENTS_FOR_SCALE):
            chunk = everything[start : start + _DOCUMENTS_FOR_SCALE]
            model.fill_caches(chunk)
            bar.update(len(chunk))
        if config.encoder_tuning != "full":
            model.fit_scale(examples[:: len(examples) // _DOCUMENTS_FOR_SCALE + 1])

    def evaluate() -> tuple[float, dict[str, Any]]:
        with trainer.autocast():
            scores = extractor.score(dev_examples)
        return scores["pairs"]["f1"], {"dev": scores}

    trainer.fit(model, examples, lambda example: example.longest, evaluate, extractor.export)
