"""AP on a dataset whose pictures are turned, as a stand-in for people lying down or upside down.

python benchmarks/turned.py DATA --split val
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scoring import scoring_parser

import featherpose
from featherpose import Model, Poses
from featherpose.datasets.dataset import Picture
from featherpose.datasets.opening import open_dataset
from featherpose.evaluation import metrics, protocols
from featherpose.geometry import Array, Size
from featherpose.model import read_for_prediction
from featherpose.threads import in_order


def turned_back(points: Array, size: Size, quarters: int) -> Array:
    """Undo `np.rot90` on the points of a picture whose size was `size` before it."""
    for turn in reversed(range(quarters)):
        points = np.stack([size[turn % 2] - 1 - points[..., 1], points[..., 0]], -1)
    return points


def predict_turned(model: Model, quarters: int, picture: Picture) -> Poses:
    image, size = read_for_prediction(picture.path)
    image = np.ascontiguousarray(np.rot90(image, quarters))
    seen = size[::-1] if quarters % 2 else size
    poses = model.streams(image, seen, protocols.MIN_SCORE, metrics.MOST_PEOPLE)
    return replace(poses, keypoints=turned_back(poses.keypoints, size, quarters))


arguments = scoring_parser(__doc__).parse_args()

model = featherpose.load(arguments.model, threads=arguments.threads)
with open_dataset(arguments.data) as splits:
    data = splits.named(arguments.split)
    print(f"{data.name}: {len(data)} pictures\ndegrees     AP   AP50")
    for quarters in range(3):
        look = partial(predict_turned, model, quarters)
        found = list(in_order(look, data.pictures, model.threads, 8 * model.threads))
        scores = metrics.keypoint_metrics(data, protocols.as_predictions(found))
        print(f"{90 * quarters:7}", *(f"{100 * scores[name]:6.1f}" for name in ("AP", "AP50")))
