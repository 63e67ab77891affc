"""`relations.json` of the CoNLL-2016 shared task."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ....tasks.records import located
from ..relations import Relation
from .request import Request, section_of


def _text(item: dict[str, Any], name: str) -> str:
    text = item[name].get("RawText") if isinstance(item.get(name), dict) else None
    if not isinstance(text, str):
        raise ValueError(f'expected "{name}" to be an object with "RawText"')
    return " ".join(text.split())


def _sentences(argument: dict[str, Any]) -> set[str]:
    """The fourth of a token's five numbers is its sentence."""
    tokens = argument.get("TokenList")
    listed = tokens if isinstance(tokens, list) else []
    return {str(token[3]) for token in listed if isinstance(token, list) and len(token) == 5}


def read_objects(
    path: Path, items: Iterable[tuple[int, dict[str, Any]]], request: Request
) -> Iterator[tuple[int | None, Relation]]:
    for number, item in items:
        with located(path, number):
            kind, sense = str(item.get("Type", "")), item.get("Sense") or []
            senses = list(map(str, sense if isinstance(sense, list) else [sense]))
            if not request.wants(kind, senses):
                continue
            texts = _text(item, "Arg1"), _text(item, "Arg2")
            first, second = _sentences(item["Arg1"]), _sentences(item["Arg2"])
            connective = item.get("Connective")
            relation = request.relation(
                (path, number),
                texts,
                senses,
                str(connective.get("RawText") or "") if isinstance(connective, dict) else "",
                id=item.get("ID", f"{path.name}:{number}"),
                between_sentences=first.isdisjoint(second) if first and second else None,
            )
        yield section_of(str(item.get("DocID"))), relation
