"""`evaluate`: the metrics of a model or a results file, with the protocol that gave them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from featherpose.datasets.dataset import Dataset
from featherpose.datasets.opening import Splits, open_dataset
from featherpose.errors import FeatherposeError
from featherpose.evaluation import given, metrics, protocols
from featherpose.files import PathLike, header
from featherpose.model import Model, load

VERSION = 1
_MOST_NOTES = 10


def evaluate(
    data: PathLike,
    model: PathLike | Model | None = None,
    *,
    results: PathLike | None = None,
    boxes: PathLike | None = None,
    flip_test: bool = False,
    split: str | None = None,
    min_score: float | None = None,
    oks_nms: float = protocols.OKS_NMS,
    threads: int | None = None,
    backend: str | None = None,
) -> dict[str, Any]:
    """Score a model (by default the bundled one) or a COCO results file on a dataset.

    `boxes` is "gt" or a detector's COCO results, whose poses then pass through OKS-NMS. Gives AP,
    AP50, AP75, APm, APl and AR in 0..1, and the protocol.
    """
    if results is not None and (model or boxes or flip_test or min_score is not None):
        raise FeatherposeError(
            "A results file is scored as it is, with no model, boxes, flip test or min score."
        )
    with open_dataset(data) as splits:
        splits.require_no_errors()
        split = split or _default_split(splits, results is not None)
        labels = splits.named(split)
        if not labels.people:
            raise FeatherposeError(f"{labels.name}: has no labelled points to score against")
        faults = sorted(splits.faults.found, key=lambda fault: fault.place[-1:].isdigit())
        notes = [splits.describe(fault) for fault in faults[:_MOST_NOTES]]  # rows' faults come last
        if results is not None:
            labels = labels.matched_to(splits.as_written.get(split, labels.skeleton))
            predictions = given.read_poses(Path(results), labels)
            protocol: dict[str, Any] = {
                "results": Path(results).name,
                "boxes": "unknown",
                "flip_test": "unknown",
            }
            return report(labels, predictions, protocol) | {"notes": notes}

        name = model or "default"
        chosen = name if isinstance(name, Model) else load(name, threads=threads, backend=backend)
        labels, order = _shared_points(labels, chosen)
        floor = chosen.threshold(min_score or 0, metrics.MOST_PEOPLE)
        protocol = {"model": str(name), "boxes": "its own", "flip_test": flip_test}
        if boxes is None:
            offered, floor = None, protocols.MIN_SCORE if min_score is None else floor
        elif boxes == "gt":
            offered = protocols.ground_truth_boxes(labels)
            protocol |= {"boxes": "gt (true boxes)", "oks_nms": oks_nms}
        else:
            offered = given.read_boxes(Path(boxes), labels)
            protocol |= {"boxes": Path(boxes).name, "oks_nms": oks_nms}
        found = protocols.predict_all(chosen.pipeline, labels, offered, flip_test, floor, oks_nms)
        scores = report(
            labels, protocols.as_predictions(found, order), protocol | {"min_score": floor}
        )
        return scores | {"notes": notes}


def report(
    data: Dataset, predictions: Sequence[metrics.Predictions], protocol: dict[str, Any]
) -> dict[str, Any]:
    scores = metrics.keypoint_metrics(data, predictions) | metrics.point_metrics(data, predictions)
    if protocol["boxes"] == "its own":
        scores["box_AP"] = metrics.box_ap(data, predictions)
    protocol = {"data": data.name, "images": len(data), "people": data.people} | protocol
    sigmas = list(data.skeleton.sigmas)
    return header("evaluation", VERSION) | scores | {"protocol": protocol | {"sigmas": sigmas}}


def describe_protocol(protocol: dict[str, Any]) -> dict[str, str]:
    """Each part of a protocol in words."""
    words = {
        key.replace("_", " "): {"True": "yes", "False": "no"}.get(str(value), str(value))
        for key, value in protocol.items()
    }
    sigmas = protocol["sigmas"]
    uniform = len(set(sigmas)) == 1
    words["sigmas"] = (
        f"{sigmas[0]:g} for every point" if uniform else " ".join(f"{s:g}" for s in sigmas)
    )
    return words


def _default_split(splits: Splits, results: bool) -> str:
    if splits.parts.get("val"):
        return "val"
    whole = results or splits.path.suffix.lower() == ".json" or "train" not in splits.parts
    return next(iter(splits.parts)) if whole else "holdout"


def _shared_points(data: Dataset, model: Model) -> tuple[Dataset, list[int]]:
    """The labels of the points that the model predicts, and where the model has each."""
    found = model.skeleton.find(data.skeleton.names)
    shared = [k for k, i in enumerate(found) if i is not None]
    unnamed = not data.skeleton.named and len(data.skeleton) != len(model.skeleton)
    if 2 * len(shared) < len(found) or unnamed:
        raise FeatherposeError(
            f"The model's points ({', '.join(model.skeleton.names[:3])}, ...) are not those of "
            f"{data.name} ({', '.join(data.skeleton.names[:3])}, ...). Train a model on this data."
        )
    order = [i for i in found if i is not None]
    if len(shared) == len(found):
        return data, order
    names, sigmas = zip(
        *((data.skeleton.names[k], data.skeleton.sigmas[k]) for k in shared), strict=True
    )
    part = data.matched_to(data.skeleton.from_names(names, sigmas=sigmas))
    return replace(part, name=f"{data.name} ({len(shared)} of its {len(found)} points)"), order
