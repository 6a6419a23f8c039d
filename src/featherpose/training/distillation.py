"""A run's teacher: as a labeller of pictures, and as a source of heatmaps for every crop."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from featherpose.datasets.dataset import Dataset
from featherpose.errors import FeatherposeError
from featherpose.geometry import Array
from featherpose.inference.runtime import Runtime, Session
from featherpose.model import Model, load
from featherpose.progress import say
from featherpose.skeleton import Skeleton
from featherpose.training.config.recipe import Recipe
from featherpose.training.data.pseudo_labels import add_pseudo_labels
from featherpose.training.data.teacher import Teacher
from featherpose.training.data.unlabelled import Photo, with_frames
from featherpose.training.engine.distributed import Ranks
from featherpose.training.engine.precision import has_bfloat16
from featherpose.training.tasks import TASKS, init
from featherpose.training.tasks.task import FromPixels
from featherpose.training.tasks.top_down import resized


def open_teacher(
    name: str | None,
    skeleton: Skeleton,
    photos: Sequence[Photo],
    recipes: Sequence[Recipe],
    threads: int | None,
) -> Model | None:
    """Load the teacher, if it can teach these recipes from these photos."""
    boxed = all(photo.boxes is not None for photo in photos)
    if name is None:
        if photos and not (boxed and all(recipe.kind == "detector" for recipe in recipes)):
            raise FeatherposeError("--unlabelled needs a --teacher to label its photos.")
        return None
    teacher = load(name, threads=threads)
    if has_bfloat16(torch.device("cpu")) and find_spec("openvino") and not teacher.external:
        # It labels twice as fast, and a label does not need its last decimal.
        teacher = Model(teacher.path, Runtime("openvino", teacher.threads, rough=True))
    if all(place is None for place in teacher.skeleton.shared(skeleton)):
        raise FeatherposeError(f"The teacher {name} shares no point's name with the data.")
    if not boxed and not teacher.pipeline.detector:
        raise FeatherposeError(f"The teacher {name} has no detector, so the photos need boxes.")
    if not teacher.pipeline.estimator and (
        not teacher.pipeline.one_stage or any(photo.boxes is not None for photo in photos)
    ):
        raise FeatherposeError(f"The teacher {name} has no top-down network to pose boxes with.")
    return teacher


def choose_distil(recipe: Recipe, teacher: Model | None, skeleton: Skeleton, gpu: bool) -> Recipe:
    """Heatmaps need a top-down teacher with the student's codec and points, and much compute."""
    network = teacher.manifest.networks.get("top-down") if teacher else None
    possible = bool(
        teacher and network and recipe.kind == "top-down" and network.codec == recipe.codec
    )
    possible = possible and teacher is not None and None not in teacher.skeleton.shared(skeleton)
    if recipe.distil == "heatmaps" and not possible:
        raise FeatherposeError(
            "distil=heatmaps needs a --teacher with a top-down network, the student's codec and "
            "all of the data's points."
        )
    if recipe.distil != "auto":
        return recipe
    return replace(recipe, distil="heatmaps" if possible and gpu else "labels")


def _network(teacher: Model, kind: str, skeleton: Skeleton) -> nn.Module:
    """One of the teacher's networks in torch, with the points of `skeleton`."""
    stored = teacher.manifest.networks[kind]
    recipe = Recipe(stored.network, stored.size, start=str(teacher.path))
    network = init.build(init.with_source_architecture(recipe), skeleton, 0, True)
    return network.eval().requires_grad_(False)


def label(
    data: Dataset,
    photos: Sequence[Photo],
    teacher: Model | None,
    cache: Path,
    ranks: Ranks,
    workers: int,
    complete: bool = True,
) -> Dataset:
    """The data with the teacher's additions. The first rank fills the cache for the others."""
    pipeline, files = (teacher.pipeline, teacher.files) if teacher else (None, [])
    gpu = ranks.device.type == "cuda"
    if teacher and gpu and not teacher.external:
        pipeline = teacher.pipeline.wrapped(lambda kind, _: _on_device(teacher, kind, ranks.device))
    if not ranks.is_main:
        ranks.agree(None)
    photos = list(with_frames(photos, cache / "frames"))
    labeller = Teacher(pipeline, files, cache, flip_test=gpu)
    taught = add_pseudo_labels(data, photos, labeller, complete, workers, ranks.is_main)
    if ranks.is_main:
        ranks.agree(None)
        added = taught.pictures[len(data) :]
        say(
            f"model-labelled: {len(added):,} photos, {sum((~p.crowd).sum() for p in added):,} "
            f"boxes, and points for {taught.people - data.people:,} more instances"
        )
    return taught


def _on_device(teacher: Model, kind: str, device: torch.device) -> Session:
    """The network is built when first called, since a full cache never calls it."""

    @functools.cache
    def session() -> Session:
        return TASKS[kind].deployed(_network(teacher, kind, teacher.skeleton).to(device)).session()

    lock = threading.Lock()

    def run(images: Array) -> list[Array]:
        with lock:
            built = session()
        return built(images)

    return run


class HeatmapTeacher(nn.Module):
    """Gives the teacher's heatmaps for a batch of crops, which it sees at about its own size."""

    def __init__(self, teacher: Model, skeleton: Skeleton) -> None:
        super().__init__()
        self.model = FromPixels(_network(teacher, "top-down", skeleton))
        self.manifest = teacher.manifest.networks["top-down"]

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        (height, width), stride = images.shape[2:], self.manifest.stride
        zoom = (self.manifest.size[0] * self.manifest.size[1] / (width * height)) ** 0.5
        width, height = (stride * max(1, round(zoom * side / stride)) for side in (width, height))
        return self.model(resized(images, (width, height))).float()
