"""Users' own pairs: CSV, TSV or JSON lines with arg1, arg2, and optionally label and id."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ....tasks.records import located
from ....tasks.tables import Table, column_name
from ..relations import Relation
from .labels import check_labels, read_labels
from .request import Request

_LABEL_COLUMNS = ("label", "labels", "sense", "senses")
_PROSE = re.compile(r"\S \S+ \S|[^\W\d][.!?]$")


def _labels(row: dict[str, Any]) -> list[str]:
    value: Any = next((row[name] for name in _LABEL_COLUMNS if row.get(name) is not None), [])
    labels = value if isinstance(value, list) else [value]
    return [str(label) for label in labels]


def read_objects(path: Path, rows: Iterable[tuple[int, dict[str, Any]]], request: Request) -> Iterator[Relation]:
    """One relation for each numbered row or JSON object."""
    for number, written in rows:
        row = {column_name(name): value for name, value in written.items()}
        with located(path, number):
            if not {"arg1", "arg2"} <= row.keys():
                raise ValueError('expected a JSON object with "arg1" and "arg2"')
            if request.labelled:
                check_labels(_labels(row))
            yield request.relation((path, number), (row["arg1"], row["arg2"]), _labels(row), id=row.get("id"))


def _rows(table: Table) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, row in table.rows(_LABEL_COLUMNS):
        # A row may omit its label, so one that a delimiter in its text has split can still have the header's width.
        label = "".join(_labels(row))
        if _PROSE.search(label) and not read_labels([label]):
            with located(table.path, number):
                raise ValueError(f"the label is the text {label[:40]!r}: {table.quoting_advice}")
        yield number, row | {"id": row.get("id") or None}


def read_table(table: Table, request: Request) -> Iterator[Relation]:
    """One relation for each row."""
    table.require("arg1", "arg2")
    if request.labelled and not set(_LABEL_COLUMNS) & set(table.columns):
        table.require("label")
    return read_objects(table.path, _rows(table), request)
