"""What a point's score means: how often each kind of point is sure, and how often it is then right.

python benchmarks/point_scores.py DATA --split val

A half-body shot is a picture of one person with both hips and knees labelled, cut off at the hips.
"""

import numpy as np
from scoring import scoring_parser

import featherpose
from featherpose.datasets.dataset import ABSENT, HIDDEN, VISIBLE
from featherpose.datasets.opening import open_dataset
from featherpose.evaluation import metrics, protocols
from featherpose.media.images import read_image
from featherpose.poses import KEYPOINT_THRESHOLD

NEAR = 0.05  # in longer sides of the box

arguments = scoring_parser(__doc__).parse_args()

model = featherpose.load(arguments.model, threads=arguments.threads)
hips, knees, legs = (
    model.manifest.skeleton.are(*x) for x in (["hip"], ["knee"], ["knee", "ankle"])
)
with open_dataset(arguments.data) as splits:
    data = splits.named(arguments.split)
    found = protocols.predict_all(
        model.streams, data, min_score=model.manifest.min_score, threads=model.threads
    )
    halves = []
    for picture in data.pictures:
        if len(picture.boxes) == 1 and (picture.visibility[0, hips | knees] > ABSENT).all():
            cut = picture.keypoints[0, hips, 1].mean()
            if picture.keypoints[0, legs & (picture.visibility[0] > ABSENT), 1].min() > cut:
                halves.append(model(read_image(picture.path)[: round(cut)], max_people=1))

pairs = [p for p in metrics.pairs(data, protocols.as_predictions(found)) if p.guess is not None]
scores = np.array([found[p.picture].keypoint_scores[p.guess] for p in pairs])
labels = np.array([data.pictures[p.picture].visibility[p.person] for p in pairs])
errors = np.array([p.errors for p in pairs])

print(f"{data.name}: {len(pairs)} people found. Points that score {KEYPOINT_THRESHOLD} or more:")
for name, label in (("visible", VISIBLE), ("hidden", HIDDEN), ("unlabelled", ABSENT)):
    print(f"  {name:12}{(scores[labels == label] >= KEYPOINT_THRESHOLD).mean():.0%}")
grown = np.concatenate([half.keypoint_scores[:, legs] for half in halves]) >= KEYPOINT_THRESHOLD
print(f"  knees and ankles in {len(grown)} of {len(halves)} half-body shots: {grown.mean():.0%}")
print(f"Share of labelled points within {NEAR:.0%} of the box, by score:")
for low, high in ((0, KEYPOINT_THRESHOLD), (KEYPOINT_THRESHOLD, 0.6), (0.6, 1.01)):
    chosen = (labels > ABSENT) & (scores >= low) & (scores < high)
    print(f"  {low:.1f} to {high:.1f}  {(errors[chosen] <= NEAR).mean():.0%}")
