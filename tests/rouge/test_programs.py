import importlib

import pytest

from tests.support.peers import import_peer

pytestmark = pytest.mark.cpu


@pytest.mark.parametrize(
    ("program", "count", "peers"),
    [("corpus_rouge", 30, ["rouge_score", "rouge_score_rs"]), ("instruction_filtering", 700, ["rapidfuzz"])],
)
def test_a_benchmark_agrees_with_its_peers(program, count, peers, capsys):
    for peer in peers:
        import_peer(peer)
    importlib.import_module(f"benchmarks.programs.{program}").main([f"--count={count}", "--seconds=0.001"])
    printed = capsys.readouterr().out
    assert all(f"\n{peer.replace('_', '-')}, " in printed for peer in peers)
