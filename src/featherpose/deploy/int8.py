"""Quantising a model, and measuring what that costs and gains."""

import logging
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
from featherpose.inference.runtime import Session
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


def quantise(source: Path, target: Path, inputs: Sequence[Array]) -> None:
    """Quantise the dense convolutions.

    Depthwise ones lose most accuracy and gain least. The output layers and all decoding stay in
    float, so that scores never share a scale with coordinates.
    """
    import onnx
    from onnxruntime import quantization

    graph = onnx.load(source).graph
    kernels = {tensor.name: tensor.dims for tensor in graph.initializer}
    chosen = [
        node.name
        for node in graph.node
        if node.op_type == "Conv"
        and min(kernels.get(node.input[1], (0, 0))[:2]) >= 32
        and not any(part in node.name for part in ("/points", "/box", "/se/", "/attention/"))
    ]

    class Reader(quantization.CalibrationDataReader):
        batches = iter(inputs)

        def get_next(self) -> dict[str, Array] | None:
            return next(({"images": batch} for batch in self.batches), None)

    logging.disable(logging.WARNING)  # it advises the folding that has just been done
    try:
        quantization.quantize_static(
            source,
            target,
            Reader(),
            nodes_to_quantize=chosen,
            per_channel=True,
            reduce_range=True,  # full-range weights overflow on CPUs without VNNI
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"CalibMovingAverage": True},
        )
    finally:
        logging.disable(logging.NOTSET)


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
