"""PDTB 2, as pipe files and as `pdtb2.csv`."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ....tasks.records import filled_lines, located
from ....tasks.tables import Table
from ..relations import Relation
from .request import Request, in_text_order

COLUMNS = 48

_SENSES = ("connheadsemclass1", "connheadsemclass2", "conn2semclass1", "conn2semclass2")
# The places in a pipe file of the columns of pdtb2.csv.
_PLACES = {"relation": 0, "section": 1, "filenumber": 2, "conn1": 9}
_PLACES |= dict(zip(_SENSES, range(11, 15), strict=True))
_PLACES |= {"arg1spanlist": 22, "arg1gornlist": 23, "arg1rawtext": 24}
_PLACES |= {"arg2spanlist": 32, "arg2gornlist": 33, "arg2rawtext": 34}

Rows = Iterable[tuple[int, dict[str, str]]]


def pipe_rows(path: Path, text: str, columns: int) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and its fields, of which there must be `columns`."""
    for number, line in filled_lines(text):
        if line.count("|") + 1 != columns:
            raise ValueError(f"{path}, line {number}: expected {columns} columns, found {line.count('|') + 1}")
        yield number, [field.strip() for field in line.split("|")]


def _between_sentences(row: dict[str, str]) -> bool | None:
    """A Gorn address starts with the number of its sentence."""
    first, second = (set(re.findall(r"(?:^|;)([0-9]+)", row.get(f"arg{side}gornlist", ""))) for side in (1, 2))
    return first.isdisjoint(second) if first and second else None


def _texts(row: dict[str, str]) -> list[str]:
    offsets = [list(map(int, re.findall("[0-9]{1,9}", row.get(f"arg{side}spanlist", "")))) for side in (1, 2)]
    return in_text_order((" ".join(row[f"arg{side}rawtext"].split()) for side in (1, 2)), offsets)


def _relations(path: Path, rows: Rows, request: Request) -> Iterator[tuple[int, Relation]]:
    for number, row in rows:
        with located(path, number):
            senses = [row.get(name, "") for name in _SENSES]
            if not (request.wants(row["relation"], senses) and request.wants_texts(_texts(row))):
                continue
            if not re.fullmatch(r"[0-9]{1,2}(\.0)?", row["section"]):  # pandas may have made it a float
                raise ValueError(f"the section must be a number, not {row['section'][:40]!r}")
            section = int(float(row["section"]))
            relation = request.relation(
                (path, number),
                _texts(row),
                senses,
                row.get("conn1", ""),
                id=f"wsj_{section:02}{row.get('filenumber', ''):0>2}:{number}",
                between_sentences=_between_sentences(row),
            )
        yield section, relation


def read_pipes(path: Path, text: str, request: Request) -> Iterator[tuple[int, Relation]]:
    """The implicit relations of a pipe file, each with its section."""
    rows = pipe_rows(path, text, COLUMNS)
    named = ((number, {name: fields[place] for name, place in _PLACES.items()}) for number, fields in rows)
    return _relations(path, named, request)


def read_table(table: Table, request: Request) -> Iterator[tuple[int, Relation]]:
    """The implicit relations of `pdtb2.csv`, each with its section."""
    table.require("Relation", "Section", "Arg1_RawText", "Arg2_RawText")
    return _relations(table.path, table.rows(), request)
