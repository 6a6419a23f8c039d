"""How each network is trained. A name gives one recipe, or one for each network of a cascade."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from featherpose.errors import FeatherposeError, unknown
from featherpose.geometry import Size
from featherpose.inference.record import MOST_PADDING, PADDING
from featherpose.networks.catalogue import Config, check_size, configure
from featherpose.options import field_names, override


@dataclass(frozen=True)
class Recipe:
    """Everything that decides how one network learns. `--set NAME=VALUE` changes any field."""

    network: str
    size: Size  # of a training sample
    switches: dict[str, Any] = field(default_factory=dict)
    start: str = "nothing"  # "imagenet" for a timm backbone, or a model to fine-tune
    test_side: int | None = None  # one-stage: a picture's long side when predicting
    test_padding: float = PADDING  # top-down: the crop when predicting, in sizes of the box
    test_upright: bool = False  # top-down: `upright` in the record, if most of the data stands
    early_sizes: tuple[tuple[float, Size], ...] = ()  # (until this share of the run, this size)
    fit_to_data: bool = False  # choose the sizes from the shape and scale of the labelled boxes
    share: float = 1.0  # of a budget in minutes

    epochs: int = 100
    batch: int = 32
    optimiser: Literal["adamw", "muon", "adam", "sgd"] = "adamw"
    rate: float = 3e-3
    backbone_rate: float = 1.0  # times `rate`
    known_rate: float = 1.0  # times `rate`, if the model that is fine-tuned knows every point
    final_rate: float = 0.02  # times `rate`, at the end of a cosine
    warmup: float = 0.03  # share of the run
    weight_decay: float = 0.05
    ema: float = 0.998
    drop_path: float = 0.0  # chance of skipping a timm backbone's last block; less for earlier ones
    freeze: bool = False  # a timm backbone's layers up to stride 4, and its 5x5 depthwise filters

    box_loss: Literal["eiou", "ciou"] = "eiou"
    distance_loss: float = 1.0  # weight of the keypoint term that, unlike OKS, never saturates
    hidden_score: float = 0.7  # what a labelled but hidden point should score; a visible one, 1
    codec: Literal["softmax", "gaussian", "gaussian-udp", "gaussian-dark", "gaussian-udp-dark"] = (
        "softmax"
    )

    flip: float = 0.5
    scale: tuple[float, float] = (0.75, 1.25)
    shift: float = 0.08
    rotation: float = 35.0  # degrees either way
    rotate: float = 0.6  # chance of that rotation
    tumble: float = 0.06  # chance of any angle at all, for people who lie or hang upside down
    hsv: tuple[float, float, float] = (0.015, 0.5, 0.35)
    degrade: float = 0.15  # chance of grey, and of blur
    extra: float = 0.25  # share of samples from `--extra` datasets
    mend: bool = False  # let the model that is fine-tuned refine and complete their labels
    mosaic: float = 0.0  # one-stage
    focus: bool = True  # one-stage: aim each tile at somebody, so that small canvases suffice
    half_body: float = 0.0  # chance of a close-up of the upper or the lower body
    erase: float = 0.0  # top-down: chance of a patch over part of the person
    neighbour: float = 0.0  # top-down: chance of somebody else, pasted beside the person
    stretch: float = 0.0  # top-down: how much wider or narrower a person may become, as a share
    nobody: float = 0.0  # top-down: share of crops that show no person

    @property
    def config(self) -> Config:
        return configure(self.network, **self.switches)

    @property
    def long_side(self) -> int:
        return self.test_side or max(self.size)

    def size_at(self, progress: float) -> Size:
        return next((size for until, size in self.early_sizes if progress < until), self.size)


_ONE_STAGE = Recipe(
    "ghostpose-n",
    size=(256, 256),
    test_side=384,
    early_sizes=((0.55, (192, 192)),),
    batch=16,
    scale=(0.45, 1.25),
    rotation=15.0,
    rotate=0.3,
    extra=0.12,
    mosaic=0.5,
)
_TOP_DOWN = Recipe(
    "bdenet-n",
    size=(128, 160),
    early_sizes=((0.7, (96, 128)),),
    half_body=0.15,
    erase=0.25,
    nobody=0.05,
)
_BORROWED: dict[str, Any] = {"start": "imagenet", "backbone_rate": 0.5, "freeze": True}
_BUNDLED_ONE_STAGE = replace(_ONE_STAGE, network="ghostpose-mobile", rate=2e-3, **_BORROWED)
_BUNDLED_TOP_DOWN = replace(
    _TOP_DOWN, network="pyramid-mobile", test_padding=1.08, test_upright=True, **_BORROWED
)
_POLISHED_ONE_STAGE = replace(
    _BUNDLED_ONE_STAGE,
    start="default",
    size=(320, 320),
    early_sizes=((0.35, (192, 192)), (0.82, (256, 256))),
    batch=24,
    optimiser="muon",
    rate=1.2e-3,
    tumble=0.15,
    half_body=0.15,
)
_POLISHED_TOP_DOWN = replace(
    _BUNDLED_TOP_DOWN,
    start="default",
    early_sizes=(),
    batch=48,
    optimiser="muon",
    rate=1e-3,
    scale=(0.72, 1.08),  # around the crop that prediction takes
    shift=0.06,
    extra=0.15,
    erase=0.15,
)
_ENLARGED_TOP_DOWN = replace(
    _POLISHED_TOP_DOWN,
    size=(160, 192),
    early_sizes=((0.35, (128, 160)),),
    rate=1.5e-3,
    weight_decay=0.12,
    scale=(0.7, 1.12),
    extra=0.22,
    erase=0.25,
)
_DEEPENED_TOP_DOWN = replace(
    _ENLARGED_TOP_DOWN,
    switches={"depths": [1, 2, 1, 0]},
    hidden_score=0.5,
    extra=0.28,
    neighbour=0.45,
    stretch=0.15,
)
_MENDED_TOP_DOWN = replace(_DEEPENED_TOP_DOWN, mend=True, extra=0.35, drop_path=0.15)
_FINE_TUNE: dict[str, Any] = {
    "start": "default",
    "fit_to_data": True,
    "known_rate": 0.15,
    "early_sizes": (),
    "test_padding": PADDING,
    "epochs": 60,
}

_YOLO_POSE = Recipe(
    "ghostpose-s",
    size=(640, 640),
    epochs=300,
    optimiser="sgd",
    rate=1e-2,
    final_rate=0.2,
    warmup=0.01,
    weight_decay=5e-4,
    ema=0.9999,
    scale=(0.5, 1.5),
    shift=0.1,
    rotate=0.0,
    tumble=0.0,
    hsv=(0.015, 0.7, 0.4),
    degrade=0.0,
    mosaic=1.0,
    focus=False,
)
_BDENET = Recipe(
    "bdenet-w32",
    size=(192, 256),
    epochs=170,
    batch=64,
    optimiser="adam",
    rate=1e-4,
    final_rate=1.0,
    warmup=0.0,
    weight_decay=0.0,
    ema=0.0,
    codec="gaussian",
    scale=(0.65, 1.35),
    shift=0.0,
    rotation=45.0,
    rotate=1.0,
    tumble=0.0,
    hsv=(0.0, 0.0, 0.0),
    degrade=0.0,
)

RECIPES: dict[str, tuple[Recipe, ...]] = {
    "fine-tune": (
        replace(_BUNDLED_ONE_STAGE, share=0.45, batch=8, rate=1.5e-3, **_FINE_TUNE),
        replace(_BUNDLED_TOP_DOWN, share=0.55, batch=16, rate=2e-3, **_FINE_TUNE),
    ),
    "bundled-one-stage": (_BUNDLED_ONE_STAGE,),
    "bundled-top-down": (_BUNDLED_TOP_DOWN,),
    "polish-one-stage": (_POLISHED_ONE_STAGE,),
    "polish-top-down": (_POLISHED_TOP_DOWN,),
    "enlarge-top-down": (_ENLARGED_TOP_DOWN,),
    "deepen-top-down": (_DEEPENED_TOP_DOWN,),
    "mend-top-down": (_MENDED_TOP_DOWN,),
    "ghostpose-n": (replace(_ONE_STAGE, optimiser="muon"),),
    "bdenet-n": (replace(_TOP_DOWN, optimiser="muon"),),
    "ghostpose-s": (_YOLO_POSE,),
    "ghostpose-m": (replace(_YOLO_POSE, network="ghostpose-m"),),
    "yolopose-s6": (replace(_YOLO_POSE, network="yolopose-s6", box_loss="ciou"),),
    "bdenet-w32": (_BDENET,),
    "hrnet-w32": (replace(_BDENET, network="hrnet-w32"),),
}


def choose(name: str, changes: Mapping[str, Any]) -> list[Recipe]:
    """The named recipes with `changes` to their fields, and to their networks' switches."""
    if name not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    own = {key: value for key, value in changes.items() if key in field_names(Recipe)}
    switches = {key: value for key, value in changes.items() if key not in own}
    recipes = []
    for recipe in RECIPES[name]:
        recipe = override(recipe, own, "setting")
        valid = field_names(recipe.config) + field_names(recipe)
        for key in switches.keys() - valid:
            raise unknown("switch or setting", key, valid)
        if "size" in own:
            early = recipe.early_sizes if "early_sizes" in own else ()
            recipe = replace(recipe, early_sizes=early, fit_to_data=False)
        recipes.append(_checked(replace(recipe, switches=recipe.switches | switches)))
    return recipes


def _checked(recipe: Recipe) -> Recipe:
    for size in (recipe.size, (recipe.long_side,) * 2, *(size for _, size in recipe.early_sizes)):
        check_size(recipe.config, size)
    if recipe.batch < 2 or recipe.epochs < 1 or not recipe.rate > 0:
        raise FeatherposeError("batch must be 2 or more, and epochs and rate above 0.")
    if not 0 < recipe.test_padding <= MOST_PADDING:
        raise FeatherposeError(f"test_padding must be above 0, and at most {MOST_PADDING}.")
    return recipe
