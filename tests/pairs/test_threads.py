"""OpenReview exports, tables and response letters."""

import csv
import io
import json
import random

import pytest
from hypothesis import given, settings

from pygraphnlp.pairs import read_documents
from pygraphnlp.pairs.data.review_forms import review_text

from ..support.damage import damaged, edits


def note(id, replyto, kind, signer, time, **content):
    return {
        "id": id,
        "forum": "paper",
        "replyto": replyto,
        "cdate": time,
        "invitations": [f"Venue/Submission7/-/{kind}", "Venue/-/Edit"],
        "signatures": [f"Venue/Submission7/{signer}"],
        "content": {name: {"value": value} for name, value in content.items()},
    }


def comment(id, replyto, time, title="Response", signer="Authors"):
    return note(id, replyto, "Official_Comment", signer, time, title=title, comment=f"Text of {id}.")


def in_version_1(item):
    content = {name: field["value"] for name, field in item["content"].items()}
    rest = {key: value for key, value in item.items() if key != "invitations"}
    return rest | {"invitation": item["invitations"][0], "content": content}


PAPER = note("paper", None, "Submission", "Authors", 0, title="On graphs") | {"number": 7}
REPLIES = [
    note("r1", "paper", "Official_Review", "Reviewer_x1Yz", 1, questions="Why?", summary="Graphs.", rating="3: reject"),
    note("r2", "paper", "Official_Review", "Reviewer_Abcd", 2, review="It is slow.", confidence=4),
    note("r3", "paper", "Official_Review", "Reviewer_q9q9", 3, review="It is large."),
    comment("second", "r1", 4, "Response to Reviewer x1Yz (2/2)"),
    comment("first", "r1", 5, "Response to Reviewer x1Yz (1/2)"),
    comment("thanks", "first", 6, signer="Reviewer_x1Yz"),
    comment("more", "thanks", 7, "On memory"),
    comment("all", "paper", 8, "General response"),
    comment("all, continued", "all", 9, "General response (cont.)"),
    comment("named", "paper", 10, "Reply to Reviewer Abcd"),
    comment("named, continued", "named", 11),
    comment("deleted", "r3", 12) | {"ddate": 13},
    comment("passer-by", "paper", 14, signer="Guest1"),
    comment("to the passer-by", "passer-by", 15),
    note("private", "paper", "Author_AC_Confidential_Comment", "Authors", 16, comment="Unfair."),
    note("meta", "paper", "Meta_Review", "Area_Chair_a1b2", 17, metareview="Reject."),
]
GENERAL = "Text of all.\n\nText of all, continued."


