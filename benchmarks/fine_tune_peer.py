"""Give YOLO26n-pose ten minutes on a dataset, and write its results for `featherpose eval`.

python benchmarks/fine_tune_peer.py DATA results.json [WEIGHTS]
featherpose eval --data DATA --results results.json

Without WEIGHTS, a path to Ultralytics' own yolo26n-pose.pt, it starts from nothing.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from featherpose.datasets.opening import open_dataset

data, results = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()
start = Path(sys.argv[3]).resolve() if sys.argv[3:] else "yolo26n-pose.yaml"

with open_dataset(data) as splits, tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": scratch}
    import torch
    from ultralytics import YOLO

    parts = dict(zip(("train", "val"), splits.for_training(), strict=True))
    for name, part in parts.items():
        for kind in ("images", "labels"):
            Path(name, kind).mkdir(parents=True)
        for picture in part.pictures:
            Path(name, "images", picture.path.name).symlink_to(picture.path)
            low, high = (
                ((picture.boxes[:, i : i + 2] + 0.5) / picture.size).clip(0, 1) for i in (0, 2)
            )
            points = np.dstack(
                [((picture.keypoints + 0.5) / picture.size).clip(0, 1), picture.visibility]
            )
            points = points.reshape(len(low), 3 * len(splits.skeleton))
            rows = np.column_stack([np.zeros(len(low)), (low + high) / 2, high - low, points])
            np.savetxt(Path(name, "labels", f"{picture.path.stem}.txt"), rows, "%.6g")
    config = {"path": scratch, "train": "train", "val": "val", "names": ["subject"]}
    Path("data.yaml").write_text(json.dumps(config | {"kpt_shape": [len(splits.skeleton), 3]}))

    # The pictures' own size, no validation on the way, and every core: all in the peer's favour.
    side = min(640, -(-max(parts["train"].pictures[0].size) // 32) * 32)
    model = YOLO(start)
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(os.cpu_count()))
    model.train(
        data="data.yaml",
        time=10 / 60,
        imgsz=side,
        val=False,
        plots=False,
        cache=True,
        project=scratch,
    )

    records = []
    for picture in parts["val"].pictures:
        [found] = model.predict(picture.path, imgsz=side, conf=0.001, max_det=20, verbose=False)
        for points, score in zip(
            found.keypoints.data.numpy(), found.boxes.conf.tolist(), strict=True
        ):
            keypoints = (points - (0.5, 0.5, 0)).ravel().tolist()
            records.append({"image_id": picture.id, "keypoints": keypoints, "score": score})
results.write_text(json.dumps(records))
