"""Files of documents, in each format that is read. These need only the base install."""

import re
from pathlib import Path
from typing import Any

from ...tasks.files import read_text
from ...tasks.records import is_json, json_objects, located
from ...tasks.tables import Table, column_name
from .corpus import corpus_documents, is_corpus
from .documents import Document
from .letters import letter_documents
from .openreview import is_openreview, openreview_documents

MOST_BYTES = 200_000_000

# What a column, or a JSON key, may be called. The first name that is there counts.
_NAMES = {
    "review": ("review", "reviewtext", "reviews", "reviewercomment", "reviewercomments", "comment"),
    "rebuttal": ("rebuttal", "rebuttaltext", "authorresponse", "authorsresponse", "response", "reply"),
    "general": ("generalresponse", "general"),
    "id": ("id", "reviewid"),
    "reviewer": ("reviewer", "reviewerid"),
    "submission": ("submission", "submissionid", "paper", "paperid", "title"),
}
_FURTHER_PART = re.compile(r"rebuttal(?:part)?(\d\d?)")


def read_rr(path: str | Path) -> list[Document]:
    """Reads a file of the Review-Rebuttal corpus, of either version.

    Args:
        path: The file.

    Returns:
        Its documents, with their gold arguments.

    Raises:
        ValueError: A row is malformed. The message names its line.
    """
    return corpus_documents(Path(path), read_text(Path(path), MOST_BYTES), labelled=True)


def read_documents(path: str | Path) -> list[Document]:
    """Reads reviews and their rebuttals, in any format of docs/pairs-files.md.

    Args:
        path: An OpenReview export; JSON lines or a table, with `review` and `rebuttal`; a response letter; or a corpus
            file, whose tags go unread.

    Returns:
        A document for each review.

    Raises:
        ValueError: The file is malformed, or holds no document. The message names the cause.
    """
    path = Path(path)
    text = read_text(path, MOST_BYTES)
    if not text.strip():
        documents = []
    elif path.suffix.lower() not in (".json", ".jsonl") and is_corpus(text):
        documents = corpus_documents(path, text, labelled=False)
    elif is_json(path, text):
        documents = _json_documents(path, text)
    elif table := _find_table(path, text):
        documents = _table_documents(table)
    else:
        documents = _letter_documents(path, text)
    if not documents:
        raise ValueError(f"{path} holds no document")
    return documents


def _document(record: dict[str, Any]) -> Document:
    values = {column_name(name): value for name, value in record.items()}
    fields = {own: values[name] for own, names in _NAMES.items() for name in reversed(names) if name in values}
    parts = sorted((int(match[1]), name) for name in values if (match := _FURTHER_PART.fullmatch(name)))
    if "review" not in fields or not ("rebuttal" in fields or parts):
        raise ValueError('expected a JSON object with "review" and "rebuttal"')
    rebuttal = "" if fields.get("rebuttal") is None else fields["rebuttal"]
    if parts:
        rebuttal = [part for part in (rebuttal, *(values[name] for _, name in parts)) if part]
    names = {own: None if fields.get(own) in (None, "") else str(fields[own]) for own in ("reviewer", "submission")}
    return Document.from_texts(fields["review"], rebuttal, fields.get("id"), fields.get("general") or (), **names)


def _json_documents(path: Path, text: str) -> list[Document]:
    items = list(json_objects(path, text))
    if items and is_openreview(items[0][1]):
        try:
            return openreview_documents(item for _, item in items)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path}: {error}") from None
    documents = []
    for number, item in items:
        with located(path, number):
            documents.append(_document(item))
    return documents


def _find_table(path: Path, text: str) -> Table | None:
    table = Table.find(path, text, (*_NAMES["review"], *_NAMES["rebuttal"], "rebuttal1", "id"))
    columns = {*(table.columns if table else ())}
    has_rebuttal = columns & {*_NAMES["rebuttal"]} or any(map(_FURTHER_PART.fullmatch, columns))
    if columns & {*_NAMES["review"]} and has_rebuttal:
        return table
    if path.suffix.lower() in (".csv", ".tsv"):
        missing = "rebuttal" if columns & {*_NAMES["review"]} else "review"
        raise ValueError(f'{path} needs a header with the columns review and rebuttal, and has no "{missing}"')
    return None


def _table_documents(table: Table) -> list[Document]:
    documents = []
    for number, row in table.rows():
        with located(table.path, number):
            documents.append(_document({name: cell for name, cell in row.items() if cell or name != "id"}))
    return documents


def _letter_documents(path: Path, text: str) -> list[Document]:
    try:
        documents = letter_documents(text)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if not documents:
        raise ValueError(
            f'{path} is not JSON, a table or a corpus file, and as a letter it quotes no point (after ">", or as '
            '"Comment:" before "Response:"): if it is a review or a rebuttal, give both files'
        )
    return documents
