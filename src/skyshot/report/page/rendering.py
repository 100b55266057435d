"""Pictures that are kept inside a page."""

import base64
import io
from pathlib import Path

from matplotlib.figure import Figure

from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display

MOST_MISTAKES, THUMBNAIL = 24, 160


def thumbnail(chip: Chip, display: Display) -> dict[str, str]:
    """The chip's `picture`, and the end of its path as `file`."""
    out, image = io.BytesIO(), chip.picture(display)
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(out, "jpeg", quality=90)
    return {"file": "/".join(Path(chip.name).parts[-2:]), "picture": _data_address("jpeg", out)}


def inline(figure: Figure) -> str:
    figure.savefig(out := io.BytesIO(), format="png", metadata={"Software": None})
    return _data_address("png", out)


def _data_address(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
