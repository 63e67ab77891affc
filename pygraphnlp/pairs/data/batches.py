"""Documents as tensors, one by one and in batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ... import ops
from ...rouge import PAD_ID, RougeScorer
from ..cues import layout_cues, overlap_cues, paragraphs
from ..structure_cues import correspondence_cues, outline_cues
from .documents import Document
from .normalise import normalise
from .outline import Entry, outline
from .words import Vocabulary, content_words, tokenize

OPENING_TOKENS = 4


@dataclass(eq=False)
class Example:
    """One document, as a model takes it. Rows are the review's sentences and then the rebuttal's."""

    document: Document
    texts: tuple[list[str], list[str]]
    running_texts: list[list[str]]
    """`texts`, each after its line breaks or a space, for an encoder that reads whole passages."""
    outlines: tuple[list[Entry], list[Entry]]
    paragraphs: Tensor
    """The number of each sentence's paragraph, within its passage."""
    layout: Tensor
    edge_tokens: Tensor
    """The ids of each sentence's first tokens, and of its last."""
    tokens: Tensor
    """The ids of all tokens, end to end."""
    token_counts: Tensor
    share_word: Tensor
    """`[review, rebuttal]`."""
    overlap: Tensor
    cache: dict[Any, Any] = field(default_factory=dict)
    """What frozen encoders have made of this document."""

    @classmethod
    def of(cls, document: Document, vocabulary: Vocabulary, structure_cues: bool) -> Self:
        """With `structure_cues`, labels and bullets become cues of their own, and are taken out of the words."""
        passages = [normalise(passage.pieces()) for passage in document.passages]
        outlines = outline(passages[0], count_items=True), outline(passages[1], restart=document.general)
        if structure_cues:
            texts = [[entry.words for entry in entries] for entries in outlines]
        else:
            texts = [[sentence.text for sentence in passage] for passage in passages]
        tokens = [[tokenize(text) for text in side] for side in texts]
        scorer = RougeScorer(["rouge2"])
        words = scorer.encode(*texts)
        content = scorer.encode(*([" ".join(content_words(row)) for row in side] for side in tokens))
        content = tuple(pad(ids, (0, 1), value=PAD_ID) for ids in content)  # a side may have no words at all
        shared = ops.shared_token_count(content[0][None], content[1][None], PAD_ID)[0]
        ids = [vocabulary.ids(row) for side in tokens for row in side]
        layout = torch.cat([layout_cues(passage, side) for side, passage in enumerate(passages)])
        overlap = overlap_cues(passages, words, content, shared)
        if structure_cues:
            layout = torch.cat([layout, outline_cues(passages, outlines, document.general)], 1)
            overlap = torch.cat([overlap, correspondence_cues(passages, outlines, tokens, vocabulary)], 2)
        return cls(
            document,
            (texts[0], texts[1]),
            [[("\n" * min(item.breaks, 2) or " ") + item.text for item in passage] for passage in passages],
            outlines,
            torch.cat([paragraphs(passage) for passage in passages]),
            layout,
            torch.tensor([(row + [0] * OPENING_TOKENS)[:OPENING_TOKENS] + (row[-1:] or [0]) for row in ids]),
            torch.tensor([token for row in ids for token in row], dtype=torch.long),
            torch.tensor([len(row) for row in ids]),
            shared > 0,
            overlap,
        )

    @property
    def longest(self) -> int:
        """The number of sentences in its longer passage."""
        return max(map(len, self.texts))


@dataclass
class Batch:
    """Document d's review is passage 2d and its rebuttal 2d + 1, so `passage ^ 1` is the other one.

    The fields of `Example` keep their rows, with no padding, until `padded` lays them out by passage.
    """

    examples: Sequence[Example]
    mask: Tensor
    """`[passages, sentences]`."""
    paragraphs: Tensor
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
        """The examples together, on `device`."""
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
            rows("paragraphs"),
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
    """Two of `[documents, ...]` to `[passages, ...]`."""
    return torch.stack([reviews, rebuttals], 1).flatten(0, 1)


def from_both_sides(table: Tensor) -> Tensor:
    """`[documents, review, rebuttal, ...]` to `[passages, own sentences, the other's, ...]`."""
    return interleave(table, table.transpose(1, 2))
