"""The people found in one picture."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from html import escape
from typing import Any

import numpy as np

from featherpose.errors import FeatherposeError, check_number
from featherpose.geometry import Array
from featherpose.skeleton import Skeleton

KEYPOINT_THRESHOLD = 0.3
"""A point that scores below this is doubtful: it is not drawn."""

ANGLE_THRESHOLD = 0.6
"""A point that scores below this gives no angle, since it is too often in the wrong place."""

ANGLES = {
    f"{side}_{joint}": tuple(f"{side}_{part}" for part in (before, joint, after))
    for before, joint, after in (
        ("shoulder", "elbow", "wrist"),
        ("elbow", "shoulder", "hip"),
        ("shoulder", "hip", "knee"),
        ("hip", "knee", "ankle"),
    )
    for side in ("left", "right")
}
"""Each joint angle, and the three points that make it."""

_SHOWN_PEOPLE = 12


@dataclass(frozen=True, eq=False)
class Poses:
    """N people, best first, as parallel arrays in pixels of the upright picture."""

    keypoints: Array  # (N, K, 2) float32; never clamped to the picture, doubtful or not
    keypoint_scores: Array  # (N, K) in 0..1
    boxes: Array  # (N, 4) x1 y1 x2 y2
    scores: Array  # (N,) in 0..1
    skeleton: Skeleton
    ids: Array | None = None  # (N,) track ids, in video

    def __post_init__(self) -> None:
        people, points = len(self.scores), len(self.skeleton)
        shapes = {
            "keypoints": (people, points, 2),
            "keypoint_scores": (people, points),
            "boxes": (people, 4),
            "scores": (people,),
        } | ({} if self.ids is None else {"ids": (people,)})
        for name, shape in shapes.items():
            array = np.asarray(getattr(self, name), np.int64 if name == "ids" else np.float32)
            if array.shape != shape and (people or array.size):
                raise FeatherposeError(f"{name} must have shape {shape}, but has {array.shape}.")
            object.__setattr__(self, name, array.reshape(shape))

    @classmethod
    def empty(cls, skeleton: Skeleton) -> "Poses":
        nothing = np.empty(0)
        return cls(nothing, nothing, nothing, nothing, skeleton)

    @classmethod
    def join(cls, parts: Sequence["Poses"]) -> "Poses":
        """The people of one or more results, in their order."""
        names = parts[0]._arrays()
        return parts[0]._with(
            {name: np.concatenate([vars(p)[name] for p in parts]) for name in names}
        )

    def _arrays(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if isinstance(x, np.ndarray)}

    def _with(self, arrays: dict[str, Any]) -> "Poses":
        """Like `replace`, for arrays that need no checking."""
        other = object.__new__(Poses)
        vars(other).update(vars(self), **arrays)
        return other

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: int | slice | Sequence[int] | Array) -> "Poses":
        """Some of the people, by index, slice, list or mask. One person is a `Poses` of one."""
        if isinstance(which, str):
            raise FeatherposeError(f"People are chosen by number. Try poses.point({which!r}).")
        rows = np.atleast_1d(np.arange(len(self))[which])
        if rows.ndim > 1:
            raise FeatherposeError(f"People are chosen along one axis, but got {rows.shape}.")
        return self._with({name: x[rows] for name, x in self._arrays().items()})

    def __iter__(self) -> Iterator["Poses"]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"Poses({len(self)} with {len(self.skeleton)} points each)"

    def _repr_html_(self) -> str:
        """A table for notebooks: a row a point, and a column a person."""
        shown = self[:_SHOWN_PEOPLE]
        heads = range(len(shown)) if shown.ids is None else (f"id {id}" for id in shown.ids)
        rows = [["score", *(f"{score:.2f}" for score in shown.scores)]]
        rows.append(["box", *(", ".join(f"{x:.0f}" for x in box) for box in shown.boxes)])
        for k, name in enumerate(self.skeleton.names if len(self) else ()):
            points = zip(shown.keypoints[:, k], shown.keypoint_scores[:, k], strict=True)
            rows.append([escape(name), *(f"{x:.1f}, {y:.1f} ({s:.2f})" for (x, y), s in points)])
        head = "".join(f"<th>{text}</th>" for text in ("x, y (score)", *heads))
        body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
        cut = f"; the first {len(shown)} are shown" if len(shown) < len(self) else ""
        return f"<table><caption>{self!r}{cut}</caption><tr>{head}</tr>{body}</table>"

    def best_first(self) -> "Poses":
        return self[np.argsort(-self.scores, kind="stable")]

    def point(self, name: str) -> Array:
        """Everybody's named point, as (N, 2)."""
        return self.keypoints[:, self.skeleton.index(name)]

    def angles(self, min_score: float = ANGLE_THRESHOLD) -> dict[str, Array]:
        """Interior angles in the picture plane, as (N,) degrees for each joint of `ANGLES`.

        A straight joint gives 180, and one with a point below `min_score` NaN. Joints that the
        skeleton lacks are left out.
        """
        min_score = check_number("min_score", min_score)
        joints, triples = _angle_points(self.skeleton)
        before, corner, after = (self.keypoints @ np.array([1, 1j]))[:, triples].T
        turn = (before - corner) * (after - corner).conj()
        sure = (self.keypoint_scores[:, triples] >= min_score).all(2).T & (turn != 0)
        degrees = np.where(sure, np.abs(np.angle(turn, deg=True)), np.nan)
        return dict(zip(joints, degrees, strict=True))

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON: pixels to two decimals, and scores to four."""
        columns = {} if self.ids is None else {"id": self.ids.tolist()}
        columns |= {
            "score": rounded(self.scores, 4),
            "box": rounded(self.boxes, 2),
            "keypoints": rounded(self.keypoints, 2),
            "keypoint_scores": rounded(self.keypoint_scores, 4),
        }
        people = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        return {"skeleton": self.skeleton.to_dict(), "people": people}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Poses":
        """The way back from `to_dict`."""
        try:
            people = data["people"]
            tracked = any("id" in person for person in people)
            return cls.from_people(people, Skeleton.from_dict(data["skeleton"]), tracked)
        except (KeyError, TypeError, ValueError) as error:
            raise FeatherposeError(f"This is not what Poses.to_dict gives ({error!r}).") from error

    @classmethod
    def from_people(
        cls, people: list[dict[str, Any]], skeleton: Skeleton, tracked: bool
    ) -> "Poses":
        """The way back from the `people` of `to_dict`."""
        keys = ("keypoints", "keypoint_scores", "box", "score")
        points, point_scores, boxes, scores = (np.array([p[key] for p in people]) for key in keys)
        ids = np.array([person["id"] for person in people]) if tracked else None
        return cls(points, point_scores, boxes, scores, skeleton, ids)


@lru_cache(maxsize=8)
def _angle_points(skeleton: Skeleton) -> tuple[list[str], Array]:
    """The joints of `ANGLES` that a skeleton has, and their (J, 3) points."""
    found = {joint: skeleton.find(names) for joint, names in ANGLES.items()}
    whole = {joint: points for joint, points in found.items() if None not in points}
    return list(whole), np.array(list(whole.values()), int).reshape(-1, 3)


@dataclass(frozen=True, eq=False)
class Frame:
    """One frame of a clip, and the people in it."""

    index: int  # from 0
    time: float  # seconds
    image: Array | None  # None in results that were read back
    poses: Poses
    raw: Poses  # the same people before smoothing


def rounded(array: Array, decimals: int) -> Any:
    return array.astype(float).round(decimals).tolist()
