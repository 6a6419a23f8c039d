"""AP on a dataset whose pictures are turned, as a stand-in for people lying down or upside down.

python benchmarks/turned.py DATA --split val
"""

from dataclasses import replace

import numpy as np
from scoring import scoring_parser

import featherpose
from featherpose.datasets.opening import open_dataset
from featherpose.evaluation import metrics, protocols
from featherpose.geometry import Array, Size
from featherpose.model import read_for_prediction


def turned_back(points: Array, size: Size, quarters: int) -> Array:
    """Undo `np.rot90` on the points of a picture whose size was `size` before it."""
    for turn in reversed(range(quarters)):
        points = np.stack([size[turn % 2] - 1 - points[..., 1], points[..., 0]], -1)
    return points


arguments = scoring_parser(__doc__).parse_args()

pipeline = featherpose.load(arguments.model, threads=arguments.threads).pipeline
with open_dataset(arguments.data) as splits:
    data = splits.named(arguments.split)
    print(f"{data.name}: {len(data)} pictures\ndegrees     AP   AP50")
    for quarters in range(3):
        found = []
        for picture in data.pictures:
            image, size = read_for_prediction(picture.path)
            image = np.ascontiguousarray(np.rot90(image, quarters))
            seen = size[::-1] if quarters % 2 else size
            poses = pipeline(image, seen, protocols.MIN_SCORE, metrics.MOST_PEOPLE)
            found.append(replace(poses, keypoints=turned_back(poses.keypoints, size, quarters)))
        scores = metrics.keypoint_metrics(data, protocols.as_predictions(found))
        print(f"{90 * quarters:7}", *(f"{100 * scores[name]:6.1f}" for name in ("AP", "AP50")))
