"""How fast a model is on this machine, and where its time goes."""

import json
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from featherpose.errors import FeatherposeError
from featherpose.files import header
from featherpose.geometry import Array, frame_box
from featherpose.inference.protocols import Detections
from featherpose.inference.runtime import Session, default_threads
from featherpose.machine import describe_machine
from featherpose.media.images import SAMPLE, read_image
from featherpose.model import load

VERSION = 1
PEOPLE = (1, 5, 20)

_FRESH_START = """
import json, sys, featherpose
model, threads, backend = json.loads(sys.argv[1])
featherpose.load(model, threads=threads, backend=backend)(featherpose.SAMPLE)
"""


class Stopwatch:
    """A model whose networks add their time to `seconds`. Calls that overlap count once."""

    def __init__(self, name: str, threads: int, backend: str | None) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.model = load(name, threads=threads, backend=backend)
        self.model.pipeline = self.model.pipeline.wrapped(self._timed)

    def _timed(self, kind: str, run: Session) -> Session:
        lock, running, since = threading.Lock(), 0, 0.0

        def count(more: int) -> None:
            nonlocal running, since
            with lock:
                now = time.perf_counter()
                self.seconds[f"{kind} network"] += (now - since) * (running > 0)
                running, since = running + more, now

        def timed(images: Array) -> list[Array]:
            count(1)
            outputs = run(images)
            count(-1)
            return outputs

        return timed

    def time(self, kind: str, stage: Callable[..., Any], *arguments: Any) -> None:
        """Add the time of a stage, less that of its network, under `kind`."""
        inside, start = self.seconds[f"{kind} network"], time.perf_counter()
        stage(*arguments)
        whole = time.perf_counter() - start
        self.seconds[f"{kind} prepare and decode"] += whole - (
            self.seconds[f"{kind} network"] - inside
        )


def benchmark(
    name: str, threads: int | None = None, backend: str | None = None, repeats: int = 50
) -> dict[str, Any]:
    """Time the sample photo, from pixels to poses.

    What a picture costs depends on how many people it has. So the detector keeps its N
    best candidates, and the top-down one gets the best N times: the others show nobody upright,
    and would be cropped twice.
    """
    threads = threads or default_threads()
    watch = Stopwatch(name, threads, backend)
    pipeline, image = watch.model.pipeline, read_image(SAMPLE)
    size = image.shape[1], image.shape[0]
    if pipeline.detector is None:
        raise FeatherposeError(f"{name}: has no detector, so it cannot run on a picture")
    first = "detector" if "detector" in pipeline.stages else "one-stage"
    search, views = pipeline.one_stage or pipeline.detector.detect, pipeline.views(size)
    ranked = pipeline.detect(image, size, 0, max(PEOPLE))
    if not len(ranked.scores):
        ranked = Detections(frame_box(size)[None], np.zeros(1))
    rows = []
    for people in PEOPLE:
        some = ranked.take(np.zeros(people, int))
        floor, times = float(ranked.scores[:people].min()), []
        for repeat in range(-3, repeats):
            if repeat == 0:
                watch.seconds.clear()
            start = time.perf_counter()
            watch.time(first, search, image, size, views, floor, people)
            if pipeline.estimator:
                watch.time("top-down", pipeline.estimate, image, size, some)
            times.append(1000 * (time.perf_counter() - start))
        median, slow = np.percentile(times[3:], [50, 95]).tolist()
        rows.append(
            {
                "people": people,
                "median_ms": median,
                "p95_ms": slow,
                "pictures_per_second": 1000 / float(np.mean(times[3:])),
                "stages_ms": {
                    stage: 1000 * total / repeats for stage, total in watch.seconds.items()
                },
                "peak_memory_mb": _peak_memory(),
            }
        )
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-P", "-c", _FRESH_START, json.dumps([name, threads, backend])], check=True
    )
    return header("benchmark", VERSION) | {
        "model": name,
        "backend": watch.model.backend,
        "threads": threads,
        "machine": describe_machine(),
        "picture": f"{size[0]}x{size[1]}",
        "start_up_seconds": time.perf_counter() - start,
        "rows": rows,
    }


def _peak_memory() -> float | None:
    """Of this process so far, in megabytes. Windows does not say."""
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
