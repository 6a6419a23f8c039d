"""COCO's average precision and recall, by OKS and by box overlap. Tests hold it to pycocotools."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from featherpose import geometry
from featherpose.datasets.dataset import ABSENT, Dataset, Picture
from featherpose.geometry import Array

MOST_PEOPLE = 20
"""COCO scores this many of a picture's best predictions."""

_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_ALL, _MEDIUM, _LARGE = (0, 1e10), (32**2, 96**2), (96**2, 1e10)


class Predictions(NamedTuple):
    """The predictions for one picture, best first."""

    keypoints: Array
    scores: Array
    boxes: Array | None = None
    categories: tuple[int | str | None, ...] | None = None  # if each is to be scored on its own


@dataclass(frozen=True)
class _Comparison:
    """One picture's D predictions against its G labels."""

    similarity: Array  # (D, G)
    scores: Array
    areas: Array  # (D,)
    picture: Picture
    ignored: Array  # (G,) labels that are neither to be found nor wrong to find


def pose_similarity(keypoints: Array, picture: Picture, sigmas: Sequence[float]) -> Array:
    """(D, G) OKS. A label with no points is compared by the distance to its tripled box."""
    labelled = picture.visibility > ABSENT
    bare = labelled.sum(1, keepdims=True) == 0
    low, high = picture.boxes[:, None, :2], picture.boxes[:, None, 2:]
    nearest = np.clip(keypoints[:, None], 2 * low - high, 2 * high - low)
    truth = np.where(bare[..., None], nearest, picture.keypoints)
    return geometry.oks(keypoints[:, None], truth, picture.areas, sigmas, labelled | bare)


def _compare_poses(data: Dataset, predictions: Sequence[Predictions]) -> list[_Comparison]:
    comparisons = []
    for picture, guess in zip(data.pictures, predictions, strict=True):
        points = guess.keypoints[:MOST_PEOPLE].astype(float)
        similarity = pose_similarity(points, picture, data.skeleton.sigmas)
        areas = geometry.box_area(geometry.box_around(points))
        scores = guess.scores[:MOST_PEOPLE]
        comparisons.append(_Comparison(similarity, scores, areas, picture, ~picture.posed))
    return comparisons


def _compare_boxes(picture: Picture, boxes: Array, scores: Array) -> _Comparison:
    areas = geometry.box_area(boxes)
    within = geometry.box_intersection(boxes, picture.boxes) / np.maximum(areas, 1e-9)[:, None]
    similarity = np.where(picture.crowd, within, geometry.box_iou(boxes, picture.boxes))
    return _Comparison(similarity, scores, areas, picture, picture.crowd)


def _match(one: _Comparison, sizes: tuple[float, float]) -> tuple[Array, Array, int]:
    """Which predictions are right and which wrong at each threshold, and how many are sought."""
    ignored = one.ignored | (one.picture.areas < sizes[0]) | (one.picture.areas > sizes[1])
    right = np.zeros((len(_THRESHOLDS), len(one.scores)), bool)
    matched = right.copy()
    free = np.ones((len(_THRESHOLDS), len(ignored)), bool)
    for d in np.flatnonzero(one.similarity.max(1, initial=0) >= _THRESHOLDS[0]):
        # Any label that counts comes before any that does not. Among equals the last wins.
        fits = free & (one.similarity[d] >= _THRESHOLDS[:, None])
        rank = np.where(fits, one.similarity[d] + 2 * ~ignored, 0)
        best = len(ignored) - 1 - rank[:, ::-1].argmax(1)
        matched[:, d] = fits.any(1)
        right[:, d] = matched[:, d] & ~ignored[best]
        free[matched[:, d], best[matched[:, d]]] = False
        free |= one.picture.crowd
    wrong = ~matched & (one.areas >= sizes[0]) & (one.areas <= sizes[1])
    return right, wrong, int((~ignored).sum())


def _curves(
    comparisons: list[_Comparison], sizes: tuple[float, float]
) -> tuple[Array, Array, Array, int]:
    """Falling scores, running counts of right and wrong predictions, and the number sought."""
    comparisons = sorted(
        comparisons, key=lambda one: (isinstance(one.picture.id, str), one.picture.id)
    )
    rights, wrongs, sought = zip(*(_match(one, sizes) for one in comparisons), strict=True)
    scores = np.concatenate([one.scores for one in comparisons])
    order = np.argsort(-scores, kind="stable")
    right, wrong = (np.concatenate(each, 1)[:, order].cumsum(1) for each in (rights, wrongs))
    return scores[order], right, wrong, sum(sought)


