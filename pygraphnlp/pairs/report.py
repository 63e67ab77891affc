"""The HTML report: both passages with their pairs linked, and the two graphs."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from ..tasks.pages import render_page
from .data.documents import Passage, Span
from .prediction import Prediction

MOST_EDGES = 600
"""Of each graph; the report says when it draws only the strongest."""


def _runs(passage: Passage, owners: Mapping[int, Span]) -> list[tuple[Span | None, str]]:
    """The whole text, in stretches that each lie in one argument, or in none."""
    runs = []
    for owner, group in itertools.groupby(range(len(passage)), owners.get):
        indices = list(group)
        start, end = passage.offsets((indices[0], indices[-1]))
        runs.append((owner, passage.text[start:end]))
    return runs


def _strongest_edges(weights: Tensor) -> dict[str, Any]:
    places, values = weights.nonzero(), weights[weights != 0]
    kept = values.argsort(stable=True)[-MOST_EDGES:]
    edges = [(*place, value) for place, value in zip(places[kept].tolist(), values[kept].tolist(), strict=True)]
    return {"edges": edges, "count": len(values)}


def _view(index: int, prediction: Prediction, graphs: Mapping[str, Tensor]) -> dict[str, Any]:
    pairs = [(pair.review.span, pair.rebuttal.span) for pair in prediction.pairs]
    spans = [
        sorted({argument.span for argument in arguments} | {pair[side] for pair in pairs})
        for side, arguments in enumerate((prediction.review, prediction.rebuttal))
    ]
    numbers = {span: number for number, span in enumerate(spans[0], start=1)}
    points_of: list[dict[Span, list[int]]] = [{span: [number] for span, number in numbers.items()}, {}]
    for point, answer in pairs:
        points_of[1].setdefault(answer, []).append(numbers[point])
    owners = [{row: span for span in own for row in range(span[0], span[1] + 1)} for own in spans]
    return {
        "index": index,
        "owners": owners,
        "prediction": prediction,
        "numbers": numbers,
        "points_of": points_of,
        "answered": {point for point, _ in pairs},
        "runs": [_runs(passage, own) for passage, own in zip(prediction.document.passages, owners, strict=True)],
        "graphs": {name: _strongest_edges(weights) for name, weights in graphs.items()},
    }


def render(results: Sequence[tuple[Prediction, Mapping[str, Tensor]]]) -> str:
    """From each prediction and its `PairExtractor.graphs`."""
    return render_page("pairs/report.html", views=[_view(index, *result) for index, result in enumerate(results)])
