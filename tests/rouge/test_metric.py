import multiprocessing
import pickle
import re
import sys

import pytest
import torch
from torch import distributed

from pygraphnlp import rouge
from tests.support.peers import import_peer

from .texts import WORDS, make_texts

torchmetrics = import_peer("torchmetrics")

pytestmark = pytest.mark.cpu

GAPS = [" ", " ", " ", ", ", ". ", "\n"]
PREDICTIONS = make_texts(0, 24, 12, WORDS[:12], GAPS)
GROUPS = [make_texts(seed, 1 + seed % 3, 12, WORDS[:12], GAPS) for seed in range(1, 25)]
SINGLES = [group[0] for group in GROUPS]


@pytest.fixture(autouse=True)
def sentence_splitter(monkeypatch):
    """NLTK's own needs a model, which torchmetrics would download."""
    monkeypatch.setattr("nltk.sent_tokenize", lambda text: re.split(r"(?<=\.)\s+", text.rstrip()))
    monkeypatch.setattr("torchmetrics.functional.text.rouge._ensure_nltk_punkt_is_downloaded", lambda: None)


def assert_same(ours, theirs):
    assert list(ours) == list(theirs)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-7)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_stemmer": True, "accumulate": "avg"},
        {"rouge_keys": "rouge3"},
        {"tokenizer": list},
        {"normalizer": str.strip, "use_stemmer": True},
        {"normalizer": str.upper, "tokenizer": lambda text: text.split("A")},
    ],
)
@pytest.mark.parametrize("references", [SINGLES, GROUPS])
def test_equals_torchmetrics(options, references):
    ours, theirs = rouge.ROUGEScore(**options), torchmetrics.text.ROUGEScore(**options)
    for batch in slice(5), slice(5, None):
        assert_same(ours(PREDICTIONS[batch], references[batch]), theirs(PREDICTIONS[batch], references[batch]))
    assert_same(ours.compute(), theirs.compute())


@pytest.mark.parametrize("target", ["a b", ["a b"], ["c", "a b"], [["c", "a b"]], ["a", "a b c d e f g h i"]])
def test_one_prediction(target):
    assert_same(rouge.ROUGEScore()("a b c", target), torchmetrics.text.ROUGEScore()("a b c", target))


def test_a_tuple_of_targets_is_a_batch():
    """A DataLoader collates texts into a tuple."""
    assert_same(rouge.ROUGEScore()(tuple(PREDICTIONS), tuple(SINGLES)), rouge.ROUGEScore()(PREDICTIONS, SINGLES))


@pytest.mark.parametrize(("tokenizer", "expected"), [(None, 1), (str.split, 1), ("rouge-score", 0)])
def test_other_scripts(tokenizer, expected):
    assert rouge.ROUGEScore(tokenizer=tokenizer)("Мой किताब!", "мои\u0306 किताब")["rouge2_recall"] == expected


def test_lines_as_sentences():
    result = rouge.ROUGEScore(split_summaries=False)(PREDICTIONS, GROUPS)
    for name, expected in rouge.compute(predictions=PREDICTIONS, references=GROUPS).items():
        assert result[f"{name}_fmeasure"].item() == pytest.approx(expected)


def test_in_a_collection_that_is_copied_cast_and_reset():
    collection = torchmetrics.MetricCollection({"plain": rouge.ROUGEScore(normalizer=str.lower)}, prefix="val_")
    collection.update(["x"], ["y"])
    with torch.inference_mode():
        collection.reset()
    collection.update(PREDICTIONS[:9], SINGLES[:9])
    collection = pickle.loads(pickle.dumps(collection.clone().set_dtype(torch.half)))
    collection.update(PREDICTIONS[9:], SINGLES[9:])
    expected = rouge.ROUGEScore(normalizer=str.lower)(PREDICTIONS, SINGLES)
    assert collection.compute() == {f"val_{name}": value.half() for name, value in expected.items()}


def test_a_refused_batch_changes_nothing():
    metric = rouge.ROUGEScore()
    expected = metric(PREDICTIONS, SINGLES)
    with pytest.raises(ValueError, match="preds has 2 texts, but target has 1"):
        metric.update(["a", "b"], ["a"])
    with pytest.raises(TypeError, match=r"target\[1\] must be text"):
        metric(["a", "b"], ["a", None])
    assert metric.compute() == expected


def score_a_share(rank, shares, store, results):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", store=distributed.FileStore(store), rank=rank, world_size=len(shares))
    metric = rouge.ROUGEScore()
    metric.update(PREDICTIONS[shares[rank]], GROUPS[shares[rank]])
    results.put({name: value.item() for name, value in metric.compute().items()})
    distributed.destroy_process_group()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not distributed.is_available(), reason="this torch has no torch.distributed")
def test_processes_with_uneven_shares_get_the_whole_mean(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    expected = {name: value.item() for name, value in rouge.ROUGEScore()(PREDICTIONS, GROUPS).items()}
    context, shares = multiprocessing.get_context("fork"), [slice(5), slice(0), slice(5, None)]
    results = context.Queue()
    arguments = shares, str(tmp_path / "store"), results
    processes = [context.Process(target=score_a_share, args=(rank, *arguments), daemon=True) for rank in range(3)]
    for process in processes:
        process.start()
    assert [results.get(timeout=120) for _ in processes] == [expected] * 3
    for process in processes:
        process.join()
