"""The whole job on two aerial photographs: four classes from a few points, and a fifth by name alone."""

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

PHOTOS = Path(__file__).parent / "photos"
NAMES = ("road", "meadow")


def run_demo(folder: Path, backbone: str | None, overwrite: bool) -> None:
    model_file, sheet, picture = (folder / name for name in ("model.safetensors", "chips.png", "demo.png"))
    maps = {name: output_files(folder / f"{name}-map.tif") for name in NAMES}
    for output in (picture, model_file, sheet, *(file for files in maps.values() for file in files.values())):
        check_output(output, overwrite)

    recipe = Recipe(backbone=backbone or Recipe.backbone)
    training = training_on_scene([PHOTOS / "meadow.jpg"], PHOTOS / "points.csv", None, None, recipe)
    log.info("Fitting on some points of trees, shadow, meadow and sagebrush. Roads go by name alone.")
    model = training.fit()
    if model.review:
        log.info("\n".join(review_lines(model.review)))
    model = model.adding_classes(["road"])
    save_model(model, model_file)
    draw_contact_sheet(training.data, model.display, sheet)

    for name in NAMES:
        make_map(model, [PHOTOS / f"{name}.jpg"], maps[name]["map"], MapOptions(overwrite=overwrite))
    previews = [Image.open(maps[name]["preview"]) for name in NAMES]
    both = Image.new("RGB", (previews[0].width, sum(preview.height for preview in previews)))
    both.paste(previews[0])
    both.paste(previews[1], (0, previews[0].height))
    with atomic(picture) as draft:
        both.save(draft)
    log.info(f"Open {picture}. The maps, the chips and the model are beside it.")
