"""A table for the terminal, whose cells are never read as markup or as escape codes."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from skyshot.support.text import visible


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    built = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        built.add_column(Text(visible(heading)), overflow="fold")
    for row in rows:
        built.add_row(*(Text(visible(str(cell))) for cell in row))
    return built
