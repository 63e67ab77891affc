"""Made-up texts."""

import random

# Lengths around a chunk (8 bytes) and a window (64), and words that share a stem or a first chunk.
WORDS = [
    *["a", "The", "the", "was", "wa", "x2", "10", "runs", "Running", "run", "dying", "die", "skies", "sky"],
    *["generali", "generaliz", "generalize", "GENERALIZATIONS", "generalizational", "generalizationals"],
    *(("ab" * 70)[:length] for length in (62, 63, 64, 65, 128, 129)),
]
GAPS = [" ", " ", " ", ", ", "\n", ".\n\n", "-", "_", "’", "\0", "@[`{/:", " " * 70, "“—”", "😀"]


def make_texts(seed, count, longest, words=WORDS, gaps=GAPS):
    generator = random.Random(seed)
    return [
        "".join(generator.choice(words) + generator.choice(gaps) for _ in range(generator.randint(0, longest)))
        for _ in range(count)
    ]


def zipf_words(count):
    """A list to draw from evenly, in which a few words are common and most are rare."""
    return [f"w{rank}" for rank in range(1, count + 1) for _ in range(count // rank)]


class Characters:
    def tokenize(self, text):
        return [(character,) for character in text]  # not strings, and with the line breaks kept
