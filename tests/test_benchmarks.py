import json

import pytest
import torch

pytest.importorskip("rich")

from benchmarks import documents, measure
from benchmarks.__main__ import main
from benchmarks.case import Case

RR = "One <sep> two.\tO\tO\tReview\t1\nThree.\tO\tO\tReview\t1\nFour.\tO\tO\tReply\t1\n\n"


def test_a_run_prints_a_table_and_writes_its_files(tmp_path, capsys):
    (tmp_path / "rr.txt").write_text(RR.replace("Four.", "Four.\tO\tO\tReply\t1\nFive.") * 3)
    paths = {flag: str(tmp_path / name) for flag, name in [("rr", "rr.txt"), ("json", "a.json"), ("chart", "a.png")]}
    main(["topk", "--seconds", "0.001", *(f"--{flag}={path}" for flag, path in paths.items())])
    assert "topk + scatter" in capsys.readouterr().out
    written = json.loads((tmp_path / "a.json").read_text())
    assert [result["shape"] for result in written["results"][::2]] == ["B=1 N=4 k=4", "B=3 N=4 k=4", "B=3 N=4 k=4"]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_the_wide_sweep_has_a_column_for_each_condition(capsys):
    threads = torch.get_num_threads()
    main(["topk", "fusion", "--wide", "1-node", "padded", "1-thread", "--seconds", "0.001"])
    heading, _, topk, fusion = (line.split(" | ") for line in capsys.readouterr().out.splitlines()[1:])
    assert heading == ["| Work", "1-node", "padded", "1-thread |"]
    assert [cell.count("/") for cell in topk + fusion] == [0, 1, 1, 1, 0, 1, 0, 1]
    assert torch.get_num_threads() == threads


def test_results_that_disagree_are_not_timed():
    case = Case("work", "shape", lambda: torch.ones(3), {"peer": lambda: torch.zeros(3)}, flops=1, bytes=1)
    with pytest.raises(AssertionError, match="ours and peer disagree"):
        measure.measure("family", case, measure.Ceilings("cpu", 1, 1), 0.001)


def test_a_malformed_corpus_is_reported_by_line(tmp_path):
    (tmp_path / "rr.txt").write_text(RR + "no columns\n")
    with pytest.raises(ValueError, match="line 5"):
        documents.read_rr(tmp_path / "rr.txt")
