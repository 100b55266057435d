"""From scenes and a model to a map: open the scenes, classify what is not yet done, and write the files."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from skyshot.encoders.weights import fingerprint_of
from skyshot.imagery.scenes import open_scenes
from skyshot.imagery.sources import close_files
from skyshot.mapping.coverage import Coverage
from skyshot.mapping.exclusions import Polygons, open_mask
from skyshot.mapping.journal import open_journal
from skyshot.mapping.output.canvas import Canvas
from skyshot.mapping.output.files import ClassArea, output_files, write_outputs
from skyshot.mapping.output.rasters import common_grid
from skyshot.mapping.suiting import suit
from skyshot.mapping.tiles.grid import choose_grid
from skyshot.mapping.tiles.painting import paint
from skyshot.mapping.tiles.voting import collect_votes
from skyshot.model.decision import check_confidence
from skyshot.model.model import Model
from skyshot.model.storage import model_digest
from skyshot.support.errors import SkyshotError
from skyshot.support.files import check_output, companions, unfinished_folder
from skyshot.support.version import work_key


@dataclass(frozen=True)
class MapOptions:
    tile: int | None = None
    stride: int | None = None
    aoi: Path | None = None
    mask: Path | None = None
    min_confidence: float = 0
    scheduler: str | None = None
    overwrite: bool = False


def make_map(model: Model, paths: Sequence[Path], output: Path, options: MapOptions) -> list[ClassArea]:
    check_confidence(options.min_confidence)
    scenes, overviews = zip(*open_scenes(paths, model.scene_options), strict=True)
    inputs = [
        *(file for scene in scenes for file in scene.files),
        *companions(options.aoi),
        *companions(options.mask),
    ]
    files = output_files(output)
    for file in reversed(files.values()):
        check_output(file, options.overwrite, inputs)
    if not common_grid(scenes).crs and "style" not in files:
        raise SkyshotError(
            f"{paths[0]} has no coordinate system, so its polygons would have no place. Write a .tif."
        )

    coverages = [
        Coverage(
            scene,
            Polygons(options.aoi, scene) if options.aoi else None,
            open_mask(options.mask, scene) if options.mask else None,
        )
        for scene in scenes
    ]
    model, coverages, suited = suit(model, coverages, overviews)
    grids = [choose_grid(model, scene, options.tile, options.stride) for scene in scenes]
    model.check_classes()
    plan = grids, [scene.source.bands for scene in scenes], bool(options.aoi)
    key = work_key(model_digest(model), plan, [fingerprint_of(file, None) for file in inputs])
    folder = unfinished_folder() / f"map-{key}"
    with open_journal(folder) as journal:
        collect_votes(model, list(zip(coverages, grids, strict=True)), journal, options.scheduler)
        painter = partial(paint, journal, len(model.classes), options.min_confidence)
        canvases = [
            Canvas(
                coverages[index].scene, suited[index], partial(painter, index, coverages[index], grids[index])
            )
            for index in range(len(scenes))
        ]
        areas = write_outputs(
            canvases, model.classes, model.display, folder, output, options.min_confidence > 0
        )
    close_files()
    shutil.rmtree(folder, ignore_errors=True)
    return areas
