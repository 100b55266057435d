"""Model-written descriptions of how common classes look from above."""

from functools import cache
from pathlib import Path

from skyshot.datasets.tables import read_table


def describe(name: str) -> str:
    """Empty for a name that the glossary lacks."""
    return _glossary().get(name.casefold(), "")


@cache
def _glossary() -> dict[str, str]:
    rows = read_table(Path(__file__).with_suffix(".csv"), {"name": (), "description": ()})
    return {name: cells["description"] for _, cells in rows for name in cells["name"].split("|")}
