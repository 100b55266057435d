"""From scenes and a model to a map: open the scenes, classify what is not yet done, and write the files."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, overload

from skyshot.datasets.scene_labels import picture_key
from skyshot.datasets.training_places import TAG, TrainingPlaces
from skyshot.imagery.opening import SceneLike
from skyshot.imagery.scenes import Scene, open_scenes
from skyshot.imagery.sources import close_files
from skyshot.mapping.coverage import Coverage
from skyshot.mapping.exclusions import open_aois, open_masks
from skyshot.mapping.journal import open_journal
from skyshot.mapping.options import MapOptions
from skyshot.mapping.output.areas import ClassArea
from skyshot.mapping.output.canvas import Canvas
from skyshot.mapping.output.files import check_files, output_files
from skyshot.mapping.output.legend import make_legend
from skyshot.mapping.output.writer import MapWriter
from skyshot.mapping.pixels.pixel_map import PixelMap
from skyshot.mapping.suiting import suit
from skyshot.mapping.tiles.tile_map import TileMap
from skyshot.model.chip_model import ChipModel, require_single_label
from skyshot.model.model import Model
from skyshot.model.pixel_fitting import works_by_the_pixel
from skyshot.model.storage import model_digest
from skyshot.support.files import claim, unfinished_folder
from skyshot.support.version import work_key

if TYPE_CHECKING:
    from xarray import Dataset


@overload
def make_map(
    model: Model, paths: Sequence[SceneLike], output: Path, options: MapOptions
) -> list[ClassArea]: ...
@overload
def make_map(model: Model, paths: Sequence[SceneLike], output: None, options: MapOptions) -> Dataset: ...
def make_map(
    model: Model, paths: Sequence[SceneLike], output: Path | None, options: MapOptions
) -> list[ClassArea] | Dataset:
    """Write a map and return each class's area. With no `output`, return the map itself."""
    require_single_label(model, "A map")
    files = output_files(output, options.probabilities)
    with ExitStack() as stack:
        stack.callback(close_files)
        for file in filter(None, (output, options.probabilities)):
            stack.enter_context(claim(file))
        by_pixel = _by_the_pixel(model, options)
        scenes, overviews = zip(*open_scenes(paths, model.scene_options, by_pixel), strict=True)
        coverages = _coverages(scenes, options)
        exclusions = [each for coverage in coverages for each in (coverage.aoi, coverage.mask) if each]
        check_files(
            files, options.overwrite, [file for each in (*scenes, *exclusions) for file in each.files]
        )
        legend = make_legend(model.classes, unsure=options.min_confidence > 0)
        places = TrainingPlaces.from_tag(model.places).for_picture(picture_key(scenes[0]))
        tags = {TAG: places.to_tag()} if places else {}
        writer = MapWriter(scenes, legend, len(model.classes), files, options.min_area, tags)

        model.check_classes()
        model, coverages, suited = suit(model, coverages, overviews)
        kind: TileMap | PixelMap
        if isinstance(model, ChipModel) and not by_pixel:
            kind = TileMap(model, coverages, options)
        else:
            kind = PixelMap(model, coverages, suited, options)
        key = work_key(model_digest(model), model.scene_options, kind.key, list(map(_identity, coverages)))
        folder = unfinished_folder() / f"map-{key}"
        with open_journal(folder) as journal:
            canvases = [
                Canvas(coverage.scene, overview, paint, coverage.aoi)
                for coverage, overview, paint in zip(coverages, suited, kind.painters(journal), strict=True)
            ]
            result = writer.write(canvases, model.display, folder / "drafts")
        shutil.rmtree(folder, ignore_errors=True)
    return result


def _by_the_pixel(model: Model, options: MapOptions) -> bool:
    """A fitted model keeps its kind. Names alone go by the pixel, unless tiles are asked for."""
    if not isinstance(model, ChipModel):
        return True
    return model.tile is None and not (options.tile or options.stride) and works_by_the_pixel(model.recipe)


def _coverages(scenes: Sequence[Scene], options: MapOptions) -> list[Coverage]:
    nothing = [None] * len(scenes)
    aois = nothing if options.aoi is None else open_aois(options.aoi, scenes, options.crs)
    masks = nothing if options.mask is None else open_masks(options.mask, scenes, options.crs)
    return [Coverage(*parts) for parts in zip(scenes, aois, masks, strict=True)]


def _identity(coverage: Coverage) -> object:
    """Changes whenever what a scene's windows show may have."""
    exclusions = [each and (each.digest or _stamps(each.files)) for each in (coverage.aoi, coverage.mask)]
    return coverage.scene.identity, exclusions


def _stamps(files: Iterable[Path]) -> list[object]:
    """Tells whether files have changed, without reading them."""
    found = ((file.resolve(), file.stat()) for file in files)
    return [
        (file, about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns) for file, about in found
    ]
