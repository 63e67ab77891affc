"""Sentences to vectors: each by itself, or as the paper has it, a whole passage together with a query."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from ..tasks.batching import by_length
from ..tasks.encoders import load_encoder, longest_input
from ..tasks.tuning import set_tuning
from .config import Config
from .data.queries import GraphNodes, Sides

MINING_QUERY = "[AM]"
FIRST_LAYER, LAST_LAYER = 0, 2
"""The views of a `SentenceEncoder` that are those layers' means."""
_TOKENS_PER_PASS = 2048


class Encoded(NamedTuple):
    """What the encoders give for a batch."""

    vectors: Tensor
    """`[all sentences, views, C]`."""
    sentence_cues: Tensor
    """`[all sentences, cues]`."""
    table_cues: Tensor | None
    """`[documents, review, rebuttal, cues]`."""
    rot: Tensor | None
    """`[passages, sentences, C]`, whose distances weigh the word graph."""

    @property
    def meanings(self) -> Tensor:
        """`[all sentences, C]`, from the encoder's last layer."""
        return self.vectors[:, LAST_LAYER if self.vectors.size(1) > 1 else 0]


class EncodedQueries(NamedTuple):
    """What the encoders give for some queries."""

    nodes: GraphNodes
    rot: Sides | None
    vectors: Tensor | None
    """With `encode_per_query`, `[real nodes, C]`."""


class Encoder(nn.Module):
    """A pretrained transformer, `name`, which reads at most `window` tokens at once and is tuned as `tuning` says."""

    VIEWS = 1

    def __init__(self, name: str, tuning: str, window: int, **config_changes: Any) -> None:
        super().__init__()
        self.tokenizer, self.model = load_encoder(name, **config_changes)
        self.window = min(window, longest_input(self.tokenizer, self.model))
        self.frozen = tuning == "frozen"
        self.width: int = self.model.config.hidden_size
        self.opening, self.closing = self.tokenizer.cls_token_id, self.tokenizer.sep_token_id
        if self.opening is None or self.closing is None:
            raise ValueError(f"{name!r} has no start and separator tokens: choose an encoder like BERT")
        set_tuning(self.model, tuning)

    def train(self, mode: bool = True) -> "Encoder":
        """A frozen encoder never drops out."""
        return super().train(mode and not self.frozen)

    def token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's tokens, with no special ones."""
        if not texts:
            return []
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self.tokenizer(list(texts), return_attention_mask=False, return_token_type_ids=False, **options)[
            "input_ids"
        ]

    def padded(self, rows: Sequence[Sequence[int]], value: int) -> Tensor:
        """`[rows, longest]`, filled with `value`."""
        tensors = [torch.tensor(row) for row in rows]
        return pad_sequence(tensors, batch_first=True, padding_value=value).to(self.model.device)

    def inputs(self, rows: Sequence[Sequence[int]]) -> dict[str, Any]:
        """The transformer's arguments for `rows` of tokens."""
        ids = self.padded(rows, -1)
        return {
            "input_ids": ids.where(ids >= 0, self.tokenizer.pad_token_id),
            "attention_mask": (ids >= 0).long(),
        }


