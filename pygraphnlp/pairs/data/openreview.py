"""OpenReview exports, of API v1 and v2: each review, with what the authors said to it."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from .documents import Document
from .review_forms import review_text

_REVIEW = re.compile(r"(?!.*(?:meta|ethic|rebuttal|response))(?:\w+_)?review\d*")
_RESPONSE = re.compile(r"(?:authors?_?)?rebuttal|authors?_?(?:response|comment|final_remarks)")
_NOT_FOR_REVIEWERS = re.compile(r"confidential|withdraw|revision|camera|checklist|consent|report|rating")
_RESPONSE_FIELD = re.compile(r"comment|rebuttal|response|reply|remarks|text")
_TO_EVERYONE = re.compile(r"(?i)\b(?:general|global|common|all|everyone|summary)\b")
_PART = re.compile(r"(?i)(?:\bpart\s*|[(\[]\s*|\b(?=\d\d?\s*(?:/|of)\s*\d))(\d\d?)\b")
_STOCK_TITLE = re.compile(
    r"(?i)(?:\W|\d|(?:anon)?reviewers?(?:[ _#]*\w{1,4}\b)?|(?:official|authors?|our|general|global|common|overall|all"
    r"|to|by|for|of|the|and|your?|re|responses?|reply|replies|rebuttal|answers?|comments?|reviews?|thanks?|feedback"
    r"|part|i+|cont(?:inued|d)?|r\d|\w*\d\w\w+)\b)*+"
)
_LONGEST_GREETING = 80


@dataclass(frozen=True)
class _Note:
    id: str
    forum: str
    parent: str | None
    kinds: list[str]
    """The last word of each invitation, in lower case."""
    signer: str
    """The last word of its signature, such as "Reviewer_Aa11"."""
    time: float
    content: dict[str, Any]
    number: Any
    deleted: bool

    @classmethod
    def of(cls, item: Any) -> Self:
        if not isinstance(item, dict) or not isinstance(item.get("id"), str):
            raise ValueError('expected OpenReview notes, each an object with an "id"')
        content = item.get("content") or {}
        times = [item[key] for key in ("cdate", "tcdate") if isinstance(item.get(key), int | float)]
        parent = item.get("replyto")
        forum = item.get("forum") or parent or item["id"]
        if not (isinstance(content, dict) and isinstance(forum, str) and isinstance(parent, str | None)):
            raise ValueError(f'note {item["id"]} must have an object as "content", and ids as "forum" and "replyto"')
        return cls(
            item["id"],
            forum,
            parent,
            [name.lower() for name in _last_words(item.get("invitations") or item.get("invitation"))],
            next(iter(_last_words(item.get("signatures"))), ""),
            times[0] if times else 0,
            {name: value.get("value") if isinstance(value, dict) else value for name, value in content.items()},
            item.get("number"),
            bool(item.get("ddate")),
        )

    @property
    def is_review(self) -> bool:
        if not self.kinds:
            return "reviewer" in self.signer.lower() and bool({"review", "weaknesses", "rating"} & set(self.content))
        return self.id != self.forum and any(map(_REVIEW.fullmatch, self.kinds))

    @property
    def title(self) -> str:
        return " ".join(str(self.content.get("title") or "").split())

    @property
    def body(self) -> str:
        texts = (value for name, value in self.content.items() if _RESPONSE_FIELD.search(name.lower()))
        return "\n\n".join(text for text in texts if isinstance(text, str) and text.strip())


def _last_words(paths: Any) -> list[str]:
    return [str(path).rpartition("/")[2] for path in (paths if isinstance(paths, list) else [paths]) if path]


def is_openreview(item: dict[str, Any]) -> bool:
    """Whether a JSON object is a note, or the API's answer around some."""
    return "review" not in item and ("notes" in item or ("id" in item and bool({"content", "forum"} & item.keys())))


def _listed(value: Any) -> list[Any]:
    if not isinstance(value, list | None):
        raise ValueError(f"expected a list of OpenReview notes, got {type(value).__name__}")
    return value or []


def _all_notes(items: Iterable[Any]) -> Iterator[tuple[_Note, bool]]:
    """Each note, and whether only its direct replies were asked for."""
    for item in items:
        if isinstance(item, dict) and "notes" in item:
            yield from _all_notes(_listed(item["notes"]))
            continue
        note = _Note.of(item)
        details = item["details"] if isinstance(item.get("details"), dict) else item
        yield note, "directReplies" in details and "replies" not in details
        yield from _all_notes(_listed(details.get("replies")) + _listed(details.get("directReplies")))