def _precision_and_recall(
    comparisons: list[_Comparison], sizes: tuple[float, float]
) -> tuple[Array, Array]:
    """Both at each threshold, or NaN if there is nobody of these sizes to find."""
    _, right, wrong, sought = _curves(comparisons, sizes)
    if not sought:
        return np.full(len(_THRESHOLDS), np.nan), np.full(len(_THRESHOLDS), np.nan)
    averages = []
    for hits, misses in zip(right, wrong, strict=True):
        precision = np.maximum.accumulate((hits / np.maximum(hits + misses, 1))[::-1])[::-1]
        averages.append(np.append(precision, 0)[np.searchsorted(hits / sought, _RECALLS)].mean())
    return np.array(averages), right.max(1, initial=0) / sought


def keypoint_metrics(data: Dataset, predictions: Sequence[Predictions]) -> dict[str, float | None]:
    """AP, AP50, AP75, APm, APl and AR in 0..1. None means that nobody is of that size."""
    if predictions[0].categories is not None:
        each = [keypoint_metrics(*_of_category(data, predictions, id)) for id in data.categories]
        known = {key: [x for one in each if (x := one[key]) is not None] for key in each[0]}
        return {key: float(np.mean(found)) if found else None for key, found in known.items()}
    comparisons = _compare_poses(data, predictions)
    precision, recall = _precision_and_recall(comparisons, _ALL)
    values = {
        "AP": precision.mean(),
        "AP50": precision[0],
        "AP75": precision[5],
        "APm": _precision_and_recall(comparisons, _MEDIUM)[0].mean(),
        "APl": _precision_and_recall(comparisons, _LARGE)[0].mean(),
        "AR": recall.mean(),
    }
    return {name: None if np.isnan(value) else float(value) for name, value in values.items()}


def _of_category(
    data: Dataset, predictions: Sequence[Predictions], id: int | str
) -> tuple[Dataset, list[Predictions]]:
    pictures, guesses = [], []
    for picture, guess in zip(data.pictures, predictions, strict=True):
        pictures.append(picture.take([i for i, c in enumerate(picture.categories) if c == id]))
        kept = [i for i, category in enumerate(guess.categories or ()) if category == id]
        guesses.append(Predictions(guess.keypoints[kept], guess.scores[kept]))
    return replace(data, pictures=pictures), guesses


def box_ap(data: Dataset, predictions: Sequence[Predictions]) -> float:
    comparisons = [
        _compare_boxes(picture, guess.boxes, guess.scores)
        for picture, guess in zip(data.pictures, predictions, strict=True)
        if guess.boxes is not None
    ]
    return float(_precision_and_recall(comparisons, _ALL)[0].mean())


def best_threshold(data: Dataset, predictions: Sequence[Predictions]) -> float | None:
    """The score that gives the best F1 at an OKS of 0.5, if any prediction is right."""
    scores, right, wrong, sought = _curves(_compare_poses(data, predictions), _ALL)
    if not right[0].any():
        return None
    best = int((right[0] / (right[0] + wrong[0] + sought)).argmax())
    return float(scores[best] + np.append(scores, 0)[best + 1]) / 2


class Pair(NamedTuple):
    """A labelled person, and the prediction that goes with them."""

    picture: int
    person: int
    guess: int | None
    oks: float
    errors: Array  # (K,) in longer sides of the box; NaN if unlabelled, infinite if not found


def pairs(data: Dataset, predictions: Sequence[Predictions]) -> Iterator[Pair]:
    """Each labelled person gets the best-scoring free prediction that is most like them."""
    for index, (one, guess) in enumerate(
        zip(_compare_poses(data, predictions), predictions, strict=True)
    ):
        picture, free = one.picture, ~one.ignored
        partner: dict[int, int] = {}
        for least in (0.5, 0.05):
            for d, row in enumerate(one.similarity):
                if d not in partner.values() and (row * free).max(initial=0) >= least:
                    person = int((row * free).argmax())
                    partner[person], free[person] = d, False
        for person in np.flatnonzero(picture.posed).tolist():
            found = partner.get(person)
            points = np.inf if found is None else guess.keypoints[found]
            side = max(1.0, (picture.boxes[person, 2:] - picture.boxes[person, :2]).max())
            errors = np.linalg.norm(points - picture.keypoints[person], axis=1) / side
            errors[picture.visibility[person] <= ABSENT] = np.nan
            oks = 0.0 if found is None else float(one.similarity[found, person])
            yield Pair(index, person, found, oks, errors)


def point_metrics(data: Dataset, predictions: Sequence[Predictions]) -> dict[str, float]:
    """Mean OKS, and the share of points within 5% of the box's longer side. Misses count as 0."""
    found = list(pairs(data, predictions))
    errors = np.concatenate([pair.errors for pair in found])
    return {
        "mean_OKS": float(np.mean([pair.oks for pair in found])),
        "PCK5": float((errors <= 0.05).sum() / (~np.isnan(errors)).sum()),
    }


def brief(data: Dataset, predictions: Sequence[Predictions]) -> dict[str, float]:
    """AP and the point metrics, for a training curve."""
    precision = _precision_and_recall(_compare_poses(data, predictions), _ALL)[0]
    return {"AP": float(np.nan_to_num(precision.mean()))} | point_metrics(data, predictions)