class SentenceEncoder(Encoder):
    """Gives `[sentences, VIEWS, width]`. A sentence too long for one window is the mean of its windows."""

    VIEWS = 6

    def pool(self, layers: Sequence[Tensor], weights: Tensor) -> Tensor:
        """The last layer says what a sentence is about, and the inner ones keep more of how it is put."""
        middle, late = layers[len(layers) // 2], layers[len(layers) * 2 // 3]
        means = [(weights[:, None] @ layer.float())[:, 0] for layer in (layers[1], middle, layers[-1])]
        real = weights[..., None] > 0
        opening = (middle[:, 1:4] * real[:, 1:4]).sum(1) / real[:, 1:4].sum(1)
        return torch.stack([*means, opening, late[:, 0], late.where(real, -torch.inf).amax(1)], 1)

    def forward(self, texts: Sequence[str]) -> Tensor:
        """`[texts, VIEWS, width]`."""
        room = self.window - 2
        distinct = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        windows, owners = [], []
        for index, ids in enumerate(self.token_ids(list(distinct))):
            for start in range(0, max(len(ids), 1), room):
                windows.append([self.opening, *ids[start : start + room], self.closing])
                owners.append(index)
        pooled, order = [], []
        for group in by_length([len(window) for window in windows], _TOKENS_PER_PASS):
            inputs = self.inputs([windows[index] for index in group])
            layers = self.model(**inputs, output_hidden_states=True).hidden_states
            mask = inputs["attention_mask"]
            pooled.append(self.pool(layers, mask / mask.sum(1, keepdim=True)).float())
            order += group
        vectors = torch.cat(pooled)
        means = _means(vectors, torch.tensor(owners, device=vectors.device)[order], len(distinct))
        return means[[distinct[text] for text in texts]]


class QueryEncoder(Encoder):
    """`[s] query [/s] [s] passage [/s]`, with global attention on the query where the encoder has that.

    A sentence is the mean of its tokens. Past the window, the passage is read in parts, each with the query;
    a query longer than half the window takes turns in the same way.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(config.encoder, config.encoder_tuning, config.window)
        self.mining_query = self.token_ids([MINING_QUERY])
        # Line breaks show where arguments start, and BERT's tokenizer would drop them.
        self.line_break = "\n" if self.token_ids(["\n"])[0] else "¶ "

    def _sentence_ids(self, texts: Sequence[str]) -> list[list[int]]:
        return self.token_ids([text.replace("\n", self.line_break) for text in texts])

    def forward(self, requests: Sequence[tuple[Sequence[str] | None, Sequence[str]]]) -> list[Tensor]:
        """For each query (None to mine) and passage: the query's sentence vectors, then the passage's."""
        windows, owners, query_lengths, counts = [], [], [], list[int]()
        for query, passage in requests:
            sides = (
                self.mining_query if query is None else self._sentence_ids(query),
                self._sentence_ids(passage),
            )
            for window, owner, query_length in self._windows(*sides, first_row=sum(counts)):
                windows.append(window)
                owners.append(owner)
                query_lengths.append(query_length)
            counts.append(len(sides[0]) + len(sides[1]))

        states, rows = [], []
        for group in by_length([len(window) for window in windows], _TOKENS_PER_PASS):
            inputs = self.inputs([windows[index] for index in group])
            if self.model.config.model_type == "longformer":
                flags = [[int(at < query_lengths[index]) for at in range(len(windows[index]))] for index in group]
                inputs["global_attention_mask"] = self.padded(flags, 0)
            row_of = self.padded([owners[index] for index in group], -1)
            # A document is a dozen long inputs, whose activations would not fit together.
            output = checkpoint(self.model, use_reentrant=False, **inputs) if self.training else self.model(**inputs)
            states.append(output.last_hidden_state[row_of >= 0].float())
            rows.append(row_of[row_of >= 0])
        return list(_means(torch.cat(states), torch.cat(rows), sum(counts)).split(counts))

    def _windows(
        self, query: list[list[int]], passage: list[list[int]], first_row: int
    ) -> Iterator[tuple[list[int], list[int], int]]:
        """Each window's tokens, the row that each token belongs to or -1, and the length of its query."""
        rows = itertools.count(first_row)
        sides = [
            [(token, row) for ids, row in zip(side, rows, strict=False) for token in ids] for side in (query, passage)
        ]
        room = self.window - 4
        query_room = max(1, min(len(sides[0]), max(room // 2, room - len(sides[1]))))
        parts = [
            [side[start : start + size] for start in range(0, max(len(side), 1), size)]
            for side, size in zip(sides, (query_room, room - query_room), strict=True)
        ]
        opening, closing = (self.opening, -1), (self.closing, -1)
        for turn in range(max(map(len, parts))):
            asking, asked = (side[turn % len(side)] for side in parts)
            tokens, owners = zip(opening, *asking, closing, opening, *asked, closing, strict=True)
            yield list(tokens), list(owners), len(asking) + 1


def _means(values: Tensor, rows: Tensor, count: int) -> Tensor:
    totals = values.new_zeros(count, *values.shape[1:]).index_add(0, rows, values)
    sizes = rows.bincount(minlength=count).clamp(min=1)
    return totals / sizes.view(-1, *[1] * (values.dim() - 1))
