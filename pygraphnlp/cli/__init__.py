"""The `pygraphnlp` command. Each subcommand imports what it needs, so that `--help` does not wait for torch."""

import argparse
import gc
import io
import os
import sys
from pathlib import Path

from . import discourse, pairs


def _info(options: argparse.Namespace) -> None:
    from .info import describe

    print(describe())


def _demo(options: argparse.Namespace) -> None:
    if options.review and not options.rebuttal:
        raise ValueError("give both a review and a rebuttal, or neither")
    from .demo import SAMPLES, describe, read_passage

    review = read_passage(options.review or SAMPLES / "review.txt")
    rebuttal = read_passage(options.rebuttal or SAMPLES / "rebuttal.txt")
    for line in describe(review, rebuttal):
        print(line)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pygraphnlp", description="Compiled kernels for graph-based NLP.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    info = commands.add_parser("info", help="show versions, threads, and the back end of each op on each device")
    info.set_defaults(run=_info)

    demo = commands.add_parser("demo", help="take a review and a rebuttal through all five kernel families")
    demo.add_argument("review", nargs="?", type=Path, help="a UTF-8 text file (default: a built-in sample)")
    demo.add_argument("rebuttal", nargs="?", type=Path, help="a UTF-8 text file")
    demo.set_defaults(run=_demo)

    pairs.add_commands(commands)
    discourse.add_commands(commands)
    return parser


def main(argv: list[str] | None = None) -> None:
    options = make_parser().parse_args(argv)
    if argv is None:
        # Imports make a million lasting objects, which the collector would walk again and again.
        gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' text may lie outside the terminal's encoding
    try:
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"pygraphnlp: {error}")
    except MemoryError:
        sys.exit("pygraphnlp: out of memory: split the input into smaller files")
