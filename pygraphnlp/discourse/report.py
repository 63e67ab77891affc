"""The HTML report: each pair's class probabilities, and its word graph with the attention on every edge."""

import heapq
import itertools
import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..tasks.pages import render_page
from .prediction import Prediction, WordGraph

MOST_PMI_EDGES = 300
"""Of each pair; the report says when it draws only the strongest."""

# In the order drawn.
_KINDS = {"pmi": "PMI", "neighbour": "next word", "dependency": "dependency", "root": "root to root"}
_LONGEST_LABEL = 24
# In pixels. Words are set in a fixed-width font, so that their sizes are known here.
_LETTER, _PADDING, _GAP, _WIDEST_GAP, _HALF_HEIGHT = 7.3, 10, 5, 30, 11
_BETWEEN_ROWS, _HIGHEST_ARC, _MARGIN, _PAGE = 130, 80, 20, 1150


class _Node(NamedTuple):
    word: str
    label: str
    x: int
    y: int
    width: int


def _label(word: str) -> str:
    return word if len(word) <= _LONGEST_LABEL else word[: _LONGEST_LABEL - 1] + "…"


def _width(label: str) -> int:
    cells = sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in label)
    return 2 * math.ceil((_LETTER * cells + _PADDING) / 2)


def _place(words: Sequence[Sequence[str]]) -> tuple[list[_Node], int]:
    """Two rows, the shorter one spread out, and the width of the drawing."""
    widths = [[_width(_label(word)) for word in row] for row in words]
    longest = max(sum(row) + _GAP * len(row) for row in widths)
    nodes = []
    for side, (row, own) in enumerate(zip(words, widths, strict=True)):
        gap = min(_WIDEST_GAP, (longest - sum(own)) / max(len(own), 1))
        spare = longest - sum(own) - gap * len(own)
        # A short row stays in view when the drawing has to scroll.
        start = _MARGIN + gap / 2 + max(0, spare - max(0, longest - _PAGE)) / 2
        lefts = itertools.accumulate((width + gap for width in own), initial=start)
        for word, width, left in zip(row, own, lefts, strict=False):
            nodes.append(_Node(word, _label(word), round(left + width / 2), side * _BETWEEN_ROWS, width))
    return nodes, longest + 2 * _MARGIN


def _arc_height(start: _Node, end: _Node) -> int:
    return min(_HIGHEST_ARC, round(2.2 * math.sqrt(abs(start.x - end.x))))


def _path(start: _Node, end: _Node) -> str:
    """Between the rows, a line. Within one, an arc on its outer side."""
    if start.y != end.y:
        upper, lower = (start, end) if start.y < end.y else (end, start)
        return f"M{upper.x} {upper.y + _HALF_HEIGHT} {lower.x} {lower.y - _HALF_HEIGHT}"
    outwards = 1 if start.y else -1
    foot = start.y + outwards * _HALF_HEIGHT
    handle = foot + outwards * _arc_height(start, end) * 4 // 3
    return f"M{start.x} {foot}C{start.x} {handle} {end.x} {handle} {end.x} {foot}"


def _drawing(graph: WordGraph) -> dict[str, Any]:
    nodes, width = _place(graph.words)

    def weights(*pairs: tuple[int, int]) -> list[float]:
        """For each layer, of each (target, source)."""
        return [layer[target][source] for layer in graph.attention for target, source in pairs]

    def written(values: list[float]) -> str:
        return " ".join(f"{value:.2f}".lstrip("0") for value in values)

    kinds, arcs = [], {0: 0, _BETWEEN_ROWS: 0}
    for kind, name in _KINDS.items():
        pairs = drawn = graph.edges.get(kind, [])
        if kind == "pmi":
            drawn = heapq.nlargest(MOST_PMI_EDGES, pairs, lambda pair: max(weights(pair, pair[::-1]), default=0))
        edges = []
        for first, second in drawn:
            start, end, own = nodes[first], nodes[second], weights((first, second), (second, first))
            edges.append((_path(start, end), first, second, written(own), written([max(own[:2], default=0.2)])))
            if start.y == end.y:
                arcs[start.y] = max(arcs[start.y], _arc_height(start, end))
        if edges:
            kinds.append({"kind": kind, "name": name, "edges": edges, "count": len(pairs)})
    above, below = (max(height, _MARGIN) + _HALF_HEIGHT + 4 for height in arcs.values())
    return {
        "nodes": [(node, written(weights((index, index)))) for index, node in enumerate(nodes)],
        "kinds": kinds,
        "layers": len(graph.attention),
        "box": (0, -above, width, above + _BETWEEN_ROWS + below),
    }


def render(results: Sequence[tuple[Prediction, WordGraph]]) -> str:
    """A self-contained page, with a section for each prediction and its graph."""
    return render_page(
        "discourse/report.html",
        counts=Counter(prediction.label for prediction, _ in results),
        pairs=((prediction, _drawing(graph)) for prediction, graph in results),
    )
