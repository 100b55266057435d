"""The public data sets that skyshot knows by name."""

import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import platformdirs

from skyshot.datasets.classes import KNOWN_FOLDER, ClassInfo, known_lists
from skyshot.datasets.download import download_and_unpack
from skyshot.datasets.names import fold
from skyshot.support.errors import SkyshotError
from skyshot.support.progress import log


@dataclass(frozen=True)
class Entry:
    name: str
    title: str
    terms: str
    citation: str
    class_list: str = ""
    archive: str = ""
    md5: str = ""
    where: str = ""
    note: str = ""
    least_new_images: int = 0

    @property
    def classes(self) -> list[ClassInfo]:
        """In the papers' order. Empty where they are not published."""
        return known_lists().get(self.class_list, [])

    @property
    def folder(self) -> Path:
        root = os.environ.get("SKYSHOT_DATA") or platformdirs.user_data_dir("skyshot")
        return Path(root).expanduser() / self.name

    @property
    def address(self) -> str:
        hub = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
        return f"{hub.rstrip('/')}/datasets/{self.archive}" if self.archive else self.where

    @property
    def present(self) -> bool:
        return self.folder.is_dir() and any(self.folder.iterdir())

    def fetch(self) -> Path:
        """The data's folder, after a download if that is needed and possible."""
        if not self.present:
            if not self.archive:
                raise SkyshotError(
                    f"There is no folder {self.name} here, and skyshot cannot download {self.title}. "
                    f"Get it from {self.where}, and unpack it into {self.folder}."
                )
            log.info(f"Downloading {self.title} into {self.folder}. Terms: {self.terms}.")
            download_and_unpack(self.address, self.md5, self.folder)
        return self.folder


@cache
def catalogue() -> dict[str, Entry]:
    listed = tomllib.loads((KNOWN_FOLDER / "catalogue.toml").read_text(encoding="utf-8"))
    return {name: Entry(name, **facts) for name, facts in listed.items()}


def entry_named(name: str) -> Entry | None:
    """However it is spelt: `FGSC-23` is `fgsc23`."""
    return catalogue().get(re.sub(r"[\s_-]", "", name.lower()))


def recognise(classes: Sequence[ClassInfo], folder_name: str) -> Entry | None:
    """The entry with exactly these classes. Where several have them, the folder's name decides."""
    names = {fold(each.name) for each in classes}
    alike = [entry for entry in catalogue().values() if {fold(each.name) for each in entry.classes} == names]
    if (named := entry_named(folder_name)) in alike:
        return named
    return next((entry for entry in alike if entry.name == entry.class_list), None)
