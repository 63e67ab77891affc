"""The sentences that ROUGE-Lsum compares, where they are not lines."""

import functools
import warnings
from typing import Any

_ABBREVIATIONS = "al co corp dr e.g etc fig gen gov i.e inc jr ltd mr mrs ms no prof rep sen st u.k u.s vs"


@functools.cache
def _untrained_punkt() -> Any:
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    warnings.warn(
        "NLTK's English sentence model is not installed, so rougeLsum splits sentences with a short list of "
        "abbreviations. For the scores of rouge-score and torchmetrics, run `python -m nltk.downloader punkt_tab`.",
        stacklevel=2,
    )
    parameters = PunktParameters()
    parameters.abbrev_types = set(_ABBREVIATIONS.split())
    return PunktSentenceTokenizer(parameters)


def split_sentences(text: str) -> list[str]:
    """As `nltk.sent_tokenize`. Its model is never downloaded: without it, the same algorithm runs untrained."""
    import nltk  # which takes longer than scoring a test set

    try:
        return nltk.sent_tokenize(text)
    except LookupError:
        return _untrained_punkt().tokenize(text)
