import copy
import itertools
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pygraphnlp import ops, rouge
from pygraphnlp.rouge import PAD_ID, RougeScorer, Score
from tests.support.peers import import_peer

from .texts import WORDS, Characters, make_texts, zipf_words

peer = import_peer("rouge_score.rouge_scorer")

pytestmark = pytest.mark.cpu

TYPES = [*(f"rouge{n}" for n in range(1, 10)), "rougeL", "rougeLsum"]
CORPUS = Path(__file__).parents[3] / "shared/data/rr/dev.txt"


def assert_equals_peer(ours, theirs, targets, predictions):
    """To the last bit, one pair at a time and in a batch."""
    expected = [theirs.score(*pair) for pair in zip(targets, predictions, strict=True)]
    assert [ours.score(*pair) for pair in zip(targets, predictions, strict=True)] == expected
    batch = ours.score_batch(targets, predictions, torch.float64)
    assert list(batch) == list(expected[0])
    for name, scores in batch.items():
        assert scores.tolist() == [list(one[name]) for one in expected]


def test_known_scores():
    scores = RougeScorer(["rouge1", "rouge2", "rougeL"]).score("the cat sat on the mat", "The cat, the hat")
    assert scores["rouge1"] == pytest.approx((3 / 4, 3 / 6, 0.6))
    assert scores["rouge2"] == pytest.approx((1 / 3, 1 / 5, 0.25))
    assert type(scores["rougeL"]) is Score
    assert scores["rougeL"]._asdict() == pytest.approx({"precision": 0.75, "recall": 0.5, "fmeasure": 0.6})


@pytest.mark.parametrize("use_stemmer", [False, True])
@pytest.mark.parametrize("tokenizer", [None, "rouge-score"])
def test_equals_rouge_score(use_stemmer, tokenizer):
    texts = make_texts(0, 80, 40)
    ours = RougeScorer(TYPES, use_stemmer, tokenizer=tokenizer)
    assert_equals_peer(ours, peer.RougeScorer(TYPES, use_stemmer), texts[:40], texts[40:])


@pytest.mark.parametrize("words", [2, 5, 60])
@pytest.mark.parametrize("line_length", [3, 40, 150, 10**4])
def test_long_texts_and_sentences(words, line_length):
    texts = make_texts(words, 10, 420, [f"w{i}" for i in range(words)], [" "] * line_length + ["\n"])
    assert_equals_peer(RougeScorer(TYPES), peer.RougeScorer(TYPES), texts[:5], texts[5:])


@pytest.mark.skipif(not CORPUS.exists(), reason="needs the RR corpus")
def test_real_reviews():
    lines = [line.partition("\t")[0] for line in CORPUS.read_text().splitlines()[:600]]
    texts = ["\n".join(lines[start : start + 4]) for start in range(0, 600, 4)]
    ours = RougeScorer(TYPES, True, tokenizer="rouge-score")
    assert_equals_peer(ours, peer.RougeScorer(TYPES, True), texts[:-1], texts[1:])


@settings(max_examples=150)
@given(*[st.text(st.sampled_from("aAiIkKİıKßé中е\u0301 \n\ud800😀") | st.characters(), max_size=50)] * 2)
def test_named_tokenizer_equals_rouge_score_on_any_text(target, prediction):
    ours = RougeScorer(TYPES, tokenizer="rouge-score")
    assert ours.score(target, prediction) == peer.RougeScorer(TYPES).score(target, prediction)


def test_custom_tokenizer():
    texts = make_texts(1, 12, 12, WORDS[:10], [" ", "\n"])
    ours, theirs = (kind(TYPES, True, tokenizer=Characters()) for kind in (RougeScorer, peer.RougeScorer))
    assert_equals_peer(ours, theirs, texts[:6], texts[6:])


@pytest.mark.parametrize("tokenizer", [None, Characters()])
def test_split_summaries(tokenizer, monkeypatch):
    # NLTK's own splitter needs a download.
    monkeypatch.setattr("nltk.sent_tokenize", lambda text: text.split("."))
    texts = make_texts(2, 12, 20, WORDS[:6], [" ", " ", "\n", ". "])
    types = ["rougeLsum", "rouge2"]
    ours, theirs = (kind(types, False, True, tokenizer) for kind in (RougeScorer, peer.RougeScorer))
    assert_equals_peer(ours, theirs, texts[:6], texts[6:])


