"""A backbone's tokenizer. SigLIP's needs only `tokenizers`, where open_clip would ask for `transformers`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from skyshot.encoders.weights import Weights, download
from skyshot.support.errors import SkyshotError, first_line


def open_tokenizer(weights: Weights) -> Any:
    import open_clip

    model = weights.config.get("model_cfg") or open_clip.get_model_config(weights.architecture) or {}
    text = model.get("text_cfg", {})
    is_siglip = "siglip" in text.get("hf_tokenizer_name", "").lower()
    folder = None if weights.is_bare else weights.file.parent
    try:
        return SigLipTokenizer(text, folder) if is_siglip else open_clip.get_tokenizer(weights.tokenizer)
    except Exception as error:  # Each library fails in its own way.
        remedy = "the network" if is_siglip else "the network, and `pip install transformers`"
        raise SkyshotError(
            f"Cannot load the tokenizer of {weights.name} ({first_line(error)}). It may need {remedy}."
        ) from error


class SigLipTokenizer:
    def __init__(self, text_config: dict[str, Any], folder: Path | None) -> None:
        """Its files are in the backbone's own `folder`, or else on the hub."""
        from open_clip.tokenizer import get_clean_fn
        from tokenizers import Tokenizer

        def file(name: str) -> Path:
            return (
                folder / name
                if folder and (folder / name).is_file()
                else download(text_config["hf_tokenizer_name"], name)
            )

        self.clean = get_clean_fn(text_config.get("tokenizer_kwargs", {}).get("clean", "whitespace"))
        read: Any = Tokenizer.from_file(str(file("tokenizer.json")))
        # Version 1 of the library adds a step, and `transformers` holds those who have it to version 0.
        self.tokenizer = read.compile() if hasattr(read, "compile") else read
        self.length = text_config["context_length"]
        pad = json.loads(file("tokenizer_config.json").read_bytes())["pad_token"]
        self.padding = self.tokenizer.encode(pad, add_special_tokens=False).ids[-1]

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """Texts × the context's length. A text that is cut keeps its end marker."""
        rows = torch.full((len(texts), self.length), self.padding)
        for row, text in zip(rows, texts, strict=True):
            *words, end = self.tokenizer.encode(self.clean(text)).ids
            kept = [*words[: self.length - 1], end]
            row[: len(kept)] = torch.tensor(kept)
        return rows
