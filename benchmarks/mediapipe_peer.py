"""Answers each picture's path on standard input with MediaPipe's pose and time. See peers.py."""

import json
import sys
import time

import cv2
import numpy as np
from mediapipe.python.solutions.pose import Pose

COCO_POINTS = (0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28)

with Pose(static_image_mode=True) as pose:
    pose.process(np.zeros((64, 64, 3), np.uint8))
    for line in sys.stdin:
        image = cv2.cvtColor(cv2.imread(line.strip()), cv2.COLOR_BGR2RGB)
        start = time.perf_counter()
        found = pose.process(image).pose_landmarks
        answer = {"ms": 1000 * (time.perf_counter() - start), "keypoints": [], "scores": []}
        if found:
            marks = [found.landmark[i] for i in COCO_POINTS]
            answer["keypoints"] = [(m.x * image.shape[1], m.y * image.shape[0]) for m in marks]
            answer["scores"] = [float(np.mean([m.visibility for m in marks]))]
        print(json.dumps(answer), flush=True)
