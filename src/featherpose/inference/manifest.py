"""A model's manifest, `model.json`: all that must stay together with its ONNX files."""

from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from featherpose.errors import FeatherposeError
from featherpose.files import PathLike, check_header, header, read_json, write_json
from featherpose.geometry import Size
from featherpose.inference.codecs import CODECS
from featherpose.options import override
from featherpose.skeleton import Skeleton

VERSION = 2
FILE_NAME = "model.json"
KINDS = ("detector", "one-stage", "top-down")
BUNDLED = Path(__file__).parent.parent / "weights"

CROP_PADDING = 1.25
"""How much larger than its box a crop is in training, before augmentation."""
MOST_PADDING = 4

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
_INPUT = {
    "colour_order": "RGB",
    "layout": "uint8 (batch, height, width, 3)",
    "normalisation": {"where": "inside the graph", "mean": MEAN, "std": STD},
}
_PICKLE = (
    "a PyTorch checkpoint is never opened, since it can run code. Export it to ONNX, and give "
    "that. Ultralytics: yolo export model={name} format=onnx dynamic=True. MMPose: MMDeploy's "
    "tools/deploy.py, or the end2end.onnx in the model's download."
)
_NOT_ONNX = dict.fromkeys((".pt", ".pth", ".ckpt", ".pkl"), _PICKLE) | {
    ".zip": "unzip it, and give the ONNX file or the model's folder that it holds."
}


@dataclass(frozen=True)
class NetworkManifest:
    file: str = ""
    network: str = ""
    switches: dict[str, Any] = field(default_factory=dict)
    size: Size = (0, 0)  # top-down: the crop; others: the square that a picture is fitted into
    other_sizes: tuple[Size, ...] = ()  # top-down: crops that serve where they show a box larger
    enough_zoom: float | None = None  # of those that enlarge a box this much, the smallest serves
    stride: int = 32  # the canvas is cut down to the least multiple of this
    snap_reach: float = 0.25  # one-stage: how far a point looks for its peak, in sizes of a person
    voting: bool = False  # one-stage: average the points of the candidates that share a box
    padding: float = CROP_PADDING  # top-down: the crop, in sizes of the box
    upright: bool = False  # top-down: crop a person who seems to lie or hang again, turned upright
    codec: str = "softmax"
    refine: bool = False  # softmax: mean shift; top-down also parts the pairs that share a peak
    learned_score: bool = False  # top-down: the graph also scores each pose
    precision: str = "float"
    int8_file: str = ""  # the same network in INT8, which ONNX Runtime runs in place of `file`
    parameters: float = 0.0  # millions
    gmacs: float = 0.0  # at `size`
    training: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Manifest:
    skeleton: Skeleton
    networks: dict[str, NetworkManifest]  # by kind
    min_score: float = 0.3
    accuracy: dict[str, Any] = field(default_factory=dict)
    terms: str = ""

    def write(self, path: Path) -> None:
        write_json(path, header("model", VERSION) | {"input": _INPUT} | asdict(self), indent=1)

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        data = read_json(path)
        check_header(data, "model", VERSION, path)
        try:
            networks = {
                kind: override(NetworkManifest(), values, "key")
                for kind, values in data["networks"].items()
            }
            if not networks or networks.keys() - set(KINDS):
                raise ValueError(f"it needs a network of one of these kinds: {', '.join(KINDS)}")
            for network in networks.values():
                beside = all(Path(name).name == name for name in (network.file, network.int8_file))
                if not beside or network.codec not in CODECS:
                    raise ValueError(f"{network.file!r} is not beside it, or has an unknown codec")
                if network.refine and network.codec != "softmax":
                    raise ValueError("refine needs the softmax codec")
                sides = chain(network.size, *network.other_sizes, [network.stride])
                if not all(0 < side <= 4096 for side in sides):
                    raise ValueError("sizes and strides must be from 1 to 4096")
                if not 0 < network.padding <= MOST_PADDING:
                    raise ValueError(f"padding must be above 0, and at most {MOST_PADDING}")
                if network.enough_zoom is not None and not network.enough_zoom > 0:
                    raise ValueError("enough_zoom must be above 0")
                if not 0 < network.snap_reach <= 1:
                    raise ValueError("snap_reach must be above 0, and at most 1")
            skeleton = Skeleton.from_dict(data["skeleton"])
            return cls(
                skeleton, networks, float(data["min_score"]), data["accuracy"], data["terms"]
            )
        except (KeyError, TypeError, ValueError, AttributeError, FeatherposeError) as error:
            raise FeatherposeError(f"{path}: the model's manifest is damaged ({error})") from error


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.json"))


def bundled_manifest(name: str) -> Path:
    return BUNDLED / f"{name}.json"


def locate(model: PathLike) -> Path:
    """The manifest of a bundled model, a model's folder or a training run."""
    path = Path(model)
    if isinstance(model, str) and model in bundled_names():
        if model != "default" and (path / FILE_NAME).is_file():
            raise FeatherposeError(
                f"{model}: names both a bundled model and a folder here. Give ./{model} for the "
                "folder, or rename it."
            )
        return bundled_manifest(model)
    if path.is_file() and path.suffix == ".json":
        return path
    if (path / FILE_NAME).is_file():
        return path / FILE_NAME
    if (path / "settings.json").is_file():
        raise FeatherposeError(f"{path}: this run has not finished. Go on with: train --resume")
    if path.suffix.lower() == ".onnx" and path.is_file():
        raise FeatherposeError(
            f"{model}: an ONNX file alone can predict and teach, but not be trained"
        )
    if advice := _NOT_ONNX.get(path.suffix.lower()):
        raise FeatherposeError(f"{model}: {advice.format(name=path.name)}")
    raise FeatherposeError(
        f"{model}: not a model. Give an ONNX file, a folder that holds {FILE_NAME}, or one of: "
        f"{', '.join(bundled_names())}."
    )
