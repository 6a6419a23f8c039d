"""The skeletons of other public datasets, with the order, names and sigmas that MMPose gives."""

from featherpose.skeleton import COCO, Pairs, Skeleton, pairs_from_names

_SIDES = "left", "right"
_FOOT = "big_toe", "small_toe", "heel"
_FINGERS = "thumb", "forefinger", "middle_finger", "ring_finger", "pinky_finger"
_KNUCKLES = [f"{finger}{joint}" for finger in _FINGERS for joint in range(1, 5)]

# Sigmas in thousandths, from COCO-WholeBody (Jin et al., 2020).
_FEET_SIGMAS = "68 66 66 92 94 94"
_HAND_SIGMAS = "29 22 35 37 47 26 25 24 35 18 24 22 26 17 21 21 32 20 19 22 31"
_FACE_SIGMAS = """
    42 43 44 43 40 35 31 25 20 23 29 32 37 38 43 41 45 13 12 11 11 12 12 11 11 13 15 9 7 7 7 12 9 8
    16 10 17 11 9 11 9 7 13 8 11 12 10 34 8 8 9 8 8 7 10 8 9 9 9 7 7 8 11 8 8 8 10 8
"""
# Runs of the 68 face points that a mirror reverses, each from its first to its last.
_FACE_RUNS = (0, 16), (17, 26), (31, 35), (48, 54), (55, 59), (60, 64), (65, 67)
_EYES = (36, 45), (37, 44), (38, 43), (39, 42), (40, 47), (41, 46)


def _sigmas(*tables: str) -> tuple[float, ...]:
    return tuple(int(word) / 1000 for table in tables for word in table.split())


def _hand_limbs(root: int) -> Pairs:
    return tuple((root + k * (k % 4 > 0), root + k + 1) for k in range(len(_KNUCKLES)))


def _foot_limbs(names: list[str]) -> Pairs:
    ends = ((f"{side}_ankle", f"{side}_{part}") for side in _SIDES for part in _FOOT)
    return tuple((names.index(a), names.index(b)) for a, b in ends)


def _halpe() -> Skeleton:
    names = [*COCO.names, "head", "neck", "hip", *(f"{s}_{part}" for part in _FOOT for s in _SIDES)]
    limbs = (*COCO.limbs, (17, 18), (18, 19), *_foot_limbs(names))
    return Skeleton.from_names(names, limbs, sigmas=COCO.sigmas + _sigmas("26 26 66", "79 " * 6))


def _whole_body() -> Skeleton:
    names = [*COCO.names, *(f"{side}_{part}" for side in _SIDES for part in _FOOT)]
    face, names = len(names), names + [f"face-{k}" for k in range(68)]
    limbs = COCO.limbs + _foot_limbs(names)
    for side in _SIDES:
        limbs += _hand_limbs(len(names))
        names += [f"{side}_{part}" for part in ("hand_root", *_KNUCKLES)]
    mirrored = [(a + k, b - k) for a, b in _FACE_RUNS for k in range((b - a + 1) // 2)]
    # The face's points are counted from the person's right, and a pair reads (left, right).
    pairs = pairs_from_names(names) + tuple((face + b, face + a) for a, b in (*mirrored, *_EYES))
    sigmas = COCO.sigmas + _sigmas(_FEET_SIGMAS, _FACE_SIGMAS, _HAND_SIGMAS, _HAND_SIGMAS)
    return Skeleton(tuple(names), limbs, pairs, sigmas)


HALPE = _halpe()
"""Halpe-26: COCO's points, the top of the head, the neck, the middle of the hips, and the feet."""

WHOLE_BODY = _whole_body()
"""COCO-WholeBody's 133: COCO's points, the feet, the face and both hands."""

HAND = Skeleton.from_names(["wrist", *_KNUCKLES], _hand_limbs(0), sigmas=_sigmas(_HAND_SIGMAS))
"""The 21 points of either hand."""
