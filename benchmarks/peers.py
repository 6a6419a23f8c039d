"""AP against time, ours beside the peers', in turns in one run on two threads. It draws the plot.

pip install ".[train]" ultralytics
python -m venv mp && mp/bin/pip install mediapipe==0.10.21
python benchmarks/peers.py DATA --yolo26 --mediapipe mp/bin/python --plot speed.png

DATA holds coco-mini, peers and videos. Each contestant's AP is that of the calls that were timed:
from pixels to poses, at its default threshold. YOLO11n-pose gets a rectangular letterbox.
YOLO26n-pose has random weights, which take the same time as real ones, so its AP is as published.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

import featherpose
from featherpose.datasets.opening import open_dataset
from featherpose.deploy.benchmark import Stopwatch
from featherpose.evaluation import metrics, protocols
from featherpose.machine import describe_machine
from featherpose.media.images import read_image
from featherpose.media.sources import read_frames
from featherpose.plots import scatter

THREADS = 2
OUR_SIZES, PEER_SIZES = (192, 256, None, 448), (256, 320, 416, 512, 640)
YOLO11, YOLO26 = "YOLO11n-pose", "YOLO26n-pose, by its published AP"
YOLO26_AP = 57.2  # by Ultralytics, on all of val2017 and down to a low threshold

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("--yolo26", action="store_true")
parser.add_argument("--mediapipe", help="a Python that has mediapipe, which needs an older NumPy")
parser.add_argument("--plot", type=Path)
arguments = parser.parse_args()


def yolo26() -> featherpose.Model:
    export = "from ultralytics import YOLO\n"
    export += "YOLO('yolo26n-pose.yaml').export(format='onnx', dynamic=True, simplify=False)"
    with tempfile.TemporaryDirectory() as folder:
        offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": folder}
        command = [sys.executable, "-c", export]
        subprocess.run(command, cwd=folder, env=os.environ | offline, check=True, stdout=sys.stderr)
        return featherpose.load(f"{folder}/yolo26n-pose.onnx", threads=THREADS)


def timed(call, *inputs):
    time.sleep(0.002)  # lets the last contestant's threads stop spinning
    start = time.perf_counter()
    return call(*inputs), 1000 * (time.perf_counter() - start)


with open_dataset(arguments.data / "coco-mini") as splits:
    val = splits.named("val")
watch = Stopwatch("default", THREADS, None)
peer = featherpose.load(arguments.data / "peers/yolo11n-pose.onnx", threads=THREADS)
ours = "featherpose default"
contestants = {(ours, size): partial(watch.model, size=size) for size in OUR_SIZES}
for name in ("accurate", "one-stage"):
    contestants[f"featherpose {name}", None] = featherpose.load(name, threads=THREADS)
contestants |= {(YOLO11, size): partial(peer, size=size) for size in PEER_SIZES}
if arguments.yolo26:
    contestants[YOLO26, 640] = yolo26()
for call in contestants.values():
    call(featherpose.SAMPLE)
if arguments.mediapipe:
    command = [arguments.mediapipe, Path(__file__).with_name("mediapipe_peer.py")]
    mediapipe = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

times, found, inside, rng = defaultdict(list), defaultdict(list), 0.0, np.random.default_rng(0)
for picture in val.pictures:
    image = read_image(picture.path)
    for turn in rng.permutation(len(contestants)):
        key = list(contestants)[turn]
        watch.seconds.clear()
        poses, ms = timed(contestants[key], image)
        times[key].append(ms)
        found[key] += protocols.as_predictions([poses])
        inside += 1000 * sum(watch.seconds.values()) * (key == (ours, None))
    if arguments.mediapipe:
        print(picture.path, file=mediapipe.stdin, flush=True)
        answer = json.loads(mediapipe.stdout.readline())
        times["MediaPipe", None].append(answer["ms"])
        points = np.reshape(answer["keypoints"], (-1, 17, 2))
        found["MediaPipe", None].append(metrics.Predictions(points, np.array(answer["scores"])))
if arguments.mediapipe:
    mediapipe.communicate()

print(f"{describe_machine()}; {THREADS} threads; means over {len(val)} pictures")
results, curves = {}, defaultdict(list)
for name, size in dict.fromkeys([*contestants, *times]):
    ap = (
        YOLO26_AP
        if name == YOLO26
        else 100 * metrics.keypoint_metrics(val, found[name, size])["AP"]
    )
    results[name, size] = np.mean(times[name, size]), ap
    curves[name].append(results[name, size])
    print(f"{name:36}{size or '':>4}", "{:6.1f} ms  AP {:.1f}".format(*results[name, size]))
(ms, ap), (peer_times, peer_aps) = results[ours, None], np.transpose(curves[YOLO11])
print(f"at equal AP, or at 640 past it: {np.interp(ap, peer_aps, peer_times) / ms:.2f}x")
print(f"in the networks: {inside / sum(times[ours, None]):.0%}")

tracker, tracking, inside = watch.model.tracker(), [], 0.0
for _, seconds, image in read_frames(arguments.data / "videos" / "one-by-one.mp4"):
    watch.seconds.clear()
    poses, ms = timed(tracker.update, image, seconds)
    if len(poses):
        tracking.append(ms)
        inside += 1000 * sum(watch.seconds.values())
print(
    f"tracking, {len(tracking)} frames with somebody: {np.mean(tracking):.1f} ms, "
    f"{inside / sum(tracking):.0%} in the networks"
)

if arguments.plot:
    scatter(arguments.plot, curves, "milliseconds a picture, on two threads", "keypoint AP")
