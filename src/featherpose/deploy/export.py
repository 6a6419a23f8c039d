"""Deployable copies of a model, each checked against its source. They load as models too."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from featherpose.datasets.opening import open_dataset
from featherpose.deploy import int8
from featherpose.errors import FeatherposeError, require_extra, unknown
from featherpose.files import SCRATCH, PathLike, naming, owning, require_empty
from featherpose.geometry import frame_box
from featherpose.inference.manifest import FILE_NAME
from featherpose.inference.protocols import Detections
from featherpose.inference.runtime import FLOAT_BACKEND, fold, openvino_core
from featherpose.media.images import SAMPLE, read_image
from featherpose.model import Model, load

FORMATS = ("onnx", "openvino", "int8")
TOLERANCE = 0.5
"""Pixels by which a float export's points and boxes may differ from the source's."""


def export(
    model: PathLike, out: Path, format: str = "onnx", data: PathLike | None = None
) -> dict[str, Any]:
    """Write the export to `out` if it passes its check, and give what was measured."""
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if format == "int8" and data is None:
        raise FeatherposeError("INT8 needs --data: labelled pictures to calibrate and score on.")
    source = load(model)
    if source.external or any(
        n.precision != "float" or not n.file.endswith(".onnx")
        for n in source.manifest.networks.values()
    ):
        raise FeatherposeError(
            f"{model}: is an export already. Export the model that it came from."
        )
    source = load(model, backend=FLOAT_BACKEND)
    with naming(out), ExitStack() as stack:
        stack.enter_context(owning(out))
        require_empty(out)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=SCRATCH, dir=out)))
        stack.enter_context(_blaming_the_disk(scratch))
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
            seen = int8.calibration_inputs(source, pictures)
        networks = {}
        for kind, network in source.manifest.networks.items():
            target = draft / f"{kind}.{'xml' if format == 'openvino' else 'onnx'}"
            if format == "int8":
                int8.quantise(source, kind, seen[kind], target)
            else:
                folded = target if format == "onnx" else scratch / f"{kind}.onnx"
                fold(source.path.parent / network.file, folded)
                if format == "openvino":
                    _to_openvino(folded, target)
            precision = "int8" if format == "int8" else "float"
            networks[kind] = replace(network, file=target.name, precision=precision, int8_file="")
        manifest = replace(source.manifest, networks=networks)
        manifest.write(draft / FILE_NAME)
        exported = load(draft)
        measured = {"format": format} | _parity(source, exported, strict=format != "int8")
        if format == "int8" and data is not None:
            before, after = int8.scores(source, exported, data)
            after["protocol"]["model"] = out.name
            replace(manifest, accuracy=after).write(draft / FILE_NAME)
            measured |= {
                "AP_before": before["AP"],
                "AP_after": after["AP"],
                "protocol": after["protocol"],
            }
            measured |= int8.speeds(source, exported, pictures) | {"calibrated_on": pictures.name}
        del exported
        # The manifest comes last, since it is what makes the folder a model.
        for file in sorted(draft.iterdir(), key=lambda file: file.name == FILE_NAME):
            file.rename(out / file.name)
    return measured


@contextmanager
def _blaming_the_disk(scratch: Path) -> Iterator[None]:
    """The runtimes report a write that failed as a damaged network. Writing on names the cause."""
    try:
        yield
    except Exception:
        for path in filter(Path.is_file, scratch.rglob("*")):
            with path.open("ab") as file:
                file.write(bytes(1 << 20))
        raise


def _to_openvino(source: Path, target: Path) -> None:
    network = openvino_core().read_model(str(source))
    import openvino

    openvino.save_model(network, str(target), compress_to_fp16=False)


def _parity(source: Model, exported: Model, strict: bool) -> dict[str, float]:
    """Compare each network's points and boxes with its source's, on a wide and a tall picture."""
    photo, moves = read_image(SAMPLE), []
    height, width = photo.shape[:2]
    for image in (
        photo,
        np.ascontiguousarray(photo[:, width // 2 - height // 3 : width // 2 + height // 3 + 1]),
    ):
        size = image.shape[1], image.shape[0]
        found = Detections(frame_box(size)[None], np.ones(1))
        if source.pipeline.detector:
            found = source.pipeline.detect(image, size, 0, 3)
            rivals = exported.pipeline.detect(image, size, 0, 30)
            moves.append(np.abs(found.boxes[:, None] - rivals.boxes).max(2).min(1))
        if source.pipeline.one_stage and exported.pipeline.one_stage:
            views = source.pipeline.views(size)
            ours = source.pipeline.one_stage(image, size, views, 0, 3)
            theirs = exported.pipeline.one_stage(image, size, views, 0, 30)
            moves.append(np.abs(ours.keypoints[:, None] - theirs.keypoints).max(3).mean(2).min(1))
        if source.pipeline.estimator:
            ours, theirs = (m.pipeline.estimate(image, size, found) for m in (source, exported))
            moves.append(np.median(np.abs(ours.keypoints - theirs.keypoints).max(2), axis=1))
    worst = float(np.concatenate(moves).max())
    if strict and not worst <= TOLERANCE:
        raise FeatherposeError(
            f"The export differs from its source by {worst:.2f} px, so it was not kept."
        )
    return {"largest_difference_px": worst}
