"""The report and the CSV, from predictions made by hand."""

import csv
import io
import json
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("transformers")
pytest.importorskip("pydantic")
pytest.importorskip("ftfy")
pytest.importorskip("latex2mathml")

from pygraphnlp import pairs
from pygraphnlp.cli import main
from pygraphnlp.pairs import Argument, ArgumentPair, Document, Point, Prediction
from pygraphnlp.pairs.extractor import SHIPPED_MODEL
from pygraphnlp.pairs.markdown_html import render_markdown
from pygraphnlp.pairs.report import render
from pygraphnlp.pairs.spreadsheet import HEADER, csv_rows

HOSTILE = "<script>alert(1)</script> ![a](http://example.org/a.png) [b](javascript:x) $\\text{<img src=a>}\\href{c}{d}$"
DOCUMENT = Document.from_texts(
    f"- It is slow.\n=1+1 is wrong.\n{HOSTILE}", "Thanks.", "@id", "We sped it up.", reviewer="<i>R</i>"
)


def predicted(document):
    """The first point is answered by the last sentence, and no other is."""
    if document.id == "swapped":
        return Prediction(document, [], [], [], [], "the files are swapped")
    review, rebuttal = (passage.sentences for passage in document.passages)
    points = [
        Point((n, n), *sentence, 1.0, "unanswered" if n else "answered", 0.1 if n else 0.9, f"W{n + 1}")
        for n, sentence in enumerate(review)
    ]
    answer = Argument((len(rebuttal) - 1,) * 2, *rebuttal[-1], 1.0)
    return Prediction(document, points, [answer], [ArgumentPair(points[0], answer, 1.0)], points[1:])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_the_report_of_a_batch():
    swapped = Document.from_texts("We thank you.", "It is slow.", "swapped")
    page = Page(render([(predicted(document), {}) for document in (DOCUMENT, swapped, DOCUMENT)]))
    assert "6 points in 3 reviews, of which 1 could not be judged" in page.text
    assert "4 unanswered" in page.text and "Not judged: the files are swapped" in page.text
    assert page.text.index("W1") < page.text.index("From the general response") < page.text.index("W2")
    assert "<script>alert(1)</script>" in page.text and "<i>R</i>" in page.text
    assert not {"script", "img", "link"} & set(page.tags)
    assert [value for name, value in page.attributes if name in ("href", "src")] == [f"#review-{n}" for n in (1, 2, 3)]


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("**W1.** a_b_c `*x*`", "<strong>W1.</strong> a_b_c <code>*x*</code>"),
        ("2. One\n5. Two", '<li value="5">Two'),
        ("| $|x|$ | b |\n|---|---|\n| 1 | 2 |", "<td>2</td>"),
        ("| a |\n|---|\n| b | lost |", "lost"),
        ("$\\tau^2$", "<msup><mi>τ</mi><mn>2</mn></msup>"),
        ("$x^$ and $5% < 6%$", "<code>$x^$</code> and <code>$5% &lt; 6%$</code>"),
        ("It costs $5 and then $6 more.", "It costs $5 and then $6 more."),
        ("```python\n$a$ < b\n```", "<pre>$a$ &lt; b\n</pre>"),
    ],
)
def test_markdown(markdown, expected):
    assert expected in render_markdown(markdown)


@settings(max_examples=200)
@given(
    st.lists(
        st.sampled_from(
            [
                *'{}^_&[]()|"<> \n`*1x\ue000',
                *(rf"\{name}" for name in ("frac", "left", "right", "sqrt", "text", "over", "color", "hspace", "href")),
                *(r"\begin{array}", r"\end{array}", r"\\"),
                *("<script>", "&#xE000;0&#xE001;", "&lt;img&gt;"),
            ]
        )
    ).map("".join)
)
def test_no_formula_breaks_the_page(formula):
    page = Page(render_markdown(f"${formula}$ {formula}"))
    assert not {"script", "img", "x", "a"} & set(page.tags) and "href" not in dict(page.attributes)


def test_csv_cells_stay_text():
    rows = list(csv.DictReader(io.StringIO(HEADER[1:] + csv_rows(predicted(DOCUMENT), 1))))
    assert [(row["id"], row["label"], row["status"], row["point"], row["answer"]) for row in rows[:2]] == [
        ("'@id", "W1", "answered", "'- It is slow.", "We sped it up."),
        ("'@id", "W2", "unanswered", "'=1+1 is wrong.", ""),
    ]


@pytest.fixture
def predict(tmp_path, monkeypatch):
    """The command, on documents with the given ids. It is interrupted at one called "stop"."""

    def predict_documents(documents):
        for document in documents:
            if document.id == "stop":
                raise KeyboardInterrupt
            yield predicted(document)

    def run(ids, *options):
        items = [{"id": id, "reviewer": "R2", "review": "Slow.\nWhy?", "rebuttal": "No."} for id in ids]
        (tmp_path / "in.json").write_text(json.dumps(items))
        main(["pairs", "predict", "--input", "in.json", *options])

    extractor = SimpleNamespace(predict_documents=predict_documents, graphs=lambda _: {})
    monkeypatch.setattr(pairs.PairExtractor, "load", lambda *_: extractor)
    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize(("name", "lines"), [("out.jsonl", 2), ("out.csv", 5)])
def test_an_interruption_keeps_what_was_finished(predict, tmp_path, capsys, name, lines):
    with pytest.raises(SystemExit):
        predict(["a", "b", "stop"], "--output", name, "--html", "out.html")
    [message] = capsys.readouterr().err.splitlines()
    kept, report = (tmp_path / message.split(" in ")[n].split(";")[0] for n in (1, 2))
    assert len(kept.read_text().splitlines()) == lines and "4 points in 2 reviews" in report.read_text()
    assert not (tmp_path / name).exists() and not (tmp_path / "out.html").exists()


def test_the_table_shows_labels_and_statuses(predict, capsys):
    predict(["a", "swapped"])
    table = capsys.readouterr().out
    assert table.index("R2: 1 of 2") < table.index("W1") < table.index("unanswered") < table.index("files are swapped")


def test_a_document_that_cannot_be_judged(predict, tmp_path):
    with pytest.raises(SystemExit, match="the files are swapped"):
        predict(["swapped"], "--output", "out.jsonl", "--html", "out.html")
    assert [path.name for path in tmp_path.iterdir()] == ["in.json"]
    with pytest.warns(UserWarning, match="document 2 was not judged"):
        predict(["a", "swapped"], "--output", "out.jsonl")
    first, second = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert (first["reviewer"], second["problem"]) == ("R2", "the files are swapped")


@pytest.mark.parametrize(("given", "expected"), [("default", SHIPPED_MODEL), ("./default", "./default")])
def test_training_takes_predictions_and_a_model_to_start_from(predict, monkeypatch, given, expected):
    calls = []
    monkeypatch.setattr(pairs, "train", lambda *data, **options: calls.append((*data, options["start_from"])))
    predict(["a"], "--output", "out.jsonl")
    main(["pairs", "train", "--from", given, "--train", "out.jsonl", "--output", "model"])
    [([document], dev, start)] = calls
    assert (document.gold.pairs, document.gold.unanswered, dev, start) == ([((0, 0), (0, 0))], [(1, 1)], [], expected)
