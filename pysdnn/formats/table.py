"""Reads a table of numbers from text, as people and spreadsheets save it."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysdnn.formats.files import open_data

_DELIMITERS = (";", "|", ",", None)  # None is any white space
_LINES_AT_ONCE = 1 << 15
_EMPTY_CELLS = " \t\r\n;|,"
# A spreadsheet's errors, such as #DIV/0!, are damaged values and not comments.
_NO_DATA = re.compile(r'[\s;|,"]*+(?:$|%|#(?!N/A|[A-Z/0]+[!?]))')
_SKIP_ROWS = "--skip-rows passes over lines that are not data"
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


class Line(NamedTuple):
    """A line of a file that is neither blank nor a comment."""

    number: int
    text: str


class Table(NamedTuple):
    """A file's numbers, with what a message needs to point at one."""

    path: Path
    numbers: NDArray[np.float64]  # (rows, columns)
    line_numbers: NDArray[np.int64]  # of each row
    names: tuple[str, ...] = ()  # of the columns, in lower case, if there is a header

    def error(self, row: int, problem: str) -> ValueError:
        """Return the error for a fault in one row."""
        return ValueError(f"{self.path}, line {self.line_numbers[row]}: {problem}")


def text_lines(path: Path) -> Iterator[Line]:
    """Yield every line of a UTF-8 file, gzipped or not."""
    with open_data(path) as file, io.TextIOWrapper(file, "utf-8-sig", "replace") as text:  # type: ignore[type-var]
        for number, line in enumerate(text, 1):
            yield Line(number, line.replace("\N{MINUS SIGN}", "-"))


def without_comments(lines: Iterator[Line]) -> Iterator[Line]:
    """Drop the lines that start with # or %, and those with no value in any cell."""
    return (line for line in lines if not _NO_DATA.match(line.text))


def read_table(path: Path, skip_rows: int | None = None, decimal: str | None = None) -> Table:
    """Read the numbers that follow any titles and header.

    Args:
        path: The file.
        skip_rows: The lines before the data. By default they are found.
        decimal: "." or ",". By default it is found.
    """
    lines = without_comments(itertools.islice(text_lines(path), skip_rows, None))
    heading: list[Line] = []
    for first in lines:
        delimiter = _delimiter_of(first.text, decimal)
        cells = _cells(first.text, delimiter)
        heads_an_index = _starts_unnamed(first.text, delimiter) and _counts_columns(cells)
        if skip_rows is not None or (_is_data(cells) and not heads_an_index):
            break
        heading.append(first)
    else:
        raise ValueError(_why_no_data(path, heading))

    for line in heading:
        _check_not_damaged_data(path, line, delimiter, len(cells))
    table = parse_rows(path, itertools.chain([first], lines), decimal)
    if skip_rows is None and not heading:
        _check_not_numbered_header(table, first, cells)
    return _named(table, heading[-1].text, delimiter) if heading else table


def parse_rows(path: Path, lines: Iterator[Line], decimal: str | None = None) -> Table:
    """Parse lines that all hold as many numbers as the first."""
    blocks, line_numbers, parser = [], [], None
    while block := list(itertools.islice(lines, _LINES_AT_ONCE)):
        parser = parser or _Parser(path, block[0], decimal)
        blocks.append(parser.parse(block))
        line_numbers.append(np.array([line.number for line in block]))
    if parser is None:
        return Table(path, np.empty((0, 0)), np.empty(0, np.int64))
    parser.finish()
    return Table(path, np.concatenate(blocks), np.concatenate(line_numbers))


