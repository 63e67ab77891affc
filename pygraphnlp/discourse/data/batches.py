"""A relation as the network takes it, alone and in batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from .pieces import Pieces
from .pmi import Integers, offsets
from .relations import Parse, Relation


class Encoding(NamedTuple):
    """What the encoder makes of some pairs."""

    nodes: Tensor  # [nodes, channels]
    slots: Tensor  # [pairs, features]: the connectives' scores, or the probed layers' vectors, or nothing


@dataclass(frozen=True, eq=False)
class Example:
    """Made once, and kept from epoch to epoch."""

    relation: Relation
    parses: tuple[Parse, Parse]
    pieces: Pieces
    edge_index: Integers
    typed_edge_index: Integers
    edge_type: Integers
    encoding: Encoding | None = None
    """Where it is kept, the encoder does not run again."""

    @property
    def size(self) -> int:
        """In word pieces."""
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
    edge_index: Tensor  # [2, edges]
    typed_edge_index: Tensor  # [2, typed edges]
    edge_type: Tensor  # [typed edges]
    argument_mask: Tensor  # [2 * pairs, nodes of the longest argument]
    encoding: Encoding | None

    @classmethod
    def of(cls, examples: Sequence[Example], pad_id: int, device: torch.device) -> Self:
        """`examples` together on `device`, with their rows padded by `pad_id`."""
        pieces = [example.pieces for example in examples]
        rows = [row for own in pieces for row in own.rows]
        mask = _mask([len(row) for row in rows])
        ids = np.full(mask.shape, pad_id)
        ids[mask] = np.concatenate(rows)
        padded = np.flatnonzero(mask)
        first_pieces = offsets([example.size for example in examples])
        first_nodes = offsets([len(own.node_sizes) for own in pieces])
        placed = list(zip(examples, first_nodes, strict=True))
        arrays = (
            ids,
            mask,
            padded[np.concatenate([own.node_pieces + first for own, first in zip(pieces, first_pieces, strict=True)])],
            offsets(np.concatenate([own.node_sizes for own in pieces])),
            padded[np.add(first_pieces, [own.slot for own in pieces])],
            np.hstack([example.edge_index + first for example, first in placed]),
            np.hstack([example.typed_edge_index + first for example, first in placed]),
            np.concatenate([example.edge_type for example in examples]),
            _mask([len(parse.words) + 2 for example in examples for parse in example.parses]),
        )
        encoding, kept = None, [example.encoding for example in examples if example.encoding is not None]
        if len(kept) == len(examples):
            encoding = Encoding(*(torch.cat(parts).to(device) for parts in zip(*kept, strict=True)))
        return cls(*(torch.from_numpy(array).to(device) for array in arrays), encoding=encoding)  # type: ignore[arg-type, misc]
