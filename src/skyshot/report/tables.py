"""What the terminal shows of classes, methods, fits and evaluations."""

from typing import Any

from rich.table import Table

from skyshot.datasets.labelled import Labelled
from skyshot.datasets.multi_labelled import MultiLabelled
from skyshot.encoders.joining import members
from skyshot.methods import DEFAULT_METHOD, METHODS, method_named
from skyshot.model.chip_model import ChipModel
from skyshot.model.model import Model
from skyshot.model.review import Review
from skyshot.report.terminal import table
from skyshot.support.errors import some

POOR_ACCURACY = 85


def classes_table(data: Labelled | MultiLabelled, shots: int | None = None) -> Table:
    counts = data.counts()
    rows = (
        (each.label, each.name or "(no name)", min(counts[index], shots or counts[index]) or "name only")
        for index, each in enumerate(data.classes)
    )
    return table(["label", "read as", "examples"], rows)


def evaluation_table(summary: dict[str, Any]) -> Table:
    rows = [(label, f"{accuracy:.1f}") for label, accuracy in summary["per_class"].items()]
    levels = [key for key in summary if key.endswith("_accuracy")]
    rows += [(f"all, {key.removesuffix('_accuracy')} level", f"{summary[key]:.1f}") for key in levels]
    return table(
        ["class", "accuracy, %"], [*rows, (f"all {summary['n']} images", f"{summary['accuracy']:.1f}")]
    )


def multi_label_table(summary: dict[str, Any]) -> Table:
    keys = "average_precision", "precision", "recall", "f1"
    rows = [
        (label, each["n"], *(f"{each[key]:.1f}" for key in keys))
        for label, each in summary["per_class"].items()
    ]
    rows += [
        (
            "mean of the classes",
            "",
            f"{summary['mean_average_precision']:.1f}",
            "",
            "",
            f"{summary['macro_f1']:.1f}",
        ),
        ("all labels together", summary["n"], "", "", "", f"{summary['f1']:.1f}"),
    ]
    return table(["class", "images", "average precision, %", "precision", "recall", "F1"], rows)


def methods_table() -> Table:
    rows = (
        (f"{name} (default)" if name == DEFAULT_METHOD else name, (method.__doc__ or "").splitlines()[0])
        for name, method in METHODS.items()
    )
    return table(["method", "what it is"], rows)


def settings_table(method: str) -> Table:
    fields = method_named(method).settings_class.model_fields
    return table(
        ["setting", "default", "meaning"], ((k, f.default, f.description) for k, f in fields.items())
    )


def could_do_better(model: Model) -> bool:
    """Whether a fit on chips gets many left-out images wrong, and has only one encoder."""
    accuracy = model.review and model.review.accuracy
    is_poor = isinstance(accuracy, float) and accuracy < POOR_ACCURACY
    return is_poor and isinstance(model, ChipModel) and len(members(model.recipe.backbone)) == 1


def review_lines(review: Review, most: int = 8) -> list[str]:
    if review.accuracy is None:
        return [f"Leave-one-out accuracy: none, as no class has two independent {review.unit}."]
    lines = [f"Leave-one-out accuracy: {review.accuracy:.1f}% of {review.judged} {review.unit}."]
    if alone := [label for label, accuracy in review.per_class.items() if accuracy is None]:
        lines.append(f"It leaves out classes with no second independent example: {some(alone)}.")
    if review.confusions:
        lines.append("Classes that get confused:")
        lines += [f"  {given} taken for {taken}: {count}" for given, taken, count in review.confusions[:most]]
    if review.suspects:
        lines.append(f"Labels that look wrong ({len(review.suspects)}):")
        lines += [
            f"  {each.image}: labelled {each.label}, looks like {each.looks_like} ({each.confidence:.0%})"
            for each in review.suspects[: 3 * most]
        ]
    return lines
