"""ROUGE from text against rouge-score, rouge-score-rs and rapidfuzz. On a GPU, the ops on ids against PyTorch."""

import dataclasses
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pygraphnlp import ops, rouge
from pygraphnlp.rouge import PAD_ID, RougeScorer

from . import rouge_in_torch as plain
from . import rouge_peers
from .case import Call, Case, Setting, assert_agree
from .conditions import Condition
from .graphs import compiled
from .rouge_peers import SUMMARY_TYPES, assert_same_indices
from .rouge_texts import passages, with_rewordings

MOST_SENTENCES_FOR_ROUGE_SCORE = 1000  # past this it would take most of the run
Op = Callable[..., Tensor]
SET_OPS: list[tuple[Op, Op, Op]] = [
    (ops.pairwise_rouge_n, plain.pairwise_comparing, plain.pairwise_product),
    (ops.shared_token_count, plain.shared_comparing, plain.shared_product),
]


def cases(setting: Setting) -> Iterator[Case]:
    return (_id_cases if setting.on_gpu else _text_cases)(_sentences(setting), setting)


def _sentences(setting: Setting) -> list[str]:
    return [text for document in setting.documents for text in (*document.review, *document.rebuttal)]


def _check_scores(ours: dict[str, Tensor], theirs: list[dict[str, Any]]) -> None:
    for name, scores in ours.items():
        assert_agree(scores, torch.tensor([one[name] for one in theirs]))


def _text_case(
    work: str,
    shape: str,
    types: list[str],
    targets: list[str],
    predictions: list[str],
    all_pairs: bool = False,
) -> Case:
    import rouge_score_rs
    from rouge_score import rouge_scorer

    stem = types == SUMMARY_TYPES
    ours = RougeScorer(types, stem, tokenizer="rouge-score")
    # The peers have no call for all pairs. Listing the pairs for them is not timed.
    left = [target for target in targets for _ in predictions] if all_pairs else targets
    right = predictions * len(targets) if all_pairs else predictions
    peers = {"rouge-score-rs": partial(rouge_score_rs.RougeScorer(types, stem).score_batch, left, right)}
    if sum(text.count("\n") + 1 for text in left) <= MOST_SENTENCES_FOR_ROUGE_SCORE:
        score = rouge_scorer.RougeScorer(types, stem).score
        peers = {"rouge-score": partial(lambda: list(map(score, left, right))), **peers}
    call = partial(ours.score_matrix if all_pairs else ours.score_batch, targets, predictions)
    moved = sum(map(len, targets + predictions)) + 12 * len(types) * len(left)
    return Case(work, shape, call, dict(peers), flops=0, bytes=moved, check=_check_scores)


def _lcs_matrix_case(shape: str, targets: list[str], predictions: list[str]) -> Case:
    score = RougeScorer(["rougeL"], tokenizer="rouge-score").score_matrix
    peers: dict[str, Call] = {"rapidfuzz": partial(rouge_peers.rouge_l_matrix, targets, predictions)}
    moved = sum(map(len, targets + predictions)) + 12 * len(targets) * len(predictions)
    return Case("ROUGE-L, all pairs", shape, lambda: score(targets, predictions)["rougeL"], peers, 0, moved)


def _filter_case(shape: str, texts: list[str], threshold: float = 0.7) -> Case:
    peers: dict[str, Call] = {name: partial(peer, texts, threshold) for name, peer in rouge_peers.FILTERS.items()}
    ours = partial(rouge.keep_novel, texts, threshold, tokenizer="rouge-score")
    return Case("`keep_novel`", shape, ours, peers, 0, sum(map(len, texts)), assert_same_indices)


def _corpus_case(shape: str, references: list[str], predictions: list[str]) -> Case:
    ours = partial(
        rouge.compute, predictions=predictions, references=references, use_stemmer=True, tokenizer="rouge-score"
    )
    peers: dict[str, Call] = {"rouge-score-rs": partial(rouge_peers.mean_of_batch, predictions, references)}

    def check(ours: dict[str, float], theirs: dict[str, float]) -> None:
        assert_agree(torch.tensor(list(ours.values())), torch.tensor(list(theirs.values())))

    return Case("`compute`, stemmed", shape, ours, peers, 0, sum(map(len, references + predictions)), check)


