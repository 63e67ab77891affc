"""SADGCN end to end, on the CPU: `python -m benchmarks.pair_extraction FILE`, with a Review-Rebuttal file."""

import argparse
import functools
import time
from collections.abc import Sequence
from unittest import mock

import torch

from pygraphnlp.ops import _backends
from pygraphnlp.pairs import Document, PairExtractor, read_rr
from pygraphnlp.pairs.config import Config
from pygraphnlp.pairs.decoding import Decoder
from pygraphnlp.pairs.ensemble import Ensemble
from pygraphnlp.tasks.devices import autocast

from .case import Call
from .measure import interleaved_times


def _on_references(call: Call) -> None:
    with mock.patch.multiple(_backends, loaded={}, load=lambda *_: _backends.REFERENCE):
        call()


def _report(count: int, calls: dict[str, Call]) -> None:
    times = interleaved_times(calls, "cpu", budget=8)
    for name, seconds in times.items():
        ratio = seconds / next(iter(times.values()))
        print(f"{name:40}{count / seconds:8.2f} documents/s{ratio:7.2f}× the time")


def time_prediction(extractor: PairExtractor, documents: Sequence[Document]) -> None:
    examples = [extractor.model.example(document) for document in documents]
    texts = [text for example in examples for side in example.texts for text in side]

    def predict() -> object:
        return list(extractor.predict_documents(documents))

    def encode() -> object:
        with torch.no_grad(), autocast(extractor.model.device, extractor.model.config.encoder_precision):
            return extractor.model.encoder(texts)

    calls: dict[str, Call] = {
        "the encoder alone": encode,
        "prediction": predict,
        "prediction, on the references": functools.partial(_on_references, predict),
    }
    _report(len(documents), calls)


def time_training(extractor: PairExtractor, documents: Sequence[Document]) -> None:
    [examples] = extractor.prepare(documents[: extractor.model.config.batch_size])

    def step() -> None:
        extractor.model.train()(examples).backward()

    _report(len(examples), {"a training step": step, "on the references": lambda: _on_references(step)})


@torch.no_grad()
def time_paper_preset(extractor: PairExtractor, documents: Sequence[Document], encoder: str) -> None:
    """It is untrained, so its queries are the gold arguments, which are about as many as it would mine."""
    paper = Ensemble(Config.of("paper", {"encoder": encoder}), extractor.model.vocabulary).eval()
    started = time.perf_counter()
    for document in documents:
        Decoder(paper, [paper.example(document)]).pair_gold_arguments()
    middle = time.perf_counter()
    list(extractor.predict_documents(documents))
    for name, seconds in {"paper preset": middle - started, "default": time.perf_counter() - middle}.items():
        print(f"{name:40}{len(documents) / seconds:8.3f} documents/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--work", choices=("prediction", "training", "paper"), default="prediction")
    parser.add_argument("--every", type=int, default=4, metavar="N", help="take every Nth document")
    parser.add_argument("--model", metavar="DIR")
    parser.add_argument("--paper-encoder", default="answerdotai/ModernBERT-base")
    options = parser.parse_args()
    extractor, documents = PairExtractor.load(options.model, "cpu"), read_rr(options.file)[:: options.every]
    if options.work == "paper":
        time_paper_preset(extractor, documents, options.paper_encoder)
    else:
        {"prediction": time_prediction, "training": time_training}[options.work](extractor, documents)


if __name__ == "__main__":
    main()
