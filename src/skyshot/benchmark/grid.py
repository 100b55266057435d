"""Runs a study over every combination of recipe and seed, and keeps the runs that finish."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from itertools import product
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from skyshot.benchmark.protocols import with_harmonic_means
from skyshot.benchmark.results import RESULTS_VERSION, Result
from skyshot.benchmark.study import Run, Study
from skyshot.datasets.catalogue import Entry
from skyshot.datasets.classes import base_half
from skyshot.datasets.layouts import Dataset
from skyshot.datasets.names import fold
from skyshot.encoders.precision import asked_precision
from skyshot.methods import method_named
from skyshot.model.recipe import Recipe
from skyshot.model.workers import on_cluster
from skyshot.support.cache import Cache
from skyshot.support.errors import UsageError, unknown
from skyshot.support.progress import log
from skyshot.support.version import VERSION

MAX_COMBINATIONS = 10_000
# The glossary was written knowing the class lists of the public data sets.
FAIR_SETTINGS: dict[str, list[Any]] = {"glossary": [False]}


def variants(
    methods: Sequence[str], settings: Mapping[str, Any], sweeps: Mapping[str, Sequence[Any]]
) -> list[tuple[str, dict[str, Any]]]:
    """Each method with every combination of the settings that it has. One that none has is a mistake."""
    if both := [key for key in sweeps if key in settings]:
        raise UsageError(f"{both[0]} is both set and swept. Keep one.")
    choices = {key: [value] for key, value in settings.items()} | {
        key: list(dict.fromkeys(values)) for key, values in sweeps.items()
    }
    fields = {method: method_named(method).settings_class.model_fields for method in methods}
    known = list({key: None for each in fields.values() for key in each})
    for key in choices:
        if key not in known:
            raise unknown("setting", key, known)
    choices |= {key: values for key, values in FAIR_SETTINGS.items() if key not in choices}
    combinations = []
    for method in fields:
        own = {key: values for key, values in choices.items() if key in fields[method]}
        for values in product(*own.values()):
            combinations.append((method, dict(zip(own, values, strict=True))))
            if len(combinations) > MAX_COMBINATIONS:
                raise UsageError(
                    f"The sweep passes the limit of {MAX_COMBINATIONS:,} combinations. Narrow it."
                )
    return combinations


def run_grid(
    study: Study,
    dataset: Dataset,
    targets: Mapping[str, Dataset],
    recipes: Sequence[Recipe],
    seeds: Sequence[int],
    swept: Sequence[str] = (),
    scheduler: str | None = None,
) -> list[Result]:
    """One result for each recipe, with a run for each seed."""
    for recipe in recipes:
        study.check(recipe)
    finished = _run_all(
        study, [replace(recipe, seed=seed) for recipe in recipes for seed in seeds], scheduler
    )
    folder = dataset.path if dataset.path.is_dir() else dataset.path.parent
    whole = _as_published(study, dataset)
    about_targets = {
        name: {
            "catalogue": target.entry and target.entry.name,
            "classes": [each.label for each in study.targets[name].test.classes],
            "images": len(study.targets[name].test.chips),
            "split": target.test is not None,
        }
        for name, target in targets.items()
    }
    results = []
    for number, recipe in enumerate(recipes):
        own, runs = finished[number * len(seeds) :][: len(seeds)], []
        for seed, run in zip(seeds, own, strict=True):
            shots = study.shots(replace(recipe, seed=seed))
            drawn = [Path(os.path.relpath(chip.name, folder)).as_posix() for chip in shots.chips]
            runs.append({"seed": seed, **run.metrics, "drawn": drawn})
        values = {key: [run.metrics[key] for run in own] for key in own[0].metrics}
        settings = recipe.full_settings().model_dump()
        results.append(
            {
                "format_version": RESULTS_VERSION,
                "protocol": study.protocol,
                "data": dataset.name,
                "catalogue": whole and whole.name,
                "classes": [each.label for each in study.test.classes],
                "targets": about_targets,
                "method": recipe.method,
                "backbone": recipe.backbone,
                "shots": recipe.shots,
                "transductive": study.transductive,
                "speed": recipe.speed,
                "precision": asked_precision(),
                "settings": settings,
                "epochs": study.epochs(replace(recipe, seed=seeds[0])),
                "swept": [key for key in swept if key in settings],
                "runs": runs,
                # As in published tables, a harmonic mean is taken from the mean base and the mean new.
                "mean": with_harmonic_means({key: fmean(each) for key, each in values.items()}),
                "std": {key: pstdev(each) for key, each in values.items()},
                "versions": {
                    "skyshot": VERSION,
                    **{name: version(name) for name in ("torch", "open_clip_torch")},
                },
                "hardware": sorted({run.hardware for run in own}),
            }
        )
    return results


def _as_published(study: Study, dataset: Dataset) -> Entry | None:
    """The catalogue's entry, if this is still the data that papers have figures for."""
    entry = dataset.entry
    if not entry or study.train.classes != dataset.published_order:
        return None
    if study.protocol == "base-to-new" and entry.classes:
        ours, theirs = (
            {fold(each.name) for each in half} for half in (study.fitted, base_half(entry.classes))
        )
        if ours != theirs:
            log.warning(
                "The data's own class order gives other halves than the papers', whose figures are left out."
            )
            return None
    return entry


def _run_all(study: Study, recipes: Sequence[Recipe], scheduler: str | None) -> list[Run]:
    cache, keys = Cache(), [f"run/{study.key(recipe)}" for recipe in recipes]
    finished = {at: Run(*json.loads(value)) for at, value in cache.get(keys)}
    todo = {at: recipe for at, recipe in enumerate(recipes) if at not in finished}
    runs = (
        on_cluster(scheduler, Study.run, study, todo.values()) if scheduler else map(study.run, todo.values())
    )
    for run, (at, recipe) in zip(runs, todo.items(), strict=True):
        cache.put({keys[at]: json.dumps(run).encode()})
        finished[at] = run
        figures = ", ".join(f"{name} {value:.2f}" for name, value in run.metrics.items())
        log.info(f"Run {len(finished)} of {len(keys)}, {recipe.method}, seed {recipe.seed}: {figures}")
    return [finished[at] for at in range(len(keys))]
