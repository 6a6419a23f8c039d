"""Fine-tune YOLO11n-pose from its trained weights, and write its results for `featherpose eval`.

python benchmarks/fine_tune_peer.py DATA results.json WEIGHTS [MINUTES]

WEIGHTS is Ultralytics' yolo11n-pose.pt, or its state dict as .safetensors. The peer gets the
pictures, boxes, flip pairs and validation split that `featherpose train` gets, and 10 minutes by
default. Without a validation split, score its results with `eval --split holdout`.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from featherpose.datasets.opening import open_dataset
from featherpose.inference.runtime import available_cores

data, results, weights = (Path(argument).resolve() for argument in sys.argv[1:4])
minutes = float(sys.argv[4]) if sys.argv[4:] else 10

with open_dataset(data) as splits, tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": scratch}
    import torch
    from safetensors.torch import load_file
    from ultralytics import YOLO

    skeleton, parts = (
        splits.skeleton,
        dict(zip(("train", "val"), splits.for_training(), strict=True)),
    )
    for name, part in parts.items():
        for kind in ("images", "labels"):
            Path(name, kind).mkdir(parents=True)
        for i, picture in enumerate(part.pictures):
            Path(name, "images", f"{i}{picture.path.suffix}").symlink_to(picture.path)
            low, high = (
                ((picture.boxes[:, i : i + 2] + 0.5) / picture.size).clip(0, 1) for i in (0, 2)
            )
            points = np.dstack(
                [((picture.keypoints + 0.5) / picture.size).clip(0, 1), picture.visibility]
            )
            points = points.reshape(len(low), 3 * len(skeleton))
            rows = np.column_stack([np.zeros(len(low)), (low + high) / 2, high - low, points])
            np.savetxt(Path(name, "labels", f"{i}.txt"), rows, "%.6g")
    config = {"path": scratch, "train": "train", "val": "val", "names": ["subject"]}
    config |= {"kpt_shape": [len(skeleton), 3]}
    config |= {"flip_idx": skeleton.flip_order} if skeleton.flip_pairs else {}
    Path("data.yaml").write_text(json.dumps(config))

    if weights.suffix == ".safetensors":
        # Its trainer starts from a model's weights only if they came from a checkpoint.
        model, state, weights = YOLO("yolo11n-pose.yaml"), load_file(weights), Path("start.pt")
        network = type(model.model)("yolo11n-pose.yaml", nc=1, verbose=False)
        network.load_state_dict(state)
        torch.save({"model": network, "train_args": {"task": "pose"}}, weights)

    # In the peer's favour: every core, no validation on the way, and start-up comes on top.
    side = min(640, -(-max(parts["train"].pictures[0].size) // 32) * 32)
    model = YOLO(weights)
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(available_cores()))
    model.train(
        data="data.yaml",
        time=minutes / 60,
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
