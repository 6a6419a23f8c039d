"""What the points of a pose are called, and how they connect."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featherpose.errors import FeatherposeError, unknown

DEFAULT_SIGMA = 0.07

Pairs = tuple[tuple[int, int], ...]

_SIDES = {"left": "left", "l": "left", "right": "right", "r": "right"}
_COCO_PARTS = {
    "eye": 0.025,
    "ear": 0.035,
    "shoulder": 0.079,
    "elbow": 0.072,
    "wrist": 0.062,
    "hip": 0.107,
    "knee": 0.087,
    "ankle": 0.089,
}
_COCO_SIGMAS = {"nose": 0.026} | {
    f"{side}_{part}": sigma for part, sigma in _COCO_PARTS.items() for side in ("left", "right")
}


@lru_cache(maxsize=4096)
def canonical_name(name: str) -> str:
    """One spelling for `Left Ear`, `leftEar`, `L_ear` and `ear-left`: `left_ear`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    words = re.findall(r"[^\W_]+", spaced.casefold())
    sides = [word for word in words if word in _SIDES]
    if len(sides) == 1:
        words = [_SIDES[sides[0]], *(word for word in words if word not in _SIDES)]
    return "_".join(words) or name


@cache
def _parts(names: tuple[str, ...]) -> list[str]:
    return [canonical_name(name).split("_")[-1] for name in names]


def unnamed_points(count: int) -> tuple[str, ...]:
    """Names for points whose labels give none."""
    return tuple(f"point_{i}" for i in range(count))


def _side(name: str) -> str | None:
    first = canonical_name(name).split("_")[0]
    return first if first in ("left", "right") else None


def pairs_from_names(names: Sequence[str]) -> Pairs:
    """The (left, right) index pairs, or none at all if some other point may have a side."""
    index = {canonical_name(name): i for i, name in enumerate(names)}
    pairs = tuple(
        (i, index[partner])
        for name, i in index.items()
        if _side(name) == "left" and (partner := name.replace("left", "right", 1)) in index
    )
    rest = {name for name, i in index.items() if not any(i in pair for pair in pairs)}
    # `lf_paw` beside `rf_paw` is probably a pair, but not surely.
    mirrored = (
        name[: side.start()] + ("right" if side[0] == "left" else "r") + name[side.end() :]
        for name in rest
        for side in re.finditer("left|l", name)
    )
    return () if any(map(_side, rest)) or rest.intersection(mirrored) else pairs


@dataclass(frozen=True)
class Skeleton:
    """Point names, limbs and flip pairs (as index pairs), and each point's OKS sigma."""

    names: tuple[str, ...]
    limbs: Pairs
    flip_pairs: Pairs
    sigmas: tuple[float, ...]
    # That of the COCO labels that it came from, which COCO results must repeat.
    category_id: int = field(default=1, repr=False, compare=False)

    def __post_init__(self) -> None:
        count = len(self.names)
        if count == 0 or len(set(map(canonical_name, self.names))) != count:
            raise FeatherposeError(f"Every point needs a name of its own, but got {self.names}.")
        if len(self.sigmas) != count or not all(0 < sigma < math.inf for sigma in self.sigmas):
            raise FeatherposeError(f"A skeleton of {count} points needs {count} positive sigmas.")
        for pair in self.limbs + self.flip_pairs:
            if len(pair) != 2 or not all(0 <= i < count for i in pair):
                raise FeatherposeError(f"The pair {pair} does not join two of {count} points.")

    @classmethod
    def from_names(
        cls,
        names: Iterable[str],
        limbs: Iterable[tuple[int, int]] = (),
        flip_pairs: Pairs = (),
        sigmas: Iterable[float] | None = None,
    ) -> "Skeleton":
        """Fill in what the names imply.

        Left and right names decide the flip pairs, unless `flip_pairs` holds all of theirs.
        COCO's sigmas were measured on people, so they apply only if the names hold its 12 limb
        joints.
        """
        try:
            names = tuple(names)
            keys = [canonical_name(name) for name in names]
            if sigmas is None:
                known = _COCO_SIGMAS if set(list(_COCO_SIGMAS)[5:]) <= set(keys) else {}
                sigmas = (known.get(key, DEFAULT_SIGMA) for key in keys)
            pairs = pairs_from_names(names)
            if set(map(frozenset, pairs)) < set(map(frozenset, flip_pairs)):
                pairs = flip_pairs
            return cls(names, tuple(limbs), pairs, tuple(sigmas))
        except TypeError as error:
            raise FeatherposeError(
                f"A skeleton takes names as text, pairs of indices and numbers as sigmas ({error})."
            ) from error

    def __len__(self) -> int:
        return len(self.names)

    def index(self, name: str) -> int:
        """Where the named point is."""
        [found] = self.find([str(name)])
        if found is None:
            raise unknown("point", name, self.names)
        return found

    def are(self, *parts: str) -> NDArray[np.bool_]:
        """Which points are one of these parts of the body, on either side."""
        return np.array([part in parts for part in _parts(self.names)])

    def find(self, names: Iterable[str]) -> list[int | None]:
        """Where each of `names` is in this skeleton, however it is spelt; None if it is not."""
        index = {canonical_name(name): i for i, name in enumerate(self.names)}
        return [index.get(canonical_name(name)) for name in names]

    def shared(self, other: "Skeleton") -> list[int | None]:
        """Where each point of `other` is in this one. Unnamed ones match only in equal numbers."""
        if not self.named and len(self) != len(other):
            return [None] * len(other)
        return self.find(other.names)

    @property
    def named(self) -> bool:
        return self.names != unnamed_points(len(self))

    @property
    def flip_order(self) -> list[int]:
        """For each point, the point that takes its place in a mirrored picture."""
        order = list(range(len(self)))
        for a, b in self.flip_pairs:
            order[a], order[b] = b, a
        return order

    @property
    def sides(self) -> list[str | None]:
        """`"left"`, `"right"` or None for each point; an unnamed flip pair reads (left, right)."""
        sides = [_side(name) for name in self.names]
        for a, b in self.flip_pairs:
            sides[a], sides[b] = sides[a] or "left", sides[b] or "right"
        return sides

    def to_dict(self) -> dict[str, Any]:
        data = {each.name: getattr(self, each.name) for each in fields(self)}
        if self.category_id == 1:
            del data["category_id"]
        return data

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Skeleton":
        return cls(
            tuple(data["names"]),
            tuple((a, b) for a, b in data["limbs"]),
            tuple((a, b) for a, b in data["flip_pairs"]),
            tuple(data["sigmas"]),
            data.get("category_id", 1),
        )


_FACE = ((0, 1), (0, 2), (1, 3), (2, 4))
_TRUNK = ((5, 6), (5, 11), (6, 12), (11, 12))
_ARMS = ((5, 7), (7, 9), (6, 8), (8, 10))
_LEGS = ((11, 13), (13, 15), (12, 14), (14, 16))

COCO = Skeleton.from_names(_COCO_SIGMAS, _TRUNK + _LEGS + _ARMS + _FACE)
