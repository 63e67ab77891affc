"""`pygraphnlp pairs ...`. Inputs are read before the slow imports, so that a mistake shows at once."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from .. import pairs
from .._extras import needs_extra
from ..pairs.data.documents import Document
from ..pairs.data.readers import read_documents, read_rr
from ..tasks.files import read_text
from ..tasks.writing import check_outputs, write_output
from . import options as command_options


def _train(options: argparse.Namespace) -> None:
    documents = [document for path in options.train for document in read_rr(path)]
    dev = read_rr(options.dev)
    pairs.train(documents, dev, **command_options.training_arguments(options))


def _evaluate(options: argparse.Namespace) -> None:
    documents = read_rr(options.input)
    with needs_extra("models"):
        from .pairs_terminal import print_scores
    scores = pairs.PairExtractor.load(options.model, options.device).evaluate(documents)
    if options.json:
        print(json.dumps(scores, indent=2))
    else:
        print_scores(scores)


def _documents_to_predict(options: argparse.Namespace) -> list[Document]:
    if bool(options.input) == bool(options.texts) or len(options.texts) == 1:
        raise ValueError("give either a review and its rebuttal, or --input")
    check_outputs([options.output, options.html], options.texts or [options.input])
    if options.input:
        return read_documents(options.input)
    review, *rebuttal = map(read_text, options.texts)
    return [Document.from_texts(review, rebuttal)]


def _predict(options: argparse.Namespace) -> None:
    documents = _documents_to_predict(options)
    with needs_extra("models"):
        from tqdm import tqdm

        from ..pairs.report import render
        from .pairs_terminal import print_prediction
    extractor = pairs.PairExtractor.load(options.model, options.device)
    hidden = True if len(documents) == 1 else None
    predictions = list(tqdm(extractor.predict_documents(documents), total=len(documents), leave=False, disable=hidden))
    if options.output:
        lines = [json.dumps(prediction.to_json()) + "\n" for prediction in predictions]
        write_output(options.output, "".join(lines))
    else:
        for prediction in predictions:
            print_prediction(prediction)
    if options.html:
        page = render([(prediction, extractor.graphs(prediction)) for prediction in predictions])
        write_output(options.html, page)
        print(f"wrote {options.html}", file=sys.stderr)


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("pairs", help="pair the points of a review with the answers in its rebuttal")
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    predict = actions.add_parser("predict", help="find the pairs, and the points that got no answer")
    predict.add_argument(
        "texts",
        nargs="*",
        type=Path,
        metavar="REVIEW REBUTTAL",
        help="text or Markdown files: the review, then each part of the rebuttal",
    )
    predict.add_argument(
        "--input", type=Path, metavar="FILE", help="JSON lines with id, review and rebuttal, or an RR file"
    )
    command_options.add_outputs(predict)
    predict.set_defaults(run=_predict)

    evaluate = actions.add_parser("evaluate", help="score a model on a file of the Review-Rebuttal corpus")
    evaluate.add_argument("--input", type=Path, required=True, metavar="FILE", help="an RR file")
    evaluate.add_argument("--json", action="store_true", help="print JSON, not a table")
    evaluate.set_defaults(run=_evaluate)

    for action in (predict, evaluate):
        action.add_argument("--model", type=Path, metavar="DIR", help="default: the model that ships")
        command_options.add_device(action)

    train = actions.add_parser("train", help="train a model on files of the Review-Rebuttal corpus")
    train.add_argument("--train", type=Path, nargs="+", required=True, metavar="FILE", help="RR files to learn from")
    train.add_argument("--dev", type=Path, required=True, metavar="FILE", help="an RR file to score each epoch on")
    command_options.add_training(train)
    train.set_defaults(run=_train)
