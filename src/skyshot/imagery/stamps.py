"""Cheap signs of whether a file or an address still holds what it did."""

from pathlib import Path

from skyshot.imagery.contents import name_of
from skyshot.support.errors import ImageError, first_line

TIMEOUT_SECONDS = 60


def file_stamp(file: Path) -> tuple[str, int, int, int]:
    about = file.stat()
    return str(file), about.st_size, about.st_mtime_ns, about.st_ctime_ns


def address_stamp(address: str) -> tuple[str | None, ...]:
    """Its size, ETag and date. One byte is asked for, since signed addresses refuse a HEAD request."""
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    name = name_of(address)
    try:
        with urlopen(Request(address, headers={"Range": "bytes=0-0"}), timeout=TIMEOUT_SECONDS) as answer:
            status, headers = answer.status, answer.headers
    except (OSError, HTTPException, ValueError) as error:
        cause = first_line(error).replace(address, name)
        raise ImageError(f"{name} cannot be fetched ({cause}). Check the address.") from error
    if status != 206:
        raise ImageError(f"The server of {name} does not send parts of files. Download the scene first.")
    return name, *(headers[key] for key in ("Content-Range", "ETag", "Last-Modified"))
