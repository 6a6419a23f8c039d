"""MPII's JSON, as HRNet and MMPose lay it out: one record a person, with pixels counted from 1."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from featherpose.datasets.dataset import Faults
from featherpose.datasets.marks import Marked, Subject, places_of
from featherpose.datasets.values import MALFORMED, describe, number

_LEGS = ("right_ankle", "right_knee", "right_hip", "left_hip", "left_knee", "left_ankle")
_SPINE = ("pelvis", "thorax", "upper_neck", "head_top")
_ARM = ("shoulder", "elbow", "wrist")
_ARMS = (*(f"right_{part}" for part in _ARM[::-1]), *(f"left_{part}" for part in _ARM))
NAMES = (*_LEGS, *_SPINE, *_ARMS)
LIMBS = (*pairwise(_LEGS), *pairwise(_SPINE), *pairwise(_ARMS))


def is_mpii(content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and {"image", "joints", "joints_vis"} <= first.keys()


def read(path: Path, content: Any, faults: Faults) -> Iterator[Marked]:
    people = defaultdict(list)
    for position, record in enumerate(content, 1):
        try:
            if not len(record["joints"]) == len(record["joints_vis"]) == len(NAMES):
                raise ValueError(f"its joints and joints_vis must each list MPII's {len(NAMES)}")
            points = {
                name: (number(x, "x") - 1, number(y, "y") - 1)
                for name, (x, y), seen in zip(
                    NAMES, record["joints"], record["joints_vis"], strict=True
                )
                if number(seen, "joints_vis") > 0
            }
            if points:
                people[str(record["image"])].append(Subject(points))
        except MALFORMED as error:
            faults.error(f"{path}: record {position}", describe(error))
    folders = [path.parent / name for name in (".", "images", "../images")]
    for name, subjects in people.items():
        yield Marked(f"{path}: {name}", places_of(name, *folders), subjects)
