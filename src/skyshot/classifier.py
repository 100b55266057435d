"""The Python interface: a scikit-learn estimator."""

import copy
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from skyshot.datasets.classes import ClassSpec, classes_of, clean_label, label_order, parse_classes
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.layouts import open_dataset
from skyshot.encoders.weights import DEFAULT_BACKBONE
from skyshot.imagery.chips import Chip, ImageLike
from skyshot.imagery.rendering import Rendering
from skyshot.imagery.scenes import Scene
from skyshot.imagery.search import find_images
from skyshot.methods import DEFAULT_METHOD
from skyshot.model.answers import Answers
from skyshot.model.evaluation import evaluate
from skyshot.model.fitting import fit_model
from skyshot.model.model import Model
from skyshot.model.recipe import Recipe
from skyshot.model.review import Review
from skyshot.model.storage import load_model, save_model
from skyshot.support.errors import UsageError
from skyshot.support.files import check_output, check_picture_name

if TYPE_CHECKING:
    from skyshot.mapping.outputs import ClassArea

Images = ImageLike | Iterable[ImageLike]
PathLike = str | os.PathLike[str]


class Classifier(ClassifierMixin, BaseEstimator):
    """Classifies overhead images from a few labelled examples, or from class names alone.

    Parameters
    ----------
    method : a name that `skyshot methods` lists.
    backbone : a short name, an open_clip hub id or a checkpoint.
    shots : how many images a class to draw for the fit. All of them by default.
    seed : decides that draw and the training.
    classes : the classes to choose among, seen or not: labels, or a class file.
    settings : the method's settings. In a grid search, `settings__epochs` names one of them.
    bands : the bands for red, green and blue, such as (4, 3, 2), or a sensor. From the files by default.
    scale : the values to show as black and white. Fixed on the training images by default.
    speed : "exact", or "fast", which shows CLIP smaller pictures. By default, fast where that costs little.
    """

    model_: Model

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        *,
        backbone: PathLike = DEFAULT_BACKBONE,
        shots: int | None = None,
        seed: int = 1,
        classes: ClassSpec | None = None,
        settings: Mapping[str, Any] | None = None,
        bands: str | Sequence[int] | None = None,
        scale: Sequence[float] | None = None,
        speed: str | None = None,
    ) -> None:
        self.method = method
        self.backbone = backbone
        self.shots = shots
        self.seed = seed
        self.classes = classes
        self.settings = settings
        self.bands = bands
        self.scale = scale
        self.speed = speed

    def set_params(self, **params: Any) -> Self:
        nested = {key: params.pop(key) for key in list(params) if key.startswith("settings__")}
        super().set_params(**params)
        if nested:
            self.settings = {
                **(self.settings or {}),
                **{k.removeprefix("settings__"): v for k, v in nested.items()},
            }
        return self

    def fit(self, X: Images, y: Iterable[Any] | None = None, unlabelled: Images = ()) -> Self:
        """Fit on a data set's path, or on images (paths, PIL images, arrays) and their labels."""
        recipe, labels = self._recipe(), None if y is None else list(y)
        model = self._fit(_labelled(X, labels, "train"), recipe, _chips(unlabelled))
        self.model_ = replace(model, label_values=_label_values(labels or []))
        return self

    def fit_scene(
        self, scene: PathLike, labels: PathLike, label_field: str | None = None, tile: int | None = None
    ) -> Self:
        """Fit on a raster, at the points and polygons of a GIS file or a CSV of longitude and latitude."""
        from skyshot.mapping.fitting import label_scene

        recipe = self._recipe()
        opened = Scene(Path(scene), recipe.rendering.bands)
        self.model_ = self._fit(*label_scene(opened, Path(labels), label_field, tile, recipe))
        return self

    def map(
        self, scenes: PathLike | Iterable[PathLike], output: PathLike, **options: Any
    ) -> "list[ClassArea]":
        """Write a map, and return each class's area. The options are `skyshot map`'s:

        tile, stride, aoi, mask, min_confidence, scheduler and overwrite.
        """
        from skyshot.mapping.maps import MapOptions, make_map

        paths = [Path(scenes)] if isinstance(scenes, str | os.PathLike) else [Path(each) for each in scenes]
        options |= {key: Path(options[key]) for key in ("aoi", "mask") if options.get(key)}
        return make_map(self._fitted(), paths, Path(output), MapOptions(**options))

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of `predict_proba`'s columns."""
        return self._values([each.label for each in self._fitted().classes])

    @property
    def names_(self) -> dict[str, str]:
        """What CLIP reads for each label."""
        return {each.label: each.name for each in self._fitted().classes}

    @property
    def review_(self) -> Review | None:
        """Leave-one-out accuracy, confusions and doubtful labels, straight after a `layer-probe` fit."""
        return self._fitted().review

    def predict_proba(self, X: Images) -> np.ndarray:
        return self._fitted().probabilities(_chips(X))

    def predict(self, X: Images, level: str | None = None, min_confidence: float = 0) -> np.ndarray:
        """Each image's label, or its group at the level "primary" or "secondary". None where it is unsure."""
        answers = Answers(self._fitted().classes, level, min_confidence)
        best = [answers.top(row)[0] for row in self.predict_proba(X)]
        positions = {label: index for index, label in enumerate(answers.labels)}
        labels = self._values(answers.labels)[[positions[label] for label, _ in best]]
        if min_confidence:
            labels = labels.astype(object)
            labels[[not answers.sure(confidence) for _, confidence in best]] = None
        return labels

    def predict_top(self, X: Images, k: int = 3, level: str | None = None) -> list[list[tuple[Any, float]]]:
        """Each image's k likeliest labels, with their probabilities."""
        if k < 1:
            raise UsageError(f"k must be at least 1, not {k}.")
        answers, values = Answers(self._fitted().classes, level), self._fitted().label_values
        return [
            [(values.get(label, label), p) for label, p in answers.top(row, k)]
            for row in self.predict_proba(X)
        ]

    def evaluate(
        self,
        X: Images,
        y: Iterable[Any] | None = None,
        report: PathLike | None = None,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """What `skyshot evaluate --json` prints. Unlike `score`, it leaves out the training images."""
        data = _labelled(X, y, "test")
        if report:
            check_output(Path(report), overwrite, _files(data.chips))
        result = evaluate(self._fitted(), data)
        if report:
            from skyshot.report.page import write_report

            write_report(self._fitted(), result, Path(report).stem, Path(report))
        return result.summary()

    def explain(self, X: Images, output: PathLike, label: Any = None, overwrite: bool = False) -> None:
        """Draw where the model finds evidence for a class, its own answer by default, beside plain CLIP."""
        from skyshot.report.explanation import draw_explanation

        chips = _chips(X)
        check_picture_name(Path(output))
        check_output(Path(output), overwrite, _files(chips))
        draw_explanation(self._fitted(), chips, None if label is None else str(label), Path(output))

    def with_classes(self, classes: ClassSpec) -> Self:
        """A copy that chooses among these classes, seen or not. Before any fit, the names alone classify."""
        if hasattr(self, "model_"):
            return self._with(self.model_.with_classes(classes))
        recipe = self._recipe()
        if recipe.method != "zero-shot":
            recipe = replace(recipe, method="zero-shot", settings={})
        return self._with(Model.from_names(parse_classes(classes), recipe))

    def add_classes(self, classes: ClassSpec) -> Self:
        """A copy that chooses among these classes as well as its own."""
        return self._with(self._fitted().adding_classes(classes))

    def reading(
        self,
        bands: str | Sequence[int] | None = None,
        scale: Sequence[float] | None = None,
        any_resolution: bool = False,
    ) -> Self:
        """A copy for images whose bands, values or size on the ground differ from the training images'."""
        return self._with(self._fitted().reading(bands, scale, any_resolution))

    def save(self, path: PathLike) -> None:
        save_model(self._fitted(), path)

    def export(self, path: PathLike, overwrite: bool = False) -> None:
        """Write one ONNX file from pixels to probabilities."""
        from skyshot.export.onnx_file import export_model

        check_output(Path(path), overwrite)
        export_model(self._fitted(), Path(path))

    @classmethod
    def load(
        cls, path: PathLike, backbone: str | None = None, settings: Mapping[str, Any] | None = None
    ) -> Self:
        """`backbone` says where the same weights are now. `settings` changes those that act at prediction."""
        model = load_model(path, backbone, settings)
        recipe = model.recipe
        loaded = cls(
            recipe.method,
            backbone=recipe.backbone,
            shots=recipe.shots,
            seed=recipe.seed,
            settings=recipe.settings,
            speed=recipe.speed,
        )
        return loaded._with(model)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags

    def _recipe(self) -> Recipe:
        shots = None if self.shots is None else operator.index(self.shots)
        return Recipe(
            self.method,
            os.fspath(self.backbone),
            self.settings or {},
            shots,
            operator.index(self.seed),
            Rendering.asked(self.bands, self.scale),
            self.speed,
        )

    def _fit(self, data: Labelled, recipe: Recipe, unlabelled: Sequence[Chip] = ()) -> Model:
        if self.classes is not None:
            data = data.narrowed(parse_classes(self.classes, data.classes))
        return fit_model(data, recipe, unlabelled)

    def _fitted(self) -> Model:
        if not hasattr(self, "model_"):
            raise NotFittedError("This Classifier is not fitted. Call fit, or with_classes for names alone.")
        return self.model_

    def _with(self, model: Model) -> Self:
        other = copy.copy(self)
        other.model_ = model
        return other

    def _values(self, labels: list[str]) -> np.ndarray:
        values = [self._fitted().label_values.get(label, label) for label in labels]
        # Left alone, NumPy would turn numbers that stand among words into words.
        return np.array(values, dtype=object if len({type(value) for value in values}) > 1 else None)


def _chips(images: Images) -> list[Chip]:
    # rasterio puts bands first. Such an array is refused as one image, and not scored as several grey ones.
    one_array = (
        isinstance(images, np.ndarray)
        and images.ndim == 3
        and (images.shape[-1] <= 13 or len(images) in (3, 4, 12, 13))
    )
    many: Any = [images] if one_array or isinstance(images, str | os.PathLike | Image.Image) else images
    return [
        Chip(source)
        for image in many
        for source in (find_images([image]) if isinstance(image, str | os.PathLike) else [image])
    ]


def _files(chips: Iterable[Chip]) -> list[Path]:
    return [chip.source for chip in chips if isinstance(chip.source, Path)]


def _labelled(images: Images, labels: Iterable[Any] | None, part: str) -> Labelled:
    if labels is None:
        if not isinstance(images, str | os.PathLike):
            raise UsageError("Give the images' labels too, or the path of a labelled data set.")
        dataset = open_dataset(images)
        return getattr(dataset, part) or dataset.train
    given = list(labels)
    if any(label is None or label != label or np.ndim(label) for label in given):
        raise UsageError("Every image needs one label, and some are missing or are lists.")
    chips, texts = _chips(images), [clean_label(label) for label in given]
    if len(chips) != len(texts):
        raise UsageError(f"There are {len(chips)} images and {len(texts)} labels. Give one label an image.")
    return Labelled.of(chips, texts, classes_of(sorted(set(texts), key=label_order)))


def _label_values(labels: Iterable[Any]) -> dict[str, Any]:
    values = (label.item() if isinstance(label, np.generic) else label for label in set(labels))
    return {clean_label(value): value for value in values if isinstance(value, int | float)}
