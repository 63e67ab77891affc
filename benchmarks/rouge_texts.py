"""Texts to score, made from a corpus's sentences."""

import random


def passages(sentences: list[str], count: int, length: int, seed: int) -> list[str]:
    """Runs of `length` sentences, one to a line."""
    starts = random.Random(seed).choices(range(len(sentences)), k=count)
    return ["\n".join(sentences[(start + i) % len(sentences)] for i in range(length)) for start in starts]


def with_rewordings(texts: list[str], count: int) -> list[str]:
    """A generator's output: a quarter of the texts, and any past the originals, are earlier ones with words changed."""
    draw, fresh = random.Random(0), iter(texts)
    words, result = " ".join(texts).split(), [next(fresh)]
    while len(result) < count:
        text = next(fresh, None) if draw.random() < 0.75 else None
        if text is None:
            share = draw.uniform(0, 0.6)
            text = " ".join(
                draw.choice(words) if draw.random() < share else word for word in draw.choice(result).split()
            )
        result.append(text)
    return result
