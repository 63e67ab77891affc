"""The word embedding layer (eq. 2 to 4): a pretrained encoder reads both arguments at once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..tasks.encoders import load_encoder, longest_input
from .config import Config
from .data.batches import Batch, Encoding
from .data.pieces import PairTokenizer

_PIECES_ENCODED_TOGETHER = 4096


def load_pair_encoder(config: Config) -> tuple[PairTokenizer, Any]:
    """The tokenizer and the encoder that `config` names, unless that encoder cannot serve."""
    tokenizer, encoder = load_encoder(config.encoder, language_model=config.guesses_connectives)
    if encoder.config.is_encoder_decoder:
        raise ValueError(f"{config.encoder!r} has a decoder too: choose an encoder like BERT")
    if encoder.config.model_type == "deberta" and config.precision != "fp32":
        raise ValueError(f"{config.encoder!r} overflows in bfloat16: set precision=fp32")
    longest = longest_input(tokenizer, encoder)
    return PairTokenizer(tokenizer, longest, config.connective_slot, config.punctuate_slot), encoder


def embed(batch: Batch, run_encoder: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]) -> Encoding:
    """Gives each node the mean of its pieces' vectors.

    Args:
        batch: The pairs.
        run_encoder: From some rows' ids, their mask and their slots' positions, to the pieces' vectors
            `[rows,pieces,channels]` and the slots' features.

    Returns:
        The nodes' vectors and the slots' features, in float32.
    """
    width = batch.ids.shape[1]
    rows = max(1, _PIECES_ENCODED_TOGETHER // width)  # one long pair may fill hundreds
    pieces, slots = [], []
    for part, (ids, mask) in enumerate(zip(batch.ids.split(rows), batch.attention_mask.split(rows), strict=True)):
        positions = batch.slots - part * rows * width
        vectors, features = run_encoder(ids, mask, positions[(positions >= 0) & (positions < ids.numel())])
        pieces.append(vectors.flatten(0, 1))
        slots.append(features)
    nodes = functional.embedding_bag(batch.node_pieces, torch.cat(pieces).float(), batch.node_starts)
    return Encoding(nodes, torch.cat(slots).float())
