"""The catalogue, for the terminal."""

from rich.table import Table

from skyshot.datasets.catalogue import Entry, catalogue
from skyshot.datasets.classes import base_half
from skyshot.report.terminal import table


def catalogue_table() -> Table:
    rows = (
        (name, entry.title, len(entry.classes) or "", entry.terms, _state(entry))
        for name, entry in catalogue().items()
    )
    return table(["name", "data set", "classes", "terms", "images"], rows)


def entry_lines(entry: Entry) -> list[str]:
    facts = {"Terms": entry.terms, "Cite": entry.citation, "From": entry.address, "MD5": entry.md5}
    facts |= {"Folder": f"{entry.folder} ({_state(entry)})", "Note": entry.note}
    return [entry.title, *(f"{key}: {value}" for key, value in facts.items() if value)]


def entry_table(entry: Entry) -> Table:
    fields = [
        field for field in ("label", "name", "secondary", "primary") if getattr(entry.classes[0], field)
    ]
    base = base_half(entry.classes)
    rows = (
        (number, "base" if each in base else "new", *(getattr(each, field) for field in fields))
        for number, each in enumerate(entry.classes)
    )
    return table(["", "half", *fields], rows)


def _state(entry: Entry) -> str:
    return "here" if entry.present else "downloaded on first use" if entry.archive else "to fetch by hand"
