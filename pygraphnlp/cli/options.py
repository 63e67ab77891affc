"""The command-line options that every task has. This imports nothing slow."""

import argparse
from pathlib import Path
from typing import Any


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    return name.replace("-", "_"), value


def add_device(parser: argparse.ArgumentParser) -> None:
    """Adds `--device`."""
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: the GPU if there is one")


def add_outputs(parser: argparse.ArgumentParser, csv: bool = False) -> None:
    """Adds `--output` and `--html`, for a command that predicts, and with `csv` also writes CSV."""
    also = ", or to FILE.csv a row for each point," if csv else ""
    name = "FILE" if csv else "FILE.jsonl"
    parser.add_argument("--output", type=Path, metavar=name, help=f"write JSON lines{also} and print no table")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a report")


def add_training(parser: argparse.ArgumentParser) -> None:
    """Adds the options of `train` that do not name its data."""
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="the model folder to write")
    parser.add_argument("--preset", default="default", metavar="NAME", help="default, paper, or discourse's frozen")
    parser.add_argument("--encoder", metavar="NAME", help="a Hugging Face name or folder, for the preset's")
    parser.add_argument(
        "--set",
        type=_setting,
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUE",
        help="change settings, such as epochs=4 seed=1 precision=bf16",
    )
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="continue the run in DIR, or else begin it")
    existing.add_argument("--overwrite", action="store_true", help="replace the model in DIR, once this run ends")
    add_device(parser)


def training_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """The options of `add_training`, as the keyword arguments of a task's `train`."""
    settings = dict(options.set) | ({"encoder": options.encoder} if options.encoder else {})
    shared = {name: getattr(options, name) for name in ("output", "preset", "resume", "overwrite", "device")}
    return shared | {"settings": settings}
