"""Predictions and scores as tables."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..pairs.metrics import Scores
from ..pairs.prediction import Argument, Prediction
from .terminal import plain, score_table


def _cell(argument: Argument) -> Text:
    return Text.assemble((f"[{argument.span[0]}-{argument.span[1]}] ", "dim"), plain(argument.text))


def print_prediction(prediction: Prediction) -> None:
    title = prediction.summary if prediction.document.id is None else f"{prediction.document.id}: {prediction.summary}"
    table = Table(title=plain(title), title_justify="left", box=box.SQUARE, show_lines=True, expand=True)
    table.add_column("Review", ratio=1, overflow="fold")
    table.add_column("Rebuttal", ratio=1, overflow="fold")
    table.add_column("Score", justify="right")
    for point in prediction.unanswered:
        table.add_row(_cell(point), Text("No answer found", "bold red"), f"{point.score:.2f}")
    for pair in prediction.pairs:
        table.add_row(_cell(pair.review), _cell(pair.rebuttal), f"{pair.score:.2f}")
    Console().print(table)


def print_scores(scores: Scores) -> None:
    Console().print(score_table(scores))
