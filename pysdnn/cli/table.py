"""Prints aligned text."""

from collections.abc import Sequence


def print_table(rows: Sequence[tuple[str, object]]) -> None:
    """Print each label and its value, with the values aligned."""
    width = max(len(label) for label, _ in rows)
    for label, value in rows:
        print(f"{label:<{width}}  {value}")


def print_columns(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a header and rows, aligned to the right."""
    lines = [list(map(str, line)) for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.rjust, line, widths)).rstrip())
