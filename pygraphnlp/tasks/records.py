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


@contextmanager
def located(path: Path, line: int) -> Iterator[None]:
    """Gives a place to the errors raised inside."""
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


def json_objects(path: Path, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """JSON lines, each with its number."""
    for number, line in filled_lines(text):
        with located(path, number):
            try:
                item = json.loads(line)
            except json.JSONDecodeError as error:
                cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
                cause = "remove the array around them" if line.strip() == "[" else cause
                raise ValueError(f"expected one JSON object on each line: {cause}") from None
            if not isinstance(item, dict):
                raise ValueError(f"expected one JSON object on each line, found {line.strip()[:20]!r}")
        yield number, item
