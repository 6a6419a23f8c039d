"""The end of a run: its model's manifest, its score and its report."""

import shlex
import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from featherpose.datasets.dataset import Dataset
from featherpose.evaluation import metrics, protocols
from featherpose.evaluation.evaluate import describe_protocol, report
from featherpose.inference.manifest import (
    FILE_NAME,
    Manifest,
    NetworkManifest,
    bundled_names,
    locate,
)
from featherpose.inference.pipeline import Pipeline
from featherpose.inference.runtime import Runtime, default_threads
from featherpose.poses import Poses
from featherpose.progress import say
from featherpose.training.outputs.report import write_report
from featherpose.training.outputs.verdict import Errors, judge

_THRESHOLDS = (0.05, 0.5)
_PICTURES_AT_A_TIME = 10
_TRAINING_PICTURES = 30


def finish(
    folder: Path,
    networks: dict[str, NetworkManifest],
    histories: dict[str, list[dict[str, Any]]],
    train: Dataset,
    val: Dataset,
    threads: int | None,
    deadline: float,
) -> None:
    """Score the exported files themselves. The manifest comes last, and marks the end."""
    manifest = Manifest(val.skeleton, networks, terms=_terms(networks))
    pipeline = Pipeline.open(manifest, folder, Runtime(threads=threads or default_threads()))
    found: list[Poses] = []
    verdict = None
    if pipeline.estimator or pipeline.one_stage:
        val, found = _predict_until(deadline, pipeline, val)
        predictions = protocols.as_predictions(found)
        protocol: dict[str, Any] = {
            "boxes": "its own" if pipeline.detector else "gt (true boxes)",
            "flip_test": False,
        }
        scores = report(val, predictions, protocol | {"min_score": protocols.MIN_SCORE})
        summary = (
            f"AP {100 * scores['AP']:.1f}, {scores['PCK5']:.0%} of points within 5% of the box"
        )
        if pipeline.detector:
            best = metrics.best_threshold(val, predictions) or 0
            least, most = _THRESHOLDS
            manifest = replace(manifest, min_score=round(min(max(best, least), most), 2))
        # From here on, poses are those that a user of the model gets.
        least = manifest.min_score if pipeline.detector else 0
        found = [poses[poses.scores >= least] for poses in found]
        learnt, own = _predict_until(deadline, pipeline, _sample(train))
        verdict = judge(
            Errors.of(val, found),
            Errors.of(learnt, [poses[poses.scores >= least] for poses in own]),
            list(networks.values())[-1].training["samples"],
            shlex.quote(str(folder)),
        )
    else:
        protocol = {"data": val.name, "images": len(val), "sigmas": list(val.skeleton.sigmas)}
        scores = {
            "box_AP": metrics.box_ap(val, protocols.detect_all(pipeline, val)),
            "protocol": protocol,
        }
        summary = f"Box AP {100 * scores['box_AP']:.1f}"
    manifest = replace(manifest, accuracy=scores)
    if "one-stage" not in networks:
        manifest = _completed_from_default(manifest, folder)
    write_report(folder / "report.html", manifest, histories, val, found, verdict)
    manifest.write(folder / FILE_NAME)
    words = "; ".join(f"{k}: {v}" for k, v in describe_protocol(scores["protocol"]).items())
    say(f"{summary} ({words})")
    if verdict:
        say("{}. {}\n{}".format(*verdict))
    say(f"The model is in {folder}, and its report is {folder / 'report.html'}")


def _sample(train: Dataset) -> Dataset:
    """Some of the training pictures, from across them."""
    own = [p for p in train.pictures if p.complete and not p.model_labelled and p.posed.any()]
    order = np.random.default_rng(0).permutation(len(own))[:_TRAINING_PICTURES]
    return replace(train, pictures=[own[i] for i in order])


def _predict_until(
    deadline: float, pipeline: Pipeline, val: Dataset
) -> tuple[Dataset, list[Poses]]:
    """The pictures that there was time for, and their poses."""
    found: list[Poses] = []
    while len(found) < len(val):
        done = replace(val, pictures=val.pictures[: len(found)])
        if time.monotonic() > deadline and done.people:
            return replace(
                done, name=f"{val.name} (the first {len(done):,} of {len(val):,})"
            ), found
        part = replace(val, pictures=val.pictures[len(found) :][:_PICTURES_AT_A_TIME])
        boxes = None if pipeline.detector else protocols.ground_truth_boxes(part)
        found += protocols.predict_all(pipeline, part, boxes, shown=False)
    return val, found


def _terms(networks: dict[str, NetworkManifest]) -> str:
    models = {n.training.get(key) for n in networks.values() for key in ("start", "teacher")}
    names = sorted(models - {"nothing", None})  # type: ignore[type-var]
    borrowed = f", and those of the weights that it learnt from ({', '.join(map(str, names))})"
    return f"The terms of its training data apply{borrowed * bool(names)}."


def _completed_from_default(manifest: Manifest, folder: Path) -> Manifest:
    """Half a model for COCO's people gets a copy of our other half, and so runs alone."""
    if "default" not in bundled_names():
        return manifest
    path = locate("default")
    bundled = Manifest.read(path)
    own = {kind == "top-down" for kind in manifest.networks}
    lacking = [kind for kind in bundled.networks if (kind == "top-down") not in own]
    if not lacking or bundled.skeleton.names != manifest.skeleton.names:
        return manifest
    networks = {}
    for kind in lacking:
        shutil.copyfile(path.parent / bundled.networks[kind].file, folder / f"{kind}.onnx")
        networks[kind] = replace(bundled.networks[kind], file=f"{kind}.onnx", int8_file="")
    terms = f"{manifest.terms} The {lacking[0]} network is featherpose's own: {bundled.terms}"
    networks |= manifest.networks
    return replace(manifest, networks=networks, min_score=bundled.min_score, terms=terms)
