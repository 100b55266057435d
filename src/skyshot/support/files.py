"""Outputs that are whole or absent, and never replace what the user wants to keep."""

import hashlib
import os
import secrets
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from skyshot.support.errors import SkyshotError, UsageError

Stamp = tuple[int, int, int] | None

_protected: set[Path] = set()


class _Checked(threading.local):
    """What each output was when it was checked. That is all that this run has leave to replace."""

    def __init__(self) -> None:
        self.stamps: dict[Path, Stamp] = {}


_checked = _Checked()


def cache_folder() -> Path:
    """Where features and unfinished work are kept."""
    return Path(os.environ.get("SKYSHOT_CACHE") or platformdirs.user_cache_dir("skyshot")).expanduser()


def unfinished_folder() -> Path:
    """Where interrupted work waits to be resumed."""
    return cache_folder() / "unfinished"


def check_output(path: Path, overwrite: bool, inputs: Iterable[Path | str | None] = ()) -> None:
    """Refuse, before any long work, an output that would destroy something or cannot be written."""
    _require_replaceable(path)
    found = _stamp(path)
    if path.exists():
        if any(given and os.path.exists(given) and path.samefile(given) for given in inputs):  # noqa: PTH110
            raise UsageError(f"{path} is one of the inputs. Choose another output name.")
        if not overwrite:
            raise UsageError(f"{path} exists. Choose another name, or add `overwrite=True`.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UsageError(f"Cannot write {path}: {nearest} is not a writable folder. Choose another place.")
    _checked.stamps[path.resolve()] = found


@contextmanager
def claim(path: Path) -> Iterator[None]:
    """Keep other runs that share this cache from starting long work on the same output."""
    from filelock import FileLock, Timeout

    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(cache_folder() / "locks" / name, blocking=False))
        except Timeout:
            raise SkyshotError(f"Another run is writing {path}. Wait, or choose another name.") from None
        except OSError:  # Without the lock, a clash is still caught when the files are put in place.
            pass
        yield


def protect(path: Path) -> None:
    """No output may replace this file. It is for inputs that no call names, such as a model's weights."""
    _protected.add(path.resolve())


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg", ".jpg", ".jpeg"):
        raise UsageError(f"A picture's name must end in .png, .jpg, .pdf or .svg, and {path} does not.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, which takes its place only if the block succeeds."""
    with atomic_set([path]) as (draft,):
        yield draft


@contextmanager
def atomic_set(paths: Sequence[Path], stale: Sequence[Path] = ()) -> Iterator[list[Path]]:
    """Like `atomic`, for a file and then its sidecars: all are replaced or none. The `stale` ones go too.

    If another run has written one since `check_output`, it stays, and these files get other names.
    """
    for path in paths:
        _require_replaceable(path)
    drafts = {path.resolve(): _hidden(path.resolve(), "part") for path in paths}
    allowed = {path: _checked.stamps.pop(path) for path in drafts if path in _checked.stamps}
    try:
        for path in drafts:
            path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield list(drafts.values())
            for draft in drafts.values():
                with draft.open("rb+") as written:
                    os.fsync(written.fileno())
            try:
                _put_in_place(drafts, stale, allowed)
            except FileExistsError as clash:
                kept = _keep_apart(drafts)
                raise SkyshotError(
                    f"{clash.filename2 or clash.filename} was written by another run or program while this "
                    f"one worked, and is left as it is. This run's result is {kept}. Keep the one you want."
                ) from None
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise SkyshotError(
            f"Cannot write {paths[0]}: {error.strerror or error}. Check that no program holds it open, "
            "and the folder and the free disk space."
        ) from error


def _put_in_place(drafts: dict[Path, Path], stale: Sequence[Path], allowed: dict[Path, Stamp]) -> None:
    """Old sidecars go before the file changes and new ones come after, so even a kill mixes nothing up."""
    for path, stamp in allowed.items():
        if _stamp(path) not in (stamp, None):
            raise FileExistsError(0, "", str(path))
    main, *sidecars = drafts
    old = {path: _hidden(path, "old") for path in (*sidecars, *stale) if path.is_file()}
    with ExitStack() as undo:
        for path, aside in old.items():
            path.replace(aside)
            undo.callback(aside.replace, path)
        if sidecars and main.exists():
            old[main] = _hidden(main, "old")
            _link(main, old[main])
            undo.callback(old[main].unlink, missing_ok=True)
            undo.callback(old[main].replace, main)
        for path, draft in drafts.items():
            if path in allowed and not (allowed[path] and path.exists()):
                _link(draft, path)
                draft.unlink(missing_ok=True)
            else:
                draft.replace(path)
            if sidecars:
                undo.callback(path.replace, draft)
        undo.pop_all()
    for aside in old.values():
        with suppress(OSError):
            aside.unlink()


def _link(file: Path, name: Path) -> None:
    """Give a file a new name. Unlike a rename, this fails if another run took the name an instant ago."""
    try:
        name.hardlink_to(file)
    except FileExistsError:
        raise
    except OSError:  # FAT and many network disks have no links.
        file.replace(name)


def _keep_apart(drafts: dict[Path, Path]) -> Path:
    """Give drafts names of their own, which still match each other, and return the first."""
    mark, kept = secrets.token_hex(3), []
    for path, draft in drafts.items():
        stem, dot, suffixes = path.name.partition(".")
        kept.append(draft.replace(path.with_name(f"{stem}-{mark}{dot}{suffixes}")))
    return kept[0]


def _hidden(path: Path, kind: str) -> Path:
    return path.with_name(f".{secrets.token_hex(4)}.{kind}{path.suffix}")


def _stamp(path: Path) -> Stamp:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _require_replaceable(path: Path) -> None:
    if path.exists() and path.resolve() in _protected:
        raise UsageError(f"{path} is one of the inputs. Choose another output name.")
    # Moving a finished file into place would destroy a device or a pipe instead of writing to it.
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is a folder, a device or a pipe. Give the name of a file to write.")
