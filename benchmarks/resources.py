"""Wall time and peak memory of whole commands, as their jobs grow. Linux only.

python benchmarks/resources.py DATA [start] [large] [pictures] [video] [labels]

DATA holds coco-mini and videos. With no names, all of them run.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DATA = Path(sys.argv[1]).resolve()
SAMPLE = Path(__file__).resolve().parent.parent / "src/featherpose/media/sample.jpg"
outputs = (f"out{i}" for i in itertools.count())


def measure(*arguments: object) -> tuple[float, float]:
    """Seconds and megabytes of a new Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {arguments}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def predict(source: object) -> tuple[float, float]:
    return measure("-m", "featherpose", "predict", source, "--out", next(outputs))


def ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True)


def start() -> None:
    seconds = statistics.median(predict(SAMPLE)[0] for _ in range(5))
    print(f"the sample photo, median of 5: {seconds:.2f} s")


def large() -> None:
    for name, size in {"12": "4032x3024", "200": "16320x12240"}.items():
        resize = f"resize(({size.replace('x', ',')})).save('{name}.jpg', quality=92)"
        measure("-c", f"from PIL import Image; Image.open({str(SAMPLE)!r}).{resize}")
        print("{} megapixels: {:.1f} s, {:.0f} MB".format(name, *predict(f"{name}.jpg")))


def pictures() -> None:
    sources = sorted((DATA / "coco-mini" / "val2017").iterdir())
    for count in (500, 1000, 10_000):
        folder = Path(f"pictures{count}")
        folder.mkdir()
        for i in range(count):
            (folder / f"{i}.jpg").symlink_to(sources[i % len(sources)])
        print("{:,} pictures: {:.1f} s, {:.0f} MB".format(count, *predict(folder)), flush=True)


def video() -> None:
    clip, frames = DATA / "videos" / "one-by-one.mp4", 1394
    ffmpeg("-stream_loop", 9, "-i", clip, "-c", "copy", "long.mp4")
    for source, count in ((clip, frames), ("long.mp4", 10 * frames)):
        seconds, megabytes = predict(source)
        print(
            f"{count:,} frames: {count / seconds:.0f} frames a second, {megabytes:.0f} MB",
            flush=True,
        )


def labels() -> None:
    source = json.loads(
        (DATA / "coco-mini/annotations/person_keypoints_train2017.json").read_text()
    )
    copies = 260_000 // len(source["annotations"]) + 1
    images = [x | {"id": x["id"] * copies + i} for i in range(copies) for x in source["images"]]
    people = [
        x | {"image_id": x["image_id"] * copies + i}
        for i in range(copies)
        for x in source["annotations"]
    ]
    Path("big.json").write_text(json.dumps(source | {"images": images, "annotations": people}))
    Path("big").symlink_to(DATA / "coco-mini" / "train2017")
    script = "from featherpose.datasets.opening import *\nwith open_dataset('big.json'): pass"
    print("labels of {:,} people: {:.1f} s, {:.0f} MB".format(len(people), *measure("-c", script)))


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    for job in (start, large, pictures, video, labels):
        if job.__name__ in sys.argv[2:] or not sys.argv[2:]:
            job()
