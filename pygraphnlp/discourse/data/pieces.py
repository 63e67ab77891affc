"""From the words of a pair to the encoder's word pieces, and back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .pmi import Integers, ranges
from .relations import Parse

_CLINGS_LEFT = re.compile(r"[.,;:!?%)\]}”’…-]+|n['’]t|['’](?:s|m|d|re|ve|ll)", re.IGNORECASE)
_CLINGS_RIGHT = re.compile(r"[(\[{“‘$-]")


@dataclass(frozen=True)
class Pieces:
    """Positions count through all the rows."""

    rows: list[Integers]
    """One, unless the pair is longer than the encoder's input."""
    node_pieces: Integers
    """The positions of each node's pieces, node after node."""
    node_sizes: Integers
    slot: int
    """The position before the second argument."""


def _spell(words: Sequence[str]) -> tuple[str, Integers]:
    """Spaced as people write, so that tokenised corpora and plain text look alike; and each word's span."""
    parts, spans, end, in_quotes, clings = [], [], 0, False, False
    for word in words:
        is_quote = word == '"'
        space = "" if clings or (is_quote and in_quotes) or _CLINGS_LEFT.fullmatch(word) else " "
        in_quotes ^= is_quote
        clings = (is_quote and in_quotes) or bool(_CLINGS_RIGHT.fullmatch(word))
        parts.append(space + word)
        end += len(parts[-1])
        spans.append((end - len(word), end))
    return "".join(parts), np.array(spans)


class PairTokenizer:
    """Makes `[CLS] arg1 [SEP] [SEP] arg2 [SEP]` (eq. 2), or with a slot, `[CLS] arg1 [MASK] arg2 [SEP]`."""

    def __init__(self, tokenizer: Any, longest: int, with_slot: bool) -> None:
        self.tokenizer, self.room = tokenizer, longest - 2
        self.start = tokenizer.bos_token_id if tokenizer.cls_token_id is None else tokenizer.cls_token_id
        self.end = tokenizer.eos_token_id if tokenizer.sep_token_id is None else tokenizer.sep_token_id
        self.between = [tokenizer.mask_token_id] if with_slot else [self.end, self.end]
        if None in (self.start, self.end):
            raise ValueError(f"the tokenizer of {tokenizer.name_or_path!r} has no tokens to start and end a text")
        if not getattr(tokenizer, "is_fast", False):
            raise ValueError(
                f"the tokenizer of {tokenizer.name_or_path!r} does not tell where its pieces lie in a text"
            )
        if None in self.between:
            raise ValueError(f"{tokenizer.name_or_path!r} has no mask token: set connective_slot=false")

    def __call__(self, pairs: Sequence[tuple[Parse, Parse]]) -> list[Pieces]:
        texts, spans = zip(*(_spell(parse.words) for pair in pairs for parse in pair), strict=True)
        # Splitting special tokens keeps a "<mask>" in the user's text as text.
        encoded = self.tokenizer(
            list(texts), add_special_tokens=False, return_offsets_mapping=True, split_special_tokens=True, verbose=False
        )
        sides = []
        for ids, offsets, words in zip(encoded["input_ids"], encoded["offset_mapping"], spans, strict=True):
            starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
            first = ends.searchsorted(words[:, 0], "right")
            sides.append((ids, first, np.maximum(starts.searchsorted(words[:, 1]) - first, 0)))
        return [self._join(*sides[index], *sides[index + 1]) for index in range(0, len(sides), 2)]

    def _join(
        self, ids1: list[int], first1: Integers, sizes1: Integers, ids2: list[int], first2: Integers, sizes2: Integers
    ) -> Pieces:
        inner = np.array(ids1 + self.between + ids2)
        second = len(ids1) + len(self.between)
        # A long pair takes several rows, one of which holds as much as fits on both sides of the junction.
        middle_row = max(0, min(len(ids1) - self.room // 2, len(inner) - self.room))
        cuts = np.arange(middle_row % self.room or self.room, len(inner), self.room)
        rows = [np.concatenate([[self.start], row, [self.end]]) for row in np.split(inner, cuts)]

        first = np.concatenate([[-1], first1, [len(ids1), second - 1], first2 + second, [len(inner)]])
        sizes = np.concatenate([[1], sizes1, [1, 1], sizes2, [1]])
        pieces = np.append(ranges(first, sizes), second - 1)
        positions = pieces + 1 + 2 * cuts.searchsorted(pieces, "right")
        return Pieces(rows, positions[:-1], sizes, int(positions[-1]))
