"""Predictions and scores as tables."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..pairs.metrics import Scores
from ..pairs.prediction import Argument, Prediction
from .terminal import plain, score_table

_STYLES = {"answered": "green", "deferred": "blue", "unanswered": "bold red", "unsure": "yellow"}


def _cell(argument: Argument, source: str = "") -> Text:
    return Text.assemble((f"[{source}{argument.span[0]}-{argument.span[1]}] ", "dim"), plain(argument.text))


def print_prediction(prediction: Prediction) -> None:
    """Prints a row for each point: its label, its status and probability, its text and its answers."""
    document = prediction.document
    title = plain(": ".join(filter(None, (document.submission, document.name, prediction.summary))))
    if not prediction.review:
        Console().print(title)
        return
    table = Table(title=title, title_justify="left", box=box.SQUARE, show_lines=True, expand=True)
    table.add_column("Status")
    table.add_column("Review", ratio=1, overflow="fold")
    table.add_column("Rebuttal", ratio=1, overflow="fold")
    for point in prediction.review:
        lines = [plain(point.label or ""), Text(point.status, _STYLES[point.status]), Text(f"{point.answered:.2f}")]
        answers = [_cell(answer, "general " * document.is_general(answer.span)) for answer in prediction.answers(point)]
        found = Text("\n\n").join(answers) or Text("No answer found", "dim")
        table.add_row(Text("\n").join(filter(None, lines)), _cell(point), found)
    Console().print(table)


def print_scores(scores: Scores) -> None:
    """Prints a row for each measure."""
    Console().print(score_table(scores))
