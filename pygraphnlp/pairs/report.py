"""The HTML report: each point beside its answers, and for several documents, their totals and an index."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from ..tasks.pages import render_page
from .data.documents import Passage
from .markdown_html import render_markdown
from .prediction import STATUSES, Argument, Point, Prediction

MOST_DOCUMENTS_WITH_GRAPHS = 10
"""A thread's worth. In a larger batch the graphs would be most of the page, and of its cost."""
MOST_EDGES = 600
"""Of each graph; the report says when it draws only the strongest."""


def render(results: Sequence[tuple[Prediction, Mapping[str, Tensor]]]) -> str:
    """Makes the report.

    Args:
        results: Each prediction, with its `PairExtractor.graphs` or with `{}` to draw none.

    Returns:
        One page of HTML, which loads nothing else.
    """
    views = [_view(number, *result) for number, result in enumerate(results, start=1)]
    totals = {status: sum(view["counts"][status] for view in views) for status in STATUSES}
    return render_page("pairs/report.html", views=views, totals=totals)


def _view(number: int, prediction: Prediction, graphs: Mapping[str, Tensor]) -> dict[str, Any]:
    document = prediction.document
    review, rebuttal = document.passages
    has_labels = any(point.label for point in prediction.review)
    rows = [
        {
            "point": point,
            # A number of ours beside the reviewer's own would be taken for one of them.
            "label": point.label or ("Unnumbered" if has_labels else f"Point {place}"),
            "html": render_markdown(review.shown(point.span)),
            "answers": [
                (render_markdown(rebuttal.shown(answer.span)), document.is_general(answer.span))
                for answer in prediction.answers(point)
            ],
        }
        for place, point in enumerate(prediction.review, start=1)
    ]
    paired = sorted({pair.rebuttal for pair in prediction.pairs}, key=lambda answer: answer.span)
    return {
        "number": number,
        "name": document.name or f"Review {number}",
        "prediction": prediction,
        "counts": prediction.counts,
        "rows": rows,
        "whole": [list(_stretches(review, prediction.review)), list(_stretches(rebuttal, paired))],
        "graphs": {name: _strongest_edges(weights) for name, weights in graphs.items() if weights.any()},
    }


def _stretches(passage: Passage, arguments: Sequence[Argument]) -> Iterator[tuple[str | None, str]]:
    """The whole text, in stretches: each argument with its status, and what lies between with None."""
    done = 0
    for argument in arguments:
        yield None, passage.text[done : argument.start]
        status = argument.status if isinstance(argument, Point) else "answered"
        yield status, passage.text[max(done, argument.start) : argument.end]
        done = max(done, argument.end)
    yield None, passage.text[done:]


def _strongest_edges(weights: Tensor) -> dict[str, Any]:
    places, values = weights.nonzero(), weights[weights != 0]
    kept = values.argsort(stable=True)[-MOST_EDGES:]
    edges = [(*place, value) for place, value in zip(places[kept].tolist(), values[kept].tolist(), strict=True)]
    return {"edges": edges, "count": len(values)}
