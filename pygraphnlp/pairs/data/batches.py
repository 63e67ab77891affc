"""Documents as tensors, one by one and in batches."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ... import ops
from ...rouge import PAD_ID, RougeScorer
from ..cues import layout_cues, overlap_cues
from .documents import Document
from .normalise import normalise
from .words import Vocabulary, content_words, tokenize

OPENING_TOKENS = 4


@dataclass(eq=False)
class Example:
    """Rows are the review's sentences and then the rebuttal's."""

    document: Document
    texts: tuple[list[str], list[str]]
    running_texts: list[list[str]]
    """`texts`, each after its line breaks or a space, for an encoder that reads whole passages."""
    layout: Tensor
    edge_tokens: Tensor
    """The ids of each sentence's first tokens, and of its last."""
    tokens: Tensor
    """The ids of all tokens, end to end."""
    token_counts: Tensor
    share_word: Tensor
    """`[review, rebuttal]`."""
    overlap: Tensor
    cache: dict[Any, Tensor] = field(default_factory=dict)
    """What frozen encoders have made of this document."""

    @classmethod
    def of(cls, document: Document, vocabulary: Vocabulary) -> Self:
        passages = [normalise(passage.pieces()) for passage in document.passages]
        texts = [[sentence.text for sentence in passage] for passage in passages]
        tokens = [[tokenize(text) for text in side] for side in texts]
        scorer = RougeScorer(["rouge2"])
        words = scorer.encode(*texts)
        content = scorer.encode(*([" ".join(content_words(row)) for row in side] for side in tokens))
        content = tuple(pad(ids, (0, 1), value=PAD_ID) for ids in content)  # a side may have no words at all
        shared = ops.shared_token_count(content[0][None], content[1][None], PAD_ID)[0]
        ids = [vocabulary.ids(row) for side in tokens for row in side]
        return cls(
            document,
            (texts[0], texts[1]),
            [[("\n" * min(item.breaks, 2) or " ") + item.text for item in passage] for passage in passages],
            torch.cat([layout_cues(passage, side) for side, passage in enumerate(passages)]),
            torch.tensor([(row + [0] * OPENING_TOKENS)[:OPENING_TOKENS] + (row[-1:] or [0]) for row in ids]),
            torch.tensor([token for row in ids for token in row], dtype=torch.long),
            torch.tensor([len(row) for row in ids]),
            shared > 0,
            overlap_cues(passages, words, content, shared),
        )

    @property
    def longest(self) -> int:
        return max(map(len, self.texts))


@dataclass
class Batch:
    """Document d's review is passage 2d and its rebuttal 2d + 1, so `passage ^ 1` is the other one.

    The fields of `Example` keep their rows, with no padding, until `padded` lays them out by passage.
    """

    examples: Sequence[Example]
    mask: Tensor
    """`[passages, sentences]`."""
    layout: Tensor
    edge_tokens: Tensor
    tokens: Tensor
    token_counts: Tensor
    share_word: Tensor
    """`[passages, sentences, sentences of the other passage]`."""
    overlap: Tensor
    """`[documents, review, rebuttal, cues]`."""

    @classmethod
    def of(cls, examples: Sequence[Example], device: torch.device) -> Self:
        lengths = torch.tensor([len(side) for example in examples for side in example.texts])
        longest = int(lengths.max())

        def rows(name: str) -> Tensor:
            return torch.cat([getattr(example, name) for example in examples]).to(device)

        def tables(name: str) -> Tensor:
            parts = [getattr(example, name) for example in examples]
            stacked = parts[0].new_zeros(len(parts), longest, longest, *parts[0].shape[2:])
            for table, part in zip(stacked, parts, strict=True):
                table[: part.size(0), : part.size(1)] = part
            return stacked.to(device)

        return cls(
            examples,
            (torch.arange(longest) < lengths[:, None]).to(device),
            rows("layout"),
            rows("edge_tokens"),
            rows("tokens"),
            rows("token_counts"),
            from_both_sides(tables("share_word")),
            tables("overlap"),
        )

    def padded(self, rows: Tensor) -> Tensor:
        """`[all sentences, C]` to `[passages, sentences, C]`."""
        return rows.new_zeros(*self.mask.shape, rows.size(1)).index_put_((self.mask,), rows)

    @property
    def crf_mask(self) -> Tensor:
        """The CRF layer refuses an empty row, so an empty rebuttal has one step, of padding."""
        return self.mask.index_fill(1, self.mask.new_zeros(1, dtype=torch.long), True)

    @property
    def cells(self) -> Tensor:
        """The mask of `[documents, review, rebuttal]`."""
        return self.mask[0::2, :, None] & self.mask[1::2, None, :]


def interleave(reviews: Tensor, rebuttals: Tensor) -> Tensor:
    return torch.stack([reviews, rebuttals], 1).flatten(0, 1)


def from_both_sides(table: Tensor) -> Tensor:
    """`[documents, review, rebuttal, ...]` to `[passages, own sentences, the other's, ...]`."""
    return interleave(table, table.transpose(1, 2))


@dataclass
class Queries:
    """Spans in a batch's passages, each of which may be asked of the other passage."""

    passage: Tensor
    first: Tensor
    last: Tensor

    @classmethod
    def of(cls, spans: Sequence[tuple[int, int, int]], device: torch.device) -> Self:
        return cls(*torch.tensor(spans, dtype=torch.long, device=device).view(-1, 3).unbind(1))

    def __len__(self) -> int:
        return len(self.passage)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(getattr(self, part.name)[index] for part in dataclasses.fields(self)))

    def tolist(self) -> list[tuple[int, int, int]]:
        return list(zip(self.passage.tolist(), self.first.tolist(), self.last.tolist(), strict=True))

    def sentences(self) -> tuple[Tensor, Tensor]:
        """The indices of each span's sentences, `[queries, longest span]`, and their mask."""
        steps = torch.arange(int((self.last - self.first).max()) + 1, device=self.first.device)
        indices = self.first[:, None] + steps
        return indices.minimum(self.last[:, None]), indices <= self.last[:, None]
