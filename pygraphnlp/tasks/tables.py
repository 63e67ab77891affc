"""Delimited text with a header, as programs, people and spreadsheets save it. This needs only the base install."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .records import Line, filled_lines, located

LONGEST_CELL = 2_000_000
"""In characters. The csv module's own limit is under that of a rebuttal."""

_DELIMITERS = "\t,;|"
_LINES_ABOVE_HEADER = 10
_LONGEST_HEADER = 100_000
_LONGEST_NAME = 100
_LINE = re.compile(r".*\n|.+")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_MARKDOWN_RULE = re.compile(r"[\s|:+]*+-[\s|:+-]*")
_MARKDOWN_BAR = re.compile(r"(?<!\\)\|")
_MARKDOWN_BREAK = re.compile(r"<br ?/?>")
# A delimiter as prose has it: "At noon, it" and "1,000".
_IN_PROSE = re.compile(r"\S[,;] \S|[0-9],[0-9]{3}\b")

Cells = tuple[int, list[str]]


def column_name(text: str) -> str:
    """The name in a header's cell, so that "Arg 1", "**arg1**" and "arg_1" are all "arg1"."""
    return re.sub(r"[\s_-]", "", text).strip('"*`').lower()


def unquoted(cell: str) -> str:
    """The text of a cell that a spreadsheet has quoted. Any other cell is returned as it is."""
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


def split_cells(path: Path, text: str, delimiter: str, after: int = 0) -> Iterator[Cells]:
    """Splits rows that are quoted as spreadsheets quote them.

    Args:
        path: The file, for messages.
        text: Its text.
        delimiter: What separates cells.
        after: The number of lines to skip.

    Yields:
        The number of each row's first line, and its cells.
    """
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    lines = (match[0] for match in itertools.islice(_LINE.finditer(text), after, None))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = after + 1
    try:
        for cells in reader:
            if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                raise csv.Error("a quote runs over tabs and lines, which may be other rows")
            yield number, cells
            number = after + reader.line_num + 1
    except csv.Error as error:
        advice = 'A cell that starts with " must end with one, and double those inside.'
        raise ValueError(f"{path}, line {number}: {error}. {advice}") from None