def _metric_case(shape: str, targets: list[str], predictions: list[str]) -> Case:
    """Without rougeLsum, for which torchmetrics would download a sentence splitter."""
    from torchmetrics.text import ROUGEScore

    def run(metric: Any) -> list[Tensor]:
        metric.reset()
        metric.update(predictions, targets)
        return list(metric.compute().values())

    keys = tuple(SUMMARY_TYPES[:3])
    ours, peer = rouge.ROUGEScore(tokenizer="rouge-score", rouge_keys=keys), ROUGEScore(rouge_keys=keys)
    moved = sum(map(len, targets + predictions))
    return Case("`ROUGEScore`", shape, partial(run, ours), {"torchmetrics": partial(run, peer)}, 0, moved)


def _bootstrap_case(shape: str, targets: list[str], predictions: list[str]) -> Case:
    """rouge-score-rs resamples as rouge-score does."""
    from rouge_score.scoring import BootstrapAggregator

    scores = list(map(RougeScorer(SUMMARY_TYPES).score, targets, predictions))

    def run(kind: Any) -> Tensor:
        aggregator = kind()
        for score in scores:
            aggregator.add_scores(score)
        return torch.tensor(list(aggregator.aggregate().values()))

    def check(ours: Tensor, theirs: Tensor) -> None:
        """The two draw different samples, and so agree only to a part of the interval's width."""
        if ((ours - theirs).abs() > (ours[:, 2:] - ours[:, :1]) / 2 + 1e-9).any():
            raise AssertionError("the intervals differ")

    peers: dict[str, Call] = {"rouge-score": partial(run, BootstrapAggregator)}
    moved = 24 * len(SUMMARY_TYPES) * len(scores)
    return Case("`BootstrapAggregator`", shape, partial(run, rouge.BootstrapAggregator), peers, 0, moved, check)


