"""What the writers' own labels and quotations settle, whatever the network makes of the words."""

import itertools
from collections.abc import Collection, Iterable, Sequence

from .cues import BIGRAM_PRECISION
from .data.batches import Example
from .data.documents import Pair, Span
from .data.outline import SECTION_LETTERS, Entry
from .data.phrases import is_pointer, is_stock

_PRAISE = ("summary", "strengths")
_AFTER_PRAISE = ("strengths", "mixed", *SECTION_LETTERS)
_LEAST_QUOTED = 0.85


def sentences_of(span: Span) -> range:
    """The indices of a span's sentences."""
    return range(span[0], span[1] + 1)


def text_of(entries: Sequence[Entry], span: Span) -> str:
    """A span's words, without labels."""
    return " ".join(entries[index].words for index in sentences_of(span))


def label_of(entries: Sequence[Entry], point: Span) -> str | None:
    """What the reviewer called a point, or its section implies: "W1", "2" or "a"."""
    entry = entries[point[0]]
    if entry.names:
        return entry.names[0]
    # A splitter may have left the label as a sentence of its own.
    before = entries[point[0] - 1 : point[0]]
    labels = entry.mark.labels or (before[0].mark.labels if before and not before[0].words else ())
    return labels[0] if labels else None


def praise(review: Sequence[Entry]) -> set[int]:
    """The sentences of a summary or a list of strengths.

    Only those of a section whose end is marked: reviewers often go on from "Summary:" to their points with no heading.
    """
    headings = [index for index, entry in enumerate(review) if entry.mark.heading]
    found = set[int]()
    for start, end in itertools.pairwise(headings):
        if review[start].section in _PRAISE and review[end].section in _AFTER_PRAISE:
            found.update(range(start, end))
    if any(name.startswith("W") for entry in review for name in entry.names):
        found.update(index for index, entry in enumerate(review) if any(name[0] == "S" for name in entry.names))
    return found


def _items(entries: Sequence[Entry], paragraphs: Sequence[int], starts: Iterable[int]) -> list[Span]:
    """From each of `starts` to the end of its paragraph, or of the next one after a label that stands alone."""
    items = []
    for first, limit in itertools.pairwise([*starts, len(entries)]):
        last = first
        while last + 1 < limit and (paragraphs[last + 1] == paragraphs[last] or not entries[last].words):
            last += 1
        items.append((first, last))
    return items


def _split(spans: Iterable[Span], starts: Collection[int]) -> list[Span]:
    parts = []
    for first, last in spans:
        cuts = [first, *(index for index in range(first + 1, last + 1) if index in starts), last + 1]
        parts += [(start, end - 1) for start, end in itertools.pairwise(cuts)]
    return parts


def _with_missing(spans: Sequence[Span], items: Iterable[Span]) -> list[Span]:
    taken = {index for span in spans for index in sentences_of(span)}
    return sorted([*spans, *(item for item in items if taken.isdisjoint(sentences_of(item)))])


def _named_points(review: Sequence[Entry], entry: Entry, points: Sequence[Span]) -> list[Span]:
    """The points that a rebuttal's sentence names. A bare number names one only if no other list has it too."""
    if entry.names:
        return [point for point in points if not set(entry.names).isdisjoint(review[point[0]].names)]
    named = []
    for number in entry.numbers:
        same = [point for point in points if review[point[0]].mark.labels and number in review[point[0]].numbers]
        named += same if len(same) == 1 else []
    return named


def says_nothing_itself(text: str) -> bool:
    """Whether an answer has no subject of its own, as "Done." and "See the general response." have none."""
    return bool(text) and (is_stock(text) or is_pointer(text))


def _repeats(example: Example) -> list[bool]:
    """Whether each of the rebuttal's sentences only quotes the review."""
    return (example.overlap[..., BIGRAM_PRECISION].amax(0) > _LEAST_QUOTED).tolist()


def apply_to_spans(example: Example, points: Sequence[Span], answers: Sequence[Span]) -> tuple[list[Span], list[Span]]:
    """Makes each listed weakness and question a point of its own, and each reply to a label an answer of its own.

    What only repeats the review is no answer.
    """
    review, rebuttal = example.outlines
    paragraphs = example.paragraphs.tolist()
    starts = [
        index
        for index, entry in enumerate(review)
        if entry.opens_name and entry.names[0][0] in SECTION_LETTERS.values() and entry.listed
    ]
    items = [item for item in _items(review, paragraphs, starts) if not is_stock(text_of(review, item))]
    # Within a line, a number is more likely what a splitter left of "Table. 4" than a label.
    cuts = {index for index in starts if paragraphs[index] != paragraphs[index - 1]}
    points = _with_missing(_split(points, cuts), items)

    starts = [
        index
        for index, entry in enumerate(rebuttal)
        if entry.mark.labels and (entry.opens_name or not entry.names) and _named_points(review, entry, points)
    ]
    replies = _items(rebuttal, paragraphs[len(review) :], starts)
    terse = [item for item in replies if says_nothing_itself(text_of(rebuttal, item))]
    cuts = {index for index in starts if rebuttal[index].names} | {first for first, _ in terse}
    if example.document.general is not None:
        cuts.add(example.document.general)
    repeats = _repeats(example)
    answers = [
        answer
        for answer in _with_missing(_split(answers, cuts), terse)
        if any(rebuttal[index].words and not repeats[index] for index in sentences_of(answer))
    ]
    return points, answers


def pairs_by_label(
    example: Example, points: Sequence[Span], answers: Sequence[Span], by_content: Collection[Pair]
) -> list[Pair]:
    """The pairs that labels make.

    A label decides for an answer such as "Done.", which has nothing else to go by. An answer with words of its own may
    be misnumbered, or from another paper, so it goes by a lettered label only if the network does not pair it
    elsewhere, and either pairs something in the rebuttal or has little but terse replies to go on.

    Args:
        example: The document.
        points: The review's arguments.
        answers: The rebuttal's.
        by_content: The pairs that the network is sure of.
    """
    review, rebuttal = example.outlines
    pairs, repeats = [], _repeats(example)
    terse = {answer for answer in answers if says_nothing_itself(text_of(rebuttal, answer))}
    trusts_labels = bool(by_content) or 2 * len(terse) >= len(answers)
    for answer in answers:
        entry = rebuttal[answer[0]]
        named = _named_points(review, entry, points)
        if not named:
            continue
        partners = {point for point, other in by_content if other == answer}
        opens = entry.mark.labels or (answer[0] > 0 and (not rebuttal[answer[0] - 1].words or repeats[answer[0] - 1]))
        if answer in terse:
            holds = bool(opens or entry.names)
        else:
            lettered = bool(entry.names) or len(entry.mark.labels) > 1
            holds = lettered and (not partners.isdisjoint(named) if partners else bool(trusts_labels and opens))
        if holds:
            # A long item may hold several points, of which the network knows best which is answered.
            by_label = {review[point[0]].names or review[point[0]].numbers: point for point in reversed(named)}
            by_label |= {review[point[0]].names or review[point[0]].numbers: point for point in partners & set(named)}
            pairs += [(point, answer) for point in by_label.values()]
    return pairs
