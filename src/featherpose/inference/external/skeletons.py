"""Which skeleton a file means, when it gives only the number of its points."""

import re
from pathlib import Path

from featherpose.named_skeletons import HALPE, HAND, WHOLE_BODY
from featherpose.skeleton import COCO, Skeleton, unnamed_points

BY_COUNT = {len(skeleton): skeleton for skeleton in (COCO, HALPE, WHOLE_BODY, HAND)}


def by_count(count: int, export_name: str) -> Skeleton:
    """The animal models of MMPose and ViTPose have 17 points too, and only their names say so."""
    name = "/".join(Path(export_name).parts[-2:]).lower()
    if count in BY_COUNT and not re.search(r"ap-?10k|apt-?36k|animalpose", name):
        return BY_COUNT[count]
    return Skeleton.from_names(unnamed_points(count))
