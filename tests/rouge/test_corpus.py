import numpy as np
import pytest
import torch

from pygraphnlp import rouge
from pygraphnlp.rouge import BootstrapAggregator, RougeScorer, Score
from tests.support.peers import import_peer

from .texts import WORDS, Characters, make_texts

peer = import_peer("rouge_score.rouge_scorer")

pytestmark = pytest.mark.cpu

TYPES = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
PREDICTIONS = make_texts(0, 30, 20, WORDS[:12])
GROUPS = [make_texts(seed, 1 + seed % 3, 20, WORDS[:12]) for seed in range(1, 31)]
SINGLES = [group[0] for group in GROUPS]


@pytest.mark.parametrize("references", [SINGLES, GROUPS, SINGLES[:9] + [np.array(g, object) for g in GROUPS[9:]]])
@pytest.mark.parametrize("options", [{}, {"use_stemmer": True}, {"tokenizer": Characters()}])
def test_compute_gives_rouge_scores_f1_and_its_mean(references, options):
    score = peer.RougeScorer(TYPES, **options).score_multi
    groups = [[item] if isinstance(item, str) else item for item in references]
    scores = list(map(score, groups, PREDICTIONS))
    expected = {name: [one[name].fmeasure for one in scores] for name in TYPES}
    arguments = {"predictions": PREDICTIONS, "references": references, **options}
    assert rouge.compute(**arguments, use_aggregator=False) == expected
    assert rouge.compute(**arguments) == pytest.approx({name: np.mean(expected[name]) for name in TYPES}, rel=1e-14)


def test_a_few_pairs_score_as_they_do_among_many():
    few, many = (
        rouge.compute(predictions=PREDICTIONS[:count], references=SINGLES[:count], use_aggregator=False)
        for count in (3, 30)
    )
    assert few == {name: values[:3] for name, values in many.items()}


def test_compute_takes_types_and_a_function_as_tokenizer():
    result = rouge.compute(predictions=["A b"], references=["a b"], rouge_types=["rouge1"], tokenizer=str.split)
    assert result == {"rouge1": 0.5}


@pytest.mark.parametrize(
    ("predictions", "references", "error", "message"),
    [
        (["a", None], ["a", "b"], TypeError, r"predictions\[1\] must be text, got NoneType"),
        (["a", [1, 2]], ["a", "b"], TypeError, r"predictions\[1\] must be text, got list"),
        (["a", "b"], ["a", np.nan], TypeError, r"references\[1\] must be text, got float"),
        (["a", "b"], [["a"], ["b", None]], TypeError, r"references\[1\]\[1\] must be text"),
        (["a", "b"], [["a"], []], ValueError, r"references\[1\] must hold at least one"),
        (["a"], [{"text": "a"}], TypeError, r"references\[0\] must be a text or a list of texts"),
        (["a"], ["a", "b"], ValueError, "predictions has 1 texts, but references has 2"),
        ("ab", ["a", "b"], TypeError, "predictions must be a list of texts, not one text"),
        ({"id": "a"}, {"id": "b"}, TypeError, "predictions must be a list of texts, got dict"),
        ([], [], ValueError, "predictions is empty"),
    ],
)
def test_errors_name_the_cause(predictions, references, error, message):
    with pytest.raises(error, match=message):
        rouge.compute(predictions=predictions, references=references)


def test_batches_are_gathered_and_kept_until_they_are_scored():
    metric = rouge.CorpusRouge()
    metric.add(prediction=PREDICTIONS[0], reference=GROUPS[0])
    metric.add_batch(predictions=PREDICTIONS[1:20], references=GROUPS[1:20])
    with pytest.raises(ValueError, match="predictions has 1"):
        metric.add_batch(predictions=["a"], references=[])
    rest = {"predictions": PREDICTIONS[20:], "references": GROUPS[20:]}
    with pytest.raises(ValueError, match="Invalid rouge type"):
        metric.compute(**rest, rouge_types=["rougeW"])
    assert metric.compute(**rest) == rouge.compute(predictions=PREDICTIONS, references=GROUPS)
    assert metric.compute(**rest) == rouge.compute(**rest)


def aggregate(aggregator, scores):
    for one in scores:
        aggregator.add_scores(one)
    return aggregator.aggregate()


@pytest.mark.parametrize("confidence", [0.5, 0.95])
def test_intervals_are_rouge_scores_to_within_sampling(confidence):
    scores = list(map(RougeScorer(["rouge1", "rougeL"]).score, SINGLES, PREDICTIONS))
    np.random.seed(0)
    theirs = aggregate(peer.scoring.BootstrapAggregator(confidence, 6000), scores)
    ours = aggregate(BootstrapAggregator(confidence, 6000), scores)
    assert list(ours) == list(theirs)
    for name, bounds in ours.items():
        table = np.array([one[name] for one in scores])
        standard_error = table.std(0) / len(table) ** 0.5
        assert (abs(np.array(bounds) - np.array(theirs[name])) < 0.2 * standard_error).all()
        assert type(bounds.mid) is Score
        assert bounds.mid == pytest.approx(table.mean(0), rel=1e-14)


def test_the_seed_alone_decides_the_intervals():
    scorer, state = RougeScorer(TYPES), np.random.get_state()[1:3]
    scores = list(map(scorer.score, SINGLES, PREDICTIONS))
    aggregator = BootstrapAggregator()
    first = aggregate(aggregator, scores)
    assert first == aggregator.aggregate() != aggregate(BootstrapAggregator(seed=1), scores)
    assert first == aggregate(BootstrapAggregator(), [scorer.score_batch(SINGLES, PREDICTIONS, torch.float64)])
    np.testing.assert_equal(np.random.get_state()[1:3], state)


def test_types_may_have_different_numbers_of_scores():
    ones, zeros = Score(1, 1, 1), Score(0, 0, 0)
    result = aggregate(BootstrapAggregator(), [{"a": ones, "b": zeros, "c": zeros}, {"a": zeros, "c": zeros}])
    assert result == {"a": (zeros, (0.5,) * 3, ones), "b": (zeros,) * 3, "c": (zeros,) * 3}
    assert BootstrapAggregator().aggregate() == {}


def test_the_aggregator_refuses_bad_arguments():
    with pytest.raises(ValueError, match="confidence_interval"):
        BootstrapAggregator(95)
    with pytest.raises(ValueError, match="n_samples"):
        BootstrapAggregator(n_samples=0)
    with pytest.raises(ValueError, match=r"rouge1 must have shape \[B, 3\], got \[1, 3, 3\]"):
        BootstrapAggregator().add_scores(RougeScorer(["rouge1"]).score_matrix(["a"], ["a"] * 3))
