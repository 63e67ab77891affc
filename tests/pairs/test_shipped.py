"""The shipped model on threads whose right reading is plain, and the one that release 4a6b1b3 shipped."""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

pytest.importorskip("transformers")
pytest.importorskip("ftfy")

from pygraphnlp import pairs
from pygraphnlp.pairs import Document, PairExtractor
from pygraphnlp.pairs.data.augmentation import flatten, wrap
from pygraphnlp.pairs.extractor import SHIPPED_MODEL
from pygraphnlp.tasks import model_folder

SAMPLE = [(Path(pairs.__file__).parents[1] / "samples" / name).read_text() for name in ("review.txt", "rebuttal.txt")]
POINTS = [
    "The experiments use only one small dataset.",
    "The proof of Lemma 2 assumes convexity.",
    "No error bars are reported.",
    "Will the code be released?",
]
ANSWERS = [
    "We added experiments on three larger datasets, with the same ranking.",
    "Lemma 2 needs only smoothness, and we have rewritten its proof without convexity.",
    "All tables now report error bars over five seeds.",
    "The code will be released on acceptance.",
]
ABOUT_SPEECH = [
    "The speech corpus was recorded in a quiet studio with twelve speakers.",
    "Transcripts were checked by two native listeners.",
    "The audio is sampled at 16 kHz, and silences are trimmed.",
    "Speakers of both dialects gave their written consent.",
]


def listed(items, style="{}. "):
    return "\n\n".join(style.format(number) + item for number, item in enumerate(items, start=1))


def review(style="{}. "):
    return "The paper proposes a new optimiser.\n\n" + listed(POINTS, style)


def load(folder=None):
    try:
        return PairExtractor.load(folder, "cpu")
    except OSError as error:  # the encoder cannot be downloaded
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def extractor():
    return load()


def statuses(prediction):
    return " ".join(point.status for point in prediction.review)


def test_it_is_small_and_borrows_its_encoder():
    assert sum(path.stat().st_size for path in SHIPPED_MODEL.iterdir()) <= 10_000_000
    assert not any(name.startswith("encoder.") for name in model_folder.load(SHIPPED_MODEL, "pairs").parts["weights"])


@pytest.mark.parametrize("layout", [str, wrap, flatten])
def test_the_sample_reads_the_same_in_any_layout(extractor, layout):
    prediction = extractor.predict(*map(layout, SAMPLE))
    assert statuses(prediction) == "answered answered answered unanswered"
    assert [point.label for point in prediction.review] == list("1234")
    assert [prediction.answers(point)[0].text[0] for point in prediction.review[:3]] == list("123")


@pytest.mark.parametrize("text", [SAMPLE[0], review(""), review(), review("**W{}.** ")], ids=range(4))
@pytest.mark.parametrize("rebuttal", ["", "Many thanks for this review.", listed(ABOUT_SPEECH)], ids=range(3))
def test_points_are_found_and_unanswered_whatever_else_the_rebuttal_holds(extractor, text, rebuttal):
    prediction = extractor.predict(text, rebuttal)
    assert prediction.summary == "0 of 4 review points answered"
    assert prediction.unanswered == prediction.review and all(point.answered < 0.5 for point in prediction.review)


@pytest.mark.parametrize("order", [(0, 2, 3), (1, 2, 3), (3, 1, 0), (2, 0, 3, 1)], ids=str)
def test_content_decides_when_the_authors_count_for_themselves(extractor, order):
    prediction = extractor.predict(review(), listed(ANSWERS[index] for index in order))
    assert {(pair.review.text[3:], pair.rebuttal.text[3:]) for pair in prediction.pairs} == {
        (POINTS[index], ANSWERS[index]) for index in order
    }
    assert [point.text[3:] for point in prediction.unanswered] == [POINTS[i] for i in range(4) if i not in order]


def test_another_papers_answers_do_not_go_by_their_labels(extractor):
    prediction = extractor.predict(review("**W{}.** "), listed(ABOUT_SPEECH, "**W{}.** "))
    assert len(prediction.unanswered) == 4 and not prediction.pairs


