"""Predictions and scores as tables."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..pairs.data.documents import Document, Span
from ..pairs.metrics import Scores
from ..pairs.prediction import Prediction
from .terminal import plain, score_table

_STYLES = {"answered": "green", "deferred": "blue", "unanswered": "bold red", "unsure": "yellow"}


def _cell(document: Document, side: int, span: Span) -> Text:
    source = "general " if side and document.is_general(span) else ""
    return Text.assemble((f"[{source}{span[0]}-{span[1]}] ", "dim"), plain(document.passages[side].shown(span)))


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
        answers = [_cell(document, 1, answer.span) for answer in prediction.answers(point)]
        found = Text("\n\n").join(answers) or Text("No answer found", "dim")
        table.add_row(Text("\n").join(filter(None, lines)), _cell(document, 0, point.span), found)
    Console().print(table)


def print_scores(scores: Scores) -> None:
    """Prints a row for each measure."""
    Console().print(score_table(scores))
