"""What the tasks' tables share."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text


def plain(text: str) -> Text:
    """On one line, and with no control character for the terminal to obey."""
    return Text("".join(character for character in " ".join(text.split()) if character.isprintable()))


def score_table(rows: Mapping[str, Mapping[str, Any]]) -> Table:
    """A table with a row for each name in `rows`, from its "precision", "recall", "f1" and "gold"."""
    table = Table("", box=box.SIMPLE)
    for heading in ("Precision", "Recall", "F1", "Gold"):
        table.add_column(heading, justify="right")
    for name, row in rows.items():
        figures = [f"{row[key]:.2f}" for key in ("precision", "recall", "f1")]
        table.add_row(name.replace("_", " "), *figures, str(row["gold"]))
    return table
