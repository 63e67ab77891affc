"""Delimited text with a header, as programs and spreadsheets save it."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from .records import filled_lines, located

_DELIMITERS = "\t,;|"
_LINES_ABOVE_HEADER = 10
_LONGEST_HEADER = 100_000
_LINE = re.compile(r".*\n|.+")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')

Cells = tuple[int, list[str]]


def column_name(text: str) -> str:
    """So that "Arg 1" and "arg_1" are both "arg1"."""
    return re.sub(r"[\s_-]", "", text).strip('"').lower()


def _unquoted(cell: str) -> str:
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


@dataclass(frozen=True)
class Table:
    path: Path
    text: str
    header_line: int
    delimiter: str
    columns: list[str]

    @classmethod
    def find(cls, path: Path, text: str, landmarks: Collection[str]) -> "Table | None":
        """The header is the first line that has one of `landmarks` among other columns."""
        for number, line in itertools.islice(filled_lines(text), _LINES_ABOVE_HEADER + 1):
            for delimiter in _DELIMITERS if len(line) < _LONGEST_HEADER else "":
                columns = list(map(column_name, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))))
                if len(columns) > 1 and any(column in landmarks for column in columns):
                    return cls(path, text, number, delimiter, columns)
        return None

    def require(self, *names: str) -> None:
        for name in names:
            if column_name(name) not in self.columns:
                raise ValueError(f"{self.path}, line {self.header_line}: the header has no column {name}")

    def rows(self, optional: Collection[str] = (), quoted: bool = True) -> Iterator[tuple[int, dict[str, str]]]:
        """Each with its first line. A row may end early if only `optional` columns remain."""
        if twice := [name for name, count in Counter(self.columns).items() if name and count > 1]:
            raise ValueError(f"{self.path}, line {self.header_line}: two columns are called {twice[0]}")
        named = max(index for index, name in enumerate(self.columns) if name) + 1
        needed = max(index for index, name in enumerate(self.columns) if name and name not in optional) + 1
        widest = None
        for number, cells in self._cells(quoted):
            cells = [cell.strip() for cell in cells]
            if not any(cells) or (column_name(cells[0]) == self.columns[0] and self._is_header(cells)):
                continue
            # Empty cells past the header are padding only if the first row has them too.
            widest = widest or max(len(cells), len(self.columns))
            if not needed <= len(cells) <= widest or any(cells[named:]):
                advice = f": put quotes around text that holds {self.delimiter!r}" * (quoted and len(cells) > named)
                with located(self.path, number):
                    raise ValueError(f"expected {named} columns, found {len(cells)}{advice}")
            yield number, dict(itertools.zip_longest(self.columns[:named], cells[:named], fillvalue=""))

    def _is_header(self, cells: list[str]) -> bool:
        """Files joined end to end repeat it."""
        return list(map(column_name, cells)) == self.columns

    def _cells(self, quoted: bool) -> Iterator[Cells]:
        if self.delimiter != "\t":
            return self._csv_cells()
        if not quoted:
            return self._split_lines()
        # Most writers of TSV quote nothing, so an opening quote mark must not swallow the next lines.
        if all(len(cells) == len(self.columns) for _, cells in self._split_lines()):
            return ((number, list(map(_unquoted, cells))) for number, cells in self._split_lines())
        return self._csv_cells()

    def _split_lines(self) -> Iterator[Cells]:
        lines = filled_lines(self.text)
        return ((number, line.split("\t", _LONGEST_HEADER)) for number, line in lines if number > self.header_line)

    def _csv_cells(self) -> Iterator[Cells]:
        lines = (match[0] for match in itertools.islice(_LINE.finditer(self.text), self.header_line, None))
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        number = self.header_line + 1
        try:
            for cells in reader:
                if self.delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                    raise csv.Error("a quote runs over tabs and lines, which may be other rows")
                yield number, cells
                number = self.header_line + reader.line_num + 1
        except csv.Error as error:
            advice = 'A cell that starts with " must end with one, and double those inside.'
            raise ValueError(f"{self.path}, line {number}: {error}. {advice}") from None
