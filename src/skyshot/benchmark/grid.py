"""Runs a protocol over every combination of recipe and seed, and keeps the runs that finish."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from skyshot.benchmark.protocols import PROTOCOLS, Metrics, with_harmonic_means
from skyshot.benchmark.study import Study
from skyshot.datasets.classes import ClassSpec, parse_classes, require_names
from skyshot.datasets.layouts import Dataset
from skyshot.encoders.cache import Cache
from skyshot.methods import method_named
from skyshot.model.recipe import Recipe
from skyshot.model.workers import on_cluster
from skyshot.support.errors import SkyshotError, unknown
from skyshot.support.progress import log
from skyshot.support.version import VERSION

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
    scheduler: str | None = None,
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
        require_names(train.classes, repr)
    for recipe in recipes if transductive else ():
        recipe.require_use_of_unlabelled()
    study = Study(protocol, train, test, transductive)
    finished = _run_all(
        study, [replace(recipe, seed=seed) for recipe in recipes for seed in seeds], scheduler
    )
    folder = dataset.path if dataset.path.is_dir() else dataset.path.parent
    results = []
    for number, recipe in enumerate(recipes):
        runs: list[dict[str, Any]] = []
        for seed, metrics in zip(seeds, finished[number * len(seeds) :], strict=False):
            shots = study.shots(replace(recipe, seed=seed))
            drawn = [Path(os.path.relpath(chip.name, folder)).as_posix() for chip in shots.chips]
            runs.append({"seed": seed, **metrics, "drawn": drawn})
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


def _run_all(study: Study, recipes: Sequence[Recipe], scheduler: str | None) -> list[Metrics]:
    cache, keys = Cache(), [f"run/{study.key(recipe)}" for recipe in recipes]
    finished = {at: json.loads(value) for at, value in cache.get(keys)}
    todo = {at: recipe for at, recipe in enumerate(recipes) if at not in finished}
    results = (
        on_cluster(scheduler, Study.run, study, todo.values()) if scheduler else map(study.run, todo.values())
    )
    for metrics, (at, recipe) in zip(results, todo.items(), strict=True):
        cache.put({keys[at]: json.dumps(metrics).encode()})
        finished[at] = metrics
        figures = ", ".join(f"{name} {value:.2f}" for name, value in metrics.items())
        log.info(f"Run {len(finished)} of {len(keys)}, {recipe.method}, seed {recipe.seed}: {figures}")
    return [finished[at] for at in range(len(keys))]
