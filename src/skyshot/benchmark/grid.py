"""Runs a protocol over every combination of recipe and seed, and keeps the runs that finish."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from skyshot.benchmark.protocols import PROTOCOLS, Trial, with_harmonic_means
from skyshot.datasets.classes import ClassSpec, parse_classes, require_names
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.layouts import Dataset
from skyshot.encoders.cache import Cache
from skyshot.imagery.chips import require_readable
from skyshot.methods import method_named
from skyshot.model.model import Recipe
from skyshot.support.errors import SkyshotError, unknown
from skyshot.support.progress import log
from skyshot.support.version import VERSION, work_key

RESULTS_VERSION = 1


def share_settings(methods: Sequence[str], settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Give each method the settings that it has. One that none of them has is a mistake."""
    fields = {method: method_named(method).settings_class.model_fields for method in methods}
    known = list({key: None for each in fields.values() for key in each})
    for key in settings:
        if key not in known:
            raise unknown("setting", key, known)
    return {method: {k: v for k, v in settings.items() if k in fields[method]} for method in methods}


def run_grid(
    protocol: str,
    dataset: Dataset,
    recipes: Sequence[Recipe],
    seeds: Sequence[int],
    classes: ClassSpec | None = None,
    transductive: bool = False,
) -> list[dict[str, Any]]:
    """One result for each recipe, with a run for each seed."""
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    train, test = (dataset.train, dataset.test) if dataset.test else dataset.train.split()
    if classes is not None:
        train = train.narrowed(parse_classes(classes, train.classes))
        test = test.among(train.classes)
    if not test.chips:
        raise SkyshotError(f"{dataset.path} leaves no images to test on. Add more to each class.")
    if protocol == "base-to-new":
        require_names(train.classes)
    for recipe in recipes if transductive else ():
        recipe.require_use_of_unlabelled()
    require_readable(test.chips)
    results = []
    for recipe in recipes:
        runs = [
            _run(protocol, dataset, train, test, replace(recipe, seed=seed), transductive) for seed in seeds
        ]
        keys = [key for key, value in runs[0].items() if isinstance(value, float)]
        results.append(
            {
                "format_version": RESULTS_VERSION,
                "protocol": protocol,
                "data": dataset.path.resolve().name,
                "method": recipe.method,
                "backbone": recipe.backbone,
                "shots": recipe.shots,
                "transductive": transductive,
                "settings": recipe.full_settings().model_dump(),
                "runs": runs,
                # As in published tables, a harmonic mean is taken from the mean base and the mean new.
                "mean": with_harmonic_means({key: fmean(run[key] for run in runs) for key in keys}),
                "std": {key: pstdev(run[key] for run in runs) for key in keys},
                "versions": {
                    "skyshot": VERSION,
                    **{name: version(name) for name in ("torch", "open_clip_torch")},
                },
            }
        )
    return results


def _run(
    protocol: str, dataset: Dataset, train: Labelled, test: Labelled, recipe: Recipe, transductive: bool
) -> dict[str, Any]:
    shots = train if recipe.shots is None else train.few_shot(recipe.shots, recipe.seed)
    require_readable(shots.chips)
    method = recipe.build(shots.present())
    content = shots.content(), test.content()
    key = work_key(
        protocol, transductive, recipe.method, method.settings, recipe.seed, method.encoder_keys, content
    )
    trial = Trial(shots, test, replace(recipe, shots=None), transductive)
    metrics = json.loads(Cache().remember(f"run/{key}", lambda: json.dumps(PROTOCOLS[protocol](trial))))
    figures = ", ".join(f"{name} {value:.2f}" for name, value in metrics.items())
    log.info(f"{recipe.method}, {recipe.shots} shots, seed {recipe.seed}: {figures}")
    folder = dataset.path if dataset.path.is_dir() else dataset.path.parent
    drawn = [Path(os.path.relpath(chip.name, folder)).as_posix() for chip in shots.chips]
    return {"seed": recipe.seed, **metrics, "drawn": drawn}
