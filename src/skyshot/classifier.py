"""The Python interface: a scikit-learn estimator."""

import copy
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from skyshot.datasets.classes import ClassInfo, ClassSpec, parse_classes
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.multi_labelled import MultiLabelled
from skyshot.encoders.precision import precision as precision_of_run
from skyshot.encoders.weights import DEFAULT_BACKBONE
from skyshot.imagery.chips import Chip
from skyshot.imagery.options import ReadOptions
from skyshot.methods import DEFAULT_METHOD, method_named
from skyshot.model.chip_model import MultiLabelModel, require_chip_model, require_single_label
from skyshot.model.decision import Decision, MultiLabelDecision
from skyshot.model.model import Model
from skyshot.model.multi_label_evaluation import average_precisions
from skyshot.model.recipe import Recipe
from skyshot.model.review import Review
from skyshot.model.storage import save_model
from skyshot.support.errors import UsageError
from skyshot.support.files import check_output, check_picture_name
from skyshot.workflows.evaluating import measure
from skyshot.workflows.fitting import training_on_chips, training_on_scene
from skyshot.workflows.inputs import (
    Images,
    LabelLists,
    as_chips,
    as_labelled,
    as_multi_labelled,
    as_scenes,
    files_of,
    label_values,
)
from skyshot.workflows.models import NAMES_METHOD, model_from_file, model_from_names

if TYPE_CHECKING:
    from skyshot.datasets.shapes import CrsLike
    from skyshot.datasets.sources import ShapeSource
    from skyshot.imagery.opening import SceneLike

    Scenes = SceneLike | Iterable[SceneLike]

PathLike = str | os.PathLike[str]


def _in_own_precision[Method: Callable[..., Any]](method: Method) -> Method:
    @wraps(method)
    def run(self: "Classifier", *arguments: Any, **keywords: Any) -> Any:
        with precision_of_run(self.precision):
            return method(self, *arguments, **keywords)

    return cast(Method, run)


