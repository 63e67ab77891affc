"""The benchmark's command line."""

import argparse
import dataclasses
import importlib
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from pygraphnlp.cli.info import hardware_name, versions

from . import conditions, documents
from .case import Case, Setting
from .conditions import CONDITIONS, Condition
from .measure import Ceilings, Result, measure

FAMILIES = ("crf", "adjacency", "knn", "topk", "gcn", "gat", "rgcn", "fixed_graph", "stacks", "rouge")
INSTALL = "run `pip install -e '.[bench]'`"
PEERS = ("pytorch-crf", "torch-geometric", "rouge-score", "rouge-score-rs")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Times pygraphnlp beside its peers.")
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"of {', '.join(FAMILIES)} (default: all)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--wide",
        nargs="*",
        choices=CONDITIONS,
        metavar="CONDITION",
        help=f"time every op, layer (the family fusion too) and text call under {', '.join(CONDITIONS)} (default: all)",
    )
    parser.add_argument("--rr", type=Path, metavar="FILE", help="take sentences and lengths from an RR corpus file")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every peer's figures")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the speed-ups (.png, .svg or .pdf)")
    parser.add_argument("--seconds", type=float, help="time spent on each case (default: 0.3, or 0.1 with --wide)")
    parser.add_argument("--no-compile", action="store_true", help="leave out the peers under torch.compile")
    parser.add_argument(
        "--warm",
        type=int,
        nargs=2,
        metavar=("PART", "PARTS"),
        help="time nothing; fill the compilers' caches for one part of the cases, beside other processes",
    )
    return parser


def all_cases(families: Sequence[str], setting: Setting, condition: Condition | None) -> Iterator[tuple[str, Case]]:
    for family in families:
        try:
            module = importlib.import_module(f"{__package__}.{family}")
        except (ImportError, AttributeError) as error:  # the latter from a peer written for an older torch
            print(
                f"Skipping {family}, as a peer does not import ({error}). If it is missing, {INSTALL}", file=sys.stderr
            )
            continue
        try:
            if condition is None:
                yield from ((family, case) for case in module.cases(setting))
            elif family in condition.families:
                torch.manual_seed(0)
                yield from ((family, case) for case in module.wide_cases(condition, setting))
        except ModuleNotFoundError as error:
            print(f"Skipping {family}, as {error.name} is missing: {INSTALL}", file=sys.stderr)


def warm(cases: Iterator[tuple[str, Case]], part: int, parts: int) -> None:
    for _, case in itertools.islice(cases, part, None, parts):
        for call in (case.ours, *case.peers.values()):
            with torch.set_grad_enabled(case.with_gradient):
                call()
            torch.cuda.empty_cache()  # the other parts share the GPU


def in_child_process(condition: Condition, options: argparse.Namespace) -> list[Result]:
    from .report import read_json

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results.json")
        arguments = [*options.families, f"--wide={condition.name}", f"--seconds={options.seconds}", f"--json={path}"]
        arguments += [f"--rr={options.rr}"] if options.rr else []
        command, environment = [sys.executable, "-m", __package__, *arguments], os.environ | condition.environment
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
        return read_json(path)


def measure_all(
    options: argparse.Namespace, setting: Setting, ceilings: Ceilings, condition: Condition | None
) -> Iterator[Result]:
    if condition and not condition.environment.items() <= os.environ.items():
        yield from in_child_process(condition, options)
        return
    threads, name = torch.get_num_threads(), condition.name if condition else ""
    if condition and condition.threads:
        torch.set_num_threads(condition.threads)
    for family, case in all_cases(options.families, setting, condition):
        result = dataclasses.replace(measure(family, case, ceilings, options.seconds), condition=name)
        print(f"{name} {case.work}, {case.shape}: {result.speedup:.1f}×".lstrip(), file=sys.stderr)
        yield result
    if condition and condition.threads:
        torch.set_num_threads(threads)


def parse(parser: argparse.ArgumentParser, argv: list[str] | None) -> argparse.Namespace:
    options = parser.parse_args(argv)
    wide = options.wide is not None
    families = conditions.FAMILIES if wide else FAMILIES
    for family in options.families:
        if family not in families:
            parser.error(f"no family is called {family!r}: choose from {', '.join(families)}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU that torch can see")
    if wide and (options.device != "cpu" or options.chart):
        parser.error("--wide runs on the CPU, and draws no chart")
    for path in (options.json, options.chart):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent} to write {path.name} in")
    options.families = options.families or families
    options.wide = [CONDITIONS[name] for name in options.wide or CONDITIONS] if wide else []
    if options.seconds is None:
        options.seconds = 0.1 if wide else 0.3
    return options


def main(argv: list[str] | None = None) -> None:
    parser = make_parser()
    options = parse(parser, argv)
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
    # The wide sweep compiles the peers only where it compiles ours.
    setting = Setting(options.device, texts, bool(options.rr), compile=not options.no_compile and not options.wide)
    passes = options.wide or [None]
    if options.warm:
        warm((case for condition in passes for case in all_cases(options.families, setting, condition)), *options.warm)
        return
    hardware, ceilings = hardware_name(options.device), Ceilings.measure(options.device)
    machine = {"hardware": hardware, **vars(ceilings), "versions": versions(*PEERS)}
    results = []
    for condition in passes:
        for result in measure_all(options, setting, ceilings, condition):
            results.append(result)
            if options.json:  # each time, so that a run cut short keeps what it has
                report.write_json(options.json, machine, results)
    if not results:
        parser.error("nothing was measured")

    print(f"{hardware}: {ceilings.flops / 1e9:.0f} GFLOP/s in float32, {ceilings.bandwidth / 1e9:.0f} GB/s")
    if options.wide:
        print(report.wide_table(results))
        return
    console = Console(highlight=False, markup=False)
    console.width = console.width if console.is_terminal else 160
    console.print(report.table(results))
    if options.chart:
        report.write_chart(options.chart, hardware, results)


if __name__ == "__main__":
    main()
