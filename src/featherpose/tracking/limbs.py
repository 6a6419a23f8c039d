"""Which of a skeleton's left and right pairs make up the legs and the arms."""

from functools import cache
from string import digits
from typing import NamedTuple

import numpy as np

from featherpose.geometry import Array
from featherpose.skeleton import Skeleton, canonical_name

LEGS, ARMS = 0, 1
_LIMBS = (("hip", "knee", "ankle"), ("shoulder", "elbow", "wrist"))
_FOLLOWERS = (
    {"heel", "toe", "toes", "foot"},
    {"hand", "thumb", "pinky", "index", "finger", "forefinger"},
)


class Layout(NamedTuple):
    """A skeleton's pairs as limbs. The first two are the legs and the arms, if it has them."""

    left: Array  # (limb, 3) points; where a limb has no such pair, both are 0
    right: Array
    limb: Array  # (K,) for each point, the pair that it goes with
    pair: Array
    partner: Array
    stepping: tuple[int, ...]  # the limbs that are whole


@cache
def limb_layout(skeleton: Skeleton) -> Layout:
    slots = np.zeros((2 + len(skeleton.flip_pairs), 3, 2), int)
    limb, pair, count = np.zeros(len(skeleton), int), np.zeros(len(skeleton), int), 2
    sides = skeleton.sides
    for a, b in skeleton.flip_pairs:
        a, b = (b, a) if sides[a] == "right" else (a, b)
        words = canonical_name(skeleton.names[a]).split("_")[1:]
        stems = {word.rstrip(digits) for word in words}
        for i, parts in enumerate(_LIMBS):
            if len(words) == 1 and words[0] in parts:
                place = i, parts.index(words[0])
                slots[place] = a, b
                break
            if _FOLLOWERS[i] & stems and skeleton.find([f"left_{parts[2]}"]) != [None]:
                place = i, 2
                break
        else:
            place, count = (count, 2), count + 1
            slots[place] = a, b
        limb[[a, b]], pair[[a, b]] = place
    left, right = np.moveaxis(slots[:count], 2, 0)
    whole = tuple(i for i in (LEGS, ARMS) if (left[i] != right[i]).all())
    return Layout(left, right, limb, pair, np.array(skeleton.flip_order), whole)
