"""`pygraphnlp discourse ...`. Inputs are read before the model is loaded, so that a mistake shows early."""

import argparse
import contextlib
import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import discourse
from .._extras import needs_extra
from ..discourse.data.readers import OtherSectionsError, read_relations
from ..discourse.data.readers.folders import corpus_files
from ..discourse.data.relations import CONLLU, Relation
from ..discourse.prediction import Prediction, WordGraph
from ..tasks.writing import check_outputs, json_lines_to, write_output
from . import options as command_options


def _train(options: argparse.Namespace) -> None:
    with needs_extra("models"):
        from ..discourse.config import Config

    arguments = command_options.training_arguments(options)
    if options.parser:
        arguments["settings"]["parser"] = options.parser
    config = Config.of(arguments["preset"], arguments["settings"])
    for path in (*options.train, *options.dev, Path(config.encoder)):
        if path.exists() and options.output.exists() and path.samefile(options.output):
            raise ValueError(f"training reads {path}, so --output must name another folder")

    def read(paths: list[Path], split: Any) -> list[Relation]:
        split, parses = None if options.all_sections else split, config.parser == CONLLU
        try:
            return [relation for path in paths for relation in read_relations(path, split, parses=parses)]
        except OtherSectionsError as error:
            raise ValueError(f"{error}. Pass --all-sections to use those") from None

    discourse.train(read(options.train, "train"), read(options.dev, "dev"), **arguments)


def _reads_parses(options: argparse.Namespace) -> bool:
    with needs_extra("models"):
        from ..discourse.classifier import saved_parser

    return (options.parser or saved_parser(options.model)) == CONLLU


def _relations_to_score(options: argparse.Namespace) -> list[Relation]:
    """By default, of a whole PDTB, the sections that training left alone."""
    parses = _reads_parses(options)
    if options.split is None:
        for split in ("test", "dev"):
            with contextlib.suppress(OtherSectionsError):
                return read_relations(options.input, split, parses=parses)
    return read_relations(options.input, None if options.split == "all" else options.split, parses=parses)


def _evaluate(options: argparse.Namespace) -> None:
    relations = _relations_to_score(options)
    with needs_extra("models"):
        from .discourse_terminal import print_scores
    classifier = discourse.RelationClassifier.load(options.model, options.device, options.parser)
    scores = classifier.evaluate(relations, progress=True)
    if options.json:
        print(json.dumps(scores, indent=2))
    else:
        print_scores(scores)


def _relations_to_predict(options: argparse.Namespace) -> list[Relation]:
    if len(options.texts) != (0 if options.input else 2):
        raise ValueError("give either two arguments, each in quotes, or --input")
    inputs = corpus_files(options.input) if options.input else []
    trees = [tree for path in inputs if (tree := path.with_suffix(".conllu")).exists()]
    check_outputs([options.output, options.html], inputs + trees)
    if not options.input:
        return [Relation(*options.texts)]
    split = None if options.split == "all" else options.split
    return read_relations(options.input, split, labelled=False, parses=_reads_parses(options))


def _predict(options: argparse.Namespace) -> None:
    relations = _relations_to_predict(options)
    with needs_extra("models"):
        from ..discourse.report import render
        from .discourse_terminal import print_predictions
    classifier = discourse.RelationClassifier.load(options.model, options.device, options.parser)
    drawn: list[tuple[Prediction, WordGraph]] = []

    def parts() -> Iterator[list[Prediction]]:
        for part in classifier.predict_in_parts(relations, progress=bool(options.output), graphs=bool(options.html)):
            drawn.extend((one, one.graph) for one in part if one.graph)
            yield part

    if options.output:
        with json_lines_to(options.output) as write:
            for prediction in itertools.chain.from_iterable(parts()):
                write(prediction.to_json())
    else:
        for part in parts():
            print_predictions(part)
    if options.html:
        write_output(options.html, render(drawn))
        print(f"wrote {options.html}", file=sys.stderr)


def add_commands(commands: Any) -> None:
    """Adds `discourse` and its commands to argparse's `commands`."""
    parser = commands.add_parser("discourse", help="classify the implicit relation between two pieces of text")
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    files = "a file or folder: DISRPT, PDTB, or CSV, TSV or JSON lines of arg1, arg2 and label"

    predict = actions.add_parser("predict", help="say Comparison, Contingency, Expansion or Temporal")
    predict.add_argument("texts", nargs="*", metavar="ARG1 ARG2", help="the two texts (after --, if one starts with -)")
    predict.add_argument("--input", type=Path, metavar="PATH", help=files)
    command_options.add_outputs(predict)
    predict.set_defaults(run=_predict)

    evaluate = actions.add_parser("evaluate", help="score a model on labelled pairs")
    evaluate.add_argument("--input", type=Path, required=True, metavar="PATH", help=files)
    evaluate.add_argument("--json", action="store_true", help="print JSON, not tables")
    evaluate.set_defaults(run=_evaluate)

    for action, default in ((predict, "all"), (evaluate, "test if it has them, or else dev, or else all")):
        action.add_argument(
            "--model", type=Path, metavar="DIR", help="a folder that `train` wrote (default: the one that ships)"
        )
        action.add_argument(
            "--split", choices=("train", "dev", "test", "all"), help=f"the sections of a PDTB (default: {default})"
        )
        command_options.add_device(action)

    train = actions.add_parser("train", help="train a model on labelled pairs")
    train.add_argument("--train", type=Path, nargs="+", required=True, metavar="PATH", help=files)
    train.add_argument(
        "--dev", type=Path, nargs="+", required=True, metavar="PATH", help="pairs to score and calibrate on"
    )
    train.add_argument("--all-sections", action="store_true", help="of a PDTB, do not keep to the standard split")
    command_options.add_training(train)
    train.set_defaults(run=_train)

    for action, default in ((predict, "the model's"), (evaluate, "the model's"), (train, "the preset's")):
        action.add_argument(
            "--parser",
            metavar="NAME",
            help=f"a spaCy model, `conllu` for files' own parses, or `none` (default: {default})",
        )
