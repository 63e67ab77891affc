import re
import subprocess
import sys

import pytest

from pygraphnlp import _core, ops
from pygraphnlp.cli import main
from pygraphnlp.cli.demo import SAMPLES
from pygraphnlp.tasks.files import MOST_BYTES
from pygraphnlp.tasks.sentences import MOST_SENTENCES

REVIEW, REBUTTAL = SAMPLES / "review.txt", SAMPLES / "rebuttal.txt"


@pytest.fixture
def demo(capsys):
    def run(*paths):
        main(["demo", *map(str, paths)])
        return capsys.readouterr().out

    return run


def test_info_names_the_back_end_of_every_op(capsys):
    main(["info"])
    text = capsys.readouterr().out
    for name in set(ops.__all__) - {"Graph", "prepare_graph"}:
        assert re.search(rf"^{name} +C\+\+ \({_core.isa}\)", text, re.MULTILINE)


def test_demo_runs_each_family_and_finds_the_answers(demo):
    text = demo()
    assert re.findall(r"^\d\. (\S+)", text, re.MULTILINE) == [
        "ROUGE-2",
        "Min-max",
        "Top-2",
        "Untrained",
        "CRF",
    ]
    answers = dict(re.findall(r"^  (A\d) +(\S+) +[\d.]+$", text, re.MULTILINE))
    assert (answers["A0"], answers["A1"], answers["A3"], answers["A6"]) == ("-", "R2", "R4", "R7")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_demo_reads_files_as_they_get_saved(demo, tmp_path, encoding, newline):
    wrapped = REVIEW.read_text().replace(" graph ", " graph\n")
    (tmp_path / "review.txt").write_text(f"\n\n{wrapped}\n\n", encoding=encoding, newline=newline)
    assert demo(tmp_path / "review.txt", REBUTTAL) == demo()


@pytest.mark.parametrize("text", ["Word", "...", "Это хорошо. Очень хорошо.", "\x1b[2J cleared"])
def test_demo_takes_any_text(demo, tmp_path, text):
    (tmp_path / "one.txt").write_text(text)
    output = demo(tmp_path / "one.txt", tmp_path / "one.txt")
    assert "5. CRF" in output and "nan" not in output and "\x1b" not in output


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "holds no text"),
        (b"%PDF-1.7", "is a PDF"),
        ("Good.".encode("utf-16-le"), "not UTF-8"),
        (b"Too many. " * (MOST_SENTENCES + 1), "2,001 sentences"),
        (b"a" * (MOST_BYTES + 1), "over the limit"),
        (None, "No such file"),
    ],
    ids=range(6),
)
def test_demo_says_what_is_wrong_with_a_file(demo, tmp_path, content, message):
    if content is not None:
        (tmp_path / "bad.txt").write_bytes(content)
    with pytest.raises(SystemExit, match=message) as error:
        demo(REVIEW, tmp_path / "bad.txt")
    assert "bad.txt" in str(error.value)


def test_demo_needs_both_files(demo):
    with pytest.raises(SystemExit, match="both"):
        demo(REVIEW)


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("from pygraphnlp.cli import make_parser; make_parser().format_help()", "torch"),
        ("import pygraphnlp.ops, pygraphnlp.nn, pygraphnlp.rouge", "transformers triton nltk torch._dynamo"),
    ],
)
def test_imports_stay_light(code, absent):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not set(absent.split()) & set(loaded.split())
