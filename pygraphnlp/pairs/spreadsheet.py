"""Predictions as CSV, with a row for each point."""

import csv
import io
from collections.abc import Iterable

from .prediction import Prediction

COLUMNS = ("id", "submission", "reviewer", "label", "status", "answered", "point", "answer", "note")
HEADER = "\ufeff" + ",".join(COLUMNS) + "\r\n"
"""Excel needs the byte-order mark to read UTF-8."""

_FORMULA_SIGNS = tuple("=+-@＝＋－＠")


def csv_rows(prediction: Prediction, number: int) -> str:
    """One document's rows. A document with no point has one, whose note says why.

    Args:
        prediction: Of the document.
        number: Its place in the input, from 1, which stands in for a missing id.

    Returns:
        Lines of CSV, to follow `HEADER`.
    """
    document = prediction.document
    review, rebuttal = document.passages
    names = (number if document.id is None else document.id, document.submission, document.reviewer)
    rows: list[Iterable[object]] = []
    for point in prediction.review:
        answers = prediction.answers(point)
        note = "from the general response" if any(document.is_general(answer.span) for answer in answers) else ""
        answer = "\n\n".join(rebuttal.shown(answer.span) for answer in answers)
        rows.append((*names, point.label, point.status, point.answered, review.shown(point.span), answer, note))
    lines = io.StringIO()
    rows = rows or [(*names, *[""] * 5, prediction.summary)]
    csv.writer(lines, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return lines.getvalue()


def _cell(value: object) -> str | float:
    """An apostrophe keeps a spreadsheet from running text, such as a bullet's "- ...", as a formula."""
    if isinstance(value, int | float):
        return value
    text = "" if value is None else str(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text
