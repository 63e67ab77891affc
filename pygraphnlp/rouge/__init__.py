"""ROUGE on text, in place of rouge-score, `evaluate`'s ROUGE and torchmetrics' `ROUGEScore`.

The modules `rouge_scorer`, `scoring` and `tokenizers` have the names of rouge-score's.
"""

from typing import TYPE_CHECKING, Any

from .corpus import CorpusRouge, compute
from .filtering import keep_novel
from .rouge_scorer import PAD_ID, RougeScorer
from .scoring import AggregateScore, BootstrapAggregator, Score
from .token_lists import _create_ngrams as _create_ngrams
from .token_lists import _lcs_table as _lcs_table
from .token_lists import _score_lcs as _score_lcs
from .token_lists import _score_ngrams as _score_ngrams
from .token_lists import _summary_level_lcs as _summary_level_lcs
from .tokenizers import DefaultTokenizer, Tokenizer

if TYPE_CHECKING:
    from .metric import ROUGEScore as ROUGEScore

# Without ROUGEScore, so that `import *` needs no torchmetrics.
__all__ = [
    "PAD_ID",
    "AggregateScore",
    "BootstrapAggregator",
    "CorpusRouge",
    "DefaultTokenizer",
    "RougeScorer",
    "Score",
    "Tokenizer",
    "compute",
    "keep_novel",
]


def __getattr__(name: str) -> Any:
    if name != "ROUGEScore":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .metric import ROUGEScore  # torchmetrics is optional, and slow to import

    return ROUGEScore
