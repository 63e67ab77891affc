"""ROUGE on token ids, by comparing every position with every other."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def _drop_padding(ids: Tensor, pad_id: int | None) -> tuple[Tensor, Tensor]:
    """The ids with each row's real ones moved to its front, and which those are."""
    if pad_id is None:
        return ids, torch.ones_like(ids, dtype=torch.bool)
    padding, order = (ids.long() == pad_id).byte().sort(stable=True)
    return ids.gather(-1, order), padding == 0


def _ngrams(ids: Tensor, pad_id: int | None, n: int) -> tuple[Tensor, Tensor]:
    """The n-gram at each position `[..., L, n]`, and whether it is all real."""
    n = min(n, ids.shape[-1] + 1)
    ids, real = _drop_padding(ids, pad_id)
    return pad(ids, (0, n)).unfold(-1, n, 1), pad(real, (0, n))[..., n - 1 :]


def _equal(grams: Tensor, others: Tensor, others_real: Tensor) -> Tensor:
    """`[..., L, L']`: whether an n-gram equals a real one of the others."""
    n = min(grams.shape[-1], others.shape[-1])  # they differ only if one side has no real n-gram
    return (grams[..., :, None, :n] == others[..., None, :, :n]).all(-1) & others_real[..., None, :]


def _scores(hits: Tensor, target_count: Tensor, prediction_count: Tensor) -> Tensor:
    precision = hits / prediction_count.clamp(min=1)
    recall = hits / target_count.clamp(min=1)
    f1 = 2 * hits / (target_count + prediction_count).clamp(min=1)
    return torch.stack([precision, recall, f1], -1)


def rouge_n(targets: Tensor, predictions: Tensor, pad_id: int | None, n: int = 2) -> Tensor:
    """ROUGE-N, with clipped counts.

    Args:
        targets: ids `[..., L]`.
        predictions: ids `[..., L']`.
        pad_id: dropped wherever it stands, or None.
        n: the length of the n-grams.

    Returns:
        Precision, recall and F1, as float32 `[..., 3]`.
    """
    target, target_real = _ngrams(targets, pad_id, n)
    prediction, prediction_real = _ngrams(predictions, pad_id, n)
    # Clipping: the k-th copy of an n-gram is a hit if the prediction has at least k.
    copy_number = _equal(target, target, target_real).tril().sum(-1)
    available = _equal(target, prediction, prediction_real).sum(-1)
    hits = (target_real & (copy_number <= available)).sum(-1)
    return _scores(hits.float(), target_real.sum(-1), prediction_real.sum(-1))


def pairwise_rouge_n(targets: Tensor, predictions: Tensor, pad_id: int | None, n: int = 2) -> Tensor:
    """`rouge_n` of every prediction against every target.

    Args:
        targets: ids `[B, N, L]`.
        predictions: ids `[B, M, L']`.
        pad_id: dropped wherever it stands, or None.
        n: the length of the n-grams.

    Returns:
        Precision, recall and F1, as float32 `[B, N, M, 3]`.
    """
    return rouge_n(targets[:, :, None], predictions[:, None], pad_id, n)


def rouge_l(targets: Tensor, predictions: Tensor, pad_id: int | None) -> Tensor:
    """ROUGE-L, by longest common subsequence.

    Args:
        targets: ids `[B, L]`.
        predictions: ids `[B, L']`.
        pad_id: dropped wherever it stands, or None.

    Returns:
        Precision, recall and F1, as float32 `[B, 3]`.
    """
    target, target_real = _ngrams(targets, pad_id, 1)
    prediction, prediction_real = _ngrams(predictions, pad_id, 1)
    matches = _equal(target, prediction, prediction_real) & target_real[..., None]
    # One row of the table: the length for the target so far and each prefix of the prediction.
    lengths = torch.zeros_like(prediction_real, dtype=torch.int32)
    for row in matches.unbind(-2):
        lengths = torch.maximum(lengths, pad(lengths, (1, 0))[..., :-1] + row).cummax(-1).values
    return _scores(lengths[..., -1].float(), target_real.sum(-1), prediction_real.sum(-1))


def shared_token_count(a: Tensor, b: Tensor, pad_id: int | None) -> Tensor:
    """How many distinct ids each row of one set shares with each row of another.

    Args:
        a: ids `[B, N, L]`.
        b: ids `[B, M, L']`.
        pad_id: an id that is not counted, or None.

    Returns:
        The counts, as int64 `[B, N, M]`.
    """
    tokens, real = _ngrams(a[:, :, None], pad_id, 1)
    first_copy = real & (_equal(tokens, tokens, real).tril().sum(-1) == 1)
    return (first_copy & _equal(tokens, *_ngrams(b[:, None], pad_id, 1)).any(-1)).sum(-1)