def read(tmp_path, text, name="file.json"):
    (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    return read_documents(tmp_path / name)


def sides(documents):
    return [tuple(passage.text for passage in document.passages) for document in documents]


@pytest.mark.parametrize("version", [dict, in_version_1])
@pytest.mark.parametrize(
    "export",
    [
        lambda paper, replies: json.dumps(paper | {"details": {"replies": replies}}, indent=2),
        lambda paper, replies: json.dumps([*replies, paper]),
        lambda paper, replies: json.dumps({"notes": [paper | {"details": {"replies": replies}}, *replies], "count": 1}),
        lambda paper, replies: "\n".join(map(json.dumps, [paper, *replies])),
    ],
    ids=["details", "list", "notes", "lines"],
)
def test_a_thread(tmp_path, export, version):
    replies = random.Random(0).sample(REPLIES, len(REPLIES))
    documents = read(tmp_path, export(version(PAPER), list(map(version, replies))))
    assert sides(documents) == [
        (
            "## Summary\n\nGraphs.\n\n## Questions\n\nWhy?",
            f"Text of first.\n\nText of second.\n\n## On memory\n\nText of more.\n\n{GENERAL}",
        ),
        ("It is slow.", f"Text of named.\n\nText of named, continued.\n\n{GENERAL}"),
        ("It is large.", GENERAL),
    ]
    assert [(own.id, own.reviewer, own.submission, own.general) for own in documents] == [
        ("r1", "Reviewer_x1Yz", "7: On graphs", 4),
        ("r2", "Reviewer_Abcd", "7: On graphs", 2),
        ("r3", "Reviewer_q9q9", "7: On graphs", 0),
    ]


def test_submissions_do_not_share_responses(tmp_path):
    other = note("r9", "other", "Official_Review", "AnonReviewer2", 1, review="Hm.", rebuttal="Ah.") | {
        "forum": "other"
    }
    named = comment("late", "other", 2, "To Reviewers 1 and 2") | {"forum": "other"}
    lonely = PAPER | {"id": "lonely", "forum": "lonely"}
    with pytest.warns(UserWarning, match="1 of 3 submissions have no review"):
        documents = read(tmp_path, json.dumps([PAPER, other, named, *REPLIES, lonely]))
    assert (sides(documents)[-1], documents[-1].general) == (("Hm.", "Ah.\n\nText of late."), None)


@pytest.mark.parametrize(
    ("export", "message"),
    [
        (PAPER, "hold no review"),
        (PAPER | {"details": {"directReplies": REPLIES[:3]}}, "leaves out the replies to reviews"),
        ({"notes": [PAPER, 3]}, 'each an object with an "id"'),
        ({"notes": "none"}, "expected a list"),
        ([], "holds no document"),
    ],
)
def test_an_export_that_cannot_be_judged(tmp_path, export, message):
    with pytest.raises(ValueError, match=rf"file\.json.*{message}"):
        read(tmp_path, json.dumps(export))


def test_a_form_keeps_its_prose_only():
    form = {
        "comments_suggestions_and_typos": "Line 3.",
        "summary_of_weaknesses": "1: It is slow.",
        "paper_summary": "Graphs.",
        "soundness": "3 good",
        "presentation": "The figures are too small.",
        "questions": "See weaknesses.",
        "limitations": "N/A",
        "confidential_comments_to_ac": "I know the authors.",
        "review_assessment:_thoroughness": "I read the paper twice.",
    }
    assert review_text(form).split("\n\n") == [
        *("## Summary", "Graphs.", "## Weaknesses", "1: It is slow."),
        *("## Comments", "Line 3.", "## Comments: presentation", "The figures are too small."),
    ]


ROWS = [["a", '1. It is "slow", and large.\n2. Why?', "1. It was; no more."], ["b", "At noon, it failed.", ""]]


def table(header, delimiter=","):
    lines = io.StringIO()
    csv.writer(lines, delimiter=delimiter).writerows([header, *ROWS])
    return lines.getvalue()


@pytest.mark.parametrize(
    ("text", "copies"),
    [
        (table(["id", "review", "rebuttal"]), 1),
        (table(["ID", "Review", "Author response"], ";"), 1),
        ("[Draft] rebuttals\n\n" + table(["id", "review", "rebuttal"], "\t"), 1),
        (("\ufeff" + table(["id", "review", "rebuttal"])) * 2, 2),
        (
            "| id | review | rebuttal |\n|---|---|---|\n"
            '| a | 1. It is "slow", and large.<br>2. Why? | 1. It was; no more. |\n'
            "| b | At noon, it failed. | |\n",
            1,
        ),
    ],
)
def test_a_table(tmp_path, text, copies):
    documents = read(tmp_path, text, "file.txt")
    assert [[own.id, *texts] for own, texts in zip(documents, sides(documents), strict=True)] == ROWS * copies


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("review,rebuttal\nAt noon, it failed.,\n", "line 2: .*a comma"),
        ("review,rebuttal,id\nAt noon, it failed.,We know.,\n", "line 2: .*a comma"),
        ("review,answers\nSlow.,Yes.\n", 'has no "rebuttal"'),
        ("review,rebuttal\n,Yes.\n", "line 2: the review is empty"),
        ("review,rebuttal\n", "holds no document"),
    ],
)
def test_a_bad_table(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text, "file.csv")


