"""The whole job on two aerial photographs: one from a few points and a name, and one from names alone."""

import shlex
import shutil
from pathlib import Path

from PIL import Image

from skyshot.mapping.maps import make_map
from skyshot.mapping.options import MapOptions
from skyshot.mapping.output.files import output_files
from skyshot.model.recipe import Recipe
from skyshot.model.storage import save_model
from skyshot.report.contact_sheet import draw_contact_sheet
from skyshot.report.tables import review_lines
from skyshot.support.files import atomic, check_output
from skyshot.support.progress import log
from skyshot.workflows.fitting import training_on_scene
from skyshot.workflows.models import model_from_names

PHOTOS = Path(__file__).parent / "photos"
MEADOW_CLASSES = "grass,shrubs,tree"


def run_demo(folder: Path, backbone: str | None, overwrite: bool) -> None:
    model_file, sheet, picture = (folder / name for name in ("model.safetensors", "chips.png", "demo.png"))
    # Copies, so that the user can go on labelling without changing the package.
    scene, points = copies = folder / "road.jpg", folder / "points.csv"
    maps = {name: output_files(folder / f"{name}-map.tif") for name in ("road", "meadow")}
    for output in (
        picture,
        model_file,
        sheet,
        *copies,
        *(file for files in maps.values() for file in files.values()),
    ):
        check_output(output, overwrite)
    for copy in copies:
        with atomic(copy) as draft:
            shutil.copyfile(PHOTOS / copy.name, draft)

    log.info("Fitting on twenty points of tree, grass and shadow. The road goes by its name alone.")
    training = training_on_scene([scene], points, None, None, Recipe(backbone=backbone or Recipe.backbone))
    model = training.among("grass,road,shadow,tree").fit()
    if model.review:
        log.info("\n".join(review_lines(model.review)))
    save_model(model, model_file)
    draw_contact_sheet(training.data, model.display, sheet)
    options = MapOptions(overwrite=overwrite)
    make_map(model, [scene], maps["road"]["map"], options)
    log.info(f"Mapping another photograph with no labels, from the names {MEADOW_CLASSES}.")
    make_map(
        model_from_names(MEADOW_CLASSES, backbone), [PHOTOS / "meadow.jpg"], maps["meadow"]["map"], options
    )

    previews = [Image.open(files["preview"]) for files in maps.values()]
    both = Image.new("RGB", (previews[0].width, sum(preview.height for preview in previews)))
    both.paste(previews[0])
    both.paste(previews[1], (0, previews[0].height))
    with atomic(picture) as draft:
        both.save(draft)
    log.info(
        f"Open {picture}. The maps, the chips and the model are beside it. To correct the first map, run:"
    )
    log.info(
        shlex.join(
            ["skyshot", "label", str(scene), "--labels", str(points), "--classes", "grass,road,shadow,tree"]
        )
    )
