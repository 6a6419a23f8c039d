"""A table of every point in a folder of photos, with one row a point.

pip install pandas
python examples/to_pandas.py FOLDER

For a clip, `featherpose predict` writes such a table itself, as NAME.csv.
"""

import sys
from pathlib import Path

import pandas as pd

import featherpose

model = featherpose.load()
photos = sorted(Path(sys.argv[1]).glob("*.jpg", case_sensitive=False))

table = pd.DataFrame(
    [
        (photo.name, person, name, *poses.keypoints[person, k], poses.keypoint_scores[person, k])
        for photo, poses in zip(photos, model.batch(photos), strict=True)
        for person in range(len(poses))
        for k, name in enumerate(poses.skeleton.names)
    ],
    columns=["photo", "person", "point", "x", "y", "score"],
)
print(table[table.score >= 0.3].to_string(index=False))
