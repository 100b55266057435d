"""Times FrogDogNet beside the way that published code runs it, in one process.

The published way pads every prompt to 77 tokens, runs all of them for each image, and encodes the training
images again every epoch. Here it uses open_clip as it comes, and the same learned parts as skyshot.

    python benchmarks/published_way.py DATA/rsicd
"""

import os
import sys
import tempfile
import time
from statistics import median

import open_clip
import torch
import torch.nn.functional as F
from PIL import Image

from skyshot.datasets.classes import classes_of
from skyshot.datasets.layouts import open_dataset
from skyshot.encoders.weights import OPENAI
from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display
from skyshot.methods.frogdognet import ALIGNMENT_TEMPLATES, alignment_loss
from skyshot.methods.prompting import own_text_logits
from skyshot.model.chip_model import ChipModel
from skyshot.model.recipe import Recipe

PATTERNNET_BASE = (
    "oil_well runway baseball_field sparse_residential parking_lot oil_gas_field wastewater_treatment_plant "
    "crosswalk swimming_pool shipping_yard harbor intersection forest nursing_home mobile_home_park bridge "
    "closed_road coastal_mansion golf_course"
)
ROUNDS = 3


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main(folder):
    os.environ["SKYSHOT_DEVICE"] = "cpu"
    test = open_dataset(folder).test
    files = [chip.source for chip in test.chips[::7]]
    clip, _, preprocess = open_clip.create_model_and_transforms(f"hf-hub:{OPENAI['ViT-B/16']}")
    clip.eval().requires_grad_(False)

    def published(method, classes, paths):
        tokens = open_clip.tokenize([f"X X X X {each.name}." for each in classes])
        words = clip.token_embedding(tokens)
        image = clip.encode_image(torch.stack([preprocess(Image.open(path)) for path in paths]))
        texts = []
        for context in method.contexts(image):
            x = torch.cat([words[:, :1], context.expand(len(words), -1, -1), words[:, 5:]], dim=1)
            x = clip.ln_final(clip.transformer(x + clip.positional_embedding, attn_mask=clip.attn_mask))
            texts.append(x[torch.arange(len(x)), tokens.argmax(dim=1)] @ clip.text_projection)
        text = torch.stack(texts)
        return own_text_logits(image, text), text

    recipe, classes = Recipe("frogdognet"), classes_of(PATTERNNET_BASE.split())
    extractor = recipe.extractor(Display())
    method = recipe.new_head(extractor, classes)
    optimiser, targets = method.optimiser(), torch.arange(4)
    anchors = method.space.text.template_features(classes, ALIGNMENT_TEMPLATES, unit=False)
    loss_of, features = method.loss(), extractor([(Chip(file), method.view) for file in files[:4]])

    def published_loss():
        logits, text = published(method, classes, files[:4])
        return F.cross_entropy(logits, targets) + method.settings.alignment * alignment_loss(text, anchors)

    def step(loss):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()

    torch.testing.assert_close(published_loss(), loss_of(features, targets), rtol=1e-3, atol=1e-3)
    rounds = [
        (
            seconds(lambda: step(published_loss)),
            seconds(lambda: [step(lambda: loss_of(features, targets)) for _ in range(8)]) / 8,
        )
        for _ in range(ROUNDS)
    ]
    report("Training step, 19 classes, batch 4", rounds)

    head = recipe.new_head(extractor, test.classes)
    model = ChipModel(recipe=recipe, extractor=extractor, head=head, classes=test.classes)
    _ = model.scorer
    rounds = []
    for start in range(4, 4 + 32 * ROUNDS, 32):
        batch = files[start : start + 32]
        with torch.no_grad():
            theirs = seconds(lambda batch=batch: published(model.head, test.classes, batch[:8])) / 8
        rounds.append((theirs, seconds(lambda batch=batch: model.probabilities([*map(Chip, batch)])) / 32))
    report("Prediction of an uncached image, 30 classes", rounds)


def report(title, rounds):
    theirs, ours = (median(times) for times in zip(*rounds, strict=True))
    print(f"{title}: published {theirs:.3f} s, skyshot {ours:.3f} s, {theirs / ours:.1f} times", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["SKYSHOT_CACHE"]:
        main(sys.argv[1])
