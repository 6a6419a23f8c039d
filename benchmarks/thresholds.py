"""At each score threshold: how often one clear person gives exactly one, and nobody gives nobody.

python benchmarks/thresholds.py DATA --split holdout     # to choose a threshold
python benchmarks/thresholds.py DATA --split val         # only to report

A picture of one clear person has one label, with 10 or more points and a box at least a third of
the picture tall or wide.
"""

import numpy as np
from scoring import scoring_parser

import featherpose
from featherpose.datasets.opening import open_dataset
from featherpose.evaluation import metrics, protocols

arguments = scoring_parser(__doc__).parse_args()

model = featherpose.load(arguments.model, threads=arguments.threads)
with open_dataset(arguments.data) as splits:
    data = splits.named(arguments.split)
    found = protocols.predict_all(model.streams, data, min_score=0.15, threads=model.threads)

nobody = np.array([len(p.boxes) == 0 for p in data.pictures])
one = np.array(
    [
        len(p.boxes) == 1
        and (p.visibility > 0).sum() >= 10
        and ((p.boxes[0, 2:] - p.boxes[0, :2]) / p.size).max() >= 1 / 3
        for p in data.pictures
    ]
)
print(f"{data.name}: {one.sum()} pictures of one clear person, {nobody.sum()} of nobody")
print("threshold  exactly one  nobody  people found (OKS 0.5)")
for threshold in sorted({0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, model.manifest.min_score}):
    kept = [poses[poses.scores >= threshold] for poses in found]
    counts = np.array([len(poses) for poses in kept])
    recall = np.mean(
        [pair.oks >= 0.5 for pair in metrics.pairs(data, protocols.as_predictions(kept))]
    )
    shares = (counts[one] == 1).mean(), (counts[nobody] == 0).mean(), recall
    print(f"{threshold:9.2f}", *(f"{share:10.0%}" for share in shares))
