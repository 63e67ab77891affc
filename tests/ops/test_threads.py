"""Python threads and forked children: kernels release the GIL, and give the same bits wherever they run."""

import collections
import contextlib
import multiprocessing
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from pygraphnlp import _core, nn, ops
from pygraphnlp.rouge import RougeScorer

from ..support.fuzzing import OPS, Draw, results
from .test_graph_contract import NAMES, sample

TYPES = ["rouge1", "rouge2", "rougeL", "rougeLsum"]


@pytest.fixture(autouse=True)
def two_torch_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


def large_arguments(name):
    """Enough work for more than one thread, even in torch's conversions of halves and of narrow integers."""
    if name in NAMES:
        arguments = sample(name, 4, 100, 90)
        first = next(iter(arguments))
        return arguments | {first: arguments[first].bfloat16()}
    if name in ("knn_graph", "minmax_edges"):
        return {"x": torch.randn(900, 90).bfloat16(), "k": 5}
    if name.startswith("crf"):
        arguments = {"emissions": torch.randn(128, 8, 40).bfloat16(), "transitions": torch.randn(40, 40)}
        return arguments | {"crf_nbest": {"n": 3}, "crf_log_likelihood": {"tags": torch.randint(40, (128, 8))}}.get(
            name, {}
        )
    ids = torch.randint(50, (2, 400, 90) if name in ("rouge_n", "rouge_l") else (2, 4, 100, 90), dtype=torch.int32)
    names = ("a", "b") if name == "shared_token_count" else ("targets", "predictions")
    return dict(zip(names, ids, strict=True), pad_id=0)


def texts(count, seed=0):
    """With words and scripts that no scorer has met, so that threads race to learn them."""
    choices = random.Random(seed)
    words = [f"race{choices.getrandbits(30)}ing" for _ in range(50)] + ["\n"]
    words += [chr(choices.randrange(0x400, 0x9000)) * 2 for _ in range(20)]
    return [" ".join(choices.choices(words, k=300)) for _ in range(count)]


def run_op(name, arguments):
    return results(getattr(ops, name), arguments)


def score(use_stemmer, seed):
    scorer, (targets, predictions) = RougeScorer(TYPES, use_stemmer), (texts(8, seed)[side::2] for side in (0, 1))
    pair = {name: list(values) for name, values in scorer.score(targets[0], predictions[0]).items()}
    return pair, scorer.score_batch(targets, predictions), scorer.score_matrix(targets, predictions)


def assert_same_bits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@contextlib.contextmanager
def compiled_calls():
    """Gives, by name, whether another Python thread has got to run during a call into the core."""
    let_others_run, ticks, started = collections.defaultdict(bool), [0], []
    done = threading.Event()

    def tick():
        while not done.is_set():
            ticks[0] += 1
            time.sleep(0)

    def watch(frame, event, function):
        if event.startswith("c_") and getattr(function, "__module__", None) == _core.__name__:
            if event == "c_call":
                started.append(ticks[0])
            else:
                let_others_run[function.__name__] |= ticks[0] != started.pop()

    interval, ticker = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(1000)  # now a thread loses the GIL only by giving it up
    ticker.start()
    sys.setprofile(watch)
    try:
        yield let_others_run
    finally:
        sys.setprofile(None)
        done.set()
        ticker.join()
        sys.setswitchinterval(interval)


def assert_releases_the_gil(call):
    """The other thread may sleep through any one call, but can run during none if the GIL is held."""
    with compiled_calls() as let_others_run:
        for _ in range(2000):
            call()
            for query in ("threads", "forked"):
                let_others_run.pop(query, None)
            if all(let_others_run.values()):
                break
    assert let_others_run and all(let_others_run.values()), dict(let_others_run)


def test_the_watch_sees_a_call_that_holds_the_gil():
    tags = torch.zeros(100, 1000, dtype=torch.int64)
    with compiled_calls() as let_others_run:
        for _ in range(20):
            _core.crf_tag_lists(tags)
    assert let_others_run == {"crf_tag_lists": False}


@pytest.mark.parametrize("name", OPS)
def test_ops_release_the_gil(name):
    arguments = large_arguments(name)
    if "edge_index" in arguments:  # or sorting them is over before any thread can wake
        arguments = {key: value for key, value in arguments.items() if not key.startswith("edge_")}
        arguments["edge_index"] = torch.randint(100, (2, 20_000))
    assert_releases_the_gil(lambda: run_op(name, arguments))


def test_decoding_to_lists_releases_the_gil():
    layer, emissions = nn.CRF(40), torch.randn(200, 16, 40)
    assert_releases_the_gil(lambda: layer.decode(emissions))


@pytest.mark.parametrize("use_stemmer", [False, True])
@pytest.mark.parametrize("method", ["score", "score_batch", "score_matrix"])
def test_the_scorer_releases_the_gil(method, use_stemmer):
    given = "\n".join(texts(4)) if method == "score" else texts(8)
    call = getattr(RougeScorer(TYPES, use_stemmer), method)
    assert_releases_the_gil(lambda: call(given, given))


@pytest.mark.cpu
def test_ops_give_the_same_bits_in_many_threads():
    jobs = [(name, OPS[name](Draw(random.Random(seed)))) for name in OPS for seed in range(2)]
    jobs += [(name, large_arguments(name)) for name in OPS]
    expected = [run_op(*job) for job in jobs]
    with ThreadPoolExecutor(4) as pool:
        assert_same_bits(list(pool.map(lambda job: run_op(*job), jobs * 2)), expected * 2)


@pytest.mark.cpu
@pytest.mark.parametrize("use_stemmer", [False, True])
def test_the_scorer_gives_the_same_bits_in_many_threads(use_stemmer):
    seeds = [seed for seed in range(100, 104) for _ in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # so that threads also change in the middle of stemming
    try:
        with ThreadPoolExecutor(4) as pool:
            actual = list(pool.map(lambda seed: score(use_stemmer, seed), seeds))
    finally:
        sys.setswitchinterval(interval)
    assert_same_bits(actual, [score(use_stemmer, seed) for seed in seeds])


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("name", [*OPS, "scorer"])
def test_a_child_forked_after_the_parent_has_used_its_threads(name):
    """A child for each, as the first call in one must be safe by itself."""
    arguments = None if name == "scorer" else large_arguments(name)

    def call():
        return score(True, 0) if name == "scorer" else getattr(ops, name)(**arguments)

    def compare():
        actual = call()
        torch.set_num_threads(1)  # for the comparison's own ops
        assert_same_bits(actual, expected)

    expected = call()
    child = multiprocessing.get_context("fork").Process(target=compare)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
