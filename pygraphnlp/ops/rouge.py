"""ROUGE and word overlap on token ids. `pad_id`, unless it is None, is dropped wherever it stands."""

import torch
from torch import Tensor

from ..reference import rouge as reference
from ._backends import core, select
from ._checks import as_indices, as_integer, check_rank, check_tensor
from ._library import Kernel, public_op


@Kernel
def rouge_ngrams(targets: Tensor, predictions: Tensor, pad_id: int | None, n: int) -> Tensor:
    """Aligned pairs of rows `[B, L]`, or all pairs of sets `[B, N, L]`."""
    shape = targets.shape
    pairs = (shape[0],) if len(shape) == 2 else (shape[0], shape[1], predictions.shape[1])
    return targets.new_empty(size=(*pairs, 3), dtype=torch.float32)


@Kernel
def rouge_lcs(targets: Tensor, predictions: Tensor, pad_id: int | None) -> Tensor:
    return targets.new_empty(size=(targets.shape[0], 3), dtype=torch.float32)


@Kernel
def rouge_shared(a: Tensor, b: Tensor, pad_id: int | None) -> Tensor:
    return a.new_empty(size=(*a.shape[:2], b.shape[1]))


def _as_ids(name: str, ids: Tensor, layout: str, like: Tensor | None = None) -> Tensor:
    check_tensor(name, ids)
    check_rank(name, ids, layout)
    shape = ids.shape
    if like is not None and shape[0] != like.shape[0]:
        raise ValueError(f"{name} must have a batch of {like.shape[0]}, got shape {list(shape)}")
    if shape[1] > core.max_rouge_tokens or (len(shape) == 3 and shape[1] * shape[2] > core.max_rouge_tokens):
        raise ValueError(
            f"{name} may have {core.max_rouge_tokens} ids for each item of the batch, got shape {list(shape)}"
        )
    return as_indices(name, ids, like)


def _as_pad_id(pad_id: int | None) -> int | None:
    return None if pad_id is None else as_integer("pad_id", pad_id, -(2**63))


@public_op
def rouge_n(targets: Tensor, predictions: Tensor, pad_id: int | None, n: int = 2) -> Tensor:
    """ROUGE-N of each prediction against its own target, with clipped counts.

    Args:
        targets: ids `[B, L]`, of any signed integer dtype or `uint8`.
        predictions: ids `[B, L']`.
        pad_id: dropped wherever it stands, so that its neighbours become adjacent. None keeps every id.
        n: the length of the n-grams. A text that is shorter scores 0.

    Returns:
        Precision, recall and F1, as float32 `[B, 3]`.
    """
    targets = _as_ids("targets", targets, "BL")
    predictions = _as_ids("predictions", predictions, "BL", targets)
    pad_id, n = _as_pad_id(pad_id), as_integer("n", n, 1)
    if select("rouge", targets).is_reference:
        return reference.rouge_n(targets, predictions, pad_id, n)
    return rouge_ngrams(targets, predictions, pad_id, n)


@public_op
def pairwise_rouge_n(targets: Tensor, predictions: Tensor, pad_id: int | None, n: int = 2) -> Tensor:
    """`rouge_n` of every prediction against every target, for each item of a batch.

    Args:
        targets: ids `[B, N, L]`.
        predictions: ids `[B, M, L']`.
        pad_id: as for `rouge_n`.
        n: the length of the n-grams.

    Returns:
        Precision, recall and F1, as float32 `[B, N, M, 3]`.
    """
    targets = _as_ids("targets", targets, "BNL")
    predictions = _as_ids("predictions", predictions, "BML", targets)
    pad_id, n = _as_pad_id(pad_id), as_integer("n", n, 1)
    if select("rouge", targets).is_reference:
        return reference.pairwise_rouge_n(targets, predictions, pad_id, n)
    return rouge_ngrams(targets, predictions, pad_id, n)


@public_op
def rouge_l(targets: Tensor, predictions: Tensor, pad_id: int | None) -> Tensor:
    """ROUGE-L of each prediction against its own target, by longest common subsequence.

    Args:
        targets: ids `[B, L]`.
        predictions: ids `[B, L']`. The product `L * L'` may be at most 2^40.
        pad_id: as for `rouge_n`.

    Returns:
        Precision, recall and F1, as float32 `[B, 3]`.
    """
    targets = _as_ids("targets", targets, "BL")
    predictions = _as_ids("predictions", predictions, "BL", targets)
    pad_id = _as_pad_id(pad_id)
    if targets.shape[1] * predictions.shape[1] > core.max_lcs_cells:
        raise ValueError(
            f"targets and predictions of {targets.shape[1]} and {predictions.shape[1]} ids are too long for "
            f"a longest common subsequence: their product may be at most {core.max_lcs_cells}"
        )
    if select("rouge", targets).is_reference:
        return reference.rouge_l(targets, predictions, pad_id)
    return rouge_lcs(targets, predictions, pad_id)


@public_op
def shared_token_count(a: Tensor, b: Tensor, pad_id: int | None) -> Tensor:
    """How many distinct ids each row of one set shares with each row of another.

    Args:
        a: ids `[B, N, L]`.
        b: ids `[B, M, L']`.
        pad_id: an id that is not counted, or None.

    Returns:
        The counts, as int64 `[B, N, M]`.
    """
    a = _as_ids("a", a, "BNL")
    b = _as_ids("b", b, "BML", a)
    pad_id = _as_pad_id(pad_id)
    if select("rouge", a).is_reference:
        return reference.shared_token_count(a, b, pad_id)
    return rouge_shared(a, b, pad_id)
