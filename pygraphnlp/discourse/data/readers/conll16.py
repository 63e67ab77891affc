"""`relations.json` of the CoNLL-2016 shared task."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ....tasks.records import located
from ..relations import Relation
from .request import Request, in_text_order, section_of


def _text(item: dict[str, Any], name: str) -> str:
    text = item[name].get("RawText") if isinstance(item.get(name), dict) else None
    if not isinstance(text, str):
        raise ValueError(f'expected "{name}" to be an object with "RawText"')
    return " ".join(text.split())


def _column(argument: dict[str, Any], name: str, width: int, place: int) -> list[int]:
    """Of a list of lists of `width` numbers, those at `place`."""
    rows = argument[name] if isinstance(argument.get(name), list) else []
    return [row[place] for row in rows if isinstance(row, list) and len(row) == width and isinstance(row[place], int)]


def _offsets(argument: dict[str, Any]) -> list[int]:
    return _column(argument, "CharacterSpanList", 2, 0) or _column(argument, "TokenList", 5, 0)


def _sentences(argument: dict[str, Any]) -> set[int]:
    """The fourth of a token's five numbers is its sentence."""
    return set(_column(argument, "TokenList", 5, 3))


def read_objects(
    path: Path, items: Iterable[tuple[int, dict[str, Any]]], request: Request
) -> Iterator[tuple[int | None, Relation]]:
    """The implicit relations among numbered JSON objects, each with its section if it has one."""
    for number, item in items:
        with located(path, number):
            kind, sense = str(item.get("Type", "")), item.get("Sense") or []
            senses = list(map(str, sense if isinstance(sense, list) else [sense]))
            if not request.wants(kind, senses):
                continue
            texts = _text(item, "Arg1"), _text(item, "Arg2")
            if not request.wants_texts(texts):
                continue
            first, second = _sentences(item["Arg1"]), _sentences(item["Arg2"])
            connective = item.get("Connective")
            relation = request.relation(
                (path, number),
                in_text_order(texts, [_offsets(item["Arg1"]), _offsets(item["Arg2"])]),
                senses,
                str(connective.get("RawText") or "") if isinstance(connective, dict) else "",
                id=item.get("ID", f"{path.name}:{number}"),
                between_sentences=first.isdisjoint(second) if first and second else None,
            )
        yield section_of(str(item.get("DocID"))), relation