POINTS = ["The experiments use only one small dataset. Please add another.", "The proof of Lemma 2 assumes convexity."]
ANSWERS = ["We added ImageNet.", "It now holds without.\n\nSee the appendix."]


@pytest.mark.parametrize(
    "item",
    [
        "> {point}\n\n{answer}",
        "**Comment {number}:** {point}\n\n**Response:** {answer}",
        "Comment {number}\n{point}\nResponse {number}\n{answer}",
        "Q{number}. {point} A{number}. {answer}",
        "*{point}*\n\n{answer}",
        "“{point}”\n{answer}",
        "{number}. {point}\n\nReply: {answer}\n\n> We changed this sentence of the paper.",
        "{point}\n\nAuthors' response: {answer}",
        "\\noindent\\textit{{{point}}}\n\n\\noindent\\textbf{{Author Response:}} {answer}\\vspace{{0.5cm}}",
        "\\begin{{quote}}\n{point}\n\\end{{quote}}\n{answer}",
        "\\begin{{reviewer}}\n{point}\n\\end{{reviewer}}\n\\reply{{{answer}}}",
    ],
)
def test_a_letter(tmp_path, item):
    first, second = (item.format(number=n + 1, point=POINTS[n], answer=ANSWERS[n]) for n in (0, 1))
    letter = f"Dear editor,\n\n## Reviewer 1\n\n{first}\n\n{second}\n\n**Response to Reviewer #2**\n\n{second}\n"
    documents = read(tmp_path, letter, "letter.md")
    assert [(own.reviewer, own.general) for own in documents] == [("Reviewer 1", None), ("Reviewer #2", None)]
    for document, numbers in zip(documents, [(0, 1), (1,)], strict=True):
        review, rebuttal = document.passages
        assert [n for n in (0, 1) if POINTS[n] in review.text] == list(numbers)
        assert not any(words in review.text for words in ("We ", "It now", "appendix"))
        assert all(ANSWERS[n] in rebuttal.text for n in numbers) and rebuttal.text in letter
        assert all(own == passage.text[a:b] for passage in document.passages for own, a, b in passage.sentences)


def test_a_letters_opening_is_its_general_response(tmp_path):
    opening = "Dear editor,\nThank you. We added ImageNet. We fixed the proof. We cut a page."
    [document] = read(tmp_path, f"{opening}\n\nReviewer 1\n\n> {POINTS[1]}\n\nSee above.", "letter.txt")
    assert document.general == 2 and document.passages[1].text.endswith(opening)


def test_a_point_that_lacks_its_label_is_not_lost(tmp_path):
    letter = "Comment\xa01: Slow.\nResponse: No.\nWhy?\nResponse: So.\nComment 3: How?\nResponse: Thus."
    [document] = read(tmp_path, letter, "letter.txt")
    assert document.passages[0].text.split("\n\n") == ["Comment\xa01: Slow.", "Why?", "Comment 3: How?"]


def test_a_review_alone_is_no_letter(tmp_path):
    with pytest.raises(ValueError, match=r"quotes no point.*give both files"):
        read(tmp_path, "A good paper.\n\n1. It is slow.\n2. Why?\n\nQ1: How?\nQ2: When?\nWeak accept.", "review.txt")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (json.dumps([PAPER, *REPLIES[:8]]), "file.json"),
        (table(["id", "review", "rebuttal"]), "file.csv"),
        ("Reviewer 1\nComment 1\nSlow.\nResponse: No.\n> Why?\n>\n> How?\nA: So.\nReviewer 2\nQ1:\nA1:", "file.md"),
    ],
    ids=["export", "table", "letter"],
)
@settings(max_examples=100)
@given(edits)
@pytest.mark.filterwarnings("ignore:.*left out")
def test_a_damaged_file_is_read_or_named(tmp_path, text, name, edits):
    try:
        documents = read(tmp_path, damaged(text, edits), name)
    except ValueError as error:
        assert name in str(error)
    else:
        passages = [passage for document in documents for passage in document.passages]
        assert passages and all(passage.text[a:b] == own for passage in passages for own, a, b in passage.sentences)