def test_sentences_are_split_without_nltks_model(monkeypatch):
    def not_installed(text):
        raise LookupError

    monkeypatch.setattr("nltk.sent_tokenize", not_installed)
    rouge.sentences._untrained_punkt.cache_clear()
    pair = "Dr. Ray ran off. A dog barked.", "A dog barked! Ray ran off, Dr. said."
    with pytest.warns(UserWarning, match="punkt_tab"):
        score = RougeScorer(["rougeLsum"], split_summaries=True).score(*pair)
    assert score == RougeScorer(["rougeLsum"]).score(
        "Dr Ray ran off\nA dog barked", "A dog barked\nRay ran off Dr said"
    )


def test_bytes_are_utf8():
    scorer = RougeScorer(TYPES)
    assert scorer.score("один two\nthree".encode(), b"two") == scorer.score("один two\nthree", "two")


def test_score_multi():
    ours, theirs = RougeScorer(TYPES), peer.RougeScorer(TYPES)
    *targets, prediction = make_texts(3, 7, 20)
    assert ours.score_multi(iter(targets), prediction) == theirs.score_multi(targets, prediction)
    tied = ["a", "a b c d"]
    assert ours.score_multi(tied, "a b") == theirs.score_multi(tied, "a b")


@pytest.mark.parametrize("options", [{}, {"use_stemmer": True}, {"tokenizer": Characters()}])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (2, 3), (23, 37), (0, 4), (4, 0)])
def test_matrix_holds_every_pair(options, rows, columns):
    scorer = RougeScorer(TYPES, **options)
    targets, predictions = make_texts(4, rows, 30, WORDS[:9]), make_texts(5, columns, 30, WORDS[:9])
    pairs = [target for target in targets for _ in predictions], predictions * rows
    expected = scorer.score_batch(*pairs, torch.float64)
    for dtype in (torch.float32, torch.float64):
        for name, matrix in scorer.score_matrix(targets, predictions, dtype).items():
            assert matrix.dtype is dtype
            assert torch.equal(matrix, expected[name].view(rows, columns, 3).to(dtype))


@pytest.mark.parametrize(
    ("rows", "columns", "longest", "vocabulary"),
    [(6, 6, 5, 3), (300, 70, 40, 200), (9, 333, 100, 2), (40, 17, 400, 50), (7, 9, 2600, 30), (20, 20, 0, 1)],
)
def test_matrix_of_rouge_l_holds_every_pair(rows, columns, longest, vocabulary):
    scorer, words = RougeScorer(["rougeL", "rougeLsum"]), zipf_words(vocabulary)
    # Each side has a word of its own, and one text is in both, so that a carry crosses every strip.
    targets = make_texts(rows, rows, longest, [*words, "left"], [" "])
    predictions = [*make_texts(columns + 1, columns - 1, longest, [*words, "right"], [" "]), max(targets, key=len)]
    expected = scorer.score_batch([target for target in targets for _ in predictions], predictions * rows)
    for name, matrix in scorer.score_matrix(targets, predictions).items():
        assert torch.equal(matrix, expected[name].view(rows, columns, 3))


def test_matrix_of_every_length_around_a_strip():
    lengths = torch.arange(1, 130, dtype=torch.float64)
    texts = ["a " * int(length) for length in lengths]
    recall = RougeScorer(["rougeL"]).score_matrix(texts, texts, torch.float64)["rougeL"][..., 1]
    assert torch.equal(recall, torch.minimum(lengths, lengths[:, None]) / lengths[:, None])


@pytest.mark.parametrize("use_stemmer", [False, True])
@pytest.mark.parametrize("module", [rouge, rouge.rouge_scorer])
def test_the_private_names_that_filtering_scripts_call(module, use_stemmer):
    texts = make_texts(11, 20, 25)
    tokens = list(map(module.RougeScorer(["rougeL"], use_stemmer)._tokenizer.tokenize, texts))
    assert tokens == list(map(peer.RougeScorer(["rougeL"], use_stemmer)._tokenizer.tokenize, texts))
    score_lcs = pickle.loads(pickle.dumps(module._score_lcs))  # they send it to a pool
    for one, other in itertools.pairwise([*tokens, []]):
        assert score_lcs(one, other) == peer._score_lcs(one, other)
        assert module._lcs_table(one, other) == peer._lcs_table(one, other)
        sentences = [one[:4], one[4:]], [other[:3], other[3:]]
        assert module._summary_level_lcs(*sentences) == peer._summary_level_lcs(*sentences)
        grams = [module._create_ngrams(side, 2) for side in (one, other)]
        assert grams == [peer._create_ngrams(side, 2) for side in (one, other)]
        assert module._score_ngrams(*grams) == peer._score_ngrams(*grams)


