"""The whole-program benchmarks on graphs. Each checks that its forms of the model agree before it times them."""

import importlib

import pytest

from .support.peers import import_peer

import_peer("torch_geometric")


@pytest.mark.filterwarnings("ignore:.*[sS]parse.*")
@pytest.mark.parametrize(("program", "size"), [("text_gcn", "--documents=2"), ("dense_gat", "--nodes=21")])
def test_a_program_runs(capsys, program, size):
    importlib.import_module(f"benchmarks.programs.{program}").main([size, "--seconds=0.01", "--epochs=1"])
    assert capsys.readouterr().out.count("ms an epoch") == 4