class Classifier(ClassifierMixin, BaseEstimator):
    """Classifies overhead images from a few labelled examples, or from class names alone.

    An image is a path, a PIL image, or an array of height × width × bands. A folder stands for its images.

    Parameters
    ----------
    method : a name that `skyshot methods` lists.
    backbone : a short name, an open_clip hub id, a checkpoint, "A+B" or "best".
    shots : how many images a class to draw for the fit. All of them by default.
    seed : decides that draw and the training.
    classes : the classes to choose among, seen or not: labels, or a class file.
    settings : the method's settings. In a grid search, `settings__epochs` names one of them.
    bands : the bands for red, green and blue, such as (4, 3, 2), or a sensor. From the files by default.
    scale : the values to show as black and white. Fixed on the training images by default.
    speed : "exact", or "fast", which shows CLIP smaller pictures. By default, fast where that costs little.
    nodata : the value that marks a scene's fill, or "none" if every value is data. Found by default.
    precision : "auto", the quickest arithmetic that keeps the answers, or "float32". It is not saved.
    multi_label : whether an image may have any number of labels, in place of exactly one.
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
        nodata: float | str | None = None,
        precision: str = "auto",
        multi_label: bool = False,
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
        self.nodata = nodata
        self.precision = precision
        self.multi_label = multi_label

    def set_params(self, **params: Any) -> Self:
        """Change the parameters.

        Parameters
        ----------
        params : the constructor's, or `settings__KEY` for one setting.
        """
        nested = {key: params.pop(key) for key in list(params) if key.startswith("settings__")}
        super().set_params(**params)
        if nested:
            self.settings = {
                **(self.settings or {}),
                **{k.removeprefix("settings__"): v for k, v in nested.items()},
            }
        return self

    @_in_own_precision
    def fit(self, X: Images, y: Iterable[Any] | None = None, unlabelled: Images = ()) -> Self:
        """Fit on labelled chips.

        Parameters
        ----------
        X : the images, or the path of a labelled data set.
        y : one label an image, or with `multi_label` a list or a row of 0 and 1. None with a data set.
        unlabelled : more images, without labels, to learn from too.
        """
        recipe = self._recipe()
        data, labels = _labelled(X, y, "train", recipe.multi_label)
        model = training_on_chips(data, recipe).among(self.classes).fit(as_chips(unlabelled))
        self.model_ = replace(model, label_values=label_values(labels))
        return self

    @_in_own_precision
    def fit_scene(
        self,
        scene: "Scenes",
        labels: "ShapeSource",
        label_field: str | None = None,
        tile: int | None = None,
        unlabelled: Images = (),
        crs: "CrsLike" = None,
    ) -> Self:
        """Fit on a scene, at the places that were labelled on it.

        Parameters
        ----------
        scene : one or more rasters, products, addresses or xarray DataArrays.
        labels : a GIS file, "FILE:LAYER", a table of coordinates, a GeoDataFrame or a raster of classes.
        label_field : their column of labels, if it is not plain which.
        tile : a side in pixels, to classify tiles of that size. By default each pixel gets its own class.
        unlabelled : more images, without labels, for a model of tiles to learn from too.
        crs : the coordinate system of labels that state none.
        """
        training = training_on_scene(as_scenes(scene), labels, label_field, tile, self._recipe(), crs)
        self.model_ = training.among(self.classes).fit(as_chips(unlabelled))
        return self

    @_in_own_precision
    def map(
        self,
        scenes: "Scenes",
        output: PathLike | None = None,
        *,
        tile: int | None = None,
        stride: int | None = None,
        aoi: "ShapeSource | None" = None,
        mask: "ShapeSource | None" = None,
        crs: "CrsLike" = None,
        min_confidence: float = 0,
        min_area: float = 0,
        probabilities: PathLike | None = None,
        scheduler: str | None = None,
        overwrite: bool = False,
    ) -> Any:
        """Write a map and return each class's area, or with no `output`, return the map as an xarray Dataset.

        Parameters
        ----------
        scenes : one or more rasters, products, addresses or xarray DataArrays.
        output : a .tif, .gpkg or .geojson file.
        tile : the side of a tile in pixels. With names alone, it asks for tiles in place of pixels.
        stride : the step between tiles. The tile by default.
        aoi : polygons outside which nothing is mapped.
        mask : polygons to leave out, or a raster that is not 0 where they are.
        crs : the coordinate system of an `aoi` or `mask` that states none.
        min_confidence : from 0 to 1. Places under it are marked unsure.
        min_area : in hectares. Smaller patches join their largest neighbour.
        probabilities : a GeoTIFF to write too, with a band for each class.
        scheduler : the address of a Dask cluster to spread the work over.
        overwrite : whether to replace an existing map.
        """
        from skyshot.mapping.maps import make_map
        from skyshot.mapping.options import MapOptions

        also = Path(probabilities) if probabilities else None
        options = MapOptions(
            tile, stride, aoi, mask, min_confidence, scheduler, overwrite, also, min_area, crs
        )
        if output is None:
            return make_map(self._fitted(), as_scenes(scenes), None, options)
        return make_map(self._fitted(), as_scenes(scenes), Path(output), options)

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted as scikit-learn sorts them, which is the order of `predict_proba`'s columns."""
        return self._labels()[self._order()]

    @property
    def names_(self) -> dict[str, str]:
        """What CLIP reads for each label."""
        return {each.label: each.name for each in self._fitted().classes}

    @property
    def thresholds_(self) -> np.ndarray | None:
        """With `multi_label`, the probability from which each of `classes_` is given."""
        model = self._fitted()
        return model.thresholds[self._order()] if isinstance(model, MultiLabelModel) else None

    @property
    def review_(self) -> Review | None:
        """Leave-one-out accuracy, confusions and doubtful labels, straight after a `layer-probe` fit."""
        return self._fitted().review

    @_in_own_precision
    def transform(self, X: Images) -> np.ndarray:
        """The frozen encoders' unit embeddings, joined: images × features. A fit does not change them.

        Parameters
        ----------
        X : the images.
        """
        from skyshot.workflows.embedding import embed

        return embed(as_chips(X), self._recipe(), getattr(self, "model_", None))

    @_in_own_precision
    def predict_proba(self, X: Images) -> np.ndarray:
        """Probabilities, images × `classes_`. A row sums to one, unless the model is `multi_label`.

        Parameters
        ----------
        X : the images.
        """
        return self._fitted().probabilities(self._chips(X))[:, self._order()]

    @_in_own_precision
    def predict(self, X: Images, level: str | None = None, min_confidence: float = 0) -> Any:
        """An array of each image's label, or with `multi_label`, a list of each image's labels.

        Parameters
        ----------
        X : the images.
        level : "primary" or "secondary", to answer with the group at that level of the hierarchy.
        min_confidence : from 0 to 1. An image under it gets None. With `multi_label`, a label is dropped.
        """
        model = self._fitted()
        if isinstance(model, MultiLabelModel):
            several = MultiLabelDecision(model.classes, model.thresholds, level, min_confidence)
            given = map(several.given, model.confidences(self._chips(X)))
            return [[model.label_values.get(label, label) for label in own] for own in given]
        decision = Decision(model.classes, level, min_confidence)
        best = [decision.top(row)[0] for row in model.confidences(self._chips(X))]
        positions = {label: index for index, label in enumerate(decision.labels)}
        labels = self._values(decision.labels)[[positions[label] for label, _ in best]]
        if min_confidence:
            labels = labels.astype(object)
            labels[[not decision.sure(confidence) for _, confidence in best]] = None
        return labels

    @_in_own_precision
    def predict_top(self, X: Images, k: int = 3, level: str | None = None) -> list[list[tuple[Any, float]]]:
        """Each image's likeliest labels, with confidences that fall where it is unlike every class.

        Parameters
        ----------
        X : the images.
        k : how many labels an image.
        level : "primary" or "secondary", to answer with the groups at that level of the hierarchy.
        """
        if k < 1:
            raise UsageError(f"k must be at least 1, not {k}.")
        model = self._fitted()
        if level is not None:
            require_single_label(model, "`level=`")
        decision = Decision(model.classes, level)
        return [
            [(model.label_values.get(label, label), p) for label, p in decision.top(row, k)]
            for row in model.confidences(self._chips(X))
        ]

    @_in_own_precision
    def score(self, X: Images, y: Iterable[Any], sample_weight: Any = None) -> float:
        """The accuracy from 0 to 1, or with `multi_label`, the mean average precision.

        Parameters
        ----------
        X : the images.
        y : their labels, as for `fit`.
        sample_weight : a weight for each image.
        """
        model = self._fitted()
        if not model.recipe.multi_label:
            return float(super().score(X, y, sample_weight))
        data = as_multi_labelled(X, LabelLists.of(y), "test").narrowed(model.classes)
        precisions = average_precisions(data.targets, model.probabilities(data.chips), sample_weight)
        return fmean(precisions.values()) / 100

    @_in_own_precision
    def evaluate(
        self,
        X: Images,
        y: Iterable[Any] | None = None,
        report: PathLike | None = None,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """What `skyshot evaluate --json` prints. Unlike `score`, it leaves out the training images.

        Parameters
        ----------
        X : the images, or the path of a labelled data set.
        y : their labels, as for `fit`. None with a data set.
        report : an HTML page of figures and charts to write.
        overwrite : whether to replace an existing page.
        """
        data, _ = _labelled(X, y, "test", self._fitted().recipe.multi_label)
        page = Path(report) if report else None
        if page:
            check_output(page, overwrite, files_of(data.chips))
        return measure(self._fitted(), data, page.stem if page else "", page)

    @_in_own_precision
    def explain(self, X: Images, output: PathLike, label: Any = None, overwrite: bool = False) -> None:
        """Draw where the model finds evidence for a class, beside plain CLIP.

        Parameters
        ----------
        X : the images.
        output : the picture to write.
        label : the class to explain. By default, the model's answer.
        overwrite : whether to replace an existing picture.
        """
        from skyshot.report.explanation import draw_explanation

        chips = self._chips(X)
        check_picture_name(Path(output))
        check_output(Path(output), overwrite, files_of(chips))
        draw_explanation(
            require_chip_model(self._fitted(), "explain"),
            chips,
            None if label is None else str(label),
            Path(output),
        )

    def with_classes(self, classes: ClassSpec) -> Self:
        """A copy that chooses among other classes. Before any fit, the names alone classify.

        Parameters
        ----------
        classes : labels, seen or not, or a class file.
        """
        if hasattr(self, "model_"):
            return self._with(self.model_.with_classes(classes))
        # Settings that only the method's fit reads have nothing to act on.
        own, read = (method_named(each).settings_class.model_fields for each in (self.method, NAMES_METHOD))
        settings = {
            key: value for key, value in (self.settings or {}).items() if key in read or key not in own
        }
        reading = ReadOptions.parse(self.bands, self.scale, nodata=self.nodata)
        chosen = os.fspath(self.backbone), settings, self.speed, reading
        return self._with(model_from_names(classes, *chosen, multi_label=bool(self.multi_label)))

    def add_classes(self, classes: ClassSpec) -> Self:
        """A copy that chooses among more classes.

        Parameters
        ----------
        classes : labels or a class file. Those that are new to the model go by name.
        """
        return self._with(self._fitted().adding_classes(classes))

    def reading(
        self,
        bands: str | Sequence[int] | None = None,
        scale: Sequence[float] | None = None,
        any_resolution: bool = False,
        nodata: float | str | None = None,
    ) -> Self:
        """A copy for images that differ from the training images.

        Parameters
        ----------
        bands : their bands for red, green and blue, or their sensor.
        scale : their values for black and white.
        any_resolution : whether to accept chips of another size on the ground.
        nodata : the value that marks their fill, or "none" if every value is data.
        """
        return self._with(self._fitted().reading(ReadOptions.parse(bands, scale, any_resolution, nodata)))

    def save(self, path: PathLike) -> None:
        """Write the model file.

        Parameters
        ----------
        path : the file, which is replaced if it exists.
        """
        save_model(self._fitted(), path)

    def export(self, path: PathLike, overwrite: bool = False) -> None:
        """Write one ONNX file from pixels to probabilities.

        Parameters
        ----------
        path : the file.
        overwrite : whether to replace an existing one.
        """
        from skyshot.export.onnx_file import export_model

        check_output(Path(path), overwrite)
        export_model(require_chip_model(self._fitted(), "export"), Path(path))

    @classmethod
    def load(
        cls, path: PathLike, backbone: str | None = None, settings: Mapping[str, Any] | None = None
    ) -> Self:
        """A fitted classifier, with the parameters that it was fitted with.

        Parameters
        ----------
        path : the model file.
        backbone : where the same weights are now, if they have moved.
        settings : changes to those that act at prediction.
        """
        model = model_from_file(path, backbone, settings)
        recipe = model.recipe
        loaded = cls(
            recipe.method,
            backbone=recipe.backbone,
            shots=recipe.shots,
            seed=recipe.seed,
            classes=None if recipe.classes is None else _as_argument(recipe.classes),
            settings=recipe.settings,
            bands=recipe.reading.bands,
            scale=recipe.reading.scale,
            speed=recipe.speed,
            nodata=recipe.reading.nodata,
            multi_label=recipe.multi_label,
        )
        return loaded._with(model)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags

    def _recipe(self) -> Recipe:
        return Recipe(
            self.method,
            os.fspath(self.backbone),
            self.settings or {},
            None if self.shots is None else operator.index(self.shots),
            operator.index(self.seed),
            ReadOptions.parse(self.bands, self.scale, nodata=self.nodata),
            self.speed,
            multi_label=bool(self.multi_label),
        )

    def _fitted(self) -> Model:
        if not hasattr(self, "model_"):
            raise NotFittedError("This Classifier is not fitted. Call fit, or with_classes for names alone.")
        return self.model_

    def _chips(self, images: Images) -> list[Chip]:
        return as_chips(images, self._fitted().imagery.band_count)

    def _with(self, model: Model) -> Self:
        other = copy.copy(self)
        other.model_ = model
        return other

    def _labels(self) -> np.ndarray:
        """In the model's own order."""
        return self._values([each.label for each in self._fitted().classes])

    def _order(self) -> list[int]:
        labels = self._labels().tolist()
        return sorted(range(len(labels)), key=lambda at: (isinstance(labels[at], str), labels[at]))

    def _values(self, labels: list[str]) -> np.ndarray:
        values = [self._fitted().label_values.get(label, label) for label in labels]
        # Left alone, NumPy would turn numbers that stand among words into words.
        return np.array(values, dtype=object if len({type(value) for value in values}) > 1 else None)


def _labelled(
    images: Images, labels: Iterable[Any] | None, part: str, multi_label: bool
) -> tuple[Labelled | MultiLabelled, list[Any]]:
    """The data, and its labels as the program gave them."""
    if multi_label:
        lists = None if labels is None else LabelLists.of(labels)
        return as_multi_labelled(images, lists, part), lists.classes if lists else []
    given = None if labels is None else list(labels)
    return as_labelled(images, given, part), given or []


def _as_argument(classes: Sequence[ClassInfo]) -> list[Any]:
    """Only the labels, where they say everything."""
    labels = [each.label for each in classes]
    return labels if parse_classes(labels) == list(classes) else list(classes)
