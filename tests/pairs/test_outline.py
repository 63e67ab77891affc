"""Labels, sections and stock phrases, and the altered documents that training makes. None needs a model."""

import pytest

pytest.importorskip("ftfy")

from pygraphnlp.pairs import Document, read_rr
from pygraphnlp.pairs.data.augmentation import altered_copies, flatten, wrap
from pygraphnlp.pairs.data.drafts import Draft
from pygraphnlp.pairs.data.normalise import normalise
from pygraphnlp.pairs.data.outline import outline, read_mark
from pygraphnlp.pairs.data.phrases import is_pointer, is_stock

from ..support.models import SUBJECTS, write_corpus


@pytest.mark.parametrize(
    ("sentence", "labels", "words"),
    [
        ("W1. Done", "W1", "Done"),
        ("W1 & W3: yes", "W1 W3", "yes"),
        ("W1, 2 and Q3. We", "W1 W2 Q3", "We"),
        ("Q2-4) Yes", "Q2 Q3 Q4", "Yes"),
        ("> [W1.1] The", "W1.1", "The"),
        ("### Response to Weakness 2", "W2", ""),
        ("For W1, we", "W1", "we"),
        ("A2: We", "2", "We"),
        ("(iii) The", "iii", "The"),
        ("Author Response: We", "", "We"),
        ("On your second point, no", "2", "On your second point, no"),
        ("3.5% is little", "", "3.5% is little"),
        ("2 layers are few", "", "2 layers are few"),
        ("L2 norms are used", "", "L2 norms are used"),
        ("e.g. this", "", "e.g. this"),
    ],
)
def test_a_mark_is_told_from_the_words(sentence, labels, words):
    mark = read_mark(sentence)
    assert (mark.labels, sentence[mark.length :]) == (tuple(labels.split()), words)


def test_a_forms_items_are_named_by_their_section():
    review = "## Strengths\n\n- Clear\n\n## Weaknesses\n\n- Slow. Very slow.\n- Big\n\n## Questions\n\n1. Why?\n2. How?"
    entries = outline(normalise(Document.from_texts(review, "").passages[0].pieces()), count_items=True)
    assert {entry.words: entry.names for entry in entries if not entry.mark.heading} == {
        "Clear": (),
        "Slow.": ("W1",),
        "Very slow.": ("W1",),
        "Big": ("W2",),
        "Why?": ("Q1",),
        "How?": ("Q2",),
    }


@pytest.mark.parametrize(
    ("text", "pointer", "stock"),
    [
        ("Please see the general response.", True, True),
        ("For larger models, kindly refer to our reply to Reviewer Xk3f.", True, False),
        ("Good catch, fixed.", False, True),
        ("We added magnitude pruning to Table 2.", False, False),
        ("As the general response says, a 7B model loses 0.4 points at half sparsity, like small ones.", False, False),
    ],
)
def test_pointers_and_assents_are_told_from_answers(text, pointer, stock):
    assert (is_pointer(text), is_stock(text)) == (pointer, stock)


def _texts(document):
    def text(side, span):
        return " ".join(document.passages[side].text[slice(*document.passages[side].offsets(span))].split())

    return [(text(0, point), text(1, answer)) for point, answer in document.gold.pairs]


@pytest.mark.parametrize("layout", [str, flatten, lambda text: wrap(text, 30)])
def test_gold_arguments_follow_their_text_through_the_splitter(tmp_path, layout):
    for document in read_rr(write_corpus(tmp_path / "corpus.txt", 6)):
        assert _texts(Draft.of(document).from_text(layout)) == _texts(document)


def test_altered_copies_stay_truly_labelled_and_repeat(tmp_path):
    documents = read_rr(write_corpus(tmp_path / "corpus.txt", 12))
    copies = list(altered_copies(documents, 12, seed=0))
    assert copies == list(altered_copies(documents, 12, seed=0)) and len(copies) == 144
    for copy in copies:
        for point, answer in _texts(copy):
            named = [subject for subject in SUBJECTS if subject in answer]
            assert all(subject in point for subject in named)
    assert any(not len(copy.passages[1]) for copy in copies), "none is blank"
    assert any(len(copy.gold.spans[1]) == 2 and not copy.gold.pairs for copy in copies), "none is foreign"
    assert any(len(copy.gold.pairs) == 1 for copy in copies), "none is cut"
    assert any("\n" not in copy.passages[0].text for copy in copies), "none is on one line"
    assert any("W2" in copy.passages[1].text for copy in copies), "none has labels"
