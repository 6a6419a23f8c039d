"""`evaluate`: the metrics of a model or a results file, with the protocol that gave them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from featherpose.datasets.dataset import HELD_OUT, Dataset
from featherpose.datasets.opening import Splits, open_dataset
from featherpose.errors import FeatherposeError, check_flag, check_number
from featherpose.evaluation import given, metrics, protocols
from featherpose.evaluation.matching import shared_points
from featherpose.files import PathLike, check_path, header
from featherpose.inference.manifest import Manifest
from featherpose.inference.scoring import OKS_NMS
from featherpose.model import Model, load

VERSION = 1
_MOST_NOTES = 10
_WORDS = {"people": "instances"}


def evaluate(
    data: PathLike,
    model: PathLike | Model | None = None,
    *,
    results: PathLike | None = None,
    boxes: PathLike | None = None,
    flip_test: bool = False,
    split: str | None = None,
    min_score: float | None = None,
    oks_nms: float = OKS_NMS,
    threads: int | None = None,
    backend: str | None = None,
) -> dict[str, Any]:
    """Score a model (by default the bundled one) or a COCO results file on a dataset.

    `boxes` is "gt" or a detector's COCO results, whose poses then pass through OKS-NMS. Gives AP,
    AP50, AP75, APm, APl and AR in 0..1, and the protocol.
    """
    for argument, path in {"model": model, "results": results, "boxes": boxes}.items():
        if path is not None and not (argument == "model" and isinstance(path, Model)):
            check_path(argument, path)
    for argument, word in {"split": split, "backend": backend}.items():
        if not isinstance(word, str | None):
            raise FeatherposeError(f"{argument} must be a name, but is {word!r:.60}.")
    floor = 0.0 if min_score is None else check_number("min_score", min_score, 0, 1)
    check_flag("flip_test", flip_test)
    check_number("oks_nms", oks_nms, 0, 1)
    if results is not None and (model or boxes or flip_test or min_score is not None):
        raise FeatherposeError(
            "A results file is scored as it is, with no model, boxes, flip test or min score."
        )
    with open_dataset(check_path("data", data)) as splits:
        splits.require_no_errors()
        split, notes = split or _default_split(splits, results is not None), _notes(splits)
        others = [p.path for k, part in splits.parts.items() if k != split for p in part.pictures]
        if results is not None:
            labels = _labels(splits, split)
            order_of = splits.as_written.get("train" if split == "holdout" else split)
            labels = labels.matched_to(order_of or labels.skeleton)
            poses = given.read_poses(Path(results), labels, others)
            protocol: dict[str, Any] = {
                "results": Path(results).name,
                "matched": poses.matched,
                "boxes": "unknown",
                "flip_test": "unknown",
            }
            return report(poses.labels, poses.predictions, protocol) | {"notes": notes}

        name = model or "default"
        chosen = name if isinstance(name, Model) else load(name, threads=threads, backend=backend)
        labels, order = shared_points(
            _labels(splits, split, chosen), chosen.skeleton, "The model's points"
        )
        protocol = {"model": str(name), "boxes": "its own", "flip_test": bool(flip_test)}
        if boxes is None:
            offered, floor = None, protocols.MIN_SCORE if min_score is None else floor
        elif boxes == "gt":
            offered = protocols.ground_truth_boxes(labels)
            protocol |= {"boxes": "gt (true boxes)", "oks_nms": oks_nms}
        else:
            offered = given.read_boxes(Path(boxes), labels, others)
            protocol |= {"boxes": Path(boxes).name, "oks_nms": oks_nms}
        found = protocols.predict_all(
            chosen.streams, labels, offered, flip_test, floor, oks_nms, threads=chosen.threads
        )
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
    scale = {"area": data.area, "sigmas": list(data.skeleton.sigmas)}
    return header("evaluation", VERSION) | scores | {"protocol": protocol | scale}


def describe_protocol(protocol: dict[str, Any]) -> dict[str, str]:
    """Each part of a protocol in words."""
    words = {
        _WORDS.get(key, key.replace("_", " ")): {"True": "yes", "False": "no"}.get(
            str(value), str(value)
        )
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


def _labels(splits: Splits, split: str, model: Model | None = None) -> Dataset:
    labels = splits.named(split)
    if split == "holdout" and model is not None:
        labels = _held_out_of(model.manifest, splits.parts["train"], labels)
    if not labels.people:
        raise FeatherposeError(f"{labels.name}: has no labelled points to score against")
    return labels


def _held_out_of(manifest: Manifest, train: Dataset, seeded: Dataset) -> Dataset:
    """The pictures that a model's own run held out, which may not be today's `seeded` slice."""
    if held := set(list(manifest.networks.values())[-1].training.get("held_out", "").split()):
        own = [picture for picture in train.pictures if picture.fingerprint in held]
        if own and own != seeded.pictures:
            return replace(train, name=f"{train.name} ({HELD_OUT} of its run)", pictures=own)
    singly = train.hold_out(by_clip=False)[1]
    scored_on = (manifest.accuracy or {}).get("protocol", {}).get("data", "")
    return singly if scored_on.startswith(singly.name) else seeded


def _notes(splits: Splits) -> list[str]:
    faults = sorted(splits.faults.found, key=lambda fault: fault.place[-1:].isdigit())  # rows last
    notes = [splits.describe(fault) for fault in faults[:_MOST_NOTES]]
    more = len(faults) - len(notes)
    return notes + [f"... and {more} more, which featherpose check lists."] * bool(more)
