"""How right `pairs predict` is, from raw text: `python -m benchmarks.pair_quality RR_FILE [--disapere FILE]`.

The file must be one that the model was not trained on. docs/pairs.md defines the measures.
"""

import argparse
import dataclasses
import json
import random
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from pygraphnlp.pairs import Document, PairExtractor, metrics, read_rr
from pygraphnlp.pairs.data.augmentation import flatten, without, wrap
from pygraphnlp.pairs.data.documents import Arguments
from pygraphnlp.pairs.data.drafts import Draft, Row
from pygraphnlp.pairs.prediction import Argument, Prediction

Predict = Callable[[Sequence[Document]], Iterable[Prediction]]
Letters = tuple[int, int]
"""A stretch of a passage, counted in letters and digits, so that it does not depend on layout."""

_SAME_SPAN = 0.9
_CALIBRATION_BINS = 5


def _count(text: str) -> int:
    return sum(map(str.isalnum, text))


def _true_letters(rows: Sequence[Row]) -> dict[Any, Letters]:
    spans: dict[Any, Letters] = {}
    end = 0
    for row in rows:
        start, end = end, end + _count(row.text)
        if row.argument is not None:
            spans[row.argument] = (spans.get(row.argument, (start,))[0], end)
    return spans


def _letters(prediction: Prediction, side: int, argument: Argument) -> Letters:
    start = _count(prediction.document.passages[side].text[: argument.start])
    return start, start + _count(argument.text)


def _overlap(first: Letters, second: Letters) -> int:
    return max(0, min(first[1], second[1]) - max(first[0], second[0]))


def _same(first: Letters, second: Letters) -> bool:
    return _overlap(first, second) >= _SAME_SPAN * (max(first[1], second[1]) - min(first[0], second[0]))


def _f1(right: int, true: int, found: int) -> float:
    return 200 * right / max(true + found, 1)


def _predict(predict: Predict, drafts: Sequence[Draft], layout: Callable[[str], str] = str) -> list[Prediction]:
    return list(predict([draft.from_text(layout) for draft in drafts]))


def pair_f1(drafts: Sequence[Draft], predictions: Sequence[Prediction]) -> float:
    """A pair is right if each of its spans shares 90% of its union with the true one."""
    right = true = found = 0
    for draft, prediction in zip(drafts, predictions, strict=True):
        points, answers = _true_letters(draft.review), _true_letters(draft.rebuttal)
        pairs = [
            (_letters(prediction, 0, pair.review), _letters(prediction, 1, pair.rebuttal)) for pair in prediction.pairs
        ]
        right += sum(any(_same(points[p], a) and _same(answers[q], b) for a, b in pairs) for p, q in draft.pairs)
        true, found = true + len(draft.pairs), found + len(pairs)
    return _f1(right, true, found)


def share_listed(drafts: Sequence[Draft], predictions: Sequence[Prediction], wanted: Sequence[Iterable[Any]]) -> float:
    """Of each draft's `wanted` points, the percentage that lie at least half in points called unanswered."""
    listed = []
    for draft, prediction, names in zip(drafts, predictions, wanted, strict=True):
        points, called = (
            _true_letters(draft.review),
            [_letters(prediction, 0, point) for point in prediction.unanswered],
        )
        spans = [points[name] for name in names]
        listed += [2 * sum(_overlap(span, other) for other in called) >= span[1] - span[0] for span in spans]
    return 100 * sum(listed) / max(len(listed), 1)


def outcomes(drafts: Sequence[Draft], predictions: Sequence[Prediction]) -> list[tuple[float, str, bool]]:
    """For each point found that lies mostly in true ones: its `answered`, its status, and whether it was answered."""
    found: list[tuple[float, str, bool]] = []
    for draft, prediction in zip(drafts, predictions, strict=True):
        points, present = _true_letters(draft.review), _true_letters(draft.rebuttal)
        answered = {point for point, answer in draft.pairs if answer in present}
        for point in prediction.review:
            span = _letters(prediction, 0, point)
            shared = {name: _overlap(span, other) for name, other in points.items()}
            if 2 * sum(shared.values()) > span[1] - span[0]:
                found.append((point.answered, point.status, max(shared, key=shared.__getitem__) in answered))
    return found


def _trust(results: Sequence[tuple[float, str, bool]]) -> dict[str, float]:
    gaps = [0.0] * _CALIBRATION_BINS
    for probability, _, answered in results:
        gaps[min(int(probability * _CALIBRATION_BINS), _CALIBRATION_BINS - 1)] += probability - answered
    figures = {"expected calibration error of `answered`": 100 * sum(map(abs, gaps)) / max(len(results), 1)}
    for status in ("answered", "unsure", "unanswered"):
        truths = [answered for _, own, answered in results if own == status]
        figures[f"status {status}: share of points"] = 100 * len(truths) / max(len(results), 1)
        figures[f"status {status}: truly answered"] = 100 * sum(truths) / max(len(truths), 1)
    return figures


