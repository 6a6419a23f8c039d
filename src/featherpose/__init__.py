"""Every person's joints in pictures and video, fast, on an ordinary CPU."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from featherpose.errors import FeatherposeError
from featherpose.formats.results import read_results
from featherpose.media.drawing import draw
from featherpose.media.images import SAMPLE
from featherpose.model import Model, load
from featherpose.named_skeletons import HALPE, HAND, WHOLE_BODY
from featherpose.poses import Frame, Poses
from featherpose.skeleton import COCO, Skeleton

if TYPE_CHECKING:
    from featherpose.analysis.analyse import analyse as analyse
    from featherpose.evaluation.evaluate import evaluate
    from featherpose.training.train import train as train

# Both runtimes report usage to their makers unless told not to. Neither is imported yet.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

__all__ = [
    "COCO",
    "HALPE",
    "HAND",
    "SAMPLE",
    "WHOLE_BODY",
    "FeatherposeError",
    "Frame",
    "Model",
    "Poses",
    "Skeleton",
    "draw",
    "evaluate",
    "load",
    "read_results",
]


_LATE = {"analyse": "analysis", "evaluate": "evaluation", "train": "training"}


def __getattr__(name: str) -> Any:
    """Prediction needs no torch, SciPy or label readers, so they are imported when first used."""
    if name in _LATE:
        return getattr(import_module(f"featherpose.{_LATE[name]}.{name}"), name)
    raise AttributeError(f"module 'featherpose' has no attribute {name!r}")
