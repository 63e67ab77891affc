"""ROUGE on text, in place of `rouge_score.rouge_scorer`."""

from .scorer import PAD_ID, RougeScorer, Score, Tokenizer

__all__ = ["PAD_ID", "RougeScorer", "Score", "Tokenizer"]
