"""CSV files of cases, as spreadsheets and people save them. Every cell is text."""

import csv
import re
from collections.abc import Iterator, Sequence
from io import StringIO
from typing import NamedTuple

from msgspec import Struct

from axon.core.errors import ConfigError, clip

_DELIMITERS = ",;\t|"
_DELIMITER_HINT = re.compile(r'"?sep=(.)"?\n')  # Excel's first line.
# A spreadsheet would run such a cell as a formula, so it is written after an apostrophe.
_FORMULA = re.compile(r"(?!-[0-9.]+\Z)'*\s*[=+\-@]")


class Row(NamedTuple):
    """A row that is not empty, with the line that it starts on."""

    line: int
    cells: list[str]
    follows_gap: bool

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


class Table(Struct, frozen=True):
    """A file's rows, under its `columns`. A column with an empty name holds nothing of a case."""

    file: str
    delimiter: str
    columns: list[str]
    rows: list[Row]

    def cases(self) -> Iterator[tuple[str, dict[str, str]]]:
        for row in self.rows:
            cells = zip(self.columns, row.cells, strict=False)
            yield f"{self.file}:{row.line}", {name: _unescape(cell) for name, cell in cells if name}

    def format_row(self, cells: Sequence[str], line_end: str) -> str:
        """One more row, as it would be written in this file."""
        line = StringIO()
        escaped = [f"'{cell}" if _FORMULA.match(cell) else cell for cell in cells]
        csv.writer(line, delimiter=self.delimiter, quoting=csv.QUOTE_ALL, lineterminator=line_end).writerow(escaped)
        return line.getvalue()


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def read_table(text: str, file: str) -> Table:
    """Reads a table with whichever delimiter parts its header. Where that leaves a doubt, it raises."""
    if hint := _DELIMITER_HINT.match(text):
        return _read_with(hint[1], text[hint.end() - 1 :], file)
    tables = []
    errors = []
    for delimiter in _delimiters_of_header(text):
        try:
            tables.append(_read_with(delimiter, text, file))
        except ConfigError as error:
            errors.append(error)
    if len(tables) > 1:
        first, second = (table.delimiter for table in tables[:2])
        raise ConfigError(
            f"{file}: both {first!r} and {second!r} could be what parts its columns. "
            f"Say which on a first line of its own, such as sep={second}"
        )
    if not tables:
        raise errors[0]
    return tables[0]


def _delimiters_of_header(text: str) -> list[str]:
    """The delimiters that could be the file's. A table of one column has none, and is read with commas."""
    heading = re.sub(r'"[^"]*"', "_", text[:100_000]).lstrip(f"{_DELIMITERS} \n").split("\n")
    has_gap = len(heading) > 2 and not all(line.strip(f"{_DELIMITERS} ") for line in heading[1:3])
    lines = "".join(heading[:4] if has_gap else heading[:1])  # What comes before a gap may be a title.
    found = [delimiter for delimiter in _DELIMITERS if delimiter in lines]
    return sorted(found, key=lines.count, reverse=True) or [","]


def _read_with(delimiter: str, text: str, file: str) -> Table:
    rows = _without_title(_parse(text, delimiter, file))
    if not rows:
        return Table(file, delimiter, [], [])
    if any(cell.startswith(" ") for cell in rows[0].cells[1:]):  # It was typed with a space after each delimiter.
        rows = _without_title(_parse(text, delimiter, file, skips_spaces=True))
    header, *body = rows
    columns = [cell.strip() for cell in header.cells]
    _check_columns(columns, f"{file}:{header.line}")
    for row in body:
        _check_row(row, header, f"{file}:{row.line}", delimiter)
    return Table(file, delimiter, columns, body)


def _parse(text: str, delimiter: str, file: str, *, skips_spaces: bool = False) -> list[Row]:
    reader = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=skips_spaces, strict=True)
    rows = []
    line = 1
    follows_gap = False
    usual_limit = csv.field_size_limit(max(len(text), 1))
    try:
        for cells in reader:
            row = Row(line, cells, follows_gap)
            follows_gap = not row.filled
            if row.filled:
                rows.append(row)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(
            f"{file}:{line}: the quotes in this row do not pair up ({error}). "
            'Put the whole cell in quotes, and write a quote inside it twice: "a ""b"" c".'
        ) from None
    finally:
        csv.field_size_limit(usual_limit)
    return rows


def _without_title(rows: list[Row]) -> list[Row]:
    """A title is one or two rows of one cell each, and then an empty row, above a header of several columns."""
    for index, row in enumerate(rows[:3]):
        if row.filled > 1:
            return rows[index:] if row.follows_gap else rows
    return rows


def _check_columns(columns: list[str], place: str) -> None:
    seen = set()
    for name in filter(None, columns):
        if name in seen:
            raise ConfigError(
                f"{place}: two columns are called {clip(name, 60)!r}. The first row must give each its own name."
            )
        seen.add(name)


def _check_row(row: Row, header: Row, place: str, delimiter: str) -> None:
    """The first column may have no name, as pandas writes its index."""
    named = [index for index, name in enumerate(header.cells) if name.strip()]
    if len(row.cells) <= named[-1]:
        raise ConfigError(
            f"{place}: this row has {len(row.cells)} of the {named[-1] + 1} cells that line {header.line} names. "
            f"Fill it in, or remove it if it is no case. The columns are parted by {delimiter!r}."
        )
    for index, cell in enumerate(row.cells[1:], 1):
        if cell.strip() and not (index < len(header.cells) and header.cells[index].strip()):
            raise ConfigError(
                f"{place}: {clip(cell, 60)!r} is in column {index + 1}, which has no name on line {header.line}. "
                f"Name the column, or quote a cell that has {delimiter!r} in it. If that line is a title, remove it."
            )
    if [cell.strip() for cell in row.cells] == [name.strip() for name in header.cells] and len(named) > 1:
        raise ConfigError(f"{place}: this row repeats the header on line {header.line}. Remove it.")
