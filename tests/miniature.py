"""Miniature backbones and images whose class shows in their colour."""

import json
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image
from safetensors.torch import save_file

TEXT = {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2}
VIT = {"image_size": 32, "layers": 3, "width": 32, "head_width": 16, "patch_size": 8}
RESNET = {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None}
COLOURS = {
    "beach": (220, 200, 130),
    "forest": (20, 110, 30),
    "river": (30, 60, 200),
    "storage_tank": (200, 40, 40),
}


def make_backbone(folder: Path, vision=VIT, text=TEXT, seed=0, quick_gelu=True, taught=False) -> str:
    config = {"embed_dim": 64, "quick_gelu": quick_gelu, "vision_cfg": vision, "text_cfg": text}
    torch.manual_seed(seed)
    model = open_clip.CLIP(**config)
    # At open_clip's scale, a tower this narrow magnifies gradients far more than a real one.
    torch.nn.init.normal_(model.token_embedding.weight, std=0.5)
    torch.nn.init.normal_(model.positional_embedding, std=0.3)
    if taught:
        _teach(model)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return str(folder)


def _teach(model):
    """A moment of CLIP's own training, after which each name in COLOURS finds its chips."""
    preprocess = open_clip.image_transform(32, is_train=False)
    images = torch.stack([preprocess(chip(label, 1000 + n)) for n in range(2) for label in COLOURS])
    phrases = ["a photo of a {}.", "a satellite image of {}.", "an overhead view of {}."]
    texts = open_clip.tokenize(
        [phrase.format(label.replace("_", " ")) for phrase in phrases for label in COLOURS]
    )
    model.token_embedding.requires_grad_(False)
    optimiser = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 2e-3)
    for _ in range(60):
        image, text = model.encode_image(images, normalize=True), model.encode_text(texts, normalize=True)
        # Real CLIP's cosines are about 0.3 for a match and 0.2 otherwise.
        loss = (image @ text.T - 0.2 - 0.1 * torch.eye(4).repeat(2, 3)).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()


def chip(label: str, seed: int, size=(32, 32)) -> Image.Image:
    noise = np.random.default_rng([seed, *label.encode()]).normal(0, 20, (size[1], size[0], 3))
    return Image.fromarray((COLOURS[label] + noise).clip(0, 255).astype(np.uint8))


def make_folders(folder: Path, count: int, first_seed=0, labels=tuple(COLOURS)) -> Path:
    for label in labels:
        (folder / label).mkdir(parents=True)
        for seed in range(first_seed, first_seed + count):
            chip(label, seed).save(folder / label / f"{seed}.png")
    return folder
