"""The named recipes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from featherpose.errors import FeatherposeError, unknown
from featherpose.inference.codecs import CODECS
from featherpose.inference.manifest import MOST_PADDING, Manifest, locate
from featherpose.networks.catalogue import check_input_size
from featherpose.options import field_names, override
from featherpose.training.config.recipe import FRESH, Recipe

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

_FINE_TUNE: dict[str, Any] = {
    "start": "default",
    "fit_to_data": True,
    "known_rate": 0.15,
    "early_sizes": (),
    "epochs": 60,
    "backbone_rate": 0.5,
    "freeze": True,
    "warmup_steps": 10,
}
_FINE_TUNE_ONE_STAGE = replace(
    _ONE_STAGE, network="ghostpose-lite", share=0.4, batch=8, rate=1.5e-3, **_FINE_TUNE
)
_FINE_TUNES = (
    replace(_FINE_TUNE_ONE_STAGE, network="ghostdet-lite"),
    _FINE_TUNE_ONE_STAGE,
    replace(
        _TOP_DOWN,
        network="pyramid-mobile",
        share=0.6,
        batch=16,
        rate=2e-3,
        test_upright=True,
        **_FINE_TUNE,
    ),
)
"""One for each kind of network. A run takes those that its model has."""

FINE_TUNE_TRANSFORMER = {"backbone_rate": 0.06, "layer_decay": 0.85}

# The bundled networks, in batches that fill a GPU.
_BUNDLED: dict[str, Any] = {
    "early_sizes": (),
    "optimiser": "muon",
    "rate": 4e-3,
    "schedule": "linear",
    "final_rate": 0.0,
    "warmup": 0.0,
    "warmup_steps": 150,
    "backlight": 0.08,
    "tumble": 0.08,
    "hidden_score": 0.6,
}
_BUNDLED_GHOSTPOSE = replace(
    _ONE_STAGE,
    **_BUNDLED,
    test_side=320,
    batch=128,
    epochs=400,
    scale=(0.5, 1.2),
    mosaic=0.7,
    half_body=0.06,
    extra=0.06,
    unlabelled=0.66,
)
_BUNDLED_BDENET = replace(
    _TOP_DOWN,
    **_BUNDLED,
    test_padding=1.12,
    test_upright=True,
    learned_score=True,
    distil="labels",
    batch=256,
    epochs=400,
    scale=(0.74, 1.14),  # around the crop that prediction takes
    shift=0.07,
    rotation=30.0,
    rotate=0.5,
    half_body=0.1,
    erase=0.15,
    neighbour=0.2,
    stretch=0.15,
    nobody=0.03,
    extra=0.12,
    unlabelled=0.6,
)
_SMALL_CROPS = (64, 128), (96, 128), (96, 192), (128, 160)
_DEFAULT_CROPS: dict[str, Any] = {
    "size": (160, 192),
    "other_sizes": ((96, 256), (128, 256), (128, 224), (192, 160), *_SMALL_CROPS),
    "enough_zoom": 2.8,
    "scale": (0.75, 1.06),
}
_BUNDLED_PYRAMID = replace(
    _BUNDLED_BDENET,
    network="pyramid-mobile",
    start="default",
    rotation=25.0,
    rotate=0.4,
    unlabelled=0.62,
    extra=0.1,
)
_ACCURATE = replace(
    _BUNDLED_BDENET,
    network="dinopose-s",
    size=(192, 256),
    start="accurate",
    weight_bits=8,
    epochs=120,
    batch=128,
    optimiser="adamw",
    rate=2e-3,
    backbone_rate=0.15,
    layer_decay=0.85,
    drop_path=0.1,
    erase=0.25,
    neighbour=0.3,
)
_TEACHER = replace(
    _ACCURATE,
    network="dinopose-b",
    start="pretrained",
    epochs=50,
    warmup_steps=80,
    ema=0.995,
    backbone_rate=0.1,
    drop_path=0.2,
    extra=0.28,
)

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
    schedule="steps",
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

_HRNET = replace(
    _BDENET, network="hrnet-w32", epochs=210, batch=128, rate=1e-3, rotate=0.6, half_body=0.3
)

RECIPES: dict[str, tuple[Recipe, ...]] = {
    "fine-tune": _FINE_TUNES,
    "teacher": (_TEACHER,),
    "bundled-accurate": (_ACCURATE,),
    "bundled-detector": (
        replace(
            _BUNDLED_GHOSTPOSE,
            network="ghostdet-lite",
            size=(320, 320),
            test_side=288,
            start="pretrained",
            backbone_rate=0.6,
        ),
    ),
    "bundled-top-down": (
        replace(
            _BUNDLED_PYRAMID,
            switches={"depths": (1, 2, 1, 0), "transformers": 2, "hard_swish": False},
            size=(160, 192),
            scale=(0.68, 1.1),
            rate=3e-3,
            final_rate=0.3,  # `bundled-crops` goes on from here
        ),
    ),
    "bundled-crops": (replace(_BUNDLED_PYRAMID, **_DEFAULT_CROPS, rate=1e-3, freeze_norm=True),),
    "bundled-score": (
        replace(
            _BUNDLED_BDENET,
            network="pyramid-mobile",
            start="default",
            **_DEFAULT_CROPS,
            score_only=True,
            batch=32,
            optimiser="adamw",
            rate=6e-3,
            warmup_steps=20,
            ema=0.98,
            tumble=0.02,
            nobody=0.06,
        ),
    ),
    "bundled-one-stage": (
        replace(
            _BUNDLED_GHOSTPOSE,
            network="ghostpose-mobile",
            switches={"hard_swish": False},
            start="one-stage",
            size=(288, 288),
            test_side=384,
            scale=(0.5, 1.1),
            rate=3e-3,
            backbone_rate=0.6,
        ),
    ),
    "bundled-ghostpose-n": (
        replace(
            _BUNDLED_GHOSTPOSE, start="ghostpose-n", early_sizes=((0.7, (192, 192)),), rate=6e-3
        ),
    ),
    "bundled-bdenet-n": (
        replace(_BUNDLED_BDENET, start="bdenet-n", early_sizes=((0.7, (96, 128)),), rate=6e-3),
    ),
    "ghostpose-n": (replace(_ONE_STAGE, optimiser="muon"),),
    "bdenet-n": (replace(_TOP_DOWN, optimiser="muon"),),
    "ghostpose-s": (_YOLO_POSE,),
    "ghostpose-m": (replace(_YOLO_POSE, network="ghostpose-m"),),
    "yolopose-s6": (replace(_YOLO_POSE, network="yolopose-s6", box_loss="ciou"),),
    "bdenet-w32": (_BDENET,),
    "hrnet-w32": (_HRNET,),
}


def choose(names: str, changes: Mapping[str, Any]) -> list[Recipe]:
    """The recipes of a run, with `changes` to their fields and to their networks' switches.

    Names with commas between them are students, which learn side by side. A change must apply to
    at least one of the networks.
    """
    own = {key: value for key, value in changes.items() if key in field_names(Recipe)}
    recipes, used = [], set()
    for recipe in (recipe for name in names.split(",") for recipe in _named(name, changes)):
        changed = override(recipe, own, "setting")
        switches = {k: v for k, v in changes.items() if k in field_names(changed.config)}
        applicable = replace(changed, switches=changed.switches | switches).applicable()
        recipe = override(recipe, {k: v for k, v in own.items() if k in applicable}, "setting")
        if "size" in own:
            alone: dict[str, Any] = dict.fromkeys({"early_sizes", "other_sizes"} - own.keys(), ())
            recipe = replace(recipe, fit_to_data=False, **alone)
        used |= applicable | switches.keys()
        recipes.append(_checked(replace(recipe, switches=recipe.switches | switches)))
    for key in changes.keys() - used:
        if key in own:
            networks = " or ".join(recipe.network for recipe in recipes)
            raise FeatherposeError(f"{key} does not apply to {networks} with these settings.")
        valid = [*field_names(recipes[-1].config), *sorted(recipes[-1].applicable())]
        raise unknown("switch or setting", key, valid)
    if "," in names:
        _check_students(recipes)
    return recipes


def _named(name: str, changes: Mapping[str, Any]) -> list[Recipe]:
    if name not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    if name != "fine-tune":
        return list(RECIPES[name])
    start = str(changes.get("start", "default"))
    kinds = Manifest.read(locate("default" if start in FRESH else start)).networks
    return [recipe for recipe in RECIPES[name] if recipe.kind in kinds]


def _checked(recipe: Recipe) -> Recipe:
    early = (size for _, size in recipe.early_sizes)
    for size in (recipe.size, (recipe.long_side,) * 2, *recipe.other_sizes, *early):
        check_input_size(recipe.config, size)
    if recipe.batch < 2 or recipe.epochs < 1 or not recipe.rate > 0:
        raise FeatherposeError("batch must be 2 or more, and epochs and rate above 0.")
    if not 0 < recipe.test_padding <= MOST_PADDING:
        raise FeatherposeError(f"test_padding must be above 0, and at most {MOST_PADDING}.")
    if recipe.enough_zoom is not None and not recipe.enough_zoom > 0:
        raise FeatherposeError("enough_zoom must be above 0.")
    if recipe.score_only and not recipe.learned_score:
        raise FeatherposeError("score_only needs learned_score.")
    if recipe.codec not in CODECS:
        raise unknown("codec", recipe.codec, CODECS)
    return replace(recipe, learned_score=recipe.learned_score and recipe.codec == "softmax")


def _check_students(recipes: list[Recipe]) -> None:
    width, height = recipes[0].size
    alike = all(r.kind == "top-down" and r.size[0] * height == r.size[1] * width for r in recipes)
    alike = alike and not any(recipe.other_sizes for recipe in recipes)
    if not alike or len({recipe.network for recipe in recipes}) < len(recipes):
        raise FeatherposeError(
            "Students that share their crops must be different top-down networks, whose sizes "
            "have one shape. Give them one with --set size=192x256."
        )
