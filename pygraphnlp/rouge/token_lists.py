"""The private functions of `rouge_score.rouge_scorer` that data-filtering scripts call, under the same names."""

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence

from .scoring import Score, fmeasure
from .tokenizers import compiled_for_tokens

Tokens = Sequence[Hashable]


def _score_lcs(target_tokens: Tokens, prediction_tokens: Tokens) -> Score:
    """ROUGE-L of two lists of tokens."""
    return compiled_for_tokens.score(("rougeL",), (target_tokens,), (prediction_tokens,))["rougeL"]


def _summary_level_lcs(ref_sent: Sequence[Tokens], can_sent: Sequence[Tokens]) -> Score:
    """ROUGE-Lsum of the target's and the prediction's sentences, each a list of tokens."""
    return compiled_for_tokens.score(("rougeLsum",), ref_sent, can_sent)["rougeLsum"]


def _lcs_table(ref: Tokens, can: Tokens) -> list[list[int]]:
    """`table[i][j]` is the length of a longest common subsequence of `ref[:i]` and `can[:j]`."""
    table = [[0] * (len(can) + 1)]
    for token in ref:
        above = table[-1]
        steps = (above[j] + 1 if token == other else above[j + 1] for j, other in enumerate(can))
        table.append(list(itertools.accumulate(steps, max, initial=0)))
    return table


def _create_ngrams(tokens: Tokens, n: int) -> Counter[tuple[Hashable, ...]]:
    """How often each n-gram occurs."""
    return Counter(zip(*(tokens[start:] for start in range(n)), strict=False))


def _score_ngrams(target_ngrams: Counter[Hashable], prediction_ngrams: Counter[Hashable]) -> Score:
    """ROUGE-N of two results of `_create_ngrams`."""
    hits = (target_ngrams & prediction_ngrams).total()
    precision, recall = hits / max(prediction_ngrams.total(), 1), hits / max(target_ngrams.total(), 1)
    return Score(precision, recall, fmeasure(precision, recall))
