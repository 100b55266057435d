"""The names in a backbone that joins several encoders, as `A+B` and `best` do."""

from pathlib import Path

from skyshot.encoders.weights import CONFIG, DEFAULT_BACKBONE
from skyshot.support.errors import UsageError

BEST = (DEFAULT_BACKBONE, "timm/ViT-B-16-SigLIP2")


def has_text_tower(name: str) -> bool:
    """`timm/MODEL` and `timm/MODEL=FILE` are timm models, which have none. Every other name is a CLIP's."""
    repository = name.partition("=")[0]
    return not repository.startswith("timm/") or "siglip" in repository.lower()


def members(backbone: str) -> list[str]:
    """Each encoder's name, those with a text tower first."""
    parts = _split(backbone)
    if not all(parts):
        raise UsageError(f"The backbone {backbone!r} lacks a name. Write one, or A+B.")
    # A checkpoint's folder is often called so too.
    sets = {} if Path("best", CONFIG).is_file() else {"best": BEST}
    names = dict.fromkeys(name for part in parts for name in sets.get(part, [part]))
    return sorted(names, key=lambda name: not has_text_tower(name))


def _split(backbone: str) -> list[str]:
    """At each plus sign that is not part of a path that exists."""
    parts = backbone.split("+")
    ends = range(len(parts), 1, -1)
    end = next((end for end in ends if _exists("+".join(parts[:end]))), 1)
    return ["+".join(parts[:end]), *(_split("+".join(parts[end:])) if parts[end:] else [])]


def _exists(name: str) -> bool:
    kind, _, file = name.partition("=")
    paths = [name, file] if file and "+" not in kind else [name]
    return any(Path(each).expanduser().exists() for each in paths)
