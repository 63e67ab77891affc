"""Dropping near-duplicates by ROUGE-L."""

from collections.abc import Iterable

from ._checks import as_list
from .rouge_scorer import TokenizerChoice
from .tokenizers import as_tokenizer, compiled_for_tokens, compiled_scorer


def keep_novel(
    texts: Iterable[str],
    threshold: float,
    pool: Iterable[str] = (),
    *,
    use_stemmer: bool = False,
    tokenizer: TokenizerChoice = None,
) -> list[int]:
    """Takes texts in order, and drops each whose ROUGE-L F1 with a kept or pooled one is above `threshold`.

    The result is exactly that of a loop over `RougeScorer.score`. A text with no tokens scores 0, and so is kept.

    Args:
        texts: the candidates.
        threshold: from 0 to 1.
        pool: texts that count as kept already, such as seeds. They are not compared with one another.
        use_stemmer: as for `RougeScorer`.
        tokenizer: as for `RougeScorer`.

    Returns:
        The indices in `texts` of those kept, in order.
    """
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold must be from 0 to 1, got {threshold}")
    splitter = as_tokenizer(tokenizer, use_stemmer)
    compiled = compiled_scorer(splitter)
    sides = [as_list("texts", texts), as_list("pool", pool)]
    if compiled is compiled_for_tokens:
        sides = [[[splitter.tokenize(text)] for text in side] for side in sides]
    return compiled.keep_novel(*sides, float(threshold))
