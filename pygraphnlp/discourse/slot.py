"""The connective slot: a masked word between the arguments, at which the encoder guesses the missing connective.

A masked language model already knows where "because" or "but" fits, so this gives it a start that a new
classifier lacks.
"""

from typing import Any

import torch
from torch import Tensor, nn

from .blocks import Standardise
from .config import Config


class Connectives(nn.Module):
    """Making this narrows the output of the language model `encoder` from all its words to the connectives."""

    def __init__(self, config: Config, tokenizer: Any, encoder: Any) -> None:
        super().__init__()
        groups = [(name, group.split("|")) for name, own in config.connectives.items() for group in own]
        self._index = {(name, word): index for index, (name, words) in enumerate(groups) for word in words}
        labels = torch.tensor([config.label_index(name) for name, _ in groups])
        self.outside: Tensor  # [labels, groups]
        self.register_buffer("outside", labels != torch.arange(len(config.labels))[:, None], persistent=False)

        all_words = encoder.get_output_embeddings()
        ids = tokenizer([f" {words[0]}" for _, words in groups], add_special_tokens=False)["input_ids"]
        narrow = nn.Linear(all_words.in_features, len(groups))
        with torch.no_grad():
            narrow.weight.copy_(torch.stack([all_words.weight[own].mean(0) for own in ids]))
            narrow.bias.zero_()
        encoder.set_output_embeddings(narrow)

    def label_scores(self, guesses: Tensor) -> Tensor:
        """`[B,groups]` to `[B,labels]`."""
        return guesses[:, None].masked_fill(self.outside, -torch.inf).logsumexp(-1)

    def loss(self, guesses: Tensor, known: list[tuple[str, str | None]]) -> Tensor:
        """Of each connective given its class, from (class, connective) pairs. One that is not listed adds 0."""
        targets = torch.tensor([self._index.get(pair, -1) for pair in known], device=guesses.device)  # type: ignore[arg-type]
        rivals = guesses.masked_fill(self.outside[self.outside.byte().argmin(0)[targets]], -torch.inf)
        return nn.functional.cross_entropy(rivals, targets, ignore_index=-1, reduction="sum") / len(known)


class SlotProbe(nn.Module):
    """A linear classifier of the slot's vector in each of a frozen encoder's top layers, averaged over them.

    The layers below the last know more of the relation than the language model's head, which has narrowed to one word.
    """

    def __init__(self, layers: int, channels: int, labels: int, dropout: float) -> None:
        super().__init__()
        self.layers = layers
        self.standardise = Standardise(layers * channels)
        self.dropout = nn.Dropout(dropout)
        self.weight = nn.Parameter(torch.zeros(labels, layers * channels))

    def forward(self, slots: Tensor) -> Tensor:
        """`[B, layers * channels]` to `[B,labels]`."""
        return nn.functional.linear(self.dropout(self.standardise(slots)), self.weight) / self.layers