def on_corpus_sentences(predict: Predict, documents: Sequence[Document]) -> dict[str, float]:
    """Exact matches, as the literature counts them."""
    found = [
        Arguments(
            ([point.span for point in prediction.review], [answer.span for answer in prediction.rebuttal]),
            [(pair.review.span, pair.rebuttal.span) for pair in prediction.pairs],
        )
        for prediction in predict(documents)
    ]
    scores = metrics.score([document.gold for document in documents if document.gold], found)
    return {f"{name} F1, on the corpus's sentences": scores[name]["f1"] for name in ("pairs", "mining")}


def from_raw_text(predict: Predict, documents: Sequence[Document]) -> dict[str, float]:
    """Pair F1 in three layouts, the points listed when answers are missing, and how far statuses can be trusted."""
    drafts = [Draft.of(document, index).as_typed() for index, document in enumerate(documents)]
    plain = _predict(predict, drafts)
    figures = {"pair F1, from raw text": pair_f1(drafts, plain)}
    for name, layout in {"wrapped at 80": wrap, "on one line": flatten}.items():
        figures[f"pair F1, {name}"] = pair_f1(drafts, _predict(predict, drafts, layout))

    every_point = [list(_true_letters(draft.review)) for draft in drafts]
    thanks = [Row("", "We are grateful for these remarks, and thank the reviewer.")]
    blank = [dataclasses.replace(draft, rebuttal=thanks * (index % 2)) for index, draft in enumerate(drafts)]
    foreign = [
        dataclasses.replace(draft, rebuttal=drafts[index - len(drafts) // 2].rebuttal)
        for index, draft in enumerate(drafts)
    ]
    generator, cut, bereft = random.Random(0), [], []
    for draft in drafts:
        points = sorted({point for point, _ in draft.pairs}, key=str)
        for point in generator.sample(points, min(2, len(points))):
            answers = {answer for other, answer in draft.pairs if other == point}
            rows = without(draft.rebuttal, lambda row: row.argument in answers)  # noqa: B023 (called at once)
            cut.append(dataclasses.replace(draft, rebuttal=rows))
            bereft.append([point])
    for name, altered, wanted in [
        ("with no answers", blank, every_point),
        ("with another paper's", foreign, every_point),
        ("with that answer cut", cut, bereft),
    ]:
        figures[f"listed as unanswered, {name}"] = share_listed(altered, _predict(predict, altered), wanted)
    return figures | _trust(outcomes(drafts, plain))


def on_disapere(predict: Predict, items: Sequence[dict[str, Any]]) -> dict[str, float]:
    """F1 of sentence links, and of unanswered requests. A sentence lies in a span if most of its characters do."""

    def sentences(item: dict[str, Any], side: str, argument: Argument) -> list[int]:
        span = argument.start, argument.end
        return [i for i, own in enumerate(item["sentences"][side]) if 2 * _overlap(own, span) > own[1] - own[0]]

    true: dict[str, set[tuple[int, ...]]] = {"links": set(), "unanswered requests": set()}
    found: dict[str, set[tuple[int, ...]]] = {name: set() for name in true}
    predictions = predict([Document.from_texts(item["review"], item["rebuttal"]) for item in items])
    for index, (item, prediction) in enumerate(zip(items, predictions, strict=True)):
        requests = set(item["requests"])
        true["links"] |= {(index, *link) for link in item["links"]}
        true["unanswered requests"] |= {(index, row) for row in requests - {row for row, _ in item["links"]}}
        for pair in prediction.pairs:
            rows, columns = sentences(item, "review", pair.review), sentences(item, "rebuttal", pair.rebuttal)
            found["links"] |= {(index, row, column) for row in rows for column in columns}
        for point in prediction.unanswered:
            found["unanswered requests"] |= {(index, row) for row in requests & set(sentences(item, "review", point))}
    return {
        f"DISAPERE {name} F1": _f1(len(true[name] & found[name]), len(true[name]), len(found[name])) for name in true
    }


def main() -> None:
    """Prints each measure, in percent."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument(
        "--disapere", type=Path, metavar="FILE", help="JSON lines with texts, sentences, requests and links"
    )
    parser.add_argument("--model", metavar="DIR")
    options = parser.parse_args()
    predict, documents = PairExtractor.load(options.model).predict_documents, read_rr(options.file)
    figures = on_corpus_sentences(predict, documents) | from_raw_text(predict, documents)
    if options.disapere:
        figures |= on_disapere(predict, [json.loads(line) for line in options.disapere.read_bytes().splitlines()])
    for name, value in figures.items():
        print(f"{name:56}{value:6.1f}")


if __name__ == "__main__":
    main()