@dataclass(frozen=True)
class Table:
    """CSV, TSV or a Markdown table, as `find` gives it.

    Attributes:
        path: The file, for messages.
        text: All of its text.
        header_line: The number of the header's line, from 1.
        delimiter: What separates cells.
        columns: Each column's `column_name`, which may be empty.
    """

    path: Path
    text: str
    header_line: int
    delimiter: str
    columns: list[str]
    _padded: dict[int, bool] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def find(cls, path: Path, text: str, landmarks: Collection[str]) -> "Table | None":
        """Looks for a header, which may have ten lines of titles above it.

        Args:
            path: The file, for messages.
            text: Its text, from `read_text`.
            landmarks: Names of columns, as `column_name` gives them. The header is the first line with the most.

        Returns:
            The table, or None if no line has one of `landmarks` among other columns.
        """
        table, most = None, 0
        for number, line in itertools.islice(filled_lines(text), _LINES_ABOVE_HEADER + 1):
            for delimiter in _DELIMITERS if len(line) < _LONGEST_HEADER else "":
                columns = list(map(column_name, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))))
                if len(columns) > 1 and (count := len(set(columns) & set(landmarks))) > most:
                    table, most = cls(path, text, number, delimiter, columns), count
        return table

    def require(self, *names: str) -> None:
        """Raises a ValueError that names the first of `names` that is not a column."""
        for name in names:
            if column_name(name) not in self.columns:
                raise ValueError(f"{self.path}, line {self.header_line}: the header has no column {name}")

    def rows(self, optional: Collection[str] = (), quoted: bool = True) -> Iterator[tuple[int, dict[str, str]]]:
        """The rows that are not empty.

        Args:
            optional: A row may end early if only these columns remain.
            quoted: False for a tab-separated format in which quote marks are always text.

        Yields:
            The number of each row's first line, and its cells by column.
        """
        columns = self.columns
        named, needed = self._extent(self.header_line, columns, optional)
        for number, cells in self._cells(quoted):
            cells = [cell.strip() for cell in cells]
            if not any(cells):
                continue
            if header := self._as_header(cells):
                columns = header
                named, needed = self._extent(number, columns, optional)
                continue
            too_wide = any(cells[named:]) or (len(cells) > len(columns) and not self._is_padded(len(cells), quoted))
            if too_wide or len(cells) < needed:
                advice = f": {self.quoting_advice}" if quoted and too_wide else ""
                raise ValueError(f"{self.path}, line {number}: expected {named} columns, found {len(cells)}{advice}")
            yield number, dict(itertools.zip_longest(columns[:named], cells[:named], fillvalue=""))

    @property
    def quoting_advice(self) -> str:
        """For a row that a delimiter in its text has split."""
        if self._is_markdown():
            return "write \\| for a bar in the text"
        name = {",": "a comma", ";": "a semicolon", "\t": "a tab", "|": "a bar"}[self.delimiter]
        return f"put quotes around text that holds {name} ({self.delimiter!r})"

    def _extent(self, number: int, columns: list[str], optional: Collection[str]) -> tuple[int, int]:
        """How many cells reach the last column that has a name, and the last that is not optional."""
        with located(self.path, number):
            if twice := [name for name, count in Counter(columns).items() if name and count > 1]:
                raise ValueError(f"two columns are called {twice[0]}")
            if missing := [name for name in self.columns if name and name not in (*columns, *optional)]:
                raise ValueError(f"this second header has no column {missing[0]}")
        named = max(index for index, name in enumerate(columns) if name) + 1
        return named, max(index for index, name in enumerate(columns) if name and name not in optional) + 1

    def _as_header(self, cells: list[str]) -> list[str] | None:
        """Files joined end to end each have one, perhaps in another order."""
        names = [column_name(cell) if len(cell) < _LONGEST_NAME else cell for cell in cells]
        shared = set(names).intersection(self.columns) - {""}
        return names if len(shared) > 1 and 2 * len(shared) > sum(map(bool, names)) else None

    def _is_padded(self, width: int, quoted: bool) -> bool:
        """Some programs end each row with a delimiter, but an unquoted one in the text would look the same."""
        if width not in self._padded:
            rows = (cells for _, cells in self._cells(quoted) if any(cells) and not self._as_header(cells))
            outside_quotes = _QUOTED.sub('"', self.text.split("\n", self.header_line)[-1])
            in_prose = any(self.delimiter in match[0] for match in _IN_PROSE.finditer(outside_quotes))
            self._padded[width] = not in_prose and all(len(cells) == width for cells in rows)
        return self._padded[width]

    def _lines(self) -> Iterator[Line]:
        return (line for line in filled_lines(self.text) if line[0] > self.header_line)

    def _is_markdown(self) -> bool:
        return self.delimiter == "|" and bool(_MARKDOWN_RULE.fullmatch(next(self._lines(), (0, ""))[1]))

    def _cells(self, quoted: bool) -> Iterator[Cells]:
        if self._is_markdown():
            return self._markdown_cells()
        if self.delimiter == "\t" and not quoted:
            return self._tab_cells()
        # Most writers of TSV quote nothing, so an opening quote mark must not swallow the next lines.
        if self.delimiter == "\t" and all(len(cells) == len(self.columns) for _, cells in self._tab_cells()):
            return ((number, list(map(unquoted, cells))) for number, cells in self._tab_cells())
        return split_cells(self.path, self.text, self.delimiter, self.header_line)

    def _tab_cells(self) -> Iterator[Cells]:
        return ((number, line.split("\t", _LONGEST_HEADER)) for number, line in self._lines())

    def _markdown_cells(self) -> Iterator[Cells]:
        """A line with no bar is the prose around the table."""
        for number, line in self._lines():
            if "|" in line and not _MARKDOWN_RULE.fullmatch(line):
                cells = _MARKDOWN_BAR.split(_MARKDOWN_BREAK.sub("\n", line), _LONGEST_HEADER)
                yield number, [cell.replace("\\|", "|") for cell in cells]
