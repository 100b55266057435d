"""What the page needs of a label file, whether its labels are of places or of chips."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from skyshot.labelling.files.table import Record, Table


class Label(NamedTuple):
    key: str
    record: Record
    text: str
    """Empty where it waits for an answer."""
    name: str
    """As a fit's review calls it."""
    target: Any
    """A shape in the scene's pixels, or a chip's position. None where it is on neither."""


class LabelFile(ABC):
    table: Table
    layer = ""
    """The one that the user named, if any."""

    @abstractmethod
    def read(self) -> list[Label]: ...

    @abstractmethod
    def fields(self, text: str) -> Record:
        """The columns that give a record this label."""
