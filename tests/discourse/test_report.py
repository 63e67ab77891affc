import re
from xml.etree import ElementTree

import pytest

pytest.importorskip("jinja2")

from pygraphnlp.discourse.data.relations import Relation
from pygraphnlp.discourse.prediction import Prediction, WordGraph
from pygraphnlp.discourse.report import MOST_PMI_EDGES, render

PROBABILITIES = {"Comparison": 0.1, "Contingency": 0.625, "Expansion": 0.2, "Temporal": 0.075}
EDGES = {"dependency": [(0, 1)], "pmi": [(0, 2)], "root": [(1, 2)]}
ATTENTION = [
    [[0.5, 0.2, 0.3], [0.1, 0.3, 0.6], [0.7, 0.05, 0.25]],
    [[0.1, 0.4, 0.5], [0.8, 0.1, 0.1], [0.2, 0.2, 0.6]],
]


def page(words, edges, attention, id=None):
    prediction = Prediction(Relation(*map(" ".join, words), id=id), "Contingency", PROBABILITIES)
    return render([(prediction, WordGraph(words, edges, attention))])


def drawing(html):
    return ElementTree.fromstring(re.search(r"(?s)<svg.*</svg>", html)[0])


def test_a_line_of_output_has_the_id_only_if_the_input_does():
    lines = [Prediction(Relation("a", "b", id=id), "Temporal", PROBABILITIES).to_json() for id in (None, 0)]
    assert lines == [{"label": "Temporal", "probabilities": PROBABILITIES}, {"id": 0, **lines[0]}]


def test_each_edge_joins_its_words_and_carries_both_directions_of_each_layer():
    html = page((("It", "rained"), ("Puddles",)), EDGES, ATTENTION)
    svg = drawing(html)
    words = svg.findall("g[@data-self]")
    assert [(word.findtext("text"), word.get("data-self")) for word in words] == [
        ("It", ".50 .10"),
        ("rained", ".30 .10"),
        ("Puddles", ".25 .60"),
    ]
    places = [re.search(r"\d+", word.get("transform"))[0] for word in words]
    for kind, weights in {"dependency": ".20 .10 .40 .80", "pmi": ".30 .70 .50 .20", "root": ".60 .05 .10 .20"}.items():
        [path] = svg.findall(f"g[@class='{kind}']/path")
        numbers = re.findall(r"-?\d+", path.get("d"))
        assert [numbers[0], numbers[-2]] == [places[end] for end in EDGES[kind][0]]
        assert path.get("data-weights") == weights
    assert "62.5%" in html and "layer 2" in html and not re.search(r"src=|href=|url\(", html)


def test_text_and_ids_are_escaped():
    hostile = '"><img/onerror=x>{{7*7}}</svg>'
    html = page(((hostile, "&"), ("</script>",)), EDGES, ATTENTION, id=hostile)
    assert "<img" not in html and html.count("</script>") == 1
    assert drawing(html).findtext("g/title") == hostile


def test_a_dense_graph_keeps_every_word_and_says_that_it_draws_the_strongest_edges():
    words = tuple(tuple(f"{side}{index}" for index in range(200)) for side in "ab")
    attention = [[[0.9 * (target == 199) for _ in range(400)] for target in range(400)]]
    html = page(words, {"pmi": [(a, b) for a in range(200) for b in range(200, 400)]}, attention)
    ends = [path.get("data-ends") for path in drawing(html).iter("path")]
    assert len(ends) == MOST_PMI_EDGES and sum(end.startswith("199 ") for end in ends) == 200
    assert f"the strongest {MOST_PMI_EDGES} of 40000" in html and len(drawing(html).findall("g/text")) == 400


def test_a_model_with_no_graph_gets_its_probabilities_alone():
    html = page((("a",), ("b",)), {"pmi": []}, [])
    assert "62.5%" in html and "<svg" not in html
