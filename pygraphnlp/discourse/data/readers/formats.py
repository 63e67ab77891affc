"""Tells a file's format from its content, whatever its name."""

import itertools
from collections.abc import Iterable
from pathlib import Path

from ....tasks.files import read_text
from ....tasks.records import filled_lines, is_json, json_objects
from ....tasks.tables import Table
from ..relations import Relation
from . import conll16, conllu, disrpt, pdtb2, pdtb3, plain
from .request import MOST_BYTES, RELATION_TYPES, Request

_PIPES = {pdtb2.COLUMNS: pdtb2.read_pipes, pdtb3.COLUMNS: pdtb3.read_pipes}
_LANDMARKS = ("unit1txt", "arg1rawtext", "arg1")
_SECOND_ARGUMENTS = ("unit2txt", "arg2rawtext", "arg2")


def _plain(path: Path, relations: Iterable[Relation], request: Request) -> Iterable[Relation]:
    return conllu.with_parses(path, relations) if request.parses else relations


def _pdtb(path: Path, read: Iterable[tuple[int | None, Relation]], request: Request) -> list[Relation]:
    """A CoNLL-U file covers the implicit relations of every section, and no others."""
    found = list(read)
    wanted = [request.wants_section(section) for section, _ in found]
    if not any(wanted):
        return []
    relations = list(_plain(path, (relation for _, relation in found), request))
    return list(itertools.compress(relations, wanted))


def read_file(path: Path, request: Request) -> Iterable[Relation]:
    """The relations that `request` wants, from a file of any format."""
    text = read_text(path, MOST_BYTES)
    number, first = next(filled_lines(text), (0, ""))
    if not first:
        return []
    if is_json(path, text):
        if isinstance(next(json_objects(path, text), (0, {}))[1].get("Arg1"), dict):
            return _pdtb(path, conll16.read_objects(path, json_objects(path, text), request), request)
        return _plain(path, plain.read_objects(path, json_objects(path, text), request), request)
    if "|" in first and first.partition("|")[0].strip().lower() in RELATION_TYPES:
        columns = first.count("|") + 1
        if columns not in _PIPES:
            raise ValueError(f"{path}, line {number}: PDTB 2 has 48 columns and PDTB 3 has 34, but this has {columns}")
        return _pdtb(path, _PIPES[columns](path, text, request), request)
    table = Table.find(path, text, _LANDMARKS + _SECOND_ARGUMENTS)
    if table is None:
        raise ValueError(
            f"{path} is in no known format. A table needs a header with arg1, arg2 and perhaps label, "
            f"and this starts with {first[:60]!r}"
        )
    if "unit1txt" in table.columns and "arg1" not in table.columns:
        return disrpt.read_table(table, request)
    if "arg1rawtext" in table.columns and "arg1" not in table.columns:
        return _pdtb(path, pdtb2.read_table(table, request), request)
    if len(landmarks := [name for name in _LANDMARKS if name in table.columns]) > 1:
        raise ValueError(f"{path} has the columns of two formats, {' and '.join(landmarks)}: remove one set")
    return _plain(path, plain.read_table(table, request), request)
