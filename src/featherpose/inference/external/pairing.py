"""A whole model from another project's network. A top-down one gets its boxes from ours."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from featherpose import geometry
from featherpose.geometry import Array, Size
from featherpose.inference.detector import BoxDetector
from featherpose.inference.external import recognise
from featherpose.inference.manifest import BUNDLED, Manifest, bundled_manifest
from featherpose.inference.pipeline import Builder, Pipeline
from featherpose.inference.protocols import Detections
from featherpose.inference.runtime import Runtime, Session
from featherpose.inference.search import View
from featherpose.named_skeletons import HAND
from featherpose.poses import KEYPOINT_THRESHOLD

_TERMS = "Another project's network, under that project's own licence."


def open_export(path: Path, runtime: Runtime) -> tuple[Pipeline, list[Path]]:
    """The pipeline, and the files that its results depend on."""
    found = recognise(path, runtime)
    networks, sessions, files = {found.kind: found.network}, {found.kind: found.session}, [path]
    builders: dict[str, Builder] = {found.kind: found.build}
    if found.kind == "top-down":
        # Beside such a network, a finer search than our default's costs little.
        ours = Manifest.read(bundled_manifest("default" if found.skeleton == HAND else "accurate"))
        kind, detector = next(iter(ours.networks.items()))
        networks, files = {"detector": detector} | networks, [path, BUNDLED / detector.file]
        if found.skeleton == HAND:
            bodies = Pipeline.open(ours, BUNDLED, runtime)
            sessions["detector"] = bodies.sessions[kind]
            builders["detector"] = partial(HandDetector, bodies, kind)
        else:
            sessions["detector"] = runtime.open(files[1])
            builders["detector"] = partial(BoxDetector, detector, ours.skeleton)
    manifest = Manifest(found.skeleton, networks, found.min_score, terms=_TERMS)
    return Pipeline(manifest, sessions, builders), files


class HandDetector:
    """Finds hands at the ends of people's forearms. A picture of no arm may be a close-up."""

    def __init__(self, bodies: Pipeline, kind: str, session: Session) -> None:
        self._bodies = bodies.wrapped(lambda which, own: session if which == kind else own)

    def views(self, size: Size, side: int | None) -> list[View]:
        return self._bodies.searching_at(side).views(size)

    def detect(
        self, image: Array, size: Size, views: Sequence[View], min_score: float, most: int
    ) -> Detections:
        people = self._bodies(image, size, self._bodies.manifest.min_score, most, views=views)
        shoulders, elbows, wrists = (
            people.keypoints[:, people.skeleton.are(part)].reshape(-1, 2)
            for part in ("shoulder", "elbow", "wrist")
        )
        sure = people.keypoint_scores[:, people.skeleton.are("wrist")].ravel()
        rows = np.argsort(-sure, kind="stable")[: min(most, (sure >= KEYPOINT_THRESHOLD).sum())]
        if not len(rows):
            return Detections(geometry.frame_box(size)[None], np.ones(1))
        # A forearm that points at the camera looks short, so the upper arm has a say in the size.
        arms = np.linalg.norm([wrists - elbows, 0.9 * (elbows - shoulders)], axis=2).max(0)
        middles, halves = wrists + (wrists - elbows) / 3, 0.55 * arms[:, None]
        boxes = np.concatenate([middles - halves, middles + halves], 1)
        return Detections(boxes, np.repeat(people.scores, 2)).take(rows)
