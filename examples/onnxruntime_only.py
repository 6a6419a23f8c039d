"""Run an exported one-stage model with only NumPy and ONNX Runtime.

featherpose export --model one-stage --out exported
python onnxruntime_only.py exported picture.npy     # an (H, W, 3) RGB uint8 array
"""

import json
import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

folder, image = Path(sys.argv[1]), np.load(sys.argv[2])
record = json.loads((folder / "model.json").read_text())
network = record["networks"]["one-stage"]
session = onnxruntime.InferenceSession(folder / network["file"])

# Fit the picture onto a grey canvas that the stride divides. A real app would resize smoothly.
size, stride = np.array(image.shape[1::-1]), network["stride"]
scale = max(network["size"]) / size.max()
fitted = np.maximum(np.round(size * scale), 1).astype(int)
extent = -(-fitted // stride) * stride
left, top = corner = (extent - fitted) // 2
xs, ys = (
    ((np.arange(n) + 0.5) * side / n).astype(int) for n, side in zip(fitted, size, strict=True)
)
canvas = np.full((1, extent[1], extent[0], 3), 114, np.uint8)
canvas[0, top : top + fitted[1], left : left + fitted[0]] = image[ys[:, None], xs]

boxes, scores, points, _, heatmaps = (x[0] for x in session.run(None, {"images": canvas}))
cells = np.stack(np.indices(heatmaps.shape[1:])[::-1], -1) * 4 + 1.5  # their centres, in pixels
areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)

people = []
while scores.max() >= 0.4:
    best = scores.argmax()
    # Snap each point to the heatmap's peak near it, averaged over the cells around that peak.
    apart = ((cells - points[best][:, None, None]) ** 2).sum(-1)
    reach = max(8, network["snap_reach"] * areas[best] ** 0.5)
    logits = (heatmaps - apart / (2 * reach**2)).reshape(len(heatmaps), -1)
    flat = cells.reshape(-1, 2)
    near = np.abs(flat - flat[logits.argmax(1), None]).max(-1) <= 8
    weights = np.exp(logits - logits.max(1, keepdims=True)) * near
    snapped = weights @ flat / weights.sum(1, keepdims=True)
    keypoints = (snapped - corner + 0.5) / scale - 0.5
    people.append({"score": float(scores[best]), "keypoints": keypoints.round(1).tolist()})
    # Drop the candidates that overlap this person.
    sides = np.minimum(boxes[:, 2:], boxes[best, 2:]) - np.maximum(boxes[:, :2], boxes[best, :2])
    shared = sides.clip(0).prod(1)
    scores[shared / (areas + areas[best] - shared) > 0.5] = -1

print(json.dumps(people))
