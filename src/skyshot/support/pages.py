"""HTML pages that need no other file."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from skyshot.support.files import atomic
from skyshot.support.version import VERSION


def write_page(template: str, path: Path, **values: Any) -> None:
    """`template` is a path within the package."""
    templates = Environment(loader=PackageLoader("skyshot", "."), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template(template).render(version=VERSION, **values)
    with atomic(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
