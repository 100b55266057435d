"""From labelled chips and a recipe to a model."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import median

import torch

from skyshot.datasets.classes import ClassInfo, check_classes
from skyshot.datasets.labelled import Labelled, independent_groups
from skyshot.datasets.multi_labelled import MultiLabelled
from skyshot.features.extractor import Extractor, LazyFeatures
from skyshot.imagery.chips import Chip, require_usable, sample_rasters
from skyshot.imagery.display import Display, fit_display
from skyshot.imagery.profile import ImageryProfile
from skyshot.imagery.statistics import Statistics
from skyshot.methods.head import Examples, Head
from skyshot.methods.open_set.prototypes import fit_prototypes
from skyshot.model.chip_model import ChipModel, chip_model_class
from skyshot.model.known_images import KnownImages
from skyshot.model.multi_label_evaluation import left_out_line
from skyshot.model.recipe import Recipe
from skyshot.model.review import Review
from skyshot.support.errors import SkyshotError, UsageError, some
from skyshot.support.progress import log
from skyshot.support.version import work_key

MAX_UNLABELLED = 4000
LEAST_UNLABELLED_A_CLASS = 10
# Chips whose sizes on the ground differ by more than this have no one size to hold others to.
MOST_GROUND_SPREAD = 1.5


def fit_model(
    data: Labelled,
    recipe: Recipe,
    unlabelled: Sequence[Chip] = (),
    classes: Sequence[ClassInfo] = (),
    display: Display | None = None,
    imagery: ImageryProfile | None = None,
    open_set: bool = True,
) -> ChipModel:
    """Classes without images stay in the model, to be told by their names.

    `classes` are those to choose among, for the unlabelled images too. They are the data's by default.
    `display` and `imagery` are fitted on the shots, unless given because those are only part of the imagery.
    Without `open_set`, the model gives the method's own scores, as papers report them.
    """
    kind, classes, seen = recipe.head_class, list(classes or data.classes), data.present()
    check_classes(classes)
    if unlabelled:
        recipe.require_use_of_unlabelled()
    elif kind.needs_unlabelled:
        raise UsageError(f"{recipe.method} needs unlabelled images of the target. Give `unlabelled=`.")
    if kind.learns and len(seen) < 2:
        raise UsageError(f"{recipe.method} needs images of at least two classes. Label some of another.")
    shots = (data if recipe.shots is None else data.few_shot(recipe.shots, recipe.seed)).among(seen)
    blank = _blank_model(shots.chips, recipe, seen, classes, display, imagery)
    recipe, extractor, display = blank.recipe, blank.extractor, blank.display
    require_usable(unlabelled, blank.check)
    head = blank.head
    pool = _pool(unlabelled, shots, recipe.seed)
    if kind.needs_unlabelled and not pool:
        raise SkyshotError("The unlabelled images are all among the labelled ones. Give others.")
    examples = examples_for(head, extractor, shots, recipe.seed, pool)
    head.fit(examples, recipe.seed)
    named = [(chip.name, seen[target].label) for chip, target in zip(shots.chips, shots.targets, strict=True)]
    review = head.left_out and Review(named, [each.label for each in seen], head.left_out, "images")
    guesses = _guess(head, extractor, pool, classes) if unlabelled and not kind.needs_unlabelled else None
    if guesses:
        both = shots.with_guesses(guesses)
        head = recipe.new_head(extractor, both.classes)
        examples = examples_for(head, extractor, both, recipe.seed)
        head.fit(examples, recipe.seed)

    adapted_to = KnownImages.of(pool if guesses or kind.needs_unlabelled else (), display)
    prototypes = fit_prototypes(head, examples) if open_set else None
    model = replace(blank, head=head, prototypes=prototypes, adapted_to=adapted_to, review=review)
    _ = model.scorer
    return model


def fit_multi_label(data: MultiLabelled, recipe: Recipe, unlabelled: Sequence[Chip] = ()) -> ChipModel:
    """As `fit_model`, for chips that have any number of labels."""
    check_classes(data.classes)
    if unlabelled:
        raise UsageError("A fit with `multi_label=True` cannot use unlabelled images. Drop `unlabelled=`.")
    if not (seen := data.present()):
        raise SkyshotError("No image has a label. Give some, or classify by names alone with `classes=`.")
    shots = (data if recipe.shots is None else data.few_shot(recipe.shots, recipe.seed)).among(seen)
    if everywhere := [each.label for each, own in zip(seen, shots.targets.T, strict=True) if own.all()]:
        log.warning(f"Every image has {some(everywhere)}, so the model will give that to every image too.")
    model = _blank_model(shots.chips, recipe, seen, data.classes)
    head, views = model.head, model.head.training_views(range(len(shots.chips)), recipe.seed)
    features, groups = LazyFeatures(model.extractor, shots.chips, views), independent_groups(shots.chips)
    head.fit(Examples(features, torch.from_numpy(shots.targets), torch.tensor(groups)), recipe.seed)
    if head.left_out:
        log.info(left_out_line(shots, head.left_out))
    _ = model.scorer
    return model


def _blank_model(
    shots: Sequence[Chip],
    recipe: Recipe,
    seen: list[ClassInfo],
    classes: list[ClassInfo],
    display: Display | None = None,
    imagery: ImageryProfile | None = None,
) -> ChipModel:
    """A model that suits these chips, with a head that has yet to learn."""
    display = display or fit_display(sample_rasters(shots), recipe.reading)
    imagery = imagery or profile_of(shots, display)
    require_usable(shots, partial(imagery.check_chip, display=display, is_training=True))
    if not imagery.statistics:
        imagery = replace(imagery, statistics=Statistics.of_chips(sample_rasters(shots), display))

    summaries = [chip.summary for chip in shots]
    tile = round(median((each.width * each.height) ** 0.5 for each in summaries))
    recipe = recipe.for_tile(tile)
    extractor = recipe.extractor(display, tile)
    head = recipe.new_head(extractor, seen)
    if classes != seen:
        head.scorer(classes)  # A name that cannot be scored is refused before the long work.
    grounds = [each.ground for each in summaries if each.ground]
    alike = len(grounds) == len(summaries) and max(grounds) < MOST_GROUND_SPREAD * min(grounds)
    return chip_model_class(recipe)(
        recipe=recipe,
        extractor=extractor,
        head=head,
        classes=classes,
        imagery=replace(imagery, ground=median(grounds) if alike else None),
        tile=tile,
        fitted_on=KnownImages.of(shots if head.learns else (), display),
    )


def profile_of(chips: Sequence[Chip], display: Display) -> ImageryProfile:
    """What other chips must be like to go with these."""
    return ImageryProfile.of(chips[0].summary.units, chips[0].summary.layout, display)


def examples_for(
    head: Head, extractor: Extractor, data: Labelled, seed: int, unlabelled: Sequence[Chip] = ()
) -> Examples:
    """Labelled chips as a head sees them."""
    views = head.training_views(data.targets[: len(data.targets) - data.guessed], seed)
    return Examples(
        LazyFeatures(extractor, data.chips, views, head.repeats_views),
        torch.tensor(data.targets),
        torch.tensor(independent_groups(data.chips)),
        data.guessed,
        LazyFeatures(extractor, unlabelled, [head.view]) if unlabelled else None,
        work_key(extractor.key, data.content(), [chip.digest for chip in unlabelled]),
    )


def _pool(unlabelled: Sequence[Chip], shots: Labelled, seed: int) -> list[Chip]:
    labelled = {chip.digest for chip in shots.chips}
    pool = list({chip.digest: chip for chip in unlabelled if chip.digest not in labelled}.values())
    if len(pool) > MAX_UNLABELLED:
        log.info(f"Using a random {MAX_UNLABELLED:,} of the {len(pool):,} unlabelled images.")
        pool = random.Random(seed).sample(pool, MAX_UNLABELLED)
    return pool


def _guess(head: Head, extractor: Extractor, pool: list[Chip], classes: list[ClassInfo]) -> Labelled | None:
    enough = len(pool) >= LEAST_UNLABELLED_A_CLASS * len(classes)
    guesses = head.pseudo_label(LazyFeatures(extractor, pool, [head.view]), classes) if enough else None
    if guesses is None:
        log.warning(
            f"The {len(pool):,} unlabelled images were not used, since they could do harm. Using them takes "
            f"four classes or more, {LEAST_UNLABELLED_A_CLASS} images a class, and a fairly even spread."
        )
        return None
    log.info(f"Learning from {len(pool):,} unlabelled images too.")
    return Labelled(pool, guesses, classes)
