"""Deployable copies of a model, each checked against its source. They load as models too."""

import logging
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from featherpose.datasets.dataset import Dataset
from featherpose.datasets.opening import open_dataset
from featherpose.errors import FeatherposeError, require_extra, unknown
from featherpose.evaluation.evaluate import evaluate
from featherpose.files import PathLike, naming, require_empty
from featherpose.geometry import Array, frame_box
from featherpose.inference.cascade import Cascade
from featherpose.inference.record import FILE_NAME
from featherpose.inference.runtime import Run, openvino_core
from featherpose.machine import describe_machine
from featherpose.media.images import SAMPLE, read_image
from featherpose.model import Model, load, read_for_prediction

FORMATS = ("onnx", "openvino", "int8")
TOLERANCE = 0.5
"""Pixels by which a float export's points and boxes may differ from the source's."""

_CALIBRATION_PICTURES = 100


def export(
    model: PathLike, out: Path, format: str = "onnx", data: PathLike | None = None
) -> dict[str, Any]:
    """Write the export to `out` if it passes its check, and give what was measured."""
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if format == "int8" and data is None:
        raise FeatherposeError("INT8 needs --data: labelled pictures to calibrate and score on.")
    require_empty(out)
    source = load(model)
    if any(
        n.precision != "float" or not n.file.endswith(".onnx")
        for n in source.record.networks.values()
    ):
        raise FeatherposeError(
            f"{model}: is an export already. Export the model that it came from."
        )
    with naming(out), ExitStack() as stack:
        out.absolute().parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=out.absolute().parent))
        )
        draft = scratch / "export"
        draft.mkdir()
        if format == "int8" and data is not None:
            require_extra("int8", "onnx")
            splits = stack.enter_context(open_dataset(data))
            splits.require_no_errors()
            pictures = (
                splits.for_training()[0]
                if "train" in splits.parts
                else next(iter(splits.parts.values()))
            )
            seen = _calibration_inputs(source, pictures)
        networks = {}
        for kind, network in source.record.networks.items():
            target = draft / f"{kind}.{'xml' if format == 'openvino' else 'onnx'}"
            folded = target if format == "onnx" else scratch / f"{kind}.onnx"
            _fold(source.path.parent / network.file, folded)
            if format == "openvino":
                _to_openvino(folded, target)
            elif format == "int8":
                _quantise(folded, target, seen[kind])
            networks[kind] = replace(
                network, file=target.name, precision="int8" if format == "int8" else "float"
            )
        record = replace(source.record, networks=networks)
        record.write(draft / FILE_NAME)
        exported = load(draft)
        measured = {"format": format} | _parity(source, exported, strict=format != "int8")
        if format == "int8" and data is not None:
            before, after = _scores(source, exported, data)
            replace(record, accuracy=after).write(draft / FILE_NAME)
            measured |= {
                "AP_before": before["AP"],
                "AP_after": after["AP"],
                "protocol": after["protocol"],
            }
            measured |= _speeds(source, exported, pictures) | {"calibrated_on": pictures.name}
        del exported
        if out.exists():
            out.rmdir()
        draft.rename(out)
    return measured


def _fold(source: Path, target: Path) -> None:
    """Plain float32 ONNX with batch norm folded, in standard operators only."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(str(source), options, ["CPUExecutionProvider"])


def _to_openvino(source: Path, target: Path) -> None:
    network = openvino_core().read_model(str(source))
    import openvino

    openvino.save_model(network, str(target), compress_to_fp16=False)


def _spread(data: Dataset, most: int) -> Iterator[Path]:
    return (picture.path for picture in data.pictures[:: max(1, len(data) // most)][:most])


def _calibration_inputs(model: Model, data: Dataset) -> dict[str, list[Array]]:
    """What each network is really fed as the model predicts on some of the pictures."""
    seen: dict[str, list[Array]] = {kind: [] for kind in model.record.networks}

    def recording(kind: str, run: Run) -> Run:
        def record(images: Array) -> list[Array]:
            seen[kind].append(images)
            return run(images)

        return record

    cascade = model.cascade.wrapped(recording)
    for path in _spread(data, _CALIBRATION_PICTURES):
        _predict(cascade, *read_for_prediction(path), model.record.min_score / 2)
    if not all(seen.values()):
        raise FeatherposeError(f"{data.name}: the model finds nobody in it, so it cannot calibrate")
    return seen


def _predict(cascade: Cascade, image: Array, size: tuple[int, int], min_score: float) -> None:
    if cascade.one_stage:
        cascade(image, size, min_score, 20)
    else:
        cascade.place(image, size, frame_box(size)[None], np.ones(1))


def _quantise(source: Path, target: Path, inputs: Sequence[Array]) -> None:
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


def _parity(source: Model, exported: Model, strict: bool) -> dict[str, float]:
    """Compare each network's points and boxes with its source's, on a wide and a tall picture."""
    photo, moves = read_image(SAMPLE), []
    height, width = photo.shape[:2]
    for image in (
        photo,
        np.ascontiguousarray(photo[:, width // 2 - height // 3 : width // 2 + height // 3 + 1]),
    ):
        size = image.shape[1], image.shape[0]
        boxes = frame_box(size)[None]
        if source.cascade.one_stage:
            ours, theirs = (
                source.cascade.find(image, size, 0, 3),
                exported.cascade.find(image, size, 0, 30),
            )
            boxes = ours.boxes
            moves.append(np.abs(ours.boxes[:, None] - theirs.boxes).max(2).min(1))
            moves.append(np.abs(ours.keypoints[:, None] - theirs.keypoints).max(3).mean(2).min(1))
        if source.cascade.top_down:
            ours, theirs = (
                m.cascade.place(image, size, boxes, np.ones(len(boxes))) for m in (source, exported)
            )
            moves.append(np.median(np.abs(ours.keypoints - theirs.keypoints).max(2), axis=1))
    worst = float(np.concatenate(moves).max())
    if strict and not worst <= TOLERANCE:
        raise FeatherposeError(
            f"The export differs from its source by {worst:.2f} px, so it was not kept."
        )
    return {"largest_difference_px": worst}


def _scores(source: Model, exported: Model, data: PathLike) -> list[dict[str, Any]]:
    boxes = None if source.cascade.one_stage else "gt"
    return [evaluate(data, model, boxes=boxes) for model in (source, exported)]


def _speeds(source: Model, exported: Model, data: Dataset) -> dict[str, Any]:
    seconds = np.zeros(2)
    paths = list(_spread(data, 50))
    for path in paths:
        image, size = read_for_prediction(path)
        for i, model in enumerate((source, exported)):
            start = time.perf_counter()
            _predict(model.cascade, image, size, model.record.min_score)
            seconds[i] += time.perf_counter() - start
    before, after = (1000 * seconds / len(paths)).tolist()
    return {"ms_before": before, "ms_after": after, "machine": describe_machine()}