class _Parser:
    """Parses blocks of lines with NumPy, and checks that the decimal mark is beyond doubt."""

    def __init__(self, path: Path, first: Line, decimal: str | None) -> None:
        self._path, self._first, self._decimal = path, first, decimal
        self._delimiter = _delimiter_of(first.text, decimal)
        self._columns = len(_cells(first.text, self._delimiter))
        self._doubtful: Line | None = None  # the first whose comma might group thousands

    def parse(self, block: Sequence[Line]) -> NDArray[np.float64]:
        texts = [self._with_decimal_points(line) for line in block]
        try:
            numbers = self._load(texts)
            if numbers.shape[1] == self._columns:
                return numbers
        except ValueError:
            pass
        raise next(filter(None, map(self._fault, block, texts)))

    def finish(self) -> None:
        if self._doubtful and self._decimal is None:
            raise self._error(
                self._doubtful,
                "the comma could mark decimals or group thousands. Pass --decimal , if it marks "
                "decimals, and otherwise save the file without grouping",
            )

    def _load(self, texts: list[str]) -> NDArray[np.float64]:
        return np.loadtxt(texts, delimiter=self._delimiter, comments=None, quotechar='"', ndmin=2)

    def _with_decimal_points(self, line: Line) -> str:
        text = line.text.strip(_EMPTY_CELLS)
        if self._decimal != "." and "." in text:
            if self._decimal or self._doubtful:
                raise self._error(line, "it has a point, but the file's decimal mark is a comma")
            self._decimal = "."
        if "," not in text or (self._delimiter == "," and '"' not in text):
            return text
        cells = _cells(text, self._delimiter)
        for cell in cells:
            if "," in cell and self._decimal is None:
                self._doubtful = self._doubtful or line
                if not _THOUSANDS.fullmatch(cell):
                    self._decimal = ","
        if self._decimal == ".":
            return text
        return (self._delimiter or " ").join(cell.replace(",", ".") for cell in cells)

    def _fault(self, line: Line, text: str) -> ValueError | None:
        try:
            found = self._load([text]).shape[1]
        except ValueError:
            if _delimiter_of(line.text, self._decimal) not in (self._delimiter, None):
                return self._error(
                    line, f"its delimiter is not line {self._first.number}'s. {_SKIP_ROWS}"
                )
            cells = _cells(text, self._delimiter)
            bad = next((cell for cell in cells if "," in cell or not _is_number(cell)), text)
            return self._error(line, f"{bad[:40]!r} is not a number" if bad else "a cell is empty")
        if found == self._columns:
            return None
        cause = "" if line.text.endswith("\n") else ". The file looks truncated"
        return self._error(
            line,
            f"it has {found} numbers, but line {self._first.number} has {self._columns}{cause}. "
            + _SKIP_ROWS,
        )

    def _error(self, line: Line, problem: str) -> ValueError:
        return ValueError(f"{self._path}, line {line.number}: {problem}")


def _cells(text: str, delimiter: str | None) -> list[str]:
    text = text.strip(_EMPTY_CELLS)
    if delimiter is None:
        return [cell.strip('"') for cell in text.split()]
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter), [])]
    except csv.Error:  # a cell of over 128 KB, which is no number
        return [text]


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", ".", 1))
    except ValueError:
        return False
    return True


def _is_data(cells: list[str]) -> bool:
    return all(map(_is_number, cells))


def _delimiter_of(text: str, decimal: str | None) -> str | None:
    """Return the first delimiter that gives several numbers, or else the most numbers."""
    counts = {}
    for delimiter in _DELIMITERS:
        cells = _cells(text, delimiter)
        if delimiter is not None and (
            len(cells) == 1 or (delimiter == decimal and '"' not in text)
        ):
            continue
        if _is_data(cells):
            return delimiter
        counts[delimiter] = sum(map(_is_number, cells))
    return max(counts, key=counts.__getitem__)


def _why_no_data(path: Path, lines: list[Line]) -> str:
    if not lines:
        return f"{path} has no data"
    if any("\0" in line.text for line in lines):
        return f"{path} is not UTF-8 text. Save it as that, or pass --format if it is binary"
    last = lines[-1]
    word = next(
        (c for c in _cells(last.text, _delimiter_of(last.text, None)) if not _is_number(c)), ""
    )
    return (
        f"{path} has no line of only numbers: line {last.number} has {word[:40]!r}. "
        "Remove any column of text"
    )


def _check_not_damaged_data(path: Path, line: Line, delimiter: str | None, columns: int) -> None:
    """A first row with a typing mistake must not pass for a header."""
    cells = _cells(line.text, delimiter)
    numbers = sum(map(_is_number, cells))
    in_columns = len(cells) == columns and (delimiter is not None or "\t" in line.text)
    if numbers < len(cells) and (2 * numbers > columns or (numbers and in_columns)):
        bad = next(cell for cell in cells if not _is_number(cell))
        raise ValueError(
            f"{path}, line {line.number}: {bad[:40]!r} is not a number. Correct it, or pass "
            f"--skip-rows {line.number} if the line is a header"
        )


def _counts_columns(cells: list[str]) -> bool:
    """pandas heads unnamed columns 0, 1, 2 and so on."""
    return cells == [str(column) for column in range(len(cells))]


def _starts_unnamed(header: str, delimiter: str | None) -> bool:
    """pandas and R add a column of row numbers, and leave it without a name."""
    return header.lstrip('" ')[:1] in ("\t", delimiter)


def _check_not_numbered_header(table: Table, first: Line, cells: list[str]) -> None:
    # A lone 0, or 0 and 1, is ordinary data among whole numbers.
    stands_out = len(cells) > 2 or (table.numbers[1:2] != np.floor(table.numbers[1:2])).any()
    if _counts_columns(cells) and stands_out:
        raise table.error(
            0,
            f"{first.text.strip()[:20]!r} could be data or the columns' numbers. Pass --skip-rows "
            f"{first.number} if it is a header, or --skip-rows 0 if it is data",
        )


def _named(table: Table, header: str, delimiter: str | None) -> Table:
    names = tuple(name.lower() for name in _cells(header, delimiter) if name)
    columns = table.numbers.shape[1]
    if len(names) == columns - 1 and _starts_unnamed(header, delimiter):
        return table._replace(numbers=table.numbers[:, 1:], names=names)
    return table._replace(names=names if len(names) == columns else ())
