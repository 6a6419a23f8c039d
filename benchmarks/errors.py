"""Where a model loses its AP: what it would score with each kind of error put right alone.

python benchmarks/errors.py DATA --split val --worst worst.jpg
"""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps
from scoring import scoring_parser

import featherpose
from featherpose import geometry
from featherpose.datasets.opening import open_dataset
from featherpose.evaluation import metrics, protocols

NEAR = 0.1  # in longer sides of the box: a point any farther off is lost, not just imprecise
CLOSE = 0.2  # the IoU with another person's box from which the two stand side by side

parser = scoring_parser(__doc__)
parser.add_argument("--worst", help="draw the 18 worst pictures here, then 18 from among the rest")
arguments = parser.parse_args()

model = featherpose.load(arguments.model, threads=arguments.threads)
with open_dataset(arguments.data) as splits:
    data = splits.named(arguments.split)
    found = protocols.predict_all(model.streams, data, threads=model.threads)
pairs = list(metrics.pairs(data, protocols.as_predictions(found)))


def report(name: str, people: list) -> None:
    scores = metrics.keypoint_metrics(data, protocols.as_predictions(people))
    print(f"{name:20}{100 * scores['AP']:.1f}")


def with_points_put_right(kind: str) -> list:
    people = [replace(poses, keypoints=poses.keypoints.copy()) for poses in found]
    for pair in (pair for pair in pairs if pair.guess is not None):
        picture, points = data.pictures[pair.picture], people[pair.picture].keypoints[pair.guess]
        truth, box = picture.keypoints[pair.person], picture.boxes[pair.person]
        twins = data.skeleton.flip_order
        to_twin = np.linalg.norm(points - truth[twins], axis=1) / (box[2:] - box[:2]).max()
        to_twin[picture.visibility[pair.person, twins] <= 0] = np.inf
        swapped = (pair.errors > NEAR) & (to_twin <= NEAR)
        chosen = {
            "swapped sides": swapped,
            "lost points": (pair.errors > NEAR) & ~swapped,
            "imprecise points": pair.errors <= NEAR,
        }[kind]
        points[chosen] = truth[chosen]
    return people


def without_false_people() -> list:
    kept = [[] for _ in found]
    for pair in (pair for pair in pairs if pair.guess is not None):
        kept[pair.picture].append(pair.guess)
    return [poses[sorted(rows)] for poses, rows in zip(found, kept, strict=True)]


def side_by_side(pair: metrics.Pair) -> bool:
    picture = data.pictures[pair.picture]
    overlaps = geometry.box_iou(picture.boxes[[pair.person]], picture.boxes)[0] * ~picture.crowd
    return bool(np.delete(overlaps, pair.person).max(initial=0) > CLOSE)


print(f"{data.name}: {len(pairs)} people, {sum(p.guess is None for p in pairs)} of them missed")
report("as it is", found)
for kind in ("imprecise points", "lost points", "swapped sides"):
    report(kind, with_points_put_right(kind))
report("false people", without_false_people())
if model.pipeline.estimator:
    report(
        "ground-truth boxes",
        protocols.predict_all(
            model.streams, data, protocols.ground_truth_boxes(data), threads=model.threads
        ),
    )
for name, close in (("apart", False), ("side by side", True)):
    oks = np.array([pair.oks for pair in pairs if side_by_side(pair) == close])
    print(f"{name}: {len(oks)} people, {(oks >= 0.5).mean():.0%} found at an OKS of 0.5")

if arguments.worst:
    scores = {pair.picture: [] for pair in pairs}
    for pair in pairs:
        scores[pair.picture].append(pair.oks)
    order = sorted(scores, key=lambda index: np.mean(scores[index]))
    sheet = Image.new("RGB", (6 * 320, 6 * 280))
    for place, index in enumerate(order[:18] + order[18 :: max(1, len(order) // 18)][:18]):
        poses = found[index][found[index].scores >= model.manifest.min_score]
        drawn = Image.fromarray(featherpose.draw(data.pictures[index].path, poses))
        sheet.paste(ImageOps.pad(drawn, (320, 280)), (place % 6 * 320, place // 6 * 280))
    sheet.save(arguments.worst)
