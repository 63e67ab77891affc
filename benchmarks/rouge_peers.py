"""ROUGE as an expert would get it without this package. Each function gives our result, from text."""

import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

SUMMARY_TYPES = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
_WORD = re.compile("[a-z0-9]+")
_ROUNDING = 1e-6  # rapidfuzz's similarity equals F1 to within this
_BATCH = 512


def as_characters(texts: list[str]) -> list[str]:
    """A character for each word, as rapidfuzz is fastest on strings."""
    characters: dict[str, str] = defaultdict(map(chr, itertools.count()).__next__)
    return ["".join(map(characters.__getitem__, _WORD.findall(text.lower()))) for text in texts]


def lcs_lengths(rows: list[str], columns: list[str]) -> np.ndarray:
    """rapidfuzz's kernel alone, on strings from `as_characters`."""
    from rapidfuzz import distance, process

    # Starting its threads takes longer than a small matrix does.
    workers = torch.get_num_threads() if sum(map(len, rows)) * len(columns) > 200_000 else 1
    return process.cdist(rows, columns, scorer=distance.LCSseq.similarity, dtype=np.int32, workers=workers)


def rouge_l_matrix(targets: list[str], predictions: list[str]) -> Tensor:
    """`[N, M, 3]`, as a view of three planes, which are quicker to write."""
    strings, rows = as_characters(targets + predictions), len(targets)
    hits = torch.from_numpy(lcs_lengths(strings[:rows], strings[rows:]))
    lengths = torch.tensor([max(1, len(string)) for string in strings], dtype=torch.float32)
    scores = torch.from_numpy(np.empty((3, *hits.shape), np.float32))  # NumPy asks for huge pages
    precision, recall, f1 = scores
    precision.copy_(hits)
    torch.div(precision, lengths[:rows, None], out=recall)
    torch.div(precision, torch.add(lengths[:rows, None] / 2, lengths[rows:] / 2, out=f1), out=f1)
    precision.div_(lengths[rows:])
    return scores.permute(1, 2, 0)


def _any_above(text: str, others: Iterable[str], threshold: float) -> bool:
    """Settles near matches by F1 as rouge-score rounds it."""
    from rapidfuzz.distance import LCSseq

    for other in others:
        if hits := LCSseq.similarity(text, other):
            precision, recall = hits / len(text), hits / len(other)
            if 2 * precision * recall / (precision + recall) > threshold:
                return True
    return False


def filter_in_a_loop(texts: list[str], threshold: float) -> list[int]:
    """One search with a score cut-off for each text."""
    from rapidfuzz import distance, process

    indices, kept = [], list[str]()
    for index, text in enumerate(as_characters(texts)):
        near = process.extract(
            text, kept, scorer=distance.Indel.normalized_similarity, score_cutoff=threshold - _ROUNDING, limit=None
        )
        if not _any_above(text, (match[0] for match in near), threshold):
            indices.append(index)
            kept.append(text)
    return indices


def filter_in_batches(texts: list[str], threshold: float) -> list[int]:
    """A matrix for each batch, which lets rapidfuzz use its vector code and every thread."""
    from rapidfuzz import distance, process

    strings, indices, kept = as_characters(texts), [], list[str]()
    for first in range(0, len(strings), _BATCH):
        batch = strings[first : first + _BATCH]
        columns, is_kept = kept + batch, np.arange(len(kept) + len(batch)) < len(kept)
        similarities = process.cdist(
            batch,
            columns,
            scorer=distance.Indel.normalized_similarity,
            score_cutoff=threshold - _ROUNDING,
            workers=torch.get_num_threads() if len(batch) == _BATCH else 1,
        )
        for row, (text, near) in enumerate(zip(batch, similarities > 0, strict=True)):
            if not _any_above(text, (columns[column] for column in np.flatnonzero(near & is_kept)), threshold):
                is_kept[len(columns) - len(batch) + row] = True
                indices.append(first + row)
                kept.append(text)
    return indices


def assert_same_indices(ours: list[int], theirs: list[int]) -> None:
    if ours != theirs:
        raise AssertionError(f"only one side keeps the texts {sorted(set(ours) ^ set(theirs))[:10]}")


FILTERS = {"rapidfuzz, loop": filter_in_a_loop, "rapidfuzz, batches": filter_in_batches}


def mean_of_batch(predictions: list[str], references: list[str]) -> dict[str, float]:
    """The stemmed means by rouge-score-rs, with no bootstrap."""
    import rouge_score_rs

    scores = rouge_score_rs.RougeScorer(SUMMARY_TYPES, use_stemmer=True).score_batch(references, predictions)
    return {name: statistics.fmean([score[name].fmeasure for score in scores]) for name in SUMMARY_TYPES}
