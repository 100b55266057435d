"""What the two shortcuts round open_clip save: reading the image tower alone, and running its blocks here.

python benchmarks/second_paths.py
"""

import subprocess
import sys
import time

import torch

from skyshot.encoders.arithmetic import arithmetic
from skyshot.encoders.backbone import open_backbone
from skyshot.encoders.vit import VisionTransformer

OPEN = "from skyshot.encoders.backbone import open_backbone; open_backbone('ViT-B/16')"


def quickest(work):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@torch.no_grad()
def main():
    alone, whole = (
        quickest(lambda part=part: subprocess.run([sys.executable, "-c", f"{OPEN}.{part}"], check=True))
        for part in ("plain_vit", "clip")
    )
    print(f"A process that loads the image tower: {alone:.1f} s alone, {whole:.1f} s through open_clip")
    visual, pixels = open_backbone("ViT-B/16").clip.visual.cpu(), torch.randn(4, 3, 224, 224)
    with arithmetic(torch.device("cpu")):
        ours = quickest(lambda: VisionTransformer(visual).activations(pixels))
        theirs = quickest(lambda: visual.forward_intermediates(pixels, output_extra_tokens=True))
    print(f"Four pictures: {ours:.2f} s block by block, {theirs:.2f} s by forward_intermediates")


if __name__ == "__main__":
    main()
