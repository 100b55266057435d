"""Measuring a model, with the notes and the report that go with the figures."""

from pathlib import Path
from typing import Any

from skyshot.datasets.classes import renamed
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.multi_labelled import MultiLabelled
from skyshot.model.chip_model import MultiLabelModel
from skyshot.model.evaluation import Evaluation, evaluate
from skyshot.model.model import Model
from skyshot.model.multi_label_evaluation import MultiLabelEvaluation, evaluate_labels
from skyshot.support.progress import log


def measure(
    model: Model, data: Labelled | MultiLabelled, title: str, report: Path | None = None
) -> dict[str, Any]:
    """The figures of `skyshot evaluate --json`."""
    if conflict := renamed(data.classes, model.classes):
        log.warning(f"{conflict} They are taken for the same class.")
    result: Evaluation | MultiLabelEvaluation
    if isinstance(data, MultiLabelled):
        assert isinstance(model, MultiLabelModel)
        result = evaluate_labels(model, data)
    else:
        result = evaluate(model, data)
        if result.seen_unlabelled:
            log.warning(
                f"This figure is transductive: the fit saw {result.seen_unlabelled} of the images unlabelled."
            )
    if result.fitted_on:
        log.info(f"Left out {result.fitted_on} images that the model was fitted on.")
    if report:
        from skyshot.report.page import write_report
        from skyshot.report.page.multi_label import write_multi_label_report

        if isinstance(result, Evaluation):
            write_report(model, result, title, report)
        else:
            write_multi_label_report(model, result, title, report)
        log.info(f"Wrote {report}.")
    return result.summary()
