"""Tells one piece of work from another, so that only the same work is ever resumed."""

import hashlib
import json
from functools import cache
from pathlib import Path

VERSION = "0.3.0"


@cache
def _code_digest() -> str:
    # Installs from git share a version number, so the code itself is the version.
    files = sorted(
        file for kind in ("py", "csv", "txt", "toml") for file in Path(__file__).parents[1].rglob(f"*.{kind}")
    )
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def work_key(*inputs: object) -> str:
    """A name for the work that this version of skyshot does on these inputs."""
    described = json.dumps([_code_digest(), inputs], sort_keys=True, default=repr)
    return hashlib.sha256(described.encode()).hexdigest()[:32]
