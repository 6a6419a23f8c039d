"""Hand results to supervision, for its annotators, zones and counters.

pip install supervision
python examples/to_supervision.py PHOTO DRAWING.png
"""

import sys

import cv2
import numpy as np
import supervision as sv

import featherpose

image = cv2.imread(sys.argv[1])
poses = featherpose.load()(image, bgr=True)

classes = np.zeros(len(poses), int)
detections = sv.Detections(poses.boxes, None, poses.scores, classes, tracker_id=poses.ids)
# supervision leaves out a point at (0, 0), and counts points from 1.
points = sv.KeyPoints(poses.keypoints * (poses.keypoint_scores[..., None] >= 0.3), classes)
edges = [(a + 1, b + 1) for a, b in poses.skeleton.limbs]

image = sv.BoxAnnotator().annotate(image, detections)
image = sv.EdgeAnnotator(edges=edges).annotate(image, points)
with open(sys.argv[2], "xb") as file:
    file.write(cv2.imencode(".png", image)[1])
