"""What the programs on ROUGE share: their sentences, and timing beside peers that take most of a minute."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pygraphnlp.cli.info import hardware_name

from .. import documents
from ..case import Call
from ..measure import interleaved_times

SENTENCES_A_DOCUMENT = 40


def make_parser(description: str | None, count: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rr", type=Path, nargs="+", metavar="FILE", help="RR corpus files (default: made-up text)")
    parser.add_argument("--count", type=int, default=count, help="how many texts (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=1, help="time spent on the quick calls (default: 1)")
    return parser


def read_sentences(paths: list[Path] | None, wanted: int) -> list[str]:
    if paths:
        found = [document for path in paths for document in documents.read_rr(path)]
    else:
        found = documents.generate(1 + wanted // SENTENCES_A_DOCUMENT)
    return [text for document in found for text in (*document.review, *document.rebuttal)]


def compare(quick: dict[str, Call], slow: dict[str, Call], check: Callable[[Any, Any], None], budget: float) -> None:
    """Prints each call's time. `quick`, with ours first, take turns. Each of `slow` runs once."""
    print(hardware_name("cpu"))
    results, seconds = {}, {}
    for name, call in (quick | slow).items():
        start = time.perf_counter()
        results[name] = call()
        seconds[name] = time.perf_counter() - start
        check(results["ours"], results[name])
    print(f"Our first call takes {seconds['ours']:.3f} s.")
    seconds |= interleaved_times(quick, "cpu", budget)
    for name, taken in seconds.items():
        print(f"{name:<48}{taken:9.3f} s{taken / seconds['ours']:9.1f}×")
