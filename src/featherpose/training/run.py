"""Seeing a planned run through: each network within its share of the budget, and then the end."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from featherpose.datasets.dataset import HELD_OUT, Dataset
from featherpose.inference.manifest import NetworkManifest
from featherpose.networks.cost import count
from featherpose.training.config.recipe import FRESH, Recipe
from featherpose.training.config.settings import Request
from featherpose.training.engine.loop import Budget, Compute, Loop
from featherpose.training.engine.norms import restate_norms
from featherpose.training.engine.state import State
from featherpose.training.outputs.finish import finish
from featherpose.training.outputs.onnx_file import write_onnx
from featherpose.training.tasks import Task, init

_NORM_BATCHES = 30
_INTERIM_PICTURES = 500
_REPORT_SECONDS = 2


def _side_by_side(recipes: Sequence[Recipe]) -> bool:
    """Networks of one kind are students of the same batches, and not the parts of one model."""
    return len({recipe.kind for recipe in recipes}) < len(recipes)


def model_folders(run: Path, recipes: Sequence[Recipe]) -> dict[str, Path]:
    """The name of each network in a run, and the folder of the model that it belongs to."""
    if _side_by_side(recipes):
        return {recipe.network: run / recipe.network for recipe in recipes}
    return {recipe.kind: run for recipe in recipes}


_INHERITED = "teacher", "model_labelled_images"  # since they bear on the terms of the weights


@dataclass(frozen=True)
class Run:
    folder: Path
    request: Request
    compute: Compute
    val: Dataset
    began: float  # on the monotonic clock

    def train(self, tasks: dict[str, Task], teacher: nn.Module | None, threads: int | None) -> None:
        recipes = [task.recipe for task in tasks.values()]
        groups = [tasks] if _side_by_side(recipes) else [{n: task} for n, task in tasks.items()]
        loops = [
            Loop(group, self.folder, self.compute, teacher if self._online(group) else None)
            for group in groups
        ]
        allowed = 60 * (self.request.minutes or math.inf)
        deadline = self.began + allowed - sum(loop.tally.seconds for loop in loops)
        # Leave time to export, score and report at the end.
        reserve = min(0.15 * allowed, 12 + 0.05 * len(self.val))
        for i, loop in enumerate(loops):
            left = deadline - reserve - time.monotonic() + sum(x.tally.seconds for x in loops[i:])
            share = loop.lead.recipe.share / sum(x.lead.recipe.share for x in loops[i:])
            self._fit(loop, share * max(left, allowed / 10))
        if not self.compute.ranks.is_main:
            return

        folders = model_folders(self.folder, recipes)
        states = {name: (state, loop.lead) for loop in loops for name, state in loop.states.items()}
        for folder in dict.fromkeys(folders.values()):
            own = {tasks[name]: states[name] for name in tasks if folders[name] == folder}
            networks = {t.recipe.kind: self._export(t, *own[t], folder) for t in own}
            histories = {t.recipe.kind: state.tally.history for t, (state, _) in own.items()}
            train = next(iter(own)).data
            finish(
                folder, networks, histories, train, self.val, threads, deadline - _REPORT_SECONDS
            )

    @staticmethod
    def _online(tasks: dict[str, Task]) -> bool:
        return any(task.recipe.distil == "heatmaps" for task in tasks.values())

    def _fit(self, loop: Loop, seconds: float) -> None:
        request, recipe = self.request, loop.lead.recipe
        budget, affordable = Budget(seconds=seconds), seconds / 4
        if not request.minutes:
            samples = request.samples or (request.epochs or recipe.epochs) * len(loop.lead.samples)
            budget, affordable = Budget(math.ceil(samples / recipe.batch)), samples / 40
        # Validation on the way must not eat a short budget.
        posed = [picture for picture in self.val.pictures if picture.posed.any()]
        interim = replace(self.val, pictures=posed[: int(min(affordable / 2, _INTERIM_PICTURES))])
        validations = 0 if affordable < 10 else 3 if affordable < 5000 else 9
        loop.fit(budget, request.seed or 0, interim, validations)

    def _export(self, task: Task, state: State, lead: Task, folder: Path) -> NetworkManifest:
        recipe, manifest, pictures = task.recipe, task.manifest(), task.data.pictures
        if recipe.freeze_norm:
            restate_norms(task.deployed(state.ema).pixels, task.images(_NORM_BATCHES))
        write_onnx(task.deployed(state.ema), folder / manifest.file, recipe.weight_bits)
        photos = sum(picture.model_labelled for picture in pictures)
        training = {
            "recipe": self.request.recipe,
            "start": Path(recipe.start).name,
            "samples": state.tally.step * lead.recipe.batch,
            "minutes": round(state.tally.seconds / 60, 1),
            "device": self.compute.ranks.device.type,
            "data": task.data.name,
            "images": len(pictures) - photos,
            "instances": task.data.people,
        }
        if recipe.start not in FRESH:
            before = init.source(recipe)[1].training
            training["earlier_samples"] = before.get("samples", 0) + before.get(
                "earlier_samples", 0
            )
            training |= {key: before[key] for key in _INHERITED if key in before}
        if self.request.teacher:
            training["teacher"] = Path(self.request.teacher).name
        if HELD_OUT in self.val.name:
            training["held_out"] = " ".join(picture.fingerprint for picture in self.val.pictures)
        if photos:
            training["model_labelled_images"] = photos
        if not self.request.minutes:
            training["held_out_loss"] = round(task.held_out_loss(state.ema, self.val), 6)
        cost = count(recipe.config, manifest.size, len(task.data.skeleton))
        parameters, gmacs = (round(x, 3) for x in cost)
        return replace(manifest, parameters=parameters, gmacs=gmacs, training=training)
