"""Text in columns. Widths are counted in terminal cells, of which a Chinese character or an emoji takes two."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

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
