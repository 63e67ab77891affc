"""Labelled documents: the corpus's files, and the lines of `pairs predict --output` once a user has corrected them."""

import itertools
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, Field, StrictInt, ValidationError

from ...tasks.files import read_text
from ...tasks.records import is_json, json_objects, located
from .documents import SIDES, Arguments, Document, Passage
from .readers import MOST_BYTES, read_rr

_Index = Annotated[StrictInt, Field(ge=0)]
_Range = tuple[_Index, _Index]
_Value = TypeVar("_Value")


class _BySide(BaseModel, Generic[_Value]):
    review: _Value
    rebuttal: _Value


class _Line(_BySide[list[_Range]]):
    """The keys that are read. The others, such as scores and statuses, follow from these."""

    pairs: list[_BySide[_Range]]
    sentences: _BySide[list[_Range]]
    texts: _BySide[str]
    general: _Index | None = None
    id: Any = None


def _side(line: _Line, side: str) -> tuple[Passage, list[tuple[int, int]]]:
    text, offsets = getattr(line.texts, side), getattr(line.sentences, side)
    bounds = [*itertools.chain(*offsets), len(text)]
    if bounds != sorted(bounds):
        raise ValueError(f"the {side}'s sentences do not fit its text: correct only the spans and the pairs")
    spans = sorted({*getattr(line, side), *(getattr(pair, side) for pair in line.pairs)})
    for span in spans:
        if not span[0] <= span[1] < len(offsets):
            raise ValueError(f"{list(span)} is not a span of the {side}'s {len(offsets)} sentences, counted from 0")
    for before, after in itertools.pairwise(spans):
        if after[0] <= before[1]:
            raise ValueError(
                f'the {side}\'s spans {list(before)} and {list(after)} overlap: change a span in "pairs" too'
            )
    return Passage.from_text(text, offsets), spans


def _document(item: dict[str, Any]) -> Document:
    if item.get("problem"):
        raise ValueError(f"this document was not judged ({item['problem']}): remove the line")
    try:
        line = _Line.model_validate(item)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise ValueError(f'expected a line of `pairs predict --output`, but at "{place}": {first["msg"]}') from None
    (review, points), (rebuttal, answers) = (_side(line, side) for side in SIDES)
    if line.general is not None and line.general >= len(rebuttal):
        raise ValueError(f'"general" must be one of the rebuttal\'s {len(rebuttal)} sentences, got {line.general}')
    pairs = sorted({(pair.review, pair.rebuttal) for pair in line.pairs})
    return Document((review, rebuttal), line.id, Arguments((points, answers), pairs), line.general)


def read_labelled(path: str | Path) -> list[Document]:
    """Reads documents with their true arguments, for training or evaluation.

    Args:
        path: A file of the Review-Rebuttal corpus, or predictions as JSON lines whose `review`, `rebuttal` and `pairs`
            are taken as true. A span that is in a pair is an argument, whether or not its side lists it.

    Returns:
        The documents, in order.

    Raises:
        ValueError: A line is malformed. The message names it.
    """
    path = Path(path)
    text = read_text(path, MOST_BYTES)
    if not is_json(path, text):
        return read_rr(path)
    documents = []
    for number, item in json_objects(path, text):
        with located(path, number):
            documents.append(_document(item))
    if not documents:
        raise ValueError(f"{path} holds no document")
    return documents
