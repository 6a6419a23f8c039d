"""What can be learnt of an ONNX file without being told: its interface, and how it behaves."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from featherpose.errors import FeatherposeError
from featherpose.geometry import Array, Size
from featherpose.inference.manifest import FILE_NAME, NetworkManifest
from featherpose.inference.runtime import Runtime, Session, onnxruntime_session
from featherpose.skeleton import Skeleton

_FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_MOST_SIDE, _MOST_BATCH = 4096, 64

Colours = tuple[tuple[float, float, float], tuple[float, float, float]]
"""The mean and the deviation of each channel, in bytes."""


class Recognised(NamedTuple):
    kind: str
    network: NetworkManifest
    skeleton: Skeleton
    session: Session  # with the input and the outputs of our own networks of this kind
    build: Callable[[Session], Any]
    min_score: float


class Export:
    def __init__(self, path: Path, runtime: Runtime) -> None:
        self.path, self._runtime = path, runtime
        graph = onnxruntime_session(path, False, 1, optimised=False)
        self._inputs, self._outputs = (
            [(x.name, x.type, x.shape) for x in ends]
            for ends in (graph.get_inputs(), graph.get_outputs())
        )
        self.metadata: dict[str, str] = graph.get_modelmeta().custom_metadata_map
        self.names = [name for name, _, _ in self._outputs]
        self._shape = (
            [n if isinstance(n, int) and n > 0 else 0 for n in self._inputs[0][2]]
            if self._inputs
            else []
        )

    @property
    def takes_pictures(self) -> bool:
        """Whether its one input is a batch of floats with channels first."""
        if len(self._inputs) != 1 or self._inputs[0][1] not in _FLOATS or len(self._shape) != 4:
            return False
        batch, channels, *sides = self._shape
        return channels in (0, 1, 3) and batch <= _MOST_BATCH and max(sides) <= _MOST_SIDE

    @property
    def size(self) -> Size | None:
        """None if it is free."""
        return (self._shape[3], self._shape[2]) if all(self._shape[2:]) else None

    @cached_property
    def _run(self) -> Session:
        return self._runtime.open(self.path)

    def session(self, colours: Colours, bgr: bool = False) -> Session:
        """Takes any number of pictures as our own networks do, and gives the file's outputs."""
        mean, deviation = (np.array(values, np.float32)[:, None, None] for values in colours)
        batch, grey, kind = self._shape[0], self._shape[1] == 1, _FLOATS[self._inputs[0][1]]

        def run(images: Array) -> list[Array]:
            channels = np.array([cv2.split(image)[:: -1 if bgr else 1] for image in images])
            planes = channels * (1 / deviation)
            if mean.any():
                planes -= mean / deviation
            if grey:
                planes = np.einsum("bchw,c->bhw", planes, [0.299, 0.587, 0.114])[:, None]
            count, step = len(planes), batch or len(planes)
            if count % step:
                planes = np.resize(planes, (count + -count % step, *planes.shape[1:]))
            planes = planes.astype(kind, copy=False)
            parts = [self._run(planes[i : i + step]) for i in range(0, count, step)]
            joined = map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
            outputs = (x[:count].astype(np.float32, copy=False) for x in joined)
            return [x if np.isfinite(x).all() else np.nan_to_num(x) for x in outputs]

        return run

    def probe(self, session: Session, images: Array) -> list[Array]:
        """The outputs, or none at all if the network fails on such pictures."""
        try:
            return session(images)
        except FeatherposeError:
            raise
        except Exception:  # the runtimes' errors share no base class
            return []

    def refused(self, advice: str) -> FeatherposeError:
        if [end[:2] for end in self._inputs] == [("images", "tensor(uint8)")]:
            advice = f"If featherpose made it, give the folder that holds its {FILE_NAME}. {advice}"
        if (task := self.metadata.get("task", "pose")) != "pose":
            advice = f"It says that its task is {task!r:.40}. {advice}"
        inputs, outputs = (
            ", ".join(f"{name} {shape}" for name, _, shape in ends[:8]) or "nothing"
            for ends in (self._inputs, self._outputs)
        )
        problem = f"It takes {inputs}, and gives {outputs}. {advice}"
        return FeatherposeError(
            f"{self.path}: not a pose model that we can identify. {' '.join(problem.split())}"
        )