def test_a_replaced_tokenizer_is_used():
    class Sorting(rouge.DefaultTokenizer):
        def tokenize(self, text):
            return sorted(super().tokenize(text))

    scorer = RougeScorer(["rougeL"])
    assert scorer.score("a b", "b a")["rougeL"].fmeasure == 0.5
    scorer._tokenizer = Sorting()
    assert scorer.score("a b", "b a")["rougeL"].fmeasure == 1


@pytest.mark.parametrize("missing", [None, float("nan")])
@pytest.mark.parametrize("options", [{}, {"use_stemmer": True}, {"split_summaries": True}, {"tokenizer": str.split}])
def test_a_missing_text_is_named_by_side_and_index(options, missing):
    scorer, good = RougeScorer(["rouge1", "rougeLsum"], **options), ["a b"] * 500
    bad = [*good[:317], missing, *good[318:]]
    for call, place in [
        (lambda: scorer.score_batch(bad, good), "targets[317]"),
        (lambda: scorer.score_batch(good, iter(bad)), "predictions[317]"),
        (lambda: scorer.score_matrix(good[:2], bad), "predictions[317]"),
        (lambda: scorer.score_multi(bad, "a"), "targets[317]"),
        (lambda: scorer.score(missing, "a"), "target"),
        (lambda: scorer.encode(good, bad), "text_lists[1][317]"),
    ]:
        with pytest.raises(TypeError) as error:
            call()
        assert str(error.value) == f"{place} must be text, got {type(missing).__name__}"


def test_a_batch_that_is_worth_threads():
    scorer, texts = RougeScorer(TYPES), make_texts(6, 2000, 30)
    expected = [scorer.score(*pair) for pair in zip(texts[:1000], texts[1000:], strict=True)]
    for name, scores in scorer.score_batch(iter(texts[:1000]), np.array(texts[1000:], dtype=object)).items():
        assert torch.equal(scores, torch.tensor([one[name] for one in expected]))


@pytest.mark.parametrize("options", [{}, {"use_stemmer": True}, {"tokenizer": Characters()}])
def test_encode_feeds_the_ops(options):
    scorer = RougeScorer(["rouge2"], **options)
    texts = make_texts(7, 5, 30), make_texts(8, 7, 20)
    targets, predictions, nothing = scorer.encode(*texts, [])
    assert nothing.shape == (0, 0)
    scores = ops.pairwise_rouge_n(targets[None], predictions[None], PAD_ID)
    assert torch.equal(scores[0], scorer.score_matrix(*texts)["rouge2"])


def test_encode_numbers_tokens_from_one():
    assert [ids.tolist() for ids in RougeScorer([]).encode(["b a B", ""], ["c a"])] == [
        [[1, 2, 1], [0, 0, 0]],
        [[3, 2]],
    ]


def test_bootstrap_aggregator_takes_the_scores():
    texts, results = make_texts(9, 10, 20), []
    for scorer in RougeScorer(["rouge1", "rougeL"]), peer.RougeScorer(["rouge1", "rougeL"]):
        aggregator = peer.scoring.BootstrapAggregator(n_samples=20)
        for pair in zip(texts[:5], texts[5:], strict=True):
            aggregator.add_scores(scorer.score(*pair))
        np.random.seed(0)
        results.append(aggregator.aggregate())
    assert results[0] == results[1]
    assert results[0]["rouge1"].mid.fmeasure > 0


def test_types_can_change_and_repeat():
    scorer = RougeScorer(["rouge1"])
    scorer.rouge_types += ["rougeL", "rouge1"]
    scores = scorer.score_batch(["a b"], ["b a"])
    assert {name: value.tolist() for name, value in scores.items()} == {
        "rouge1": [[1] * 3],
        "rougeL": [[0.5] * 3],
    }


