"""Editing a text while remembering where each of its characters came from."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple


class Edit(NamedTuple):
    """Puts `new` in the place of `[start:end]`."""

    start: int
    end: int
    new: str


class Edited:
    """A text after some edits.

    Args:
        source: The text before them.
        edits: In any order. One that lies within another is left out.

    Attributes:
        text: The text after them.
    """

    def __init__(self, source: str, edits: Iterable[Edit]) -> None:
        self._edits = [Edit(0, 0, "")]
        self._places = [0]  # where each edit begins in `text`
        parts = []
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end > edit.start, -edit.end)):
            before = self._edits[-1]
            if edit.start >= before.end:
                parts += [source[before.end : edit.start], edit.new]
                self._places.append(self._places[-1] + len(before.new) + edit.start - before.end)
                self._edits.append(edit)
        self.text = "".join(parts) + source[self._edits[-1].end :]

    def origin(self, start: int, end: int) -> tuple[int, int]:
        """The stretch of the source that became `text[start:end]`, which is not empty."""
        return self._origin(start)[0], self._origin(end - 1)[1]

    def _origin(self, place: int) -> tuple[int, int]:
        index = bisect_right(self._places, place) - 1
        edit = self._edits[index]
        beyond = place - self._places[index] - len(edit.new)
        return (edit.start, edit.end) if beyond < 0 else (edit.end + beyond, edit.end + beyond + 1)
