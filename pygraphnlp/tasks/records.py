"""What the readers of line-based files share. This needs only the base install."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

MOST_PARAGRAPH_LINES = 100_000

Line = tuple[int, str]

_FILLED_LINE = re.compile(r"^[^\S\n]*+\S.*", re.MULTILINE)
_JSON_START = re.compile(r"""\s*+(\[\s*+)?(\{\s*+["'}]|\]\s*+$)""")
_JSON_TOKEN = re.compile(r"[^\s,]")


@contextmanager
def located(path: Path, line: int) -> Iterator[None]:
    """Puts `path` and `line` before the message of a ValueError raised inside."""
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}, line {line}: {error}") from None


def filled_lines(text: str) -> Iterator[Line]:
    """Each line that is not blank, with its number."""
    number, counted = 1, 0
    for match in _FILLED_LINE.finditer(text):
        number += text.count("\n", counted, match.start())
        counted = match.end()
        yield number, match[0]


def paragraphs(path: Path, text: str) -> Iterator[list[Line]]:
    """The runs of `filled_lines` that no blank line interrupts."""
    run: list[Line] = []
    for line in filled_lines(text):
        if run and line[0] > run[-1][0] + 1:
            yield run
            run = []
        if len(run) == MOST_PARAGRAPH_LINES:
            raise ValueError(f"{path}, line {run[0][0]}: over {MOST_PARAGRAPH_LINES:,} lines follow with no blank one")
        run.append(line)
    if run:
        yield run


def is_json(path: Path, text: str) -> bool:
    """Whether a file is named or starts as JSON objects do. A title such as "[Draft] pairs" does not."""
    return path.suffix.lower() in (".json", ".jsonl") or bool(_JSON_START.match(text))


def json_objects(path: Path, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Reads JSON lines, or objects of several lines each, or an array of objects.

    Args:
        path: The file, for messages.
        text: Its text.

    Yields:
        The number of each object's first line, and the object.
    """
    decoder = json.JSONDecoder()
    number, counted, end, in_array = 1, 0, 0, False
    while match := _JSON_TOKEN.search(text, end):
        start, end = match.span()
        number, counted = number + text.count("\n", counted, start), start
        if match[0] == ("]" if in_array else "["):
            in_array = not in_array
            continue
        with located(path, number):
            if match[0] not in "{[":
                found = text[start : start + 20].partition("\n")[0]
                raise ValueError(f"expected one JSON object on each line, found {found!r}")
            try:
                item, end = decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                place = f"column {error.colno}" + (f" of line {error.lineno}" if error.lineno > number else "")
                cause = f"{error.msg.removesuffix(' at')} at {place}"
                raise ValueError(f"expected one JSON object on each line: {cause}") from None
            if not isinstance(item, dict):
                raise ValueError("expected one JSON object on each line, found a list")
        yield number, item
    if in_array:
        raise ValueError(f"{path}, line {number}: the file ends inside an array, so it may be cut short")
