"""The ROUGE-guided one-layer transformer (Sheng et al., 2021)."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .. import ops
from ..rouge import PAD_ID, RougeScorer
from .config import Config
from .data.batches import Example
from .encoding import SentenceEncoder


class FirstLayer(SentenceEncoder):
    """An encoder's embeddings and first layer, giving `[CLS]`."""

    def __init__(self, config: Config) -> None:
        super().__init__(config.rot_encoder, "full", config.window, num_hidden_layers=1)

    def pool(self, layers: Sequence[Tensor], weights: Tensor) -> Tensor:
        return layers[-1][:, 0]


class RougePretraining(nn.Module):
    """Teaches `rot` the ROUGE-2 precision and recall of `[CLS] review sentence [SEP] rebuttal sentence`."""

    def __init__(self, rot: FirstLayer, drift: float) -> None:
        super().__init__()
        self.rot, self.drift = rot, drift
        self.head = nn.Sequential(nn.Linear(rot.width, rot.width), nn.Tanh(), nn.Linear(rot.width, 2), nn.Sigmoid())
        self.first_weights = [parameter.detach().clone() for parameter in rot.parameters()]

    def forward(self, pairs: Sequence[tuple[str, str]]) -> Tensor:
        rot = self.rot
        points, answers = map(list, zip(*pairs, strict=True))
        words = RougeScorer(["rouge2"]).encode(points, answers)
        rouge = ops.rouge_n(words[0], words[1], PAD_ID, 2)[:, :2]
        inputs = rot.tokenizer(points, answers, padding=True, return_tensors="pt").to(rot.model.device)
        estimate = self.head(rot.model(**inputs).last_hidden_state[:, 0]).float()
        error = (estimate - rouge.to(estimate.device)).square().sum(1).mean()
        drifts = [
            nn.functional.mse_loss(now, first.to(now.device), reduction="sum")
            for now, first in zip(rot.parameters(), self.first_weights, strict=True)
        ]
        return error + self.drift * torch.stack(drifts).sum()


def sample_pairs(examples: Sequence[Example], rot: FirstLayer, count: int, seed: int) -> list[tuple[str, str]]:
    """Sentence pairs that fit the window. Few share a bigram, so up to half are drawn from those that do."""
    generator, scorer = random.Random(seed), RougeScorer(["rouge2"])
    overlapping, others = [], []
    for example in examples:
        review, rebuttal = (
            [text for text, ids in zip(side, rot.token_ids(side), strict=True) if 2 * len(ids) + 4 <= rot.window]
            for side in example.texts
        )
        words = scorer.encode(review, rebuttal)
        rouge = ops.pairwise_rouge_n(words[0][None], words[1][None], PAD_ID, 2)[0, :, :, 2]
        overlapping += [(review[i], rebuttal[j]) for i, j in rouge.nonzero().tolist()]
        others += [(review[i], rebuttal[j]) for i, j in (rouge == 0).nonzero().tolist()]
    chosen = generator.sample(overlapping, min(count // 2, len(overlapping)))
    return chosen + generator.sample(others, min(count - len(chosen), len(others)))
