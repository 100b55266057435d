"""From labelled chips and a recipe to a model."""

import random
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from skyshot.datasets.classes import ClassInfo, check_classes
from skyshot.datasets.labelled import Labelled
from skyshot.imagery.chips import Chip, fix_rendering, require_readable
from skyshot.methods import method_named
from skyshot.methods.base import Method
from skyshot.model.model import Model
from skyshot.model.recipe import Recipe
from skyshot.model.review import Review
from skyshot.support.errors import SkyshotError, UsageError
from skyshot.support.progress import log

MAX_UNLABELLED = 4000
LEAST_UNLABELLED_A_CLASS = 10
# Chips whose sizes on the ground differ by more than this have no one size to hold others to.
MOST_GROUND_SPREAD = 1.5


def fit_model(
    data: Labelled, recipe: Recipe, unlabelled: Sequence[Chip] = (), classes: Sequence[ClassInfo] = ()
) -> Model:
    """Classes without images stay in the model, to be told by their names.

    `classes` are those to choose among, for the unlabelled images too. They are the data's by default.
    """
    learns, classes, seen = method_named(recipe.method).learns, list(classes or data.classes), data.present()
    check_classes(classes)
    if unlabelled:
        recipe.require_use_of_unlabelled()
    elif method_named(recipe.method).needs_unlabelled:
        raise UsageError(
            f"{recipe.method} needs unlabelled images of the target. Give them with --unlabelled."
        )
    if learns and len(seen) < 2:
        raise UsageError(f"{recipe.method} needs images of at least two classes. Label some of another.")
    shots = (data if recipe.shots is None else data.few_shot(recipe.shots, recipe.seed)).among(seen)
    rendering = fix_rendering(shots.chips, recipe.rendering)
    shots, unlabelled = shots.shown(rendering), [chip.shown(rendering) for chip in unlabelled]
    require_readable([*shots.chips, *unlabelled])

    identities = [chip.identity for chip in shots.chips]
    tile = round(median((each.width * each.height) ** 0.5 for each in identities))
    recipe = recipe.for_tile(tile)
    method = recipe.build(seen, tile)
    if classes != seen:
        method.scorer(classes)  # A name that cannot be scored is refused before the long work.
    pool = _pool(unlabelled, shots, recipe.seed)
    if method.needs_unlabelled and not pool:
        raise SkyshotError("The unlabelled images are all among the labelled ones. Give others.")
    method.fit(shots, recipe.seed, pool)
    review = method.left_out and Review(shots, method.left_out)
    guesses = _guess(method, pool, classes) if unlabelled and not method.needs_unlabelled else None
    if guesses:
        both = shots.with_guesses(guesses)
        method = recipe.build(both.classes, tile)
        method.fit(both, recipe.seed)

    grounds = [each.ground for each in identities if each.ground]
    alike = len(grounds) == len(identities) and max(grounds) < MOST_GROUND_SPREAD * min(grounds)
    model = Model(
        replace(recipe, rendering=rendering),
        method,
        classes,
        rendering=replace(rendering, ground=median(grounds) if alike else None),
        tile=tile,
        fitted_on=frozenset(each.digest for each in identities if learns),
        adapted_to=frozenset(chip.digest for chip in pool if guesses or method.needs_unlabelled),
        review=review,
    )
    _ = model.scorer
    return model


def _pool(unlabelled: Sequence[Chip], shots: Labelled, seed: int) -> list[Chip]:
    labelled = {chip.digest for chip in shots.chips}
    pool = list({chip.digest: chip for chip in unlabelled if chip.digest not in labelled}.values())
    if len(pool) > MAX_UNLABELLED:
        log.info(f"Using a random {MAX_UNLABELLED:,} of the {len(pool):,} unlabelled images.")
        pool = random.Random(seed).sample(pool, MAX_UNLABELLED)
    return pool


def _guess(method: Method, pool: list[Chip], classes: list[ClassInfo]) -> Labelled | None:
    guesses = method.guess(pool, classes) if len(pool) >= LEAST_UNLABELLED_A_CLASS * len(classes) else None
    if guesses is None:
        log.warning(
            f"The {len(pool):,} unlabelled images were not used, since they could do harm. Using them takes "
            f"four classes or more, {LEAST_UNLABELLED_A_CLASS} images a class, and a fairly even spread."
        )
        return None
    log.info(f"Learning from {len(pool):,} unlabelled images too.")
    return Labelled(pool, guesses, classes)
