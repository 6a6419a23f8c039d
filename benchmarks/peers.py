"""Our speed beside the peers', in turns in one run on two threads, and the README's plot.

pip install ".[openvino,train]" ultralytics
python -m venv mp && mp/bin/pip install mediapipe==0.10.21
python benchmarks/peers.py DATA --mediapipe mp/bin/python --plot speed.png

DATA holds coco-mini and videos. We and MediaPipe are timed from pixels to poses. YOLO26n-pose is
timed as the bare network at 640x640, with random weights, which take the same time as real ones.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import featherpose
from featherpose.datasets.opening import open_dataset
from featherpose.deploy.benchmark import Stopwatch
from featherpose.evaluation import metrics
from featherpose.inference.runtime import openvino_core
from featherpose.machine import describe_machine
from featherpose.media.images import read_image
from featherpose.media.sources import read_frames
from featherpose.plots import scatter

THREADS = 2
YOLO_PUBLISHED_AP = 57.2  # by Ultralytics, on all of val2017, after training on all of COCO
YOLO, YOLO_OPENVINO = "YOLO26n-pose, ONNX Runtime", "YOLO26n-pose, OpenVINO"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("--mediapipe", help="a Python that has mediapipe, which needs an older NumPy")
parser.add_argument("--plot", type=Path)
arguments = parser.parse_args()


def yolo_networks() -> dict:
    import onnxruntime

    export = "from ultralytics import YOLO\n"
    export += "YOLO('yolo26n-pose.yaml').export(format='onnx', simplify=False)"
    with tempfile.TemporaryDirectory() as folder:
        offline = os.environ | {
            "YOLO_OFFLINE": "true",
            "YOLO_AUTOINSTALL": "false",
            "YOLO_CONFIG_DIR": folder,
        }
        subprocess.run(
            [sys.executable, "-c", export], cwd=folder, env=offline, check=True, stdout=sys.stderr
        )
        path, options = f"{folder}/yolo26n-pose.onnx", onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(path, options)
        settings = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "f32"}
        compiled = openvino_core().compile_model(path, "CPU", settings)
    pixels = np.random.default_rng(0).random((1, 3, 640, 640), np.float32)
    return {
        YOLO: lambda _: session.run(None, {"images": pixels}),
        YOLO_OPENVINO: lambda _: compiled(pixels),
    }


def timed(call, *inputs) -> float:
    time.sleep(0.003)  # lets the last contestant's threads stop spinning
    start = time.perf_counter()
    call(*inputs)
    return 1000 * (time.perf_counter() - start)


coco = arguments.data / "coco-mini"
with open_dataset(coco) as splits:
    val = splits.named("val")
ours = {
    "default": Stopwatch("default", THREADS, None),
    "one-stage": Stopwatch("one-stage", THREADS, None),
    "default, OpenVINO": Stopwatch("default", THREADS, "openvino"),
}
contestants = yolo_networks() | {name: watch.model for name, watch in ours.items()}
for call in contestants.values():
    call(read_image(featherpose.SAMPLE))
for watch in ours.values():
    watch.seconds.clear()
if arguments.mediapipe:
    command = [arguments.mediapipe, Path(__file__).with_name("mediapipe_peer.py")]
    mediapipe = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

times, predictions = defaultdict(list), []
for picture in val.pictures:
    image = read_image(picture.path)
    for name, call in contestants.items():
        times[name].append(timed(call, image))
    if arguments.mediapipe:
        print(picture.path, file=mediapipe.stdin, flush=True)
        answer = json.loads(mediapipe.stdout.readline())
        times["MediaPipe"].append(answer["ms"])
        points = np.reshape(answer["keypoints"], (-1, 17, 2))
        predictions.append(metrics.Predictions(points, np.array(answer["scores"])))

ap = dict.fromkeys((YOLO, YOLO_OPENVINO), YOLO_PUBLISHED_AP)
if arguments.mediapipe:
    mediapipe.communicate()
    ap["MediaPipe"] = 100 * metrics.keypoint_metrics(val, predictions)["AP"]
stages = {name: dict(watch.seconds) for name, watch in ours.items()}
ap |= {name: 100 * featherpose.evaluate(coco, watch.model)["AP"] for name, watch in ours.items()}

print(f"{describe_machine()}; {THREADS} threads; means over {len(val)} pictures")
means = {name: np.mean(values) for name, values in times.items()}
for name, ms in means.items():
    line = f"{name:28}{ms:6.1f} ms  {means[YOLO] / ms:4.1f}x  AP {ap[name]:.1f}"
    shares = {stage: 1000 * s / sum(times[name]) for stage, s in stages.get(name, {}).items()}
    print(line, *(f"{stage} {share:.1%}" for stage, share in shares.items()), sep="  ")

watch = ours["default"]
tracker, tracking, peer, inside = watch.model.tracker(), [], [], 0.0
for index, seconds, image in read_frames(arguments.data / "videos" / "one-by-one.mp4", 30):
    watch.seconds.clear()
    ms = timed(tracker.update, image, seconds)
    if len(tracker.raw):
        tracking.append(ms)
        inside += 1000 * sum(watch.seconds.values())
        if index % 5 == 0:
            peer.append(timed(contestants[YOLO], image))
print(
    f"tracking, {len(tracking)} frames with somebody: {np.mean(tracking):.1f} ms, "
    f"{np.mean(peer) / np.mean(tracking):.1f}x, {inside / sum(tracking):.0%} in the networks"
)

if arguments.plot:
    labels = {name: f"featherpose {name}" for name in ours}
    labels |= {name: f"{name} (its published AP)" for name in (YOLO, YOLO_OPENVINO)}
    points = {labels.get(name, name): (1000 / ms, ap[name]) for name, ms in means.items()}
    scatter(arguments.plot, points, "pictures a second, on two threads", "keypoint AP")