def _text_cases(sentences: list[str], setting: Setting) -> Iterator[Case]:
    def sides(count: int, length: int) -> tuple[list[str], list[str]]:
        return passages(sentences, count, length, 0), passages(sentences, count, length, 1)

    by_size = sorted(setting.documents, key=lambda document: len(document.review) * len(document.rebuttal))
    median = by_size[len(by_size) // 2]
    for (targets, predictions), length in (
        ((median.review, median.rebuttal), 1),
        (sides(150, 1), 1),
        (sides(24, 20), 20),
    ):
        shape = f"N={len(targets)} M={len(predictions)} sentences={length}"
        yield _text_case("ROUGE-2, all pairs", shape, ["rouge2"], targets, predictions, all_pairs=True)
    for rows, columns, length in (20, 20, 1), (300, 300, 1), (3000, 3000, 1), (1, 5000, 1), (100, 100, 10):
        sets = passages(sentences, rows, length, 0), passages(sentences, columns, length, 1)
        yield _lcs_matrix_case(f"N={rows} M={columns} sentences={length}", *sets)
    for count, length, threshold in (100, 1, 0.7), (3000, 1, 0.7), (2000, 1, 0.4), (500, 8, 0.7):
        texts = with_rewordings(passages(sentences, count, length, 0), count)
        yield _filter_case(f"N={count} sentences={length} threshold={threshold}", texts, threshold)
    for make_case, counts in (_corpus_case, (16, 1000)), (_metric_case, (16, 100)), (_bootstrap_case, (100, 1000)):
        for count in counts:
            yield make_case(f"B={count} sentences=3", *sides(count, 3))
    for work, types, sizes in (
        (
            "ROUGE-2, aligned pairs",
            ["rouge2"],
            [(1, 1), (32, 1), (1000, 1), (20000, 1), (200, 20), (2, 2000)],
        ),
        ("ROUGE-L, aligned pairs", ["rougeL"], [(1000, 1), (200, 20)]),
        ("ROUGE-1, 2, L, Lsum, stemmed", SUMMARY_TYPES, [(16, 3), (1000, 3)]),
    ):
        for count, length in sizes:
            yield _text_case(work, f"B={count} sentences={length}", types, *sides(count, length))


def _id_case(op: Op, ids: list[Tensor], compile_peers: bool, **peers: Op) -> Case:
    calls: dict[str, Call] = {f"torch, {name}": partial(peer, *ids) for name, peer in peers.items()}
    if compile_peers:
        calls |= {f"torch.compile, {name}": partial(plain.compiled(peer), *ids) for name, peer in peers.items()}
    ours = partial(op, *ids, PAD_ID)
    names = "BL" if ids[0].dim() == 2 else "BNL"
    return Case(
        op.__name__,
        " ".join(f"{name}={size}" for name, size in zip(names, ids[0].shape, strict=True)),
        ours,
        calls,
        flops=0,
        bytes=2 * ids[0].nbytes + ours().nbytes,
        check=lambda ours, theirs: assert_agree(ours.float(), theirs.float()),
    )


def _id_cases(sentences: list[str], setting: Setting) -> Iterator[Case]:
    def sides(*shape: int) -> list[Tensor]:
        """About enough sentences to fill the width, cut or padded to it as a model's batch would be."""
        *counts, width = shape
        count = torch.Size(counts).numel()
        texts = (passages(sentences, count, max(1, width // 24), seed) for seed in (0, 1))
        padded = (torch.nn.functional.pad(ids, (0, width - ids.shape[1])) for ids in RougeScorer([]).encode(*texts))
        return [ids.view(shape).to(setting.device) for ids in padded]

    def case(op: Op, shape: tuple[int, ...], **peers: Op) -> Case:
        return _id_case(op, sides(*shape), setting.compile, **peers)

    for shape in (32, 40), (200_000, 64), (4096, 600):
        yield case(ops.rouge_n, shape, comparing=plain.rouge_2_comparing, sorting=plain.rouge_2_sorting)
    yield case(ops.rouge_n, (2, 100_000), sorting=plain.rouge_2_sorting)
    for shape in (32, 40), (200_000, 64), (256, 512):
        yield case(ops.rouge_l, shape, rows=plain.rouge_l_by_rows)
    for op, comparing, product in SET_OPS:
        for sets in (1, 24, 40), (64, 48, 40):
            yield case(op, sets, comparing=comparing, product=product)
        yield case(op, (1, 4096, 40), product=product)


def _wide_text_cases(targets: list[str], predictions: list[str], shape: str) -> Iterator[Case]:
    import rouge_score_rs

    yield _text_case("ROUGE-2, all pairs", shape, ["rouge2"], targets, predictions, all_pairs=True)
    yield _lcs_matrix_case(shape, targets, predictions)
    yield _filter_case(shape, with_rewordings(targets + predictions, 2 * len(targets)))
    for make_case in _corpus_case, _metric_case, _bootstrap_case:
        yield make_case(shape, targets, predictions)
    yield _text_case("ROUGE-2, aligned pairs", shape, ["rouge2"], targets, predictions)
    yield _text_case("ROUGE-L, aligned pairs", shape, ["rougeL"], targets, predictions)
    yield _text_case("ROUGE-1, 2, L, Lsum, stemmed", shape, SUMMARY_TYPES, targets, predictions)

    def check(ours: dict[str, Any], theirs: dict[str, Any]) -> None:
        _check_scores({name: torch.tensor(score) for name, score in ours.items()}, [theirs])

    scorers = RougeScorer(SUMMARY_TYPES[:3], tokenizer="rouge-score"), rouge_score_rs.RougeScorer(SUMMARY_TYPES[:3])
    for method, target in ("score", targets[0]), ("score_multi", targets):
        ours, peer = (partial(getattr(scorer, method), target, predictions[0]) for scorer in scorers)
        moved = len("".join(target)) + len(predictions[0])
        yield Case(f"ROUGE-1, 2, L, `{method}`", shape, ours, {"rouge-score-rs": peer}, 0, moved, check)


def wide_cases(condition: Condition, setting: Setting) -> Iterator[Case]:
    """A text of two words or more for each item of the batch. The ops on sets take them all as one set."""
    words = " ".join(_sentences(setting)).split()
    draw = random.Random(0)

    def text(length: int) -> str:
        start = draw.randrange(max(1, len(words) - length))
        return " ".join(words[start : start + length]).replace(". ", ".\n")

    texts = [[text(length) for length in condition.lengths().clamp(min=2).tolist()] for _ in range(2)]
    if not condition.transposed and not condition.compiled:
        yield from _wide_text_cases(texts[0], texts[1], f"B={condition.batch} words={condition.length}")

    rows = [condition.lay_out(ids) for ids in RougeScorer([]).encode(*texts)]
    jobs: tuple[tuple[Op, list[Tensor], dict[str, Op]], ...] = (
        (ops.rouge_n, rows, {"comparing": plain.rouge_2_comparing, "sorting": plain.rouge_2_sorting}),
        (ops.rouge_l, rows, {"rows": plain.rouge_l_by_rows}),
        *((op, [ids[None] for ids in rows], {"comparing": one, "product": other}) for op, one, other in SET_OPS),
    )
    for op, ids, peers in jobs:
        case = _id_case(op, ids, condition.compiled, **peers)
        yield dataclasses.replace(case, ours=compiled(case.ours)) if condition.compiled else case