def test_a_table_answers_the_question_quoted_above_it(extractor):
    rebuttal = "> **Q3.** No error bars are reported.\n\nOver five runs:\n\n| Mean | SD |\n|---|---|\n| 71.0 | 0.3 |"
    prediction = extractor.predict(review("**Q{}.** "), rebuttal, "We thank all reviewers, and have added a figure.")
    assert statuses(prediction) == "unanswered unanswered answered unanswered"
    assert [(pair.rebuttal.text[:9], pair.rebuttal.text[-5:]) for pair in prediction.pairs] == [("Over five", "0.3 |")]


@pytest.mark.parametrize(
    ("rebuttal", "expected"),
    [
        (
            "**W4.** Yes, we will.\n\n**W2.** Good catch, fixed.\n\n**W1.** Done.",
            {"W1": "Done", "W2": "Good", "W4": "Yes"},
        ),
        ("**W1 & W3.** Done.", {"W1": "Done", "W3": "Done"}),
        (
            "### Weakness 3\n\nAdded.\n\n### W1\n\nWe now have results on ImageNet too.",
            {"W1": "ImageNet", "W3": "Added"},
        ),
    ],
    ids=range(3),
)
def test_labels_decide_where_there_is_no_content(extractor, rebuttal, expected):
    prediction = extractor.predict(review("**W{}.** "), rebuttal)
    assert len(prediction.review) == 4 and len(prediction.pairs) == len(expected)
    assert all(expected[pair.review.label] in pair.rebuttal.text for pair in prediction.pairs)
    assert {point.label for point in prediction.unanswered} == {"W1", "W2", "W3", "W4"} - expected.keys()


def test_a_pointer_defers_unless_the_general_response_answers(extractor):
    rebuttal = listed([ANSWERS[0], "Please see the general response.", *ANSWERS[2:]])
    for general, status in [
        ("", "deferred"),
        ("We have redrawn all the figures in colour.", "deferred"),
        (ANSWERS[1], "answered"),
    ]:
        prediction = extractor.predict(review(), rebuttal, general)
        assert statuses(prediction) == f"answered {status} answered answered"
        assert (prediction.review[1].answered > 0.5) == (status == "answered") and not prediction.unanswered


def test_a_summary_and_praise_are_not_points(extractor):
    form = (
        "## Summary\n\nA new optimiser.\n\n## Strengths\n\n1. Why has nobody tried it before?\n2. The proofs are short."
    )
    prediction = extractor.predict(f"{form}\n\n## Weaknesses\n\n{listed(POINTS, '')}", "")
    assert [(point.label, point.text) for point in prediction.review] == [(f"W{i + 1}", POINTS[i]) for i in range(4)]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (SAMPLE[::-1], "swapped"),
        ((listed(ANSWERS), review()), "swapped"),
        (
            ("本文提出了一种新的优化器。实验只使用了一个小数据集。", "我们增加了三个数据集。"),
            "review is not in the language",
        ),
        ((review(), "Wir haben drei größere Datensätze ergänzt und den Beweis neu geschrieben."), "rebuttal is not in"),
    ],
    ids=range(4),
)
def test_what_it_cannot_judge_gets_a_message_and_no_count(extractor, texts, message):
    with pytest.raises(ValueError, match=message):
        extractor.predict(*texts)
    refused, judged = extractor.predict_documents([Document.from_texts(*texts), Document.from_texts(*SAMPLE)])
    assert message in refused.summary == refused.to_json()["problem"] and not refused.review and judged.pairs


def test_the_folder_that_4a6b1b3_shipped_scores_as_it_did(tmp_path):
    """The figures are that release's own output."""
    command = ["git", "archive", "4a6b1b3:pygraphnlp/pairs/default_model"]
    try:
        archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip("needs git, and the project's history")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        for member in files:
            (tmp_path / member.name).write_bytes(files.extractfile(member).read())
    prediction = load(tmp_path).predict(*SAMPLE)
    found = {(pair.review.span, pair.rebuttal.span): pair.score for pair in prediction.pairs}
    old_pairs = {((2, 3), (1, 2)): 0.8326, ((4, 5), (3, 4)): 0.8963, ((6, 7), (5, 6)): 0.7767}
    old_points = {(2, 3): 0.9575, (4, 5): 0.9552, (6, 7): 0.8359, (8, 8): 0.6463}
    assert found == pytest.approx(old_pairs, abs=2e-4)
    assert {point.span: point.score for point in prediction.review} == pytest.approx(old_points, abs=2e-4)
