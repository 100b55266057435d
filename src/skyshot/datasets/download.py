"""Fetches a data set's archive: resumed after a break, checked, and unpacked whole or not at all."""

import hashlib
import shutil
import tempfile
import urllib.request
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError

from filelock import FileLock

from skyshot.support.errors import SkyshotError, first_line
from skyshot.support.progress import progress

MEGABYTE = 1_000_000
TIMEOUT_SECONDS = 60


def download_and_unpack(address: str, md5: str, folder: Path) -> None:
    archive = folder.with_name(f".{folder.name}.zip")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(archive.with_suffix(".lock")):
        if folder.is_dir() and any(folder.iterdir()):
            return  # Another process fetched it meanwhile.
        try:
            _download_rest(address, archive)
        except (OSError, HTTPException) as error:
            raise SkyshotError(
                f"Cannot download {address} ({first_line(error)}). Run again to resume, "
                f"or fetch it yourself and unpack it into {folder}."
            ) from error
        with archive.open("rb") as stream:
            found = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
        if found != md5:
            archive.unlink()
            raise SkyshotError(
                f"What came from {address} does not match its checksum, and was deleted. Run again."
            )
        with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=folder.parent) as draft:
            shutil.unpack_archive(archive, unpacked := Path(draft) / folder.name)
            if folder.is_dir():
                folder.rmdir()
            unpacked.rename(folder)
        archive.unlink()


def _download_rest(address: str, file: Path) -> None:
    have = file.stat().st_size if file.exists() else 0
    request = urllib.request.Request(address, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # There is no rest.
        raise
    with (
        response,
        file.open("ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb") as out,
        progress("Downloading, MB", (response.length or 0) // MEGABYTE + 1) as advance,
    ):
        while block := response.read(MEGABYTE):
            out.write(block)
            advance(1)
        if response.length:
            raise ConnectionError("the connection closed early")
