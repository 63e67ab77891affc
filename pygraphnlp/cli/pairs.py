"""`pygraphnlp pairs ...`. Inputs are read before the slow imports, so that a mistake shows at once."""

import argparse
import json
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import pairs
from .._extras import needs_extra
from ..pairs.data.documents import Document
from ..pairs.data.readers import read_documents
from ..tasks.files import read_text
from ..tasks.writing import check_outputs, json_lines_to, results_to, write_output
from . import options as command_options

if TYPE_CHECKING:
    from ..pairs.prediction import Prediction

_SHIPPED = "default"
"""What `--from` calls the model that ships."""
_LABELLED = "a file of the Review-Rebuttal corpus, or corrected lines of `predict --output`"
_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".tsv", ".html")


def _train(options: argparse.Namespace) -> None:
    documents = [document for path in options.train for document in pairs.read_labelled(path)]
    dev = pairs.read_labelled(options.dev) if options.dev else []
    with needs_extra("models"):
        from ..pairs.extractor import SHIPPED_MODEL
    start = SHIPPED_MODEL if options.start == _SHIPPED else options.start
    pairs.train(documents, dev, **command_options.training_arguments(options), start_from=start)


def _evaluate(options: argparse.Namespace) -> None:
    documents = pairs.read_labelled(options.input)
    with needs_extra("models"):
        from .pairs_terminal import print_scores
    scores = pairs.PairExtractor.load(options.model, options.device).evaluate(documents)
    if options.json:
        print(json.dumps(scores, indent=2))
    else:
        print_scores(scores)


def _documents_to_predict(options: argparse.Namespace) -> list[Document]:
    if bool(options.input) == bool(options.texts):
        raise ValueError("give either a review and its rebuttal, or --input")
    inputs = options.texts or [options.input]
    if options.general and len(inputs) == 1:
        raise ValueError("--general goes with a review's file and its rebuttal's")
    if options.output and options.output.suffix.lower() in _NOT_WRITTEN:
        raise ValueError(f"--output writes JSON lines or .csv, not {options.output.suffix}")
    check_outputs([options.output, options.html], inputs + options.general)
    if len(inputs) == 1:
        return read_documents(inputs[0])
    review, *rebuttal = map(read_text, inputs)
    return [Document.from_texts(review, rebuttal, general=[read_text(path) for path in options.general])]


@contextmanager
def _results(path: Path | None) -> Iterator[Callable[["Prediction", int], None]]:
    """Gives what writes a prediction, with its number from 1, as a table, as CSV or as JSON."""
    from ..pairs.spreadsheet import HEADER, csv_rows
    from .pairs_terminal import print_prediction

    if path is None:
        yield lambda prediction, _: print_prediction(prediction)
    elif path.suffix.lower() == ".csv":
        with results_to(path, HEADER) as write_text:
            yield lambda prediction, number: write_text(csv_rows(prediction, number))
    else:
        with json_lines_to(path) as write_json:
            yield lambda prediction, _: write_json(prediction.to_json())


@contextmanager
def _report(path: Path | None) -> Iterator[list[Any]]:
    """Gives a list to fill for `render`. A run that is stopped still reports the documents that it finished."""
    from ..pairs.report import render

    results: list[Any] = []
    try:
        yield results
    except (KeyboardInterrupt, MemoryError, RuntimeError) as error:
        if path and results and (path.is_file() or not path.exists()):
            with tempfile.NamedTemporaryFile(
                dir=path.parent, prefix=f"{path.stem[:200]}.partial-", suffix=".html", delete=False
            ) as draft:
                draft.write(render(results).encode(errors="replace"))
            error.add_note(f"a report of the first {len(results):,} is in {draft.name}")
        raise
    if path:
        write_output(path, render(results))
        print(f"wrote {path}", file=sys.stderr)


def _predict(options: argparse.Namespace) -> None:
    documents = _documents_to_predict(options)
    with needs_extra("models"):
        from tqdm import tqdm

        from ..pairs.report import MOST_DOCUMENTS_WITH_GRAPHS
        from . import pairs_terminal  # noqa: F401
    extractor = pairs.PairExtractor.load(options.model, options.device)
    hidden = True if len(documents) == 1 or (not options.output and sys.stdout.isatty()) else None
    predictions = tqdm(extractor.predict_documents(documents), total=len(documents), leave=False, disable=hidden)
    with _report(options.html) as reported, _results(options.output) as write:
        for number, prediction in enumerate(predictions, start=1):
            if prediction.problem and len(documents) == 1:
                raise ValueError(prediction.problem)
            if prediction.problem and options.output:
                warnings.warn(f"document {number} was not judged: {prediction.problem}", stacklevel=1)
            write(prediction, number)
            if options.html:
                with_graphs = len(documents) <= MOST_DOCUMENTS_WITH_GRAPHS
                reported.append((prediction, extractor.graphs(prediction) if with_graphs else {}))


def add_commands(commands: Any) -> None:
    """Adds `pairs` to the subparsers of `pygraphnlp`."""
    parser = commands.add_parser("pairs", help="pair the points of a review with the answers in its rebuttal")
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    predict = actions.add_parser("predict", help="give each point of a review its answer and its status")
    predict.add_argument(
        "texts",
        nargs="*",
        type=Path,
        metavar="REVIEW REBUTTAL",
        help="text, Markdown or LaTeX: the review, then each part of the rebuttal; or one file, as for --input",
    )
    predict.add_argument(
        "--input",
        type=Path,
        metavar="FILE",
        help="an OpenReview export, JSON lines or CSV with review and rebuttal, a response letter, or an RR file",
    )
    predict.add_argument(
        "--general", type=Path, action="append", default=[], metavar="FILE", help="a response to all reviewers"
    )
    command_options.add_outputs(predict, csv=True)
    predict.set_defaults(run=_predict)

    evaluate = actions.add_parser("evaluate", help="score a model on labelled documents")
    evaluate.add_argument("--input", type=Path, required=True, metavar="FILE", help=_LABELLED)
    evaluate.add_argument("--json", action="store_true", help="print JSON, not a table")
    evaluate.set_defaults(run=_evaluate)

    for action in (predict, evaluate):
        action.add_argument("--model", type=Path, metavar="DIR", help="default: the model that ships")
        command_options.add_device(action)

    train = actions.add_parser("train", help="train a model, or continue one, on labelled documents")
    train.add_argument("--train", type=Path, nargs="+", required=True, metavar="FILE", help=f"each {_LABELLED}")
    train.add_argument("--dev", type=Path, metavar="FILE", help="another, to score each epoch on")
    train.add_argument(
        "--from",
        dest="start",
        nargs="?",
        const=_SHIPPED,
        metavar="MODEL",
        help=f"start from the model in this folder, or with `{_SHIPPED}`, from the one that ships",
    )
    command_options.add_training(train)
    train.set_defaults(run=_train)