@pytest.mark.parametrize("options", [{"use_stemmer": True}, {"tokenizer": "rouge-score"}, {"tokenizer": Characters()}])
def test_copies_score_alike(options):
    scorer, pair = RougeScorer(TYPES, **options), ("бег runs on", "бег running")
    for other in copy.deepcopy(scorer), pickle.loads(pickle.dumps(scorer)):
        assert other.score(*pair) == scorer.score(*pair)


def score_as_lists(scorer, texts):
    return scorer.score_batch(texts, texts[::-1])["rouge2"].tolist()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_pool():
    arguments = RougeScorer(["rouge2"]), make_texts(10, 500, 30)
    expected = score_as_lists(*arguments)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(score_as_lists, arguments).get(30) == expected


def test_stems_are_nltks():
    from nltk.stem.porter import PorterStemmer

    roots = "a b y t at ow sk hop fil agr tann fizz fall syzyg ayy x9 relat geo condi adop gener contro"
    outer = "s es ies sses ss ed eed ied ing y e l ll al alli"
    inner = f"""{outer} bli eli logi logy ion sion tion ational tional enci ancy izer entli ously ization ation ator
        alism iveness fulness ousness ality iviti bility fully icate ative alize icity ical ful ness ance ence er ic
        able ible ant ement ment ent ou ism ate iti ous ive ize bl iz at w x"""
    irregular = "skies dying lying tying news howe innings outings cannings inning proceed exceed succeed"
    words = [*map("".join, itertools.product(*(["", *part.split()] for part in (roots, inner, outer))))]
    words += irregular.split()
    words = sorted({word for word in words if len(word) > 3})

    assert rouge.DefaultTokenizer(use_stemmer=True).tokenize(" ".join(words)) == list(map(PorterStemmer().stem, words))


def test_threads_share_the_stems():
    words = [f"threaded{number}{ending}" for number in range(300) for ending in ("ations", "ation")]
    batches = [make_texts(seed, 20, 60, words, [" "]) for seed in range(4)]
    ours, theirs = RougeScorer(["rouge1"], True), peer.RougeScorer(["rouge1"], True)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda texts: assert_equals_peer(ours, theirs, texts[:10], texts[10:]), batches))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: RougeScorer(["rougeW"]), ValueError, "Invalid rouge type: rougeW"),
        (lambda _: RougeScorer(["rouge10"]), ValueError, "Invalid rouge type: rouge10"),
        (lambda _: RougeScorer([2]), ValueError, "Invalid rouge type: 2"),
        (lambda _: RougeScorer(["rouge0"]), ValueError, "rougen requires positive n: rouge0"),
        (lambda _: RougeScorer("rouge1"), ValueError, "rouge_types must be a list"),
        (lambda _: RougeScorer([], tokenizer="bert"), ValueError, "'rouge-score', got 'bert'"),
        (lambda _: RougeScorer([], tokenizer=3), TypeError, "tokenize\\(text\\) method"),
        (lambda s: s.score("a", None), TypeError, "prediction must be text, got NoneType"),
        (lambda s: s.score_multi([], "a"), ValueError, "at least one"),
        (lambda s: s.score_multi("ab", "a"), TypeError, "targets must be a list"),
        (
            lambda s: s.score_batch(["a"], ["a", "b"]),
            ValueError,
            "targets has 1 texts, but predictions has 2",
        ),
        (lambda s: s.score_batch("ab", ["a", "b"]), TypeError, "targets must be a list"),
        (lambda s: s.score_matrix(["a"], [1]), TypeError, r"predictions\[0\] must be text, got int"),
        (lambda s: s.score_batch([b"a", b"\xff"], ["a", "b"]), ValueError, r"targets\[1\] is bytes that are not UTF-8"),
        (lambda s: s.score_matrix([], [], torch.half), TypeError, "dtype must be"),
        (lambda s: s.encode("text"), TypeError, "must be a list"),
        (lambda s: s.score("a " * 1_100_000, "b " * 1_100_000), ValueError, "too long"),
        (lambda s: s.score("a\n" * 300_000, "b " * 300_000), ValueError, "several sentences"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(RougeScorer(["rougeL", "rougeLsum"]))
