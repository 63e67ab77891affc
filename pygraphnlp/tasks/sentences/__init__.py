"""The sentences of a passage of plain text, Markdown or LaTeX. This needs only the base install."""

from .splitting import MOST_SENTENCES, Sentence, check_sentences, read_sentences, split_sentences

__all__ = ["MOST_SENTENCES", "Sentence", "check_sentences", "read_sentences", "split_sentences"]