def openreview_documents(items: Iterable[dict[str, Any]]) -> list[Document]:
    """Sorts notes into threads.

    Args:
        items: Notes in any order, of one submission or many, alone or under `notes` or `details.replies`.

    Returns:
        A document for each review: submissions in the order given, and their reviews in the order posted.

    Raises:
        ValueError: There is no review, or the export leaves out the replies to them.
    """
    forums: dict[str, dict[str, _Note]] = defaultdict(dict)
    shallow = set()
    for note, is_shallow in _all_notes(items):
        forums[note.forum][note.id] = note
        if is_shallow:
            shallow.add(note.forum)
    if shallow and all(note.parent in (None, forum) for forum in shallow for note in forums[forum].values()):
        raise ValueError('"directReplies" leaves out the replies to reviews: export with details="replies"')
    threads = [_Thread(forum, notes).documents() for forum, notes in forums.items()]
    if not any(threads):
        raise ValueError('these OpenReview notes hold no review: export the submission with details="replies"')
    if missing := sum(not thread for thread in threads):
        warnings.warn(f"{missing:,} of {len(threads):,} submissions have no review, and are left out", stacklevel=2)
    return [document for thread in threads for document in thread]


class _Thread:
    """The notes of one submission."""

    def __init__(self, forum: str, notes: dict[str, _Note]) -> None:
        self.forum, self.notes = forum, notes
        self.submission = notes.get(forum)
        self.authors = _last_words(self.submission.content.get("authorids")) if self.submission else []
        live = (note for note in notes.values() if note.id != forum and not note.deleted)
        self.replies = sorted(live, key=lambda note: note.time)
        self.reviews = [note for note in self.replies if note.is_review]

    def documents(self) -> list[Document]:
        responses: dict[str | None, list[_Note]] = defaultdict(list)
        for note in self.replies:
            if self._is_by_authors(note) and note.body and not any(map(_NOT_FOR_REVIEWERS.search, note.kinds)):
                for addressee in self._addressees(note):
                    responses[addressee].append(note)
        general = _texts(responses[None])
        documents = []
        for review in self.reviews:
            name = f"{review.signer or 'the'} review {review.id}"
            if not (text := review_text(review.content)):
                warnings.warn(f"{name} has only ratings, and is left out", stacklevel=3)
                continue
            # Some venues have the authors write into the review's own note.
            inside = [own] if isinstance(own := review.content.get("rebuttal"), str) else []
            rebuttal = inside + _texts(responses[review.id])
            names = {"reviewer": review.signer or None, "submission": self._name()}
            try:
                documents.append(Document.from_texts(text, rebuttal, review.id, general, **names))
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return documents

    def _name(self) -> str:
        if not (self.submission and self.submission.title):
            return self.forum
        return f"{self.submission.number}: {self.submission.title}" if self.submission.number else self.submission.title

    def _is_by_authors(self, note: _Note) -> bool:
        if note.is_review or "reviewer" in note.signer.lower():
            return False
        signed = note.signer.lower().endswith("authors") or note.signer in self.authors
        return signed or any(map(_RESPONSE.fullmatch, note.kinds))

    def _addressees(self, note: _Note) -> Sequence[str | None]:
        """The ids of the reviews that a response is to: `[None]` for all, and none for, say, a passer-by's comment."""
        chain = {note.id: note}
        while (parent := self.notes.get(note.parent or self.forum)) and parent.id not in (self.forum, *chain):
            chain[parent.id] = note = parent
        if reviews := [own.id for own in chain.values() if own.is_review]:
            return reviews[:1]
        for own in chain.values():
            if self._is_by_authors(own):
                reviews = self._named_reviews(own)
            else:
                reviews = [review.id for review in self.reviews if review.signer == own.signer]
            if reviews:
                return reviews
        return [None] if self._is_by_authors(note) or note.deleted else []

    def _named_reviews(self, note: _Note) -> list[str]:
        """Those whose reviewers the title names, or a greeting such as "Dear Reviewer Aa11,"."""
        first_line = note.body.lstrip().partition("\n")[0]
        is_greeting = len(first_line) < _LONGEST_GREETING and re.match(r"(?i)\W*dear\b", first_line)
        address = f"{note.title} {first_line if is_greeting else ''}"
        if _TO_EVERYONE.search(address):
            return []
        named = []
        for review in self.reviews:
            code = re.sub(r"(?i)^(?:anon)?reviewer_?", "", review.signer)
            before = r"(?:reviewers?[ _#]*(?:\d\d?(?:, ?| and | & )#?)*|\bR)" if len(code) < 3 else r"(?<![^\W_])"
            if code and re.search(rf"(?i){before}{re.escape(code)}\b", address):
                named.append(review.id)
        return named


def _texts(notes: Sequence[_Note]) -> list[str]:
    """In the order posted. Numbered parts go by their numbers, as authors often post the last one first."""
    parts = {index: int(match[1]) for index, note in enumerate(notes) if (match := _PART.search(note.title))}
    in_order = sorted(parts, key=parts.__getitem__) if len(set(parts.values())) == len(parts) else parts
    moved = dict(zip(parts, in_order, strict=True))
    ordered = (notes[moved.get(index, index)] for index in range(len(notes)))
    return [note.body if _STOCK_TITLE.fullmatch(note.title) else f"## {note.title}\n\n{note.body}" for note in ordered]
