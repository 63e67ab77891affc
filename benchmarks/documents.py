"""The reviews and rebuttals that cases take their sentences and lengths from."""

import random
import string
from pathlib import Path

from pygraphnlp.pairs import read_documents

from .case import Document


def read_rr(path: Path) -> list[Document]:
    """The documents of a Review-Rebuttal file that have both sides."""
    documents = [
        Document(*([sentence.text for sentence in passage.sentences] for passage in document.passages))
        for document in read_documents(path)
    ]
    complete = [document for document in documents if document.review and document.rebuttal]
    if not complete:
        raise ValueError(f"{path} holds no document with both a review and a reply")
    return complete


def generate(count: int = 130) -> list[Document]:
    """Made-up words at Zipf's frequencies, with the corpus's median lengths: 19 sentences of 16 words."""
    generator = random.Random(0)
    words = ["".join(generator.choices(string.ascii_lowercase, k=2 + rank.bit_length() // 2)) for rank in range(8000)]
    pool = iter(generator.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=count * 2000))

    def length(median: int) -> int:
        return max(1, round(median * generator.lognormvariate(0, 0.55)))

    def passage() -> list[str]:
        return [" ".join(next(pool) for _ in range(length(16))).capitalize() + "." for _ in range(length(19))]

    return [Document(passage(), passage()) for _ in range(count)]
