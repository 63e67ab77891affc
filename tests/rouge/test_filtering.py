import random

import pytest
import torch

from pygraphnlp.rouge import RougeScorer, keep_novel
from tests.support.peers import import_peer

from .texts import Characters, make_texts, zipf_words

pytestmark = pytest.mark.cpu


def near_duplicates(seed, count, longest, vocabulary):
    """Half are earlier ones with words dropped, changed or moved."""
    generator, words = random.Random(seed), zipf_words(vocabulary)
    texts = make_texts(seed, count, longest, words, [" "])
    for index in range(1, count):
        if generator.random() < 0.5:
            rate, old = generator.random() / 2, texts[generator.randrange(index)].split()
            new = [generator.choice(["", *words[:3], words[-1]]) if generator.random() < rate else word for word in old]
            cut = generator.choice([0, len(new) // 3])
            texts[index] = " ".join(new[cut:] + new[:cut])
    return texts


def by_every_pair(texts, threshold, pool=(), **options):
    f1 = RougeScorer(["rougeL"], **options).score_matrix(texts, [*texts, *pool], torch.float64)["rougeL"][..., 2]
    above, rivals = (f1 > threshold).numpy(), list(range(len(texts), len(texts) + len(pool)))
    for index in range(len(texts)):
        if not above[index, rivals].any():
            rivals.append(index)
    return rivals[len(pool) :]


@pytest.mark.parametrize("threshold", [0, 0.3, 0.5, 2 / 3, 0.7, 0.9, 1])
@pytest.mark.parametrize(
    ("count", "longest", "vocabulary"), [(1300, 25, 2000), (600, 12, 4), (100, 255, 50), (100, 700, 500), (1, 9, 9)]
)
def test_equals_scoring_every_pair(count, longest, vocabulary, threshold):
    texts = near_duplicates(count, count, longest, vocabulary)
    assert keep_novel(texts, threshold) == by_every_pair(texts, threshold)
    pool, texts = texts[: count // 3], texts[count // 3 :]
    assert keep_novel(iter(texts), threshold, iter(pool)) == by_every_pair(texts, threshold, pool)


def test_equals_the_loop_over_rouge_score():
    score, kept = import_peer("rouge_score.rouge_scorer").RougeScorer(["rougeL"]).score, []
    texts = near_duplicates(0, 90, 14, 12)
    for index, text in enumerate(texts):
        if all(score(text, texts[other])["rougeL"].fmeasure <= 0.6 for other in kept):
            kept.append(index)
    assert 10 < len(kept) < 80
    assert keep_novel(texts, 0.6) == kept


def test_an_f1_at_the_threshold_counts_as_the_scorer_rounds_it():
    score = RougeScorer(["rougeL"]).score
    for shared in range(1, 15):
        for extra in range(15):
            pair = ["a " * shared + "b " * extra, "a " * shared + "c"]
            threshold = 2 * shared / (2 * shared + extra + 1)
            assert keep_novel(pair, threshold) == ([0] if score(*pair)["rougeL"].fmeasure > threshold else [0, 1])


@pytest.mark.parametrize("length", [255, 256, 65535, 65536])
def test_overlaps_do_not_overflow(length):
    text = " ".join(map(str, range(length)))
    assert keep_novel([text, "0 1", text], 0.99) == [0, 1]


def test_a_dropped_text_drops_no_other():
    assert keep_novel(["a b c d", "a b c e", "a b f e"], 0.7) == [0, 2]


def test_empty_input():
    assert keep_novel([], 0.7, ["a"]) == []
    assert keep_novel(["", "?", ""], 0, [""]) == [0, 1, 2]


@pytest.mark.parametrize("options", [{"use_stemmer": True}, {"tokenizer": "rouge-score"}, {"tokenizer": Characters()}])
def test_tokenizers(options):
    texts = make_texts(0, 60, 5, ["runs", "running", "a", "бег", "шаг", "b"], [" "])
    assert keep_novel(texts, 0.6, **options) == by_every_pair(texts, 0.6, **options) != keep_novel(texts, 0.6)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((["a"], 70), ValueError, "threshold must be from 0 to 1, got 70"),
        ((["a"], float("nan")), ValueError, "threshold must be"),
        (("a b", 0.7), TypeError, "texts must be a list"),
        ((["a"], 0.7, "a"), TypeError, "pool must be a list"),
        ((["a"], 0.7, ["a", None]), TypeError, r"pool\[1\] must be text, got NoneType"),
        ((["a", {"instruction": "a"}], 0.7), TypeError, r"texts\[1\] must be text, got dict"),
    ],
)
def test_errors_name_the_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        keep_novel(*arguments)
