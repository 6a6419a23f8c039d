"""Results that fit the labels far better when read another way are refused, not scored low."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, Dataset
from featherpose.errors import FeatherposeError
from featherpose.evaluation import metrics
from featherpose.evaluation.metrics import MOST_PEOPLE, Predictions
from featherpose.geometry import Array

_SAMPLE = 200  # pictures
_ENOUGH_INSTANCES = 5  # with fewer, only a near-perfect fit is evidence


def _sample(data: Dataset) -> list[int]:
    posed = [i for i, picture in enumerate(data.pictures) if picture.posed.any()]
    return posed[:: max(1, len(posed) // _SAMPLE)]


def check_units(path: Path, data: Dataset, places: Array) -> None:
    if (places % 1).any() and np.abs(places).max() < 2:
        raise FeatherposeError(
            f"{path}: its places are all near the origin: they must be pixels of the pictures of "
            f"{data.name}, not fractions"
        )


def check_point_order(path: Path, data: Dataset, predictions: Sequence[Predictions]) -> None:
    """Compare every labelled point with every point of the prediction that lies on its instance."""
    count, sigma = len(data.skeleton), [float(np.mean(data.skeleton.sigmas))]
    fits, seen, instances = np.zeros((count, count)), np.zeros(count), 0
    for i in _sample(data):
        picture, guesses = data.pictures[i], predictions[i].keypoints[:MOST_PEOPLE]
        for person in np.flatnonzero(picture.posed) if len(guesses) else ():
            labelled = picture.visibility[person] > ABSENT
            truth = picture.keypoints[person][:, None, None]
            fit = labelled[:, None] * geometry.oks(
                guesses[:, None, :, None], truth, picture.areas[person], sigma, np.ones(1)
            )
            fits += fit[fit.max(2).sum(1).argmax()]
            seen += labelled
            instances += 1
    fits /= np.maximum(seen, 1)[:, None]
    best = fits.argmax(1)
    least = 0.5 if instances >= _ENOUGH_INSTANCES else 0.95
    moved = np.flatnonzero((fits.max(1) > least) & (fits.diagonal() < fits.max(1) / 2))
    if len(set(best[moved])) >= 2:
        names = data.skeleton.names
        places = ", ".join(f"its point {best[k]} lies on {names[k]!r}" for k in moved[:3])
        raise FeatherposeError(
            f"{path}: its points are in another order than the labels' ({', '.join(names)}): "
            f"counting from 0, {places}. Reorder them, or name them in keypoint_names."
        )


def check_numbering(
    path: Path,
    data: Dataset,
    predictions: Sequence[Predictions],
    shifted: dict[int, list[Predictions]],
) -> None:
    """`shifted` holds the predictions as they fall when a step is added to each one's number."""
    for step, moved in shifted.items():
        chosen = [i for i in _sample(data) if len(moved[i].scores)]
        part = replace(data, pictures=[data.pictures[i] for i in chosen])
        if len(chosen) < 3:
            continue
        now, then = (
            metrics.point_metrics(part, [each[i] for i in chosen])["mean_OKS"]
            for each in (predictions, moved)
        )
        if then > now + 0.05 and 1 - then < (1 - now) / 3:
            raise FeatherposeError(
                f"{path}: its frames or image ids are one off: with {step:+} added to each, the "
                f"mean OKS goes from {100 * now:.1f} to {100 * then:.1f}. One file counts from 0 "
                "and the other from 1. Give each record its picture's file_name."
            )
