"""Predictions and scores as tables."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from ..discourse.metrics import Scores
from ..discourse.prediction import Prediction
from .terminal import plain, score_table


def print_predictions(predictions: Sequence[Prediction]) -> None:
    """Prints a row for each pair, with its classes from the likeliest down."""
    table = Table(box=box.SQUARE, show_lines=True, expand=True)
    table.add_column("Arg1", ratio=1, overflow="fold")
    table.add_column("Arg2", ratio=1, overflow="fold")
    table.add_column("Relation", no_wrap=True)
    for prediction in predictions:
        best, *others = (
            f"{probability:.2f} {label}"
            for label, probability in sorted(prediction.probabilities.items(), key=lambda item: -item[1])
        )
        relation = prediction.relation
        table.add_row(plain(relation.arg1), plain(relation.arg2), "\n".join([f"[bold]{best}[/]", *others]))
    Console().print(table)


def _summary(scores: Scores) -> str:
    return "accuracy {accuracy:.2f}, macro F1 {macro_f1:.2f}, mean confidence {confidence:.2f}".format_map(scores)


def print_scores(scores: Scores) -> None:
    """Prints the totals, each class's scores and the confusion matrix."""
    console = Console(highlight=False)
    console.print(f"All {scores['count']:,} pairs: {_summary(scores)}")
    if between := scores.get("between_sentences"):
        console.print(f"The {between['count']:,} between sentences: {_summary(between)}")
    console.print(score_table(scores["classes"]))
    confusion = Table("Gold, by predicted", box=box.SIMPLE)
    for label in scores["confusion"]:
        confusion.add_column(label, justify="right")
    for label, row in scores["confusion"].items():
        confusion.add_row(label, *map(str, row.values()))
    console.print(confusion)
