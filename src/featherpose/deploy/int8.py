"""Quantising a model, and measuring what that costs and gains."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from featherpose.datasets.dataset import Dataset
from featherpose.errors import FeatherposeError
from featherpose.evaluation.evaluate import evaluate
from featherpose.files import PathLike
from featherpose.geometry import Array, frame_box
from featherpose.inference.pipeline import Pipeline
from featherpose.inference.protocols import Detections
from featherpose.inference.runtime import Session, fold
from featherpose.machine import describe_machine
from featherpose.model import Model, read_for_prediction

_CALIBRATION_PICTURES = 100


def _spread(data: Dataset, most: int) -> Iterator[Path]:
    return (picture.path for picture in data.pictures[:: max(1, len(data) // most)][:most])


def calibration_inputs(model: Model, data: Dataset) -> dict[str, list[Array]]:
    """What each network is really fed as the model predicts on some of the pictures."""
    seen: dict[str, list[Array]] = {kind: [] for kind in model.manifest.networks}

    def recording(kind: str, run: Session) -> Session:
        def record(images: Array) -> list[Array]:
            seen[kind].append(images)
            return run(images)

        return record

    pipeline = model.pipeline.wrapped(recording)
    for path in _spread(data, _CALIBRATION_PICTURES):
        _predict(pipeline, *read_for_prediction(path), model.manifest.min_score / 2)
    if not all(seen.values()):
        raise FeatherposeError(f"{data.name}: the model finds nobody in it, so it cannot calibrate")
    return seen


def _predict(pipeline: Pipeline, image: Array, size: tuple[int, int], min_score: float) -> None:
    if pipeline.detector:
        pipeline(image, size, min_score, 20)
    else:
        pipeline.estimate(image, size, Detections(frame_box(size)[None], np.ones(1)))


def quantise(model: Model, kind: str, inputs: Sequence[Array], target: Path) -> None:
    """Write one of a float model's networks in INT8. One that only finds boxes gives only them."""
    from featherpose.deploy import quantisation

    fold(model.path.parent / model.manifest.networks[kind].file, target)
    boxes_only = kind != "top-down" and model.pipeline.estimator
    quantisation.quantise(target, inputs, 2 if boxes_only else None)


def scores(source: Model, exported: Model, data: PathLike) -> list[dict[str, Any]]:
    boxes = None if source.pipeline.detector else "gt"
    return [evaluate(data, model, boxes=boxes) for model in (source, exported)]


def speeds(source: Model, exported: Model, data: Dataset) -> dict[str, Any]:
    seconds = np.zeros(2)
    paths = list(_spread(data, 50))
    for path in paths:
        image, size = read_for_prediction(path)
        for i, model in enumerate((source, exported)):
            start = time.perf_counter()
            _predict(model.pipeline, image, size, model.manifest.min_score)
            seconds[i] += time.perf_counter() - start
    before, after = (1000 * seconds / len(paths)).tolist()
    return {"ms_before": before, "ms_after": after, "machine": describe_machine()}
