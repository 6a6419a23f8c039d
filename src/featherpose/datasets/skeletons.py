"""The skeleton that a label file describes. Limbs and flip pairs never block a dataset."""

import re
import reprlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from featherpose.datasets.dataset import Faults
from featherpose.datasets.values import identifier, number
from featherpose.errors import FeatherposeError
from featherpose.skeleton import COCO, Pairs, Skeleton, canonical_name

# How the words for left and right begin, in the languages that labels most often come in.
_SIDE_WORDS = (
    ("left", "right"),
    ("link", "recht"),
    ("gauche", "droit"),
    ("izq", "der"),
    ("esq", "dir"),
    ("sinistr", "destr"),
    ("port", "starboard"),
    ("左", "右"),
)


def read_skeleton(
    path: Path,
    faults: Faults,
    names: Any,
    limbs: Any,
    sigmas: Any,
    flip_idx: Any = None,
    from_zero: bool = False,
) -> Skeleton:
    """With no `limbs`, points that have COCO's names get COCO's."""
    try:
        if not isinstance(names, list | tuple) or any(isinstance(n, list | dict) for n in names):
            raise ValueError("the points' names must be a plain list")
        names = [str(name) for name in names]
        pairs = _flip_pairs(path, faults, flip_idx, names)
        sigmas = [number(sigma, "sigma") for sigma in sigmas] if sigmas else None
        bare = Skeleton.from_names(names, (), pairs, sigmas)
    except (FeatherposeError, TypeError, ValueError) as error:
        raise FeatherposeError(f"{path}: {error}") from error
    if pairs and set(map(frozenset, pairs)) != set(map(frozenset, bare.flip_pairs)):
        faults.warning(
            path, "flip_idx disagrees with the left and right names, so the names decide"
        )
    if (bare.names, bare.sigmas) == (COCO.names, COCO.sigmas):
        return COCO
    if limbs:
        return replace(bare, limbs=_limbs(path, faults, limbs, bare, from_zero))
    found = bare.find(COCO.names)
    ends = ((found[a], found[b]) for a, b in COCO.limbs)
    return replace(bare, limbs=tuple((a, b) for a, b in ends if a is not None and b is not None))


def _ids(values: Any) -> list[int | str]:
    """Nothing, unless `values` is a list of numbers or names."""
    try:
        return [identifier(value) for value in values] if isinstance(values, list) else []
    except ValueError:
        return []


def _limbs(path: Path, faults: Faults, limbs: Any, skeleton: Skeleton, from_zero: bool) -> Pairs:
    """Their ends are names, or numbers that count from 1, as COCO's do, unless one is 0."""
    written = limbs if isinstance(limbs, list) else [limbs]
    used = {end for limb in written for end in _ids(limb) if isinstance(end, int)}
    base = 0 if from_zero or 0 in used else 1
    if base and used and max(used) < len(skeleton):
        faults.note(path, "its limbs could count from 0 or from 1, and are read from 1")
    index: dict[int | str, int] = {k + base: k for k in range(len(skeleton))}
    index |= {canonical_name(name): k for k, name in enumerate(skeleton.names)}
    kept = []
    for limb in written:
        match [index.get(canonical_name(e) if isinstance(e, str) else e) for e in _ids(limb)]:
            case [int(a), int(b)]:
                kept.append((a, b))
            case _:
                faults.warning(
                    path,
                    f"the limb {reprlib.repr(limb)} does not join two of its {len(skeleton)} "
                    "points, and is left out",
                )
    return tuple(kept)


def _flip_pairs(path: Path, faults: Faults, flip_idx: Any, names: list[str]) -> Pairs:
    if flip_idx is None:
        return ()
    flip, identity = [i for i in _ids(flip_idx) if isinstance(i, int)], list(range(len(names)))
    if sorted(flip) != identity or [flip[i] for i in flip] != identity:
        faults.warning(
            path, f"flip_idx does not swap {len(names)} points in pairs, so it is not used"
        )
        return ()
    if flip == identity:
        faults.warning(
            path,
            "flip_idx is the identity, which would swap left and right in mirrored pictures, so it "
            "is not used",
        )
    pairs = tuple((i, j) for i, j in enumerate(flip) if i < j)
    if unlike := [(names[i], names[j]) for i, j in pairs if not _may_mirror(names[i], names[j])]:
        faults.mend(
            path,
            f"flip_idx pairs {', '.join(f'{a!r} with {b!r}' for a, b in unlike)}, whose names are "
            "not those of one part on two sides, so it is not used",
        )
        return ()
    return pairs


def _may_mirror(a: str, b: str) -> bool:
    """Whether two names differ only in a side, a number or a letter, as `paw_1` and `paw_2` do."""
    first, second = (re.findall(r"\d+|[a-z]+|[^\W_]", canonical_name(name)) for name in (a, b))
    differing = [(x, y) for x, y in zip(first, second, strict=False) if x != y]
    if len(first) != len(second) or len(differing) != 1:
        return False
    [(x, y)] = differing
    if {"left", "right"} & set(first) & set(second):
        return False
    if (x + y).isdecimal() or len(x + y) == 2:
        return True
    return any(
        (one.startswith(left) and other.startswith(right))
        or other in (one.replace(left, right, 1), re.sub("^l", "r", one), re.sub("l$", "r", one))
        for one, other in ((x, y), (y, x))
        for left, right in _SIDE_WORDS
    )
