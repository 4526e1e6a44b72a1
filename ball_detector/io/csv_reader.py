"""Read the CSV files that users write, one row at a time."""

from __future__ import annotations

import csv
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ball_detector.arrays import Array
from ball_detector.errors import InputError
from ball_detector.io.files import decode_os_text, read_lines

MAX_CSV_BYTES = 30_000_000
MAX_RUN_BYTES = 1_000_000_000  # for the output of `detect`
MAX_TITLE_LINES = 20
PIXEL_COLUMNS = ("r", "g", "b")
# Depending on its locale, a spreadsheet also starts a cell after a semicolon or a tab.
_CELL_START = r"(^|[;\t\r\n])"
_BEFORE_FORMULA = r"(?=[\s'\"]*[=+@-])"
_UNESCAPED_FORMULA = re.compile(_CELL_START + _BEFORE_FORMULA)
_ESCAPED_FORMULA = re.compile(f"{_CELL_START}'{_BEFORE_FORMULA}")


@dataclass(frozen=True)
class Row:
    """A line's cells by lower-case column name, and its location for error messages."""

    cells: dict[str, str]
    location: str
    has_decimal_commas: bool

    def parse_number(self, column: str) -> float:
        """Return a cell as a finite number."""
        text = self.cells.get(column, "")
        try:
            value = float(text.replace(",", ".") if self.has_decimal_commas else text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(
                f"{self.location}: {column} is {text[:40]!r}; give a plain number such as 12.5"
            )
        return value

    def parse_choice(self, column: str, choices: Sequence[str]) -> str:
        """Return a cell that must be one of `choices`, where '' allows it to be empty."""
        if (text := self.cells.get(column, "").lower()) not in choices:
            allowed = " or ".join(filter(None, choices))
            raise InputError(f"{self.location}: {column} is {text[:40]!r}; write {allowed}")
        return text


@dataclass(frozen=True)
class Table:
    """A CSV file whose header has been found."""

    path: Path
    layout: Sequence[str]  # the columns by which it was recognised
    columns: list[str]
    delimiter: str
    header_line: int

    @classmethod
    def read(cls, path: Path, *layouts: Sequence[str]) -> Table:
        """Read a file whose header, perhaps under a title, has one layout's columns."""
        lines = list(itertools.islice(read_lines(path, MAX_RUN_BYTES), MAX_TITLE_LINES)) or [""]
        for number, line in enumerate(lines, 1):
            for delimiter in ",;\t":
                columns = [
                    cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)
                ]
                for layout in layouts:
                    if all(columns.count(name) == 1 for name in layout):
                        return cls(path, layout, columns, delimiter, number)
        expected = " or ".join(",".join(layout) for layout in layouts)
        raise InputError(
            f"{path} starts with {lines[0].rstrip()[:60]!r}; give it a header with each of the "
            f"columns {expected} once"
        )

    def read_rows(self, max_bytes: int = MAX_CSV_BYTES) -> Iterator[Row]:
        """Yield the lines that are not empty."""
        lines = itertools.islice(read_lines(self.path, max_bytes), self.header_line, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        name = str(self.path)
        try:
            for line in reader:
                cells = [cell.strip() for cell in line]
                location = f"{name}, line {self.header_line + reader.line_num}"
                if any(cells[len(self.columns) :]):
                    raise InputError(
                        f"{location} has {len(cells)} values for {len(self.columns)} columns; "
                        "use a point for decimals, or semicolons between values"
                    )
                if any(cells):
                    yield Row(dict(zip(self.columns, cells)), location, self.delimiter != ",")
        except csv.Error as error:
            raise InputError(f"{name} is not usable CSV ({error}); check its quotes") from None


def read_pixels(table: Table) -> Array:
    """Return the RGB rows (N, 3) of a table with the columns r, g and b."""
    pixels = []
    for row in table.read_rows():
        pixels.append([row.parse_number(column) for column in PIXEL_COLUMNS])
        if not 0 <= min(pixels[-1]) <= max(pixels[-1]) <= 255:
            raise InputError(f"{row.location} is {pixels[-1]}; give values from 0 to 255")
    if not pixels:
        raise InputError(f"{table.path} has no pixels under its header; add a line for each")
    if np.max(pixels) <= 1:
        raise InputError(
            f"{table.path} has only values from 0 to 1; multiply them by 255, since they "
            "would be read as black"
        )
    return np.array(pixels)


def escape_cell(text: str) -> str:
    """Return `text` with a `'` wherever a spreadsheet could start a formula cell."""
    return _UNESCAPED_FORMULA.sub(r"\1'", decode_os_text(text))


def unescape_cell(cell: str) -> str:
    """Return the text that `escape_cell` was given."""
    return _ESCAPED_FORMULA.sub(r"\1", cell)
