"""A BiLSTM-CRF tagger, with our CRF and with pytorch-crf's: training, tagging in batches, and one sentence at a time.

python -m benchmarks.programs.tagger [--conllu FOLDER]
"""

import argparse
import copy
from functools import partial
from pathlib import Path

import torch
import torchcrf
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from pygraphnlp.cli.info import hardware_name
from pygraphnlp.nn import CRF

from ..case import Call, assert_agree
from ..measure import interleaved_times
from ._tagging import LABELS, Sentence, batches_of, made_up_sentences, read_sentences

BATCH_SIZE = 32
WIDTH = 100  # of the embeddings and of each direction, as in Lample et al. (2016)


class Tagger(nn.Module):
    def __init__(self, vocabulary: dict[str, int]) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.embedding = nn.Embedding(len(vocabulary), WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True, bidirectional=True)
        self.projection = nn.Linear(2 * WIDTH, len(LABELS))
        self.crf = torchcrf.CRF(len(LABELS), batch_first=True)

    def _padded(self, rows: list[list[int]]) -> Tensor:
        return pad_sequence(list(map(torch.tensor, rows)), batch_first=True).to(self.projection.weight.device)

    def _emissions(self, batch: list[Sentence]) -> tuple[Tensor, Tensor]:
        ids = self._padded([[self.vocabulary[word] for word in sentence.words] for sentence in batch])
        lengths = torch.tensor([len(sentence.words) for sentence in batch])
        packed = pack_padded_sequence(self.embedding(ids), lengths, batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return self.projection(states), (torch.arange(ids.shape[1]) < lengths[:, None]).to(ids.device)

    def loss(self, batch: list[Sentence]) -> Tensor:
        emissions, mask = self._emissions(batch)
        return -self.crf(emissions, self._padded([sentence.tags for sentence in batch]), mask, reduction="mean")

    @torch.no_grad()
    def tag(self, batches: list[list[Sentence]]) -> list[list[int]]:
        return [tags for batch in batches for tags in self.crf.decode(*self._emissions(batch))]


def _train(model: Tagger, optimizer: torch.optim.Optimizer, batches: list[list[Sentence]]) -> None:
    for batch in batches:
        model.loss(batch).backward()
        optimizer.step()
        optimizer.zero_grad()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conllu", type=Path, metavar="FOLDER", help="GUM's files (default: made-up sentences)")
    parser.add_argument("--count", type=int, default=320, help="how many sentences (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=3, help="time spent on each job (default: %(default)s)")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args(arguments)
    corpus = read_sentences(options.conllu) if options.conllu else made_up_sentences(options.count)
    words = dict.fromkeys(word for sentence in corpus for word in sentence.words)
    sentences = corpus[: options.count]
    batches, singles = batches_of(sentences, BATCH_SIZE), batches_of(sentences[: 2 * BATCH_SIZE], 1)

    torch.manual_seed(0)
    theirs = Tagger({word: index for index, word in enumerate(words)}).to(options.device)
    ours = copy.deepcopy(theirs)
    ours.crf = CRF(len(LABELS), batch_first=True).to(options.device)
    ours.load_state_dict(theirs.state_dict())
    assert_agree(ours.loss(batches[0]), theirs.loss(batches[0]))
    if ours.tag(batches) != theirs.tag(batches):
        raise AssertionError("the decoded tags differ")

    jobs: dict[str, dict[str, Call]] = {"training": {}, "tagging in batches": {}, "tagging one by one": {}}
    for name, model in {"ours": ours, "pytorch-crf": theirs}.items():
        jobs["training"][name] = partial(_train, model, torch.optim.Adam(model.parameters(), fused=True), batches)
        jobs["tagging in batches"][name] = partial(model.tag, batches)
        jobs["tagging one by one"][name] = partial(model.tag, singles)
    print(f"{hardware_name(options.device)}; {len(words):,} words, {len(LABELS)} tags; sentences a second")
    for job, calls in jobs.items():
        count = len(singles if job == "tagging one by one" else sentences)
        seconds = interleaved_times(calls, options.device, options.seconds)
        rates = ", ".join(f"{name} {count / taken:,.0f}" for name, taken in seconds.items())
        print(f"{job:<20}{rates}: {seconds['pytorch-crf'] / seconds['ours']:.2f}×")


if __name__ == "__main__":
    main()
