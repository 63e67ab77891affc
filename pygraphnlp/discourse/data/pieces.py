"""From the words of a pair to the encoder's word pieces, and back."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .pmi import Integers, ranges
from .relations import Parse

_CLINGS_LEFT = re.compile(r"[.,;:!?%)\]}”’…-]+|n['’]t|['’](?:s|m|d|re|ve|ll)", re.IGNORECASE)
_CLINGS_RIGHT = re.compile(r"[(\[{“‘$-]")
_CLAUSE_ENDS = frozenset(".!?;:…")


@dataclass(frozen=True)
class Pieces:
    """Positions count through all the rows."""

    rows: list[Integers]
    """One, unless the pair is longer than the encoder's input."""
    node_pieces: Integers
    """The positions of each node's pieces, node after node."""
    node_sizes: Integers
    slot: int
    """The position after the first argument."""


class _Side(NamedTuple):
    ids: list[int]
    first: Integers  # each word's first piece
    sizes: Integers  # and how many it has


class _Junction(NamedTuple):
    stop: list[int]  # the full stop that the first argument lacks, if any
    between: list[int]
    opening: str  # the second argument's first word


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
    """Makes `[CLS] arg1 [SEP] [SEP] arg2 [SEP]` (eq. 2), or with a slot, `[CLS] arg1 [MASK] arg2 [SEP]`.

    Args:
        tokenizer: The encoder's.
        longest: The most pieces that the encoder takes at once.
        with_slot: Put a mask between the arguments.
        punctuate: Where the second argument opens a sentence, write "It rained. [MASK], we left." A frozen encoder
            expects a connective there, and in "It rained. [MASK] We left." it expects a mark.
    """

    def __init__(self, tokenizer: Any, longest: int, with_slot: bool, punctuate: bool = False) -> None:
        self.tokenizer, self.room, self.punctuate = tokenizer, longest - 2, with_slot and punctuate
        self.stop, self.comma = tokenizer([".", ","], add_special_tokens=False)["input_ids"]
        self.start = tokenizer.bos_token_id if tokenizer.cls_token_id is None else tokenizer.cls_token_id
        self.end = tokenizer.eos_token_id if tokenizer.sep_token_id is None else tokenizer.sep_token_id
        self.pad = tokenizer.pad_token_id or 0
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
        """The pieces of each pair of arguments."""
        junctions = [self._junction(first.words, second.words) for first, second in pairs]
        arguments = [
            words
            for (first, second), junction in zip(pairs, junctions, strict=True)
            for words in (first.words, (junction.opening, *second.words[1:]))
        ]
        texts, spans = zip(*map(_spell, arguments), strict=True)
        # Splitting special tokens keeps a "<mask>" in the user's text as text.
        encoded = self.tokenizer(
            list(texts), add_special_tokens=False, return_offsets_mapping=True, split_special_tokens=True, verbose=False
        )
        sides = []
        for ids, offsets, words in zip(encoded["input_ids"], encoded["offset_mapping"], spans, strict=True):
            starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
            first = ends.searchsorted(words[:, 0], "right")
            sides.append(_Side(ids, first, np.maximum(starts.searchsorted(words[:, 1]) - first, 0)))
        return list(map(self._join, sides[::2], junctions, sides[1::2]))

    def _junction(self, first: Sequence[str], second: Sequence[str]) -> _Junction:
        if not self.punctuate:
            return _Junction([], self.between, second[0])
        opening = self._mid_sentence(second[0])
        last_marks = itertools.takewhile(lambda character: not character.isalnum(), reversed("".join(first)))
        lacks_stop = first[-1][-1].isalnum() and second[0][0].isupper()
        opens_sentence = lacks_stop or opening != second[0] or not _CLAUSE_ENDS.isdisjoint(last_marks)
        return _Junction(self.stop * lacks_stop, self.between + self.comma * opens_sentence, opening)

    def _mid_sentence(self, word: str) -> str:
        """In lower case, unless it seems a name. A vocabulary gives the commoner form fewer pieces, or a lower id."""
        if word != word.capitalize() or word == word.lower():
            return word
        forms = [word, word.lower()]
        ids = self.tokenizer([f" {form}" for form in forms], add_special_tokens=False, verbose=False)["input_ids"]
        return min(zip(map(len, ids), ids, forms, strict=True))[-1]

    def _join(self, side1: _Side, junction: _Junction, side2: _Side) -> Pieces:
        ids1 = side1.ids + junction.stop
        inner = np.array(ids1 + junction.between + side2.ids)
        second = len(ids1) + len(junction.between)
        # A long pair takes several rows, one of which holds as much as fits on both sides of the junction.
        middle_row = max(0, min(len(ids1) - self.room // 2, len(inner) - self.room))
        cuts = np.arange(middle_row % self.room or self.room, len(inner), self.room)
        rows = [np.concatenate([[self.start], row, [self.end]]) for row in np.split(inner, cuts)]

        first = np.concatenate([[-1], side1.first, [len(ids1), second - 1], side2.first + second, [len(inner)]])
        sizes = np.concatenate([[1], side1.sizes, [1, 1], side2.sizes, [1]])
        pieces = np.append(ranges(first, sizes), len(ids1))
        positions = pieces + 1 + 2 * cuts.searchsorted(pieces, "right")
        return Pieces(rows, positions[:-1], sizes, int(positions[-1]))
