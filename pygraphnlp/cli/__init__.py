"""The `pygraphnlp` command. Each subcommand imports what it needs, so that `--help` does not wait for torch."""

import argparse
import gc
import io
import os
import signal
import sys
import warnings
from pathlib import Path

from . import discourse, pairs, rouge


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
    """The parser of every command. Each sets `run`, a function of the options."""
    parser = argparse.ArgumentParser(prog="pygraphnlp", description="Compiled kernels for graph-based NLP.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    info = commands.add_parser("info", help="show versions, threads, and the back end of each op on each device")
    info.set_defaults(run=_info)

    demo = commands.add_parser("demo", help="take a review and a rebuttal through all five kernel families")
    demo.add_argument("review", nargs="?", type=Path, help="a text file (default: a built-in sample)")
    demo.add_argument("rebuttal", nargs="?", type=Path, help="a text file")
    demo.set_defaults(run=_demo)

    rouge.add_commands(commands)
    pairs.add_commands(commands)
    discourse.add_commands(commands)
    return parser


def _stop(cause: str, error: BaseException) -> str:
    """One line. Work that keeps its results when interrupted says where in the error's notes."""
    return "; ".join([f"pygraphnlp: {cause}", *getattr(error, "__notes__", [])])


def main(argv: list[str] | None = None) -> None:
    """Runs a command. A failure exits with one line, or under `python -X dev` with its traceback.

    Args:
        argv: The words after `pygraphnlp`; by default, this process's own.
    """
    options = make_parser().parse_args(argv)
    if argv is None:
        # Imports make a million lasting objects, which the collector would walk again and again.
        gc.set_threshold(200_000)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's time limit is like Ctrl-C
        warnings.formatwarning = lambda message, *_: f"pygraphnlp: {message}\n"  # type: ignore[assignment]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' text may lie outside the terminal's encoding
    try:
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt as error:
        print(_stop("interrupted", error), file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    except MemoryError as error:
        sys.exit(_stop("out of memory: split the input into smaller files", error))
    except (ImportError, OSError, ValueError, RuntimeError) as error:
        if sys.flags.dev_mode:
            raise
        # torch reports a lack of memory as a RuntimeError, and may append its own stack.
        cause = str(error).partition("\n")[0] if isinstance(error, RuntimeError) else str(error)
        sys.exit(_stop(cause, error))
