"""Outputs that are whole or absent, and never replace what the user wants to keep."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from skyshot.support.errors import SkyshotError, UsageError

_protected: set[Path] = set()


def cache_folder() -> Path:
    """Where features and unfinished work are kept."""
    return Path(os.environ.get("SKYSHOT_CACHE") or platformdirs.user_cache_dir("skyshot")).expanduser()


def unfinished_folder() -> Path:
    """Where interrupted work waits to be resumed."""
    return cache_folder() / "unfinished"


def check_output(path: Path, overwrite: bool, inputs: Iterable[Path | str | None] = ()) -> None:
    """Refuse, before any long work, an output that would destroy something or cannot be written."""
    _require_replaceable(path)
    if path.exists():
        if any(given and os.path.exists(given) and path.samefile(given) for given in inputs):  # noqa: PTH110
            raise UsageError(f"{path} is one of the inputs. Choose another output name.")
        if not overwrite:
            raise UsageError(f"{path} exists. Choose another name, or add `overwrite=True`.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UsageError(f"Cannot write {path}: {nearest} is not a writable folder. Choose another place.")


def protect(path: Path) -> None:
    """No output may replace this file. It is for inputs that no call names, such as a model's weights."""
    _protected.add(path.resolve())


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg", ".jpg", ".jpeg"):
        raise UsageError(f"A picture's name must end in .png, .jpg, .pdf or .svg, and {path} does not.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, which takes its place only if the block succeeds."""
    _require_replaceable(path)
    target = path.resolve()
    draft = target.with_name(f".{secrets.token_hex(4)}.part{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise SkyshotError(
            f"Cannot write {path}: {error.strerror or error}. Check the folder and the free disk space."
        ) from error


def _require_replaceable(path: Path) -> None:
    if path.exists() and path.resolve() in _protected:
        raise UsageError(f"{path} is one of the inputs. Choose another output name.")
    # Moving a finished file into place would destroy a device or a pipe instead of writing to it.
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is a folder, a device or a pipe. Give the name of a file to write.")


def companions(path: Path | None) -> list[Path]:
    """A file, with the other parts if it is a shapefile."""
    if path is None:
        return []
    parts = (".shx", ".dbf", ".prj", ".cpg") if path.suffix.lower() == ".shp" else ()
    return [file for file in (path, *map(path.with_suffix, parts)) if file.is_file()]
