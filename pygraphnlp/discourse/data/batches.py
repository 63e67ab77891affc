"""A relation as the network takes it, alone and in batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .pieces import Pieces
from .pmi import Integers, offsets
from .relations import Parse, Relation


@dataclass(frozen=True, eq=False)
class Example:
    """Made once, and kept from epoch to epoch."""

    relation: Relation
    parses: tuple[Parse, Parse]
    pieces: Pieces
    edge_index: Integers

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces.rows))


def _mask(lengths: Sequence[int]) -> np.ndarray:
    return np.arange(max(lengths)) < np.array(lengths)[:, None]


@dataclass(frozen=True)
class Batch:
    """The graphs lie side by side, as one graph. Positions index the flattened `ids`."""

    ids: Tensor  # [rows, pieces]
    attention_mask: Tensor
    node_pieces: Tensor  # positions
    node_starts: Tensor  # [nodes], into node_pieces
    slots: Tensor  # [pairs], positions
    edge_index: Tensor
    argument_mask: Tensor  # [2 * pairs, nodes of the longest argument]

    @classmethod
    def of(cls, examples: Sequence[Example], pad_id: int, device: torch.device) -> Self:
        pieces = [example.pieces for example in examples]
        rows = [row for own in pieces for row in own.rows]
        mask = _mask([len(row) for row in rows])
        ids = np.full(mask.shape, pad_id)
        ids[mask] = np.concatenate(rows)
        padded = np.flatnonzero(mask)
        first_pieces = offsets([example.size for example in examples])
        first_nodes = offsets([len(own.node_sizes) for own in pieces])
        arrays = (
            ids,
            mask,
            padded[np.concatenate([own.node_pieces + first for own, first in zip(pieces, first_pieces, strict=True)])],
            offsets(np.concatenate([own.node_sizes for own in pieces])),
            padded[np.add(first_pieces, [own.slot for own in pieces])],
            np.hstack([example.edge_index + first for example, first in zip(examples, first_nodes, strict=True)]),
            _mask([len(parse.words) + 2 for example in examples for parse in example.parses]),
        )
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))
