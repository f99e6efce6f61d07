"""Text in columns. Widths are counted in terminal cells, of which a Chinese character or an emoji takes two."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import click
from rich.cells import cell_len, set_cell_size

from otel_runtree.cli.terminal import one_line


def aligned(rows: Sequence[Sequence[str]], alignments: Sequence[str]) -> Iterator[str]:
    """Each row as a line that is safe to print. `alignments` has `<` or `>` for each column. No cell is cut."""
    escaped = [list(map(one_line, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*escaped, strict=True)]
    for row in escaped:
        cells = []
        for cell, width, alignment in zip(row, widths, alignments, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if alignment == "<" else padding + cell)
        yield "  ".join(cells).rstrip()


def clipped(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def clipped_line(text: str, cells: int) -> str:
    """The text on one line that is safe to print, with its white space collapsed."""
    # The text is cut first, so that a huge one costs little. Four times the width leaves room for white space.
    return clipped(one_line(" ".join(text[: cells * 4].split())), cells)


def percent(share: float) -> str:
    text = f"{share:.1%}"
    return "<0.1%" if share > 0 and text == "0.0%" else text


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], alignments: str, colours: Mapping[str, str] | None = None
) -> None:
    """Print the columns that are not empty. `colours` has a row's colour by its first cell."""
    columns = [at for at in range(len(header)) if any(row[at] for row in rows)]
    title, *lines = aligned(
        [[row[at] for at in columns] for row in (header, *rows)], [alignments[at] for at in columns]
    )
    click.secho(title, bold=True)
    for row, line in zip(rows, lines, strict=True):
        click.secho(line, fg=(colours or {}).get(row[0]))
