"""Reading and normalising."""

import csv
import io
import json
import os
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given, settings

from pygraphnlp.pairs import Document, read_documents, read_rr
from pygraphnlp.pairs.data.documents import Arguments
from pygraphnlp.pairs.metrics import score

from ..support.damage import damaged, edits

CORPUS = """Nice work.\tO\tO\tReview\t7
Stray.\tI-Review\tI-9\tReview\t7
Concerns:[line_break_token]- The "proof" is long.\tB-Review\tB-1\tReview\t7
Shorten it.[line_break_token][line_break_token]2.\tI-Review\tI-2\tReview\t7
It‚Äôs slow &amp; large.\tB-Review\tB-2\tReview\t7
Why?\tB-Review\tB-3\tReview\t7
We cut it.\tB-Reply\tB-1\tReply\t7
We sped it up.\tB-Reply\tB-2\tReply\t7
And shrank it.\tB-Reply\tB-2\tReply\t7

Pros\tO\tO\tReview\t8
<sep> <tab> Clear.\tO\tO\tReview\t8
"""


def written(tmp_path, text, name="file.txt"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


def texts(passage):
    return [sentence.text for sentence in passage.sentences]


@pytest.mark.parametrize("text", [CORPUS, "\ufeff" + CORPUS.replace("\n", "\t\r\n") + "\r\n\r\n"])
def test_the_corpus(tmp_path, text):
    first, second = read_rr(written(tmp_path, text))
    assert first.gold.spans == ([(2, 3), (4, 4), (5, 5)], [(0, 0), (1, 1), (2, 2)])
    assert first.gold.pairs == [((2, 3), (0, 0)), ((4, 4), (1, 1)), ((4, 4), (2, 2))]
    assert first.gold.unanswered == [(5, 5)]
    assert (second.id, second.passages[0].text, len(second.passages[1])) == ("8", "Pros\n\n\tClear.", 0)


@pytest.mark.parametrize("title", ["", "Reviews of 2020\n\nSentence\tTag\tPair\tSide\tPaper\n"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", "\t,;")
def test_the_corpus_saved_by_a_spreadsheet(tmp_path, delimiter, quoting, title):
    corpus, saved = CORPUS.replace("Why?", '"Why, then?"'), io.StringIO()
    rows = ([*line.split("\t"), "", "", "", ""][:5] for line in (title + corpus).splitlines())
    csv.writer(saved, delimiter=delimiter, quoting=quoting).writerows(rows)
    expected = read_rr(written(tmp_path, corpus))
    assert read_rr(written(tmp_path, saved.getvalue())) == expected and '"Why, then?"' in expected[0].passages[0].text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Why?\t", "Why? ", "line 6: expected five"),
        ("B-3", "B-three", "line 6: the third column"),
        ("B-1\tReply", "B-1\tAuthor", "line 7: the fourth column"),
        ("7\n\n", "7\n", "line 10: a new document"),
        ("Review\t8", "Reply\t8", "line 11: the review is empty"),
        (CORPUS, " \n", "holds no document"),
    ],
)
def test_a_malformed_row_is_located(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=rf"file\.txt,? {message}"):
        read_rr(written(tmp_path, CORPUS.replace(old, new)))


def test_prediction_ignores_a_corpus_files_tags(tmp_path):
    documents = read_documents(written(tmp_path, CORPUS.replace("B-3", "?")))
    assert [(document.id, document.gold) for document in documents] == [("7", None), ("8", None)]


def test_json_lines(tmp_path):
    items = [
        {"id": 0, "review": "One.\u2028Two.", "rebuttal": ["a", "b"]},
        {"review": "Hm.", "rebuttal": None},
    ]
    lines = "\n\n".join(json.dumps(item, ensure_ascii=False) for item in items)
    first, second = read_documents(written(tmp_path, lines))
    assert (first.id, texts(first.passages[0]), texts(first.passages[1])) == (0, ["One.", "Two."], ["a", "b"])
    assert (second.id, len(second.passages[1])) == (None, 0)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"review": "a"', "one JSON object on each line"),
        ('{"review": "a"}', '"review" and "rebuttal"'),
        ('{"review": 3, "rebuttal": ""}', "review must be text"),
        ('{"review": "a", "rebuttal": [1]}', "rebuttal must be text"),
        ('{"review": " ", "rebuttal": "a"}', "review is empty"),
        pytest.param("[" * 100_000, "recursion", id="nested"),
    ],
)
def test_a_malformed_json_line_is_located(tmp_path, line, message):
    path = written(tmp_path, '{"review": "a", "rebuttal": "b"}\n' + line, "file.jsonl")
    with pytest.raises(ValueError, match=rf"file\.jsonl, line 2: .*{message}"):
        read_documents(path)


