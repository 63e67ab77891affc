"""Scores a summariser's test set: ROUGE-1, 2, L and Lsum with stemming, from lists of text to four numbers.

`evaluate.load("rouge")` fetches its code from a hub, so the peer here is the work that this code does: rouge-score on
each pair, and then its bootstrap. That leaves out `evaluate`'s loading and its Arrow files, in the peer's favour.
"""

import random
from functools import partial
from typing import Any

from pygraphnlp import rouge

from ..case import Call
from ..rouge_peers import SUMMARY_TYPES, mean_of_batch
from ._text_programs import compare, make_parser, read_sentences

SENTENCES = 3  # about the length of a news summary


def make_summaries(sentences: list[str], count: int) -> tuple[list[str], list[str]]:
    """A prediction and its reference are drawn from the same stretch of text, and so overlap in part."""
    draw = random.Random(0)
    stretches = [draw.randrange(len(sentences) - 4 * SENTENCES) for _ in range(count)]
    predictions, references = (
        ["\n".join(draw.sample(sentences[start : start + 4 * SENTENCES], SENTENCES)) for start in stretches]
        for _ in range(2)
    )
    return predictions, references


def with_bootstrap(scorer: Any, aggregator: Any, predictions: list[str], references: list[str]) -> dict[str, float]:
    """The loop that `evaluate` runs, with any package's two classes."""
    score, means = scorer(SUMMARY_TYPES, use_stemmer=True).score, aggregator()
    for pair in zip(references, predictions, strict=True):
        means.add_scores(score(*pair))
    return {name: bounds.mid.fmeasure for name, bounds in means.aggregate().items()}


def main(argv: list[str] | None = None) -> None:
    import rouge_score_rs
    from rouge_score import rouge_scorer, scoring

    options = make_parser(__doc__, 10_000).parse_args(argv)
    predictions, references = texts = make_summaries(read_sentences(options.rr, options.count), options.count)

    def check(ours: dict[str, float], theirs: dict[str, float]) -> None:
        # Their figure is the median of resampled means, which lies well within a standard error of the mean.
        if any(abs(ours[name] - theirs[name]) > 0.1 / options.count**0.5 for name in SUMMARY_TYPES):
            raise AssertionError(f"ours gives {ours}, and a peer {theirs}")

    scorer = partial(rouge.RougeScorer, tokenizer="rouge-score")
    quick: dict[str, Call] = {
        "ours": partial(
            rouge.compute, predictions=predictions, references=references, use_stemmer=True, tokenizer="rouge-score"
        ),
        "ours, in a loop and with intervals": partial(with_bootstrap, scorer, rouge.BootstrapAggregator, *texts),
        "rouge-score-rs, means only": partial(mean_of_batch, *texts),
    }
    slow: dict[str, Call] = {
        "rouge-score-rs, with intervals": partial(
            with_bootstrap, rouge_score_rs.RougeScorer, rouge_score_rs.BootstrapAggregator, *texts
        ),
        "rouge-score, with intervals, as evaluate runs it": partial(
            with_bootstrap, rouge_scorer.RougeScorer, scoring.BootstrapAggregator, *texts
        ),
    }
    compare(quick, slow, check, options.seconds)


if __name__ == "__main__":
    main()
