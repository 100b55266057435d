"""The names of a map's files, and how they are put in place together."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from skyshot.support.errors import UsageError
from skyshot.support.files import atomic_set, check_output

TIFF_SUFFIXES = (".tif", ".tiff")
POLYGON_SUFFIXES = (".gpkg", ".geojson")
# What GDAL, QGIS, ArcGIS and SQLite leave beside a file, and would apply to the next one of that name.
LEFT_OVERS = (
    *(".aux.xml", ".aux", ".ovr", ".ovr.aux.xml", ".msk", ".msk.ovr", ".vat.dbf", ".vat.cpg"),
    *("-wal", "-shm", "-journal"),
)

Files = Mapping[str, Path]
"""Each file by its kind, the map first."""


def output_files(path: Path | None, probabilities: Path | None = None) -> dict[str, Path]:
    files = {}
    if path:
        if path.suffix.lower() not in (*TIFF_SUFFIXES, *POLYGON_SUFFIXES):
            raise UsageError(f"A map is a .tif, .gpkg or .geojson file, not {path.name}.")
        files = {"map": path, "preview": Path(f"{path}.png"), "areas": Path(f"{path}.csv")}
        if path.suffix.lower() in TIFF_SUFFIXES:
            files |= {"names": Path(f"{path}.aux.xml"), "style": path.with_suffix(".qml")}
    if probabilities:
        if probabilities.suffix.lower() not in TIFF_SUFFIXES:
            raise UsageError(f"`probabilities=` is a .tif file, not {probabilities.name}.")
        if path and str(path.resolve()).casefold() == str(probabilities.resolve()).casefold():
            raise UsageError("The map and `probabilities=` have the same name. Give each its own.")
        files |= {"probabilities": probabilities, "probabilities' crs": Path(f"{probabilities}.aux.xml")}
    return files


def check_files(files: Files, overwrite: bool, inputs: Iterable[Path | str | None]) -> None:
    inputs = list(inputs)
    for file in files.values():
        check_output(file, overwrite, inputs)
    for file in _left_overs(files):
        check_output(file, True, inputs)


def publish(drafts: Files, files: Files) -> None:
    """Copy in the drafts that were made. Nothing that described an older map outlives it."""
    made = {files[kind]: drafts[kind] for kind in files if drafts[kind].exists()}
    with atomic_set(list(made), [file for file in _left_overs(files) if file not in made]) as copies:
        for draft, copy in zip(made.values(), copies, strict=True):
            shutil.copyfile(draft, copy)


def _left_overs(files: Files) -> list[Path]:
    data = [files[kind] for kind in ("map", "probabilities") if kind in files]
    return [file for path in data for end in LEFT_OVERS if (file := Path(f"{path}{end}")).is_file()]
