"""A picture of a map beside its imagery, with a legend."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rasterio
from matplotlib.patches import Patch
from rasterio import warp

from skyshot.imagery.display import Display
from skyshot.mapping.output.canvas import Canvas
from skyshot.mapping.output.legend import Entry
from skyshot.report.figures import new_figure, plain

SIDE = 1000
MOST_IN_LEGEND = 24


def draw_preview(
    raster: Path,
    canvases: Sequence[Canvas],
    display: Display,
    shares: Sequence[tuple[Entry, float]],
    path: Path,
) -> None:
    with rasterio.open(raster) as file:
        zoom = SIDE / max(file.shape)
        shape = max(1, round(file.height * zoom)), max(1, round(file.width * zoom))
        codes, crs = file.read(1, out_shape=shape), file.crs
        transform = file.transform @ file.transform.scale(file.width / shape[1], file.height / shape[0])
    imagery = np.zeros((4, *shape), np.uint8)
    for scene, overview, _ in canvases:
        if overview.valid is not None and not overview.valid.any():
            continue
        rows, columns = overview.values.shape[:2]
        opacity = np.full((rows, columns), 255, np.uint8) * (
            True if overview.valid is None else overview.valid
        )
        picture = np.concatenate([np.moveaxis(display.render(overview, scene.name), 2, 0), opacity[None]])
        if len(canvases) == 1:
            imagery = picture
        else:
            own = scene.transform @ scene.transform.scale(scene.width / columns, scene.height / rows)
            moved = np.zeros_like(imagery)
            warp.reproject(picture, moved, own, src_crs=scene.crs, dst_transform=transform, dst_crs=crs)
            imagery = np.where(moved[3] > 0, moved, imagery)
    palette = np.zeros((len(shares) + 1, 4), np.uint8)
    palette[1:] = [(*entry.rgb, 150) for entry, _ in shares]

    aspect = np.clip(shape[0] / shape[1], 0.3, 1.3)
    figure = new_figure(12, 6 * aspect + 0.8)
    for axes, layers in zip(figure.subplots(1, 2), ([], [palette[codes]]), strict=True):
        for layer in [np.moveaxis(imagery, 0, 2), *layers]:
            axes.imshow(layer, extent=(0, shape[1], shape[0], 0))
        axes.set_axis_off()
    largest = sorted((pair for pair in shares if pair[1]), key=lambda pair: -pair[1])[:MOST_IN_LEGEND]
    patches = [Patch(facecolor=entry.colour, edgecolor="black", linewidth=0.4) for entry, _ in largest]
    titles = [plain(f"{entry.title}, {share:.0%}") for entry, share in largest]
    figure.legend(patches, titles, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, format="png")
