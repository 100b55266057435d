"""Writes a model's graph as ONNX, and keeps the file only if ONNX Runtime answers as the model does."""

import json
import os
import warnings
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from skyshot.encoders.precision import precision
from skyshot.export.graph import Graph
from skyshot.imagery.chips import Chip
from skyshot.model.chip_model import ChipModel, MultiLabelModel
from skyshot.support.errors import SkyshotError, UsageError, first_line
from skyshot.support.files import atomic
from skyshot.support.progress import log, quiet
from skyshot.support.version import VERSION

# Protocol buffers hold 2 GiB, of which the graph itself needs a little.
MOST_BYTES = 2.1e9
# Resizing may round a pixel the other way.
TOLERANCE = 0.03


@precision("float32")
def export_model(model: ChipModel, path: Path) -> None:
    if not all(map(find_spec, ("onnx_ir", "onnxruntime", "onnxscript"))):
        raise UsageError("export needs ONNX. Install skyshot with its extra: pip install '.[onnx]'.")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is on by default, and is read when the library loads.
    import onnx_ir
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    samples = _samples()
    expected = model.score(model.for_pictures().features([Chip(each) for each in samples], stored=False))
    traced = _trace(model, samples[:2])
    if (size := sum(each.const_value.nbytes for each in traced.graph.initializers.values())) > MOST_BYTES:
        raise SkyshotError(
            f"The model's {size / 1e9:.1f} GB do not fit one ONNX file. Use a smaller backbone."
        )
    traced.metadata_props.update(_metadata(model))
    with atomic(path) as draft:
        onnx_ir.save(traced, draft, format="protobuf")
        del traced
        session = onnxruntime.InferenceSession(draft, providers=["CPUExecutionProvider"])
        gap = np.abs(session.run(None, {"pixels": samples})[0] - expected).max()
        if not gap < TOLERANCE:
            raise SkyshotError(
                f"ONNX Runtime's probabilities differ from the model's by {gap:.3f}. Nothing was written. "
                "If this is a GPU, try again with SKYSHOT_DEVICE=cpu."
            )
    if bands := model.display.bands:
        log.warning(f"The file reads red, green and blue. Give it the bands {bands}, in that order.")
    if scale := model.display.scale:
        log.warning(f"The file reads 0 to 255. First stretch {scale[0]:g} to {scale[1]:g} over that range.")


def _samples() -> np.ndarray:
    """Three made-up pictures that are not square, so that the check covers the resizing."""
    blobs = np.random.default_rng(0).integers(0, 256, (3, 6, 8, 3), np.uint8)
    return np.stack([np.asarray(Image.fromarray(each).resize((96, 72))) for each in blobs])


def _trace(model: ChipModel, samples: np.ndarray) -> Any:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    try:
        # The exporter's notes and warnings are about its own insides.
        with torch.no_grad(), quiet("torch.onnx", "onnxscript"), warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                Graph(model).eval(),
                (torch.from_numpy(samples).to(model.extractor.device),),
                input_names=["pixels"],
                output_names=["probabilities"],
                dynamic_shapes=[{0: "batch", 1: "height", 2: "width"}],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise SkyshotError(
            f"{model.recipe.method} on {model.recipe.backbone} cannot be written as ONNX "
            f"({first_line(error.__cause__ or error)})."
        ) from error
    # The exporter notes where each operation came from, with the paths of this machine.
    return ClearMetadataAndDocStringPass()(program.model).model


def _metadata(model: ChipModel) -> dict[str, str]:
    about = {
        "skyshot_version": VERSION,
        "method": model.recipe.method,
        "speed": model.recipe.speed,
        "classes": [asdict(each) for each in model.classes],
        "rendering": asdict(model.display) | asdict(model.imagery),
        "tile": model.tile,
    }
    if isinstance(model, MultiLabelModel):
        about["thresholds"] = model.thresholds.tolist()
    labels = [model.label_values.get(each.label, each.label) for each in model.classes]
    return {"labels": json.dumps(labels), "skyshot": json.dumps(about)}
