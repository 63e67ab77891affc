import csv

import pytest

from pygraphnlp.cli import main
from tests.support.peers import import_peer

from .texts import WORDS, make_texts

pytestmark = pytest.mark.cpu


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(targets, predictions, *flags):
        for name, content in ("t.txt", targets), ("p[1].txt", predictions):
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        main(["rouge", "--target_filepattern=t.txt", "--prediction_filepattern=p[1].txt", *flags])
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("delimiter", ["\n", "<end>"])
def test_writes_the_tables_of_rouge_score(tmp_path, delimiter):
    peer, peer_io = import_peer("rouge_score.rouge_scorer"), import_peer("rouge_score.io")
    for seed, name in enumerate(["b.targets", "a.targets", "a.decodes", "b.decodes"]):
        texts = make_texts(seed, 40, 15, WORDS[:14], [" ", " " if delimiter == "\n" else "\n"])
        (tmp_path / name).write_text("".join(f"{'sky ' * (seed < 2)}{text}{delimiter}" for text in texts))
    patterns, types = [str(tmp_path / "*.targets"), str(tmp_path / "*.decodes")], ["rougeLsum", "rouge2", "rouge1"]
    ours, theirs = tmp_path / "ours.csv", tmp_path / "theirs.csv"
    flags = [f"--target_filepattern={patterns[0]}", "--prediction_filepattern", patterns[1], "--use_stemmer"]
    flags += [f"--output_filename={ours}", f"--rouge_types={','.join(types)}", f"--delimiter={delimiter}"]
    scorer = peer.RougeScorer(types, use_stemmer=True)

    main(["rouge", *flags, "--noaggregate"])
    peer_io.compute_scores_and_write_to_csv(*patterns, theirs, scorer, None, delimiter)
    assert ours.read_text() == theirs.read_text()

    main(["rouge", *flags])
    peer_io.compute_scores_and_write_to_csv(*patterns, theirs, scorer, peer.scoring.BootstrapAggregator(), delimiter)
    tables = [list(csv.reader(path.read_text().splitlines())) for path in (ours, theirs)]
    assert tables[0][0] == tables[1][0]
    for (name, *bounds), (expected_name, *expected) in zip(tables[0][1:], tables[1][1:], strict=True):
        assert name == expected_name
        # Two bootstraps of 1,000 samples agree to about a thirtieth of the interval.
        width = float(expected[2]) - float(expected[0])
        assert list(map(float, bounds)) == pytest.approx(list(map(float, expected)), abs=width / 4)


TARGETS, PREDICTIONS = "Un café noir\nthe cats\nlast one\n", "un café\n\nlast\n"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("é", "e\u0301"),
        str.rstrip,
        lambda text: text + "\n \n",
    ],
)
def test_files_as_users_save_them(run, save):
    expected = run(TARGETS, PREDICTIONS)
    assert "rouge1-R,0.000000,0.388889,0.666667" in expected
    assert run(save(TARGETS), PREDICTIONS) == run(TARGETS, save(PREDICTIONS)) == expected
    assert run(save(TARGETS), save(PREDICTIONS)) == expected


def test_records_that_are_blank_on_both_sides_do_not_lower_the_mean(run):
    spaced = [text.replace("\n", "\n\n") for text in (TARGETS, PREDICTIONS)]
    assert run(*spaced) == run(*spaced, r"--delimiter=\n\n") == run(TARGETS, PREDICTIONS)


def test_an_empty_last_prediction_counts(run):
    assert run("a\nb\n", "a\n\n", "--rouge_types=rouge1", "--aggregate=false").endswith("\n1" + ",0.000000" * 3 + "\n")


def test_the_tokenizer_of_published_scores(run):
    assert "rouge1-F,1.0" in run("мир\n", "мир\n")
    assert "rouge1-F,0.0" in run("мир\n", "мир\n", "--tokenizer=rouge-score")


@pytest.mark.parametrize(
    ("predictions", "flags", "message"),
    [
        ("a\n\nb\nc\n", [], r"t.txt has 3 texts, but p\[1\].txt has 4 \(0 and 1 of them are blank"),
        ("", [], "has 3 texts, but .* has 0"),
        (PREDICTIONS, ["--target_filepattern=*.none"], r"no file matches \*.none"),
        (PREDICTIONS, ["--target_filepattern=*.txt"], "2 files of targets match, but 1 of predictions"),
        (PREDICTIONS, ["--output_filename=t.txt"], "named twice"),
        (PREDICTIONS, ["--rouge_types=rougeW"], "Invalid rouge type: rougeW"),
    ],
)
def test_errors_name_the_cause(run, predictions, flags, message):
    with pytest.raises(SystemExit, match=message):
        run(TARGETS, predictions, *flags)
