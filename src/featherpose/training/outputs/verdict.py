"""Whether a model is good enough, and if not, whether it lacks time or labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from featherpose.datasets.dataset import Dataset
from featherpose.errors import counted
from featherpose.evaluation import metrics, protocols
from featherpose.geometry import Array
from featherpose.poses import Poses

NEAR = 0.05
"""A point within this share of its box's longer side is placed well, as PCK5 counts it."""

_GOOD = 0.9  # the share of points that are placed well
_GAP = 0.1  # by which that share is higher on training pictures, if labels are what is lacking
_FEW_SAMPLES = 2000
_FEW_INSTANCES = 10


class Errors(NamedTuple):
    """Of a model's poses, for each of N labelled instances."""

    pairs: list[metrics.Pair]
    shares: Array  # (N, K) of the box's longer side; NaN if unlabelled, infinite if not found
    pixels: Array  # (N, K)
    spurious: int  # poses that go with no label

    @classmethod
    def of(cls, data: Dataset, found: Sequence[Poses]) -> "Errors":
        pairs = list(metrics.pairs(data, protocols.as_predictions(found)))
        boxes = np.array([data.pictures[pair.picture].boxes[pair.person] for pair in pairs])
        shares = np.array([pair.errors for pair in pairs])
        sides = (boxes[:, 2:] - boxes[:, :2]).max(1, keepdims=True).clip(min=1)
        spurious = sum(
            max(0, len(poses) - len(picture.boxes))
            for picture, poses in zip(data.pictures, found, strict=True)
            if not picture.crowd.any()
        )
        return cls(pairs, shares, shares * sides, spurious)

    @property
    def well_placed(self) -> float:
        return float((self.shares <= NEAR).sum() / (~np.isnan(self.shares)).sum())

    @property
    def quality(self) -> float:
        """The same share, less in proportion if there are spurious poses."""
        return self.well_placed * len(self.pairs) / (len(self.pairs) + self.spurious)


class Verdict(NamedTuple):
    title: str
    evidence: str
    advice: str


def judge(val: Errors, train: Errors, samples: int, run: str) -> Verdict:
    """A model that cannot yet place the points that it learns from lacks time. One that can, and
    fails on other pictures, lacks labels."""
    placed = val.pixels[np.isfinite(val.pixels)]
    found = sum(pair.guess is not None for pair in val.pairs)
    evidence = (
        f"On pictures that it never trained on, it finds {found:,} of {len(val.pairs):,}, with "
        f"{counted(val.spurious, 'extra pose')}, and puts {val.well_placed:.0%} of points within "
        f"{NEAR:.0%} of the box. On pictures that it trained on, {train.well_placed:.0%}."
    )
    if len(placed):
        evidence = f"The median error is {np.median(placed):.1f} pixels. {evidence}"
    label = (
        f"Choose more with featherpose frames CLIP --model {run} --out more, correct them, and "
        "train on all the labels."
    )
    longer = "Train again with more --minutes, and a new --out."
    if val.quality >= _GOOD:
        if len(val.pairs) < _FEW_INSTANCES:
            few = f"It does well, but {len(val.pairs)} held out are too few to tell."
            return Verdict("Short of labels", evidence, f"{few} {label}")
        advice = f"Watch it track a clip of another day: featherpose predict CLIP --model {run}"
        return Verdict("Good enough", evidence, advice)
    if samples < _FEW_SAMPLES:
        short = f"The run was too short: it saw {samples:,} samples, and needs several thousand."
        return Verdict("Still improving", evidence, f"{short} {longer}")
    if train.quality >= min(val.quality + _GAP, _GOOD + _GAP / 2):
        learnt = "It has learnt these pictures better than it does on others."
        return Verdict("Short of labels", evidence, f"{learnt} {label}")
    advice = (
        f"It has not yet learnt even its training pictures. {longer} If that gains nothing, look "
        "among the report's worst predictions for labels that are wrong or missing."
    )
    return Verdict("Still improving", evidence, advice)
