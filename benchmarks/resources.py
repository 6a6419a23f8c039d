"""Wall time and peak memory of every feature, each in a new process. Linux only.

python benchmarks/resources.py DATA [--baseline SRC] [--only WORD] [--long]

DATA holds coco-mini, videos, peers, faults and exports. SRC is the src folder of an earlier
release, which then does each job that it can, in turns with this one. --long adds the jobs that
show whether memory grows. Version 0.1.0 needs an older PyAV: pip install --target SRC "av<19"
"""

import argparse
import compileall
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=lambda text: Path(text).resolve())
parser.add_argument("--baseline", type=lambda text: Path(text).resolve())
parser.add_argument("--only", action="append", help="run the jobs whose names hold this")
parser.add_argument("--long", action="store_true")
arguments = parser.parse_args()

DATA, VIDEOS = arguments.data, arguments.data / "videos"
SAMPLE = Path(__file__).resolve().parent.parent / "src/featherpose/media/sample.jpg"
VAL, YOLO = DATA / "coco-mini/val2017", DATA / "peers/yolo11n-pose.onnx"
outputs = (f"out{i}" for i in itertools.count())


def measure(command: list, source: Path | None = None) -> tuple[float, float]:
    """Seconds and megabytes. Each OUT in the command becomes a new folder."""
    command = [sys.executable, *(next(outputs) if word == "OUT" else str(word) for word in command)]
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"failed: {command}\n{log.read().decode()}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def command(*words: object) -> list:
    return ["-m", "featherpose", *words]


def predict(*words: object) -> list:
    return command("predict", *words, "--out", "OUT")


def python(statement: str) -> list:
    start = "import featherpose, pathlib; model = featherpose.load()"
    return ["-c", f"{start}; val = sorted(pathlib.Path({str(VAL)!r}).iterdir())\n{statement}"]


def made(name: str, *ffmpeg: object) -> str:
    if not Path(name).exists():
        subprocess.run(["ffmpeg", "-v", "error", *map(str, ffmpeg), name], check=True)
    return name


def photo(size: str) -> str:
    return made(f"{size}.jpg", "-i", SAMPLE, "-s", size, "-q:v", 3)


def crowd() -> str:
    return made("crowd.jpg", "-i", VIDEOS / "mot16-09/clip.mp4", "-vf", "tile=2x2", "-frames:v", 1)


def in_4k() -> str:
    return made(
        "4k.mp4", "-i", VIDEOS / "jump.mp4", "-t", 4, "-s", "3840x2160", "-preset", "superfast"
    )


def portrait() -> str:
    """As a phone stores it: lying on its side, with a tag that says so."""
    picture = "-vf", "crop=ih*9/16:ih,scale=1080:1920,transpose=2", "-preset", "superfast"
    lying = made("lying.mp4", "-i", VIDEOS / "squats.mp4", "-t", 10, *picture)
    with av.open(lying) as source, av.open("portrait.mp4", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(-90)
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    return "portrait.mp4"


def copies(count: int) -> Path:
    (folder := Path(f"pictures{count}")).mkdir()
    for i, source in zip(range(count), itertools.cycle(VAL.iterdir())):
        (folder / f"{i}.jpg").symlink_to(source)
    return folder


def looped() -> str:
    return made("long.mp4", "-stream_loop", 9, "-i", VIDEOS / "one-by-one.mp4", "-c", "copy")


SAME = "the same command"
# Each job's command, and what the baseline does in its place.
JOBS = {
    "one photo, from a cold start": (lambda: predict(SAMPLE), SAME),
    "12 megapixels": (lambda: predict(photo("4032x3024")), SAME),
    "a crowd in 4K": (lambda: predict(crowd()), SAME),
    "a folder of 500 pictures": (lambda: predict(VAL), SAME),
    "model.batch on them": (
        lambda: python("list(model.batch(val))"),
        python("list(map(model, val))"),
    ),
    "the same folder with YOLO11n-pose": (lambda: predict(VAL, "--model", YOLO), None),
    "jump.mp4": (lambda: predict(VIDEOS / "jump.mp4"), SAME),
    "mot16-09": (lambda: predict(VIDEOS / "mot16-09/clip.mp4"), SAME),
    "10 s of upright phone video": (lambda: predict(portrait()), SAME),
    "4 s of 4K video": (lambda: predict(in_4k()), SAME),
    "two clips, on two workers": (
        lambda: predict(VIDEOS / "jump.mp4", VIDEOS / "push-ups.mp4", "--workers", 2),
        SAME,
    ),
    "analyse squats.mp4": (lambda: command("analyse", VIDEOS / "squats.mp4", "--out", "OUT"), None),
    "frames from squats.mp4": (
        lambda: command("frames", VIDEOS / "squats.mp4", "--count", 30, "--out", "OUT"),
        None,
    ),
    "eval on coco-mini": (lambda: command("eval", "--data", DATA / "coco-mini"), SAME),
    "check on coco-mini": (lambda: command("check", DATA / "coco-mini", "--out", "OUT"), SAME),
    "fine-tuning for 1,000 samples": (
        lambda: command(
            "train", "--data", DATA / "exports/cvat-yolo-salmon", "--samples", 1000, "--out", "OUT"
        ),
        None,
    ),
}
LONG = {
    "200 megapixels": (lambda: predict(photo("16320x12240")), SAME),
    "5,000 pictures": (lambda: predict(copies(5000)), None),
    "one-by-one.mp4": (lambda: predict(VIDEOS / "one-by-one.mp4"), None),
    "one-by-one.mp4, ten times over": (lambda: predict(looped()), None),
}

# As pip does when it installs, or else each run might compile its source again.
for source in filter(None, (SAMPLE.parents[1], arguments.baseline)):
    compileall.compile_dir(source, quiet=1)
with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    for name, (job, earlier) in (JOBS | (LONG if arguments.long else {})).items():
        if arguments.only and not any(word in name for word in arguments.only):
            continue
        ours, rounds = job(), []
        # Short jobs are repeated, and give their median.
        while len(rounds) < 5 and sum(sides[0][0] for sides in rounds) < 4:
            rounds.append([measure(ours)])
            if earlier and arguments.baseline:
                rounds[-1].append(measure(ours if earlier == SAME else earlier, arguments.baseline))
        (seconds, megabytes), *before = (
            [statistics.median(values) for values in zip(*side, strict=True)]
            for side in zip(*rounds, strict=True)
        )
        ratios = (
            f"{old / seconds:4.1f}x the baseline's {old:.1f} s, {mb:.0f} MB" for old, mb in before
        )
        print(f"{name:36}{seconds:6.1f} s {megabytes:5.0f} MB ", *ratios, flush=True)
