"""The benchmark's command line."""

import argparse
import importlib
import itertools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from pygraphnlp.info import hardware_name, versions

from . import documents
from .case import Case, Setting
from .measure import Ceilings, measure

FAMILIES = ("crf", "adjacency", "topk", "gcn", "gat", "rouge")
INSTALL = "run `pip install -e '.[bench]'`"
PEERS = ("pytorch-crf", "torch-geometric", "rouge-score", "rouge-score-rs")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Times pygraphnlp beside its peers.")
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"of {', '.join(FAMILIES)} (default: all)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rr", type=Path, metavar="FILE", help="take sentences and lengths from an RR corpus file")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every peer's figures")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the speed-ups (.png, .svg or .pdf)")
    parser.add_argument("--seconds", type=float, default=0.3, help="time spent on each case (default: %(default)s)")
    parser.add_argument("--no-compile", action="store_true", help="leave out the peers under torch.compile")
    parser.add_argument(
        "--warm",
        type=int,
        nargs=2,
        metavar=("PART", "PARTS"),
        help="time nothing; fill the compilers' caches for one part of the cases, beside other processes",
    )
    return parser


def all_cases(families: Sequence[str], setting: Setting) -> Iterator[tuple[str, Case]]:
    for family in families:
        try:
            for case in importlib.import_module(f"{__package__}.{family}").cases(setting):
                yield family, case
        except ModuleNotFoundError as error:
            print(f"Skipping {family}, as {error.name} is missing: {INSTALL}", file=sys.stderr)


def warm(cases: Iterator[tuple[str, Case]], part: int, parts: int) -> None:
    for _, case in itertools.islice(cases, part, None, parts):
        for call in (case.ours, *case.peers.values()):
            call()
            torch.cuda.empty_cache()  # the other parts share the GPU


def main(argv: list[str] | None = None) -> None:
    parser = make_parser()
    options = parser.parse_args(argv)
    for family in options.families:
        if family not in FAMILIES:
            parser.error(f"no family is called {family!r}: choose from {', '.join(FAMILIES)}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU that torch can see")
    for path in (options.json, options.chart):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent} to write {path.name} in")
    try:
        texts = documents.read_rr(options.rr) if options.rr else documents.generate()
    except (OSError, ValueError) as error:
        parser.error(f"--rr: {error}")
    try:
        from rich.console import Console

        from . import report
    except ModuleNotFoundError as error:
        parser.error(f"{error.name} is missing: {INSTALL}")

    torch.manual_seed(0)
    setting = Setting(options.device, texts, from_corpus=bool(options.rr), compile=not options.no_compile)
    cases = all_cases(options.families or FAMILIES, setting)
    if options.warm:
        warm(cases, *options.warm)
        return
    hardware, ceilings = hardware_name(options.device), Ceilings.measure(options.device)
    machine = {"hardware": hardware, **vars(ceilings), "versions": versions(*PEERS)}
    progress, results = Console(stderr=True, highlight=False, markup=False, soft_wrap=True), []
    for family, case in cases:
        with progress.status(f"{case.work}, {case.shape}"):
            results.append(measure(family, case, ceilings, options.seconds))
        progress.print(f"{len(results):3} {case.work}, {case.shape}: {results[-1].speedup:.1f}×")
        if options.json:  # each time, so that a run cut short keeps what it has
            report.write_json(options.json, machine, results)
    if not results:
        parser.error("nothing was measured")

    console = Console(highlight=False, markup=False)
    console.width = console.width if console.is_terminal else 160
    console.print(f"{hardware}: {ceilings.flops / 1e9:.0f} GFLOP/s in float32, {ceilings.bandwidth / 1e9:.0f} GB/s")
    console.print(report.table(results))
    if options.chart:
        report.write_chart(options.chart, hardware, results)


if __name__ == "__main__":
    main()
