"""DISRPT's `.rels` files, with the `.conllu` file beside each."""

from collections.abc import Iterator
from pathlib import Path

from ....tasks.files import read_text
from ....tasks.records import located
from ....tasks.tables import Table
from ..relations import Relation
from . import conllu
from .connectives import Connectives, token_indices, token_ranges
from .request import MOST_BYTES, Request, in_text_order

_GAP = "<*>"
_LABEL_COLUMNS = ("origlabel", "label")


class _Sibling:
    """The CoNLL-U file. It is needed for parses, and otherwise read only if it names connectives."""

    def __init__(self, rels: Path, request: Request) -> None:
        self.path = conllu.beside(rels, request.parses)
        text = read_text(self.path, MOST_BYTES) if request.parses or (request.labelled and self.path.is_file()) else ""
        has_notes = request.labelled and "PDTB=" in text
        self._documents = conllu.documents(self.path, text) if request.parses or has_notes else {}
        self._connectives = {name: Connectives(trees) for name, trees in self._documents.items() if has_notes}

    def _key(self, row: dict[str, str]) -> str | None:
        """A file of one document need not name it."""
        return next(iter(self._documents)) if len(self._documents) == 1 else row.get("doc")

    def connective(self, row: dict[str, str], sense: str) -> str:
        connectives = self._connectives.get(self._key(row))
        if not connectives or not {"unit1toks", "unit2toks"} <= row.keys():
            return ""
        return connectives.take(sense, (row["unit1toks"], row["unit2toks"]))

    def trees(self, row: dict[str, str]) -> conllu.Trees:
        """The row's document, which must spell both of its units."""
        trees = self._documents.get(self._key(row))
        if trees is None:
            raise ValueError(f"{self.path} has no line '# newdoc id = {row.get('doc', '')[:80]}'")
        for side in "12":
            spans = row[f"unit{side}toks"]
            indices = token_indices(spans)
            words = [trees.words[index] for index in indices] if indices[-1] < len(trees.words) else []
            if conllu.spelling(words) != conllu.spelling([_text(row, side)]):
                raise ValueError(f"unit {side} is not words {spans[:40]} of its document in {self.path}")
        return trees


def _text(row: dict[str, str], side: str) -> str:
    return " ".join(word for word in row[f"unit{side}txt"].split() if word != _GAP)


def _order(row: dict[str, str]) -> str:
    """The units in text order. `dir` is never read: corpora derive it from the sense."""
    if not (row.get("unit1toks") and row.get("unit2toks")):
        return "12"
    return "".join(in_text_order("12", [token_indices(row[f"unit{side}toks"]) for side in "12"]))


def _between_sentences(row: dict[str, str]) -> bool | None:
    if not (row.get("s1toks") and row.get("s2toks")):
        return None
    ranges = [token_ranges(row[name]) for name in ("s1toks", "s2toks")]
    return max(own[0].start for own in ranges) >= min(own[-1].stop for own in ranges)


def _relation(place: tuple[Path, int], row: dict[str, str], sibling: _Sibling, request: Request) -> Relation | None:
    kind, sense = row["reltype"].lower(), row.get("origlabel") or row.get("label", "")
    if not request.wants(kind, [sense]):
        return None
    texts = [_text(row, side) for side in _order(row)]
    if not request.wants_texts(texts):
        return None
    parses = None
    if request.parses:
        trees = sibling.trees(row)
        parses = tuple(trees.parse(token_indices(row[f"unit{side}toks"])) for side in _order(row))
    return request.relation(
        place,
        texts,
        [sense],
        sibling.connective(row, sense),
        id=":".join(row.get(name, "") for name in ("doc", "unit1toks", "unit2toks")),
        parses=parses,
        between_sentences=_between_sentences(row),
    )


def read_table(table: Table, request: Request) -> Iterator[Relation]:
    """The implicit relations of a `.rels` file."""
    table.require("unit1_txt", "unit2_txt", *(("unit1_toks", "unit2_toks") if request.parses else ()))
    if "reltype" not in table.columns:
        raise ValueError(
            f"{table.path} has no rel_type column, so its implicit relations cannot be told from the explicit ones: "
            "use a newer DISRPT release, such as that of 2025"
        )
    sibling = _Sibling(table.path, request)
    for number, row in table.rows(_LABEL_COLUMNS, quoted=False):
        with located(table.path, number):
            relation = _relation((table.path, number), row, sibling, request)
        if relation:
            yield relation
