"""A pretrained encoder tuned to tag GUM's entity mentions: with our CRF, with a softmax head and with pytorch-crf.

python -m benchmarks.programs.encoder_tagger --train FOLDER --test FOLDER
"""

import argparse
import itertools
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchcrf
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from pygraphnlp.cli.info import hardware_name
from pygraphnlp.hf import CrfForTokenClassification
from pygraphnlp.tasks.devices import autocast

from ..case import Call
from ..measure import interleaved_times
from ._tagging import LABELS, Sentence, batches_of, read_sentences, span_f1

BATCH_SIZE = 16
TIMED_BATCHES = 4
IGNORED = -100

Batch = dict[str, Tensor]


class Tagger(nn.Module):
    """For either class that follows transformers' conventions."""

    def __init__(self, loader: Any, encoder: str) -> None:
        super().__init__()
        self.model = loader.from_pretrained(encoder, id2label=dict(enumerate(LABELS)))

    def loss(self, batch: Batch) -> Tensor:
        return self.model(**batch).loss

    def logits(self, batch: Batch) -> Tensor:
        return self.model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits

    def tag(self, batch: Batch) -> list[list[int]]:
        """The labels only say where the corpus's words start."""
        words = batch["labels"] != IGNORED
        best = self.model(**batch | {"labels": batch["labels"].clamp(max=0)}).logits.argmax(-1)
        return [row[on].tolist() for row, on in zip(best, words, strict=True)]


class PeerTagger(Tagger):
    """pytorch-crf takes no mask with holes, so each row's first pieces are gathered."""

    def __init__(self, encoder: str) -> None:
        super().__init__(transformers.AutoModelForTokenClassification, encoder)
        self.crf = torchcrf.CRF(len(LABELS), batch_first=True)

    def _words(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        words = batch["labels"] != IGNORED
        lengths = words.sum(1).tolist()
        emissions, tags, mask = (
            pad_sequence(list(values[words].split(lengths)), batch_first=True)
            for values in (self.logits(batch).float(), batch["labels"], words)
        )
        return emissions, tags, mask

    def loss(self, batch: Batch) -> Tensor:
        return -self.crf(*self._words(batch), reduction="token_mean")

    def tag(self, batch: Batch) -> list[list[int]]:
        emissions, _, mask = self._words(batch)
        return self.crf.decode(emissions, mask)


def _encode(tokenizer: Any, sentences: list[Sentence], device: torch.device) -> Batch:
    inputs = tokenizer([one.words for one in sentences], is_split_into_words=True, padding=True, return_tensors="pt")
    labels = [
        [IGNORED if word in (None, before) else one.tags[word] for before, word in itertools.pairwise([None, *words])]
        for one, words in zip(sentences, map(inputs.word_ids, range(len(sentences))), strict=True)
    ]
    return {name: tensor.to(device) for name, tensor in {**inputs, "labels": torch.tensor(labels)}.items()}


def _train(model: Tagger, optimizer: torch.optim.Optimizer, batches: list[Batch], peak_rate: float) -> None:
    """The rate rises over the first tenth of the steps, and then falls to 0."""
    model.train()
    for step, batch in enumerate(batches):
        done = (step + 0.5) / len(batches)
        optimizer.param_groups[0]["lr"] = peak_rate * min(done / 0.1, (1 - done) / 0.9)
        with autocast(batch["labels"].device, "auto"):
            loss = model.loss(batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


@torch.no_grad()
def _tag(model: Tagger, batches: list[Batch]) -> list[list[int]]:
    with autocast(batches[0]["labels"].device, "auto"):
        return [tags for batch in batches for tags in model.eval().tag(batch)]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path, required=True, metavar="FOLDER", help="GUM's CoNLL-U files")
    parser.add_argument("--test", type=Path, metavar="FOLDER", help="without it, only time the steps")
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--count", type=int, default=3200, help="training sentences (default: %(default)s)")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--learning-rate", type=float, default=5e-4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=8, help="time spent timing steps; 0 for none")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args(arguments)
    device, tokenizer = torch.device(options.device), transformers.AutoTokenizer.from_pretrained(options.encoder)
    encode = partial(_encode, tokenizer, device=device)
    batches = list(map(encode, batches_of(read_sentences(options.train)[: options.count], BATCH_SIZE)))
    test = batches_of(read_sentences(options.test), 4 * BATCH_SIZE) if options.test else []
    heads = {
        "ours": partial(Tagger, CrfForTokenClassification),
        "softmax": partial(Tagger, transformers.AutoModelForTokenClassification),
        "pytorch-crf": PeerTagger,
    }
    steps: dict[str, Call] = {}
    for name, make in heads.items():
        torch.manual_seed(options.seed)
        model = make(options.encoder).to(device)  # type: ignore[operator]
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        if test:
            _train(model, optimizer, batches * options.epochs, options.learning_rate)
            gold = list(itertools.chain(*test))
            score = span_f1(gold, _tag(model, list(map(encode, test))))
            print(f"{name}: span F1 {score:.1f} on {len(gold):,} sentences", flush=True)
        if options.seconds:
            steps[name] = partial(_train, model, optimizer, batches[:TIMED_BATCHES], options.learning_rate)
    if steps:
        print(hardware_name(options.device))
        for name, seconds in interleaved_times(steps, options.device, options.seconds).items():
            print(f"{name}: {1000 * seconds / TIMED_BATCHES:.1f} ms a training step")


if __name__ == "__main__":
    main()
