"""From a backbone's name to its files on disk. Nothing here loads a network."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skyshot.support.cache import Cache
from skyshot.support.errors import SkyshotError, UsageError, first_line, unknown

DEFAULT_BACKBONE = "ViT-B/16"
LONGEST_TIMEOUT_SECONDS = 24 * 3600
CONFIG = "open_clip_config.json"
WEIGHT_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")

OPENAI = {
    "ViT-B/16": "timm/vit_base_patch16_clip_224.openai",
    "ViT-B/32": "timm/vit_base_patch32_clip_224.openai",
    "RN50": "timm/resnet50_clip.openai",
    "RN101": "timm/resnet101_clip.openai",
}

# These ship no configuration, so their activation is part of the entry: architecture, repository, file.
REMOTE_SENSING = {
    "RemoteCLIP-RN50": ("RN50-quickgelu", "chendelong/RemoteCLIP", "RemoteCLIP-RN50.pt"),
    "RemoteCLIP-ViT-B-32": ("ViT-B-32-quickgelu", "chendelong/RemoteCLIP", "RemoteCLIP-ViT-B-32.pt"),
    "RemoteCLIP-ViT-L-14": ("ViT-L-14-quickgelu", "chendelong/RemoteCLIP", "RemoteCLIP-ViT-L-14.pt"),
    "GeoRSCLIP-ViT-B-32": ("ViT-B-32-quickgelu", "Zilun/GeoRSCLIP", "ckpt/RS5M_ViT-B-32.pt"),
    "GeoRSCLIP-ViT-H-14": ("ViT-H-14-gelu", "Zilun/GeoRSCLIP", "ckpt/RS5M_ViT-H-14.pt"),
    "SkyCLIP-ViT-B-32": ("ViT-B-32-gelu", "", ""),
    "SkyCLIP-ViT-L-14": ("ViT-L-14-quickgelu", "", ""),
}


@dataclass(frozen=True)
class Weights:
    name: str
    """What finds these weights again, from any working folder."""
    file: Path
    architecture: str
    """What open_clip builds: one of its own names, or `local-dir:` and a folder with a configuration."""
    quick_gelu: bool
    config: dict[str, Any]

    @property
    def is_bare(self) -> bool:
        """Whether the checkpoint came without a configuration, so that only its name describes it."""
        return "model_cfg" not in self.config

    @property
    def tokenizer(self) -> str:
        """A hub model's own tokenizer files are not among those downloaded, so open_clip fetches them."""
        on_hub = "hf_tokenizer_name" in str(self.config) and not Path(self.name).exists()
        return f"hf-hub:{self.name.removeprefix('hf-hub:')}" if on_hub else self.architecture


def find_weights(name: str) -> Weights:
    """Resolve any form of backbone name, downloading the files if they are not here yet."""
    path = Path(name).expanduser()
    if path.is_dir() and name not in OPENAI:
        file = next((path / each for each in WEIGHT_FILES if (path / each).is_file()), None)
        if file is None or not (path / CONFIG).is_file():
            raise UsageError(f"The backbone folder {name} needs {CONFIG} and {' or '.join(WEIGHT_FILES)}.")
        return _configured(str(path.absolute()), file, path / CONFIG)
    if path.is_file():
        return _lone_file(path.absolute())
    if "=" in name:
        kind, file_name = name.split("=", 1)
        return _described(kind, existing_weights(file_name))
    if name in REMOTE_SENSING:
        _, repository, file_name = REMOTE_SENSING[name]
        if not repository:
            raise UsageError(f"Download {name} from the SkyScript project, then pass {name}=FILE.")
        return _described(name, download(repository, file_name), name)
    if path.suffix in (".pt", ".pth", ".bin", ".safetensors", ".ckpt"):
        existing_weights(name)
    repository = OPENAI.get(name, name.removeprefix("hf-hub:"))
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository) or repository.startswith("ViT-"):
        raise unknown("backbone", name, [*OPENAI, *REMOTE_SENSING, "a hub id", "a checkpoint"])
    config = download(repository, CONFIG)
    return _configured(name, download(repository, *WEIGHT_FILES), config)


def existing_weights(name: str) -> Path:
    path = Path(name).expanduser().absolute()
    if not path.is_file():
        raise SkyshotError(
            f"The weights {name} do not exist. Give their place with `backbone=`, or with `settings=`."
        )
    return path


def download(repository: str, *choices: str) -> Path:
    """The first of some files that a Hugging Face repository has. A file already here costs no request."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import (
        constants,
        errors,
        get_hf_file_metadata,
        hf_hub_download,
        hf_hub_url,
        try_to_load_from_cache,
    )

    # The hub's HTTP library overflows, and cannot connect, when the timeout is set to weeks.
    timeout = constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_TIMEOUT_SECONDS)
    for file in choices:
        if isinstance(found := try_to_load_from_cache(repository, file), str):
            return Path(found)
    for file in choices:
        try:
            # This fails at once, where a download retries.
            get_hf_file_metadata(hf_hub_url(repository, file), timeout=timeout)
            return Path(hf_hub_download(repository, file))
        except errors.RemoteEntryNotFoundError:
            continue
        except Exception as error:  # The hub's client lets its HTTP library's own errors through.
            raise SkyshotError(
                f"Cannot download {file} of {repository} from huggingface.co ({first_line(error)}). "
                "Check the name and the network, or pass a local checkpoint with `backbone=`."
            ) from error
    raise SkyshotError(f"{repository} has no {' or '.join(choices)}. Check the name and the model's format.")


def fingerprint_of(file: Path, config: object) -> str:
    """Identifies weights and how they are run. The file is hashed again only when it may have changed."""

    def compute() -> str:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    status = file.stat()
    stamp = (file.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    described = json.dumps([Cache().remember(f"digest/{stamp}", compute), config], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:32]


def check_fingerprint(name: str, found: str, expected: str | None) -> None:
    if expected not in (None, found):
        raise SkyshotError(
            f"{name} has other weights here than where the model was made. Copy the same ones."
        )


def _configured(name: str, file: Path, config_file: Path) -> Weights:
    try:
        config = json.loads(config_file.read_bytes())
        quick_gelu = bool(config["model_cfg"].get("quick_gelu", False))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SkyshotError(f"{config_file} is not an open_clip configuration. Download it again.") from error
    return Weights(name, file, f"local-dir:{config_file.parent.absolute()}", quick_gelu, config)


def _lone_file(file: Path) -> Weights:
    for name, (_, _, published) in REMOTE_SENSING.items():
        if file.name == Path(published).name:
            return _described(name, file)
    if (file.parent / CONFIG).is_file():
        return _configured(str(file), file, file.parent / CONFIG)
    raise UsageError(
        f"{file} does not say its architecture or activation, and a wrong guess would score wrongly. "
        f"Pass ViT-B-32-quickgelu={file}, ViT-B-32-gelu={file} or the like, or put its {CONFIG} beside it."
    )


def _described(kind: str, file: Path, name: str | None = None) -> Weights:
    described, _, release = (REMOTE_SENSING[kind][0] if kind in REMOTE_SENSING else kind).partition(":")
    architecture, _, activation = described.rpartition("-")
    if activation not in ("gelu", "quickgelu"):
        raise UsageError(
            f"{kind} does not say the activation, and a wrong guess would score wrongly. "
            f"Write {described}-quickgelu for weights that descend from OpenAI's, or {described}-gelu."
        )
    config = {"architecture": described} | ({"release": release} if release else {})
    return Weights(name or f"{kind}={file}", file, architecture, activation == "quickgelu", config)
