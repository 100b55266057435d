"""The commands that tell about skyshot itself."""

import shutil
from typing import Annotated

import rich
from typer import Argument, Exit, Option

from skyshot.support.errors import UsageError, unknown
from skyshot.support.files import unfinished_folder
from skyshot.support.version import VERSION


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"skyshot {VERSION}")
        raise Exit


def version(
    _: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """The options that come before any command."""


def methods(method: Annotated[str | None, Argument(help="List this method's settings.")] = None) -> None:
    """List the methods, or one method's settings."""
    from skyshot.report.tables import methods_table, settings_table

    rich.print(settings_table(method) if method else methods_table())


def datasets(
    name: Annotated[str | None, Argument(help="Describe this data set and list its classes.")] = None,
    download: Annotated[bool, Option("--download", help="Fetch it now.")] = False,
) -> None:
    """List the public data sets that can be given by name, or describe one."""
    from skyshot.datasets.catalogue import catalogue, entry_named
    from skyshot.report.datasets import catalogue_table, entry_lines, entry_table

    if name is None:
        if download:
            raise UsageError("Name the data set to download.")
        rich.print(catalogue_table())
        return
    if (entry := entry_named(name)) is None:
        raise unknown("data set", name, catalogue())
    if download:
        entry.fetch()
    print("\n".join(entry_lines(entry)))
    if entry.classes:
        rich.print(entry_table(entry))


def cache(
    clear: Annotated[bool, Option("--clear", help="Delete features and unfinished work.")] = False,
) -> None:
    """Show where the feature cache is and how full, or clear it."""
    from skyshot.support.cache import Cache

    store = Cache()
    if clear:
        store.clear()
        shutil.rmtree(unfinished_folder(), ignore_errors=True)
    entries, size = store.usage()
    print(f"{store.path}\n{entries:,} entries, {size / 1e9:.2f} GB of at most {store.limit / 1e9:g} GB")
