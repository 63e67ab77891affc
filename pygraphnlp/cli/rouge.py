"""`pygraphnlp rouge`, which takes the flags of `python -m rouge_score.rouge` and writes the same tables."""

import argparse
import glob
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..tasks.files import read_text
from ..tasks.writing import check_outputs, write_output

MOST_BYTES = 1_000_000_000
"""Of one file."""


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise argparse.ArgumentTypeError(f"expected true or false, got {text!r}")
    return text.lower() in ("true", "t", "1")


def _delimiter(text: str) -> str:
    """A shell passes `\\n` as two characters, and reading a file turns every line end into a line feed."""
    if not text:
        raise argparse.ArgumentTypeError("it must not be empty")
    for typed, meant in ("\\r", "\r"), ("\\n", "\n"), ("\\t", "\t"), ("\r\n", "\n"), ("\r", "\n"):
        text = text.replace(typed, meant)
    return text


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _add_switch(parser: argparse.ArgumentParser, name: str, description: str, *, default: bool = False) -> None:
    """As Abseil spells them: --name, --name=false and --noname."""
    parser.add_argument(
        f"--{name}", type=_boolean, nargs="?", const=True, default=default, metavar="BOOL", help=description
    )
    parser.add_argument(f"--no{name}", dest=name, action="store_false", help=argparse.SUPPRESS)


def add_commands(commands: Any) -> None:
    """Adds `rouge` to the command line's subcommands."""
    parser = commands.add_parser("rouge", help="score files of predictions against files of targets")
    parser.add_argument("--target_filepattern", required=True, metavar="GLOB", help="the files of reference texts")
    parser.add_argument(
        "--prediction_filepattern", required=True, metavar="GLOB", help="as many files; both sides are sorted by name"
    )
    parser.add_argument("--output_filename", type=Path, metavar="FILE.csv", help="default: standard output")
    parser.add_argument("--delimiter", type=_delimiter, default="\n", help="between texts (default: a line break)")
    parser.add_argument(
        "--rouge_types", type=_names, default="rouge1,rouge2,rougeL", metavar="LIST", help="default: %(default)s"
    )
    _add_switch(parser, "use_stemmer", "apply Porter's stemmer")
    _add_switch(parser, "aggregate", "means with 95%% intervals; --noaggregate gives a row for each text", default=True)
    _add_switch(parser, "split_summaries", "find the sentences for rougeLsum with NLTK, not at line breaks")
    parser.add_argument("--tokenizer", choices=["rouge-score"], help="drop all but ASCII, as published scores do")
    parser.add_argument("--seed", type=int, default=0, help="of the bootstrap (default: 0)")
    parser.set_defaults(run=_run)


def _find(pattern: str) -> list[Path]:
    if Path(pattern).exists():  # its name may hold brackets
        return [Path(pattern)]
    paths = sorted(glob.glob(str(Path(pattern).expanduser())))  # noqa: PTH207, as Path.glob takes no absolute pattern
    if not paths:
        raise ValueError(f"no file matches {pattern}")
    return [Path(path) for path in paths]


def _read_pairs(target_path: Path, prediction_path: Path, delimiter: str) -> list[tuple[str, str]]:
    """A blank record is an empty text, unless both files have only blank ones from there on."""
    sides = [read_text(path, MOST_BYTES).split(delimiter) for path in (target_path, prediction_path)]
    for records in sides:
        if not records[-1].strip():  # a delimiter ends a record, and starts none
            records.pop()
    count = min(map(len, sides))
    if any(record.strip() for records in sides for record in records[count:]):
        blank = [sum(not record.strip() for record in records) for records in sides]
        note = f" ({blank[0]} and {blank[1]} of them are blank, and count as empty texts)" if any(blank) else ""
        raise ValueError(f"{target_path} has {len(sides[0])} texts, but {prediction_path} has {len(sides[1])}{note}")
    pairs = list(zip(*sides, strict=False))
    while pairs and _is_blank(pairs[-1]):
        pairs.pop()
    return pairs


def _is_blank(pair: tuple[str, str]) -> bool:
    return not pair[0].strip() and not pair[1].strip()


def _aggregate_rows(scores: dict[str, Any], seed: int) -> Iterator[str]:
    from ..rouge import BootstrapAggregator

    aggregator = BootstrapAggregator(seed=seed)
    aggregator.add_scores(scores)
    yield "score_type,low,mid,high"
    for name, bounds in aggregator.aggregate().items():
        for letter, field in ("R", "recall"), ("P", "precision"), ("F", "fmeasure"):
            yield ",".join([f"{name}-{letter}", *(f"{getattr(bound, field):f}" for bound in bounds)])


def _rows_by_text(scores: dict[str, Any]) -> Iterator[str]:
    import torch

    yield ",".join(["id", *(f"{name}-{letter}" for name in scores for letter in "PRF")])
    for index, row in enumerate(torch.hstack(list(scores.values())).tolist()):
        yield ",".join([str(index), *(f"{value:f}" for value in row)])


def _run(options: argparse.Namespace) -> None:
    targets, predictions = _find(options.target_filepattern), _find(options.prediction_filepattern)
    if len(targets) != len(predictions):
        raise ValueError(f"{len(targets)} files of targets match, but {len(predictions)} of predictions")
    check_outputs([options.output_filename], targets + predictions)
    pairs = [
        pair for paths in zip(targets, predictions, strict=True) for pair in _read_pairs(*paths, options.delimiter)
    ]
    if not pairs:
        raise ValueError(f"{options.target_filepattern} and {options.prediction_filepattern} hold no text")
    if options.aggregate and (blank := sum(map(_is_blank, pairs))):
        print(f"pygraphnlp: the means leave out {blank} records that are blank in both files", file=sys.stderr)
        pairs = [pair for pair in pairs if not _is_blank(pair)]

    import torch

    from ..rouge import RougeScorer

    scorer = RougeScorer(sorted(options.rouge_types), options.use_stemmer, options.split_summaries, options.tokenizer)
    scores = scorer.score_batch([pair[0] for pair in pairs], [pair[1] for pair in pairs], torch.float64)
    rows = _aggregate_rows(scores, options.seed) if options.aggregate else _rows_by_text(scores)
    table = "".join(f"{row}\n" for row in rows)
    if options.output_filename:
        write_output(options.output_filename, table)
    else:
        sys.stdout.write(table)
