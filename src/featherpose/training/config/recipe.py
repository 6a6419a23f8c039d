"""Everything that decides how one network learns."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from featherpose.geometry import Size
from featherpose.inference.manifest import CROP_PADDING, KINDS
from featherpose.networks.catalogue import Config, configure

FRESH = ("nothing", "imagenet", "pretrained")
"""Starts that are no model: from scratch, or from the backbone's own pretrained weights."""

_TOP_DOWN, _ONE_STAGE, _WHOLE_PICTURE = ("top-down",), ("one-stage",), ("detector", "one-stage")
_WITH_POINTS = ("one-stage", "top-down")


def _only[Value](kinds: tuple[str, ...], default: Value) -> Value:
    return field(default=default, metadata={"kinds": kinds})


@dataclass(frozen=True)
class Recipe:
    """`--set NAME=VALUE` changes any field that applies to the network."""

    network: str
    size: Size  # of a training sample
    switches: dict[str, Any] = field(default_factory=dict)
    start: str = "nothing"  # one of FRESH, or a model to fine-tune
    # Crops of other shapes. Each person gets the one that shows them largest, also when predicting.
    other_sizes: tuple[Size, ...] = _only(_TOP_DOWN, ())
    enough_zoom: float | None = _only(_TOP_DOWN, None)  # past which a smaller crop is preferred
    test_side: int | None = _only(_WHOLE_PICTURE, None)  # a picture's long side when predicting
    test_padding: float = _only(_TOP_DOWN, CROP_PADDING)  # the crop when predicting, in boxes
    test_upright: bool = _only(_TOP_DOWN, False)  # `upright` in the manifest, if the data stands
    early_sizes: tuple[tuple[float, Size], ...] = ()  # (until this share of the run, this size)
    fit_to_data: bool = False  # choose the sizes from the shape and scale of the labelled boxes
    share: float = 1.0  # of a budget in minutes
    weight_bits: Literal[16, 8] = 16  # in which the ONNX file stores large kernels

    epochs: int = 100
    batch: int = 32
    optimiser: Literal["adamw", "muon", "adam", "sgd"] = "adamw"
    rate: float = 3e-3
    backbone_rate: float = 1.0  # times `rate`
    layer_decay: float = 1.0  # times the backbone's rate, for each block before its last
    known_rate: float = 1.0  # times `rate`, if the model that is fine-tuned knows every point
    # "linear" stays flat for 30% of the run. "steps" is HRNet's: a tenth at 81%, and again at 95%.
    schedule: Literal["cosine", "linear", "steps"] = "cosine"
    final_rate: float = 0.02  # times `rate`, at the end of a cosine or a line
    warmup: float = 0.03  # share of the run
    warmup_steps: int = 0  # the warm-up lasts at least this long, however short the run
    weight_decay: float = 0.05
    ema: float = 0.998
    drop_path: float = 0.0  # chance of skipping a pretrained backbone's last block
    freeze: bool = False  # a pretrained backbone's layers that cost most to train
    freeze_depthwise: bool = True  # whether those include its 5x5 depthwise ones
    freeze_norm: bool = False  # keep batch norm's statistics, as prediction does

    box_loss: Literal["eiou", "ciou"] = _only(_WHOLE_PICTURE, "eiou")
    distance_loss: float = _only(_ONE_STAGE, 1.0)  # weight of the term that never saturates
    hidden_score: float = _only(_WITH_POINTS, 0.7)  # what a labelled but hidden point should score
    codec: str = _only(_TOP_DOWN, "softmax")
    learned_score: bool = _only(_TOP_DOWN, False)  # also learn each pose's OKS; softmax codec only
    score_only: bool = _only(_TOP_DOWN, False)  # train that score, and leave the rest as it is
    # What a teacher gives: labels, made once, or also its heatmaps of every augmented crop.
    distil: Literal["auto", "labels", "heatmaps"] = _only(_TOP_DOWN, "auto")

    extra: float = 0.25  # share of samples from `--extra` datasets
    unlabelled: float = 0.5  # share of samples from `--unlabelled` photos
    complete: bool = True  # whether a teacher also adds the points that labelled pictures lack
    flip: float = 0.5
    scale: tuple[float, float] = (0.75, 1.25)
    shift: float = 0.08
    rotation: float = 35.0  # degrees either way
    rotate: float = 0.6  # chance of that rotation
    tumble: float = 0.06  # chance of any angle at all, for people who lie or hang upside down
    hsv: tuple[float, float, float] = (0.015, 0.5, 0.35)
    degrade: float = 0.15  # chance of blur, by focus or motion; half of it is the chance of grey
    backlight: float = 0.0  # chance of crushed shadows and sensor noise, and at times of glare
    half_body: float = 0.0  # chance of a close-up of the upper or the lower body
    mosaic: float = _only(_WHOLE_PICTURE, 0.0)
    focus: bool = _only(_WHOLE_PICTURE, True)  # aim each tile at somebody, so small ones suffice
    erase: float = _only(_TOP_DOWN, 0.0)  # chance of a patch over part of the person
    neighbour: float = _only(_TOP_DOWN, 0.0)  # chance of somebody else, pasted beside the person
    stretch: float = _only(_TOP_DOWN, 0.0)  # how much wider or narrower a person may become
    nobody: float = _only(_TOP_DOWN, 0.0)  # share of crops that show no person

    @property
    def config(self) -> Config:
        return configure(self.network, **self.switches)

    @property
    def kind(self) -> str:
        return self.config.kind

    @property
    def long_side(self) -> int:
        return self.test_side or max(self.size)

    def size_at(self, progress: float) -> Size:
        return next((size for until, size in self.early_sizes if progress < until), self.size)

    def applicable(self) -> set[str]:
        """The settings that have an effect on this network."""
        names = {f.name for f in fields(self) if self.kind in f.metadata.get("kinds", KINDS)}
        if not getattr(self.config, "backbone", None):
            names -= {"freeze", "freeze_depthwise", "drop_path", "layer_decay"}
        if self.codec != "softmax":
            names -= {"hidden_score", "learned_score", "score_only"}
        return names


NO_AUGMENTATION: dict[str, Any] = {
    "scale": (1.0, 1.0),
    "hsv": (0.0, 0.0, 0.0),
    "other_sizes": (),
    **dict.fromkeys(("flip", "shift", "stretch", "rotate", "tumble", "degrade", "backlight"), 0.0),
    **dict.fromkeys(("mosaic", "half_body", "erase", "neighbour", "nobody"), 0.0),
}
