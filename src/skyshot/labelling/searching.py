"""The library's search, whose index is made when the page first asks for something."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from skyshot.encoders.precision import asked_precision
from skyshot.imagery.options import ReadOptions
from skyshot.support.errors import UsageError

if TYPE_CHECKING:
    from skyshot.search.hits import Hits
    from skyshot.search.index import Index


class Search:
    def __init__(
        self,
        data: Any,
        backbone: str | None,
        reading: ReadOptions,
        start: Callable[[str, Callable[[], str]], None],
    ) -> None:
        """`start` runs long work as a job with a title."""
        self.data, self.backbone, self.reading, self._start = data, backbone, reading, start
        self._index: Index | None = None

    def find(self, text: str, like: list[Any], top: int, crs: Any = None) -> Hits[Any] | None:
        """None the first time, which starts to encode all of the data. The page then asks again."""
        if not text.strip() and not like:
            raise UsageError("Type what to look for, or select an example of it.")
        if self._index is None:
            self._start("Preparing the search", self._build)
            return None
        return self._index.find(text.strip() or None, like=like, top=top, crs=crs)

    def _build(self) -> str:
        from skyshot.encoders.weights import DEFAULT_BACKBONE
        from skyshot.search.index import Index

        backbone, reading = self.backbone or DEFAULT_BACKBONE, self.reading
        self._index = Index(
            self.data,
            backbone=backbone,
            bands=reading.bands,
            scale=reading.scale,
            nodata=reading.nodata,
            precision=asked_precision(),
        )
        return ""
