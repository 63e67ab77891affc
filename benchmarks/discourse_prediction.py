"""Times the shipped discourse model, from raw text to probabilities, beside its encoder alone.

python -m benchmarks.discourse_prediction gdtb/dev
"""

import argparse
import time
from importlib.resources import files

import torch

from pygraphnlp.discourse import RelationClassifier, inference, read_relations
from pygraphnlp.tasks.devices import autocast


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", nargs="?", default=files("pygraphnlp") / "samples" / "relations-train.tsv")
    parser.add_argument("--pairs", type=int, help="take only the first so many")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    relations = read_relations(options.input, labelled=False)[: options.pairs]
    classifier = RelationClassifier.load(device="cpu")
    model = classifier.model

    # The encoder's best case: its input is ready, and sorted by length over the whole file.
    batches = [batch for _, batch in inference.batches(model, classifier.prepare(relations))]

    def encode() -> None:
        with torch.no_grad(), autocast(model.device, model.config.precision):
            for batch in batches:
                model.encoder(input_ids=batch.ids, attention_mask=batch.attention_mask)

    contenders = {"encoder alone": encode, "whole prediction": lambda: classifier.predict_relations(relations)}
    classifier.predict_relations(relations[:8])
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(options.rounds):
        for name, run in contenders.items():
            started = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - started)
    print(f"{len(relations):,} pairs, {torch.get_num_threads()} threads")
    for name, seconds in best.items():
        print(f"{name}: {seconds:.2f} s, {seconds / best['encoder alone']:.2f} times the encoder's")


if __name__ == "__main__":
    main()