def test_limits():
    with pytest.raises(ValueError, match="rebuttal has 2,001 sentences, and the limit is 2,000"):
        Document.from_texts("Fine.", "It is so. " * 2001)
    with pytest.raises(ValueError, match="review has 500,001 characters"):
        Document.from_texts("a" * 500_001, "")
    with pytest.raises(
        ValueError, match="sentence of 50,001 characters, and among 1,000 sentences the limit is 50,000"
    ):
        Document.from_texts("It is so. " * 999 + "A" * 50_001, "")


@pytest.mark.parametrize(("size", "message"), [(2**32, "is over the limit"), (2**27, "has a line over the limit")])
def test_a_file_past_a_limit_is_not_read_to_its_end(tmp_path, size, message):
    os.truncate(path := written(tmp_path, CORPUS), size)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            read_documents(path)
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("text", [CORPUS, '{"id": 1, "review": "Weak.\\nWhy?", "rebuttal": ["a", "b"]}\n' * 2])
@settings(max_examples=150)
@given(edits)
def test_a_damaged_file_is_read_or_named(tmp_path, text, edits):
    try:
        documents = read_documents(written(tmp_path, damaged(text, edits)))
    except ValueError as error:
        assert "file.txt" in str(error)
    else:
        passages = [passage for document in documents for passage in document.passages]
        assert passages and all(passage.text[a:b] == own for passage in passages for own, a, b in passage.sentences)


def test_the_corpus_and_plain_text_normalise_alike(tmp_path):
    pytest.importorskip("ftfy")
    from pygraphnlp.pairs.data.normalise import normalise

    corpus = normalise(read_rr(written(tmp_path, CORPUS))[0].passages[0].pieces())
    plain = normalise(Document.from_texts("Shorten it.\n\n2. It’s **slow** & $large$.", "").passages[0].pieces())
    assert corpus[3:5] == plain
    assert (plain[1].text, plain[1].breaks) == ("2. It's slow & large.", 2)


def test_metrics_are_micro_averaged_exact_matches():
    gold = [Arguments(([(0, 1), (2, 2)], [(0, 1)]), [((0, 1), (0, 1))]), Arguments(([(0, 0)], []), [])]
    found = [Arguments(([(0, 1)], [(0, 0)]), [((0, 1), (0, 0))]), Arguments(([(0, 0)], []), [])]
    assert {name: tuple(row.values()) for name, row in score(gold, found, gold).items()} == {
        "mining": (66.67, 50, 57.14, 4),
        "pairs": (0, 0, 0, 1),
        "unanswered": (100, 50, 66.67, 2),
        "pairing_sentence_cells": (100, 50, 66.67, 4),
        "pairing_from_gold_arguments": (100, 100, 100, 1),
    }


def test_without_the_extra_the_command_says_what_to_install(tmp_path):
    script = """
import sys
from pygraphnlp.cli import main, make_parser
make_parser()
assert not {"torch", "nltk"} & set(sys.modules)
sys.modules.update(dict.fromkeys(["transformers", "safetensors", "ftfy", "pydantic", "rich", "jinja2"]))
main(["pairs", "predict", "--input", sys.argv[1]])
"""
    done = subprocess.run([sys.executable, "-c", script, written(tmp_path, CORPUS)], capture_output=True, text=True)
    assert done.returncode == 1 and "pip install -e '.[models]'" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_blank_line_inside_a_review_is_refused(tmp_path):
    rows = ["One.\tO\tO\tReview\t7", "", "Two.\tO\tO\tReview\t7", "Thanks.\tO\tO\tReply\t7"]
    (tmp_path / "cut.txt").write_text("\n".join(rows))
    with pytest.raises(ValueError, match="line 3: the blank line above cuts a review"):
        read_rr(tmp_path / "cut.txt")
