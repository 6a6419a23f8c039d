"""`train`: from a dataset to a run folder that loads as a model."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from featherpose.datasets.dataset import Dataset
from featherpose.errors import FeatherposeError
from featherpose.files import PathLike, naming, require_empty
from featherpose.inference.record import FILE_NAME, NetworkRecord
from featherpose.inference.runtime import available_cores
from featherpose.networks.cost import count
from featherpose.progress import say
from featherpose.training import loop, recipes, start, validation
from featherpose.training.export import write_onnx
from featherpose.training.finish import finish
from featherpose.training.gathering import gather
from featherpose.training.mending import mend_extra
from featherpose.training.ranks import Ranks, joined
from featherpose.training.recipes import Recipe
from featherpose.training.settings import Request, Settings, digest
from featherpose.training.task import Task

DEFAULT_MINUTES = 10
"""The budget of a fine-tuning run that names none. Other recipes have their own epochs."""

_INTERIM_PICTURES = 500


def train(
    data: PathLike | None = None,
    out: PathLike = "run",
    *,
    minutes: float | None = None,
    epochs: int | None = None,
    samples: int | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    extra: Sequence[PathLike] = (),
    resume: bool = False,
    seed: int | None = None,
    device: str = "auto",
    threads: int | None = None,
    workers: int | None = None,
) -> Path:
    """Train on `data`, and give the run's folder, which `load` accepts.

    With no `recipe`, both networks of the default model are fine-tuned. `settings` changes a
    recipe's fields and its network's switches. `extra` adds datasets in which only some of the
    people are labelled; their points are matched to those of `data` by name.
    """
    run = Path(out)
    changes = json.loads(json.dumps(dict(settings), default=str)) if settings else None  # as stored
    paths = None if data is None else os.path.abspath(data), tuple(map(os.path.abspath, extra))
    request = Request(*paths, recipe, changes, minutes, epochs, samples, seed)
    request.check()
    with naming(run), joined(device, threads) as ranks, ExitStack() as stack:
        earlier = Settings.read(run) if resume else None
        if earlier:
            request = earlier.request.resumed_by(request, run)
            if (run / FILE_NAME).exists():
                say(f"{run} has already finished.")
                return run
        else:
            require_empty(run, "Choose another --out, or add --resume to go on with it.")
            request = replace(request, recipe=recipe or "fine-tune", seed=seed or 0)
            chosen = recipes.choose(recipe or "fine-tune", request.changes or {})
            budget = minutes or epochs or samples or "epochs" in (changes or {})
            if request.recipe == "fine-tune" and not budget:
                request = replace(request, minutes=DEFAULT_MINUTES)
        if request.data is None:
            raise FeatherposeError("A new run needs --data.")
        learn, held = gather(stack, data or request.data, request.extra, ranks)
        plan = earlier or Settings(
            request, [start.resolve(each, learn, changes or {}) for each in chosen], digest(learn)
        )
        if plan.labels != digest(learn):
            raise FeatherposeError(
                f"{run}: the labels have changed since it began. Start a new run."
            )
        taught, first = learn, plan.recipes[0]
        if first.mend:  # a run's recipes share this setting, and the model that they start from
            taught = mend_extra(learn, start.teacher(first, learn.skeleton, threads), ranks.leads)
        tasks = [
            _task(each, taught, run, request, _workers(workers, ranks)) for each in plan.recipes
        ]
        if any(each.batch < 2 * ranks.count for each in plan.recipes):
            raise FeatherposeError(
                f"{ranks.count} ranks need --set batch={2 * ranks.count} or more."
            )
        ranks.agree(None)  # every rank has seen the folder as it was
        if ranks.leads and not earlier:
            plan.write(run)

        networks, histories = {}, {}
        for task, share in zip(tasks, _budgets(request, tasks, len(held)), strict=True):
            networks[task.kind], histories[task.kind] = _fit(
                task, share, run, held, request, ranks, _workers(workers, ranks)
            )
        if ranks.leads:
            finish(run, networks, histories, learn, held, threads)
    return run


def _workers(asked: int | None, ranks: Ranks) -> int:
    """On a CPU, making samples takes a twentieth of the time, and needs no processes of its own."""
    if asked is not None:
        return asked
    local = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return 0 if ranks.device.type != "cuda" else min(14, max(1, available_cores() // local - 1))


def _task(recipe: Recipe, data: Dataset, run: Path, request: Request, workers: int) -> Task:
    fresh = not loop.checkpoint_path(run, recipe.config.kind).exists()
    network = start.build(recipe, data.skeleton, request.seed or 0, weights=fresh)
    return Task(recipe, data, network, workers)


def _budgets(request: Request, tasks: list[Task], held_out: int) -> list[loop.Budget]:
    if request.minutes:
        # Leave time to start up, and to export, score and report at the end.
        seconds = 60 * request.minutes
        seconds -= min(0.15 * seconds, 25 + 0.1 * held_out)
        return [loop.Budget(seconds=seconds * task.recipe.share) for task in tasks]
    totals = [
        request.samples or (request.epochs or t.recipe.epochs) * len(t.samples) for t in tasks
    ]
    return [loop.Budget(math.ceil(n / t.recipe.batch)) for n, t in zip(totals, tasks, strict=True)]


def _fit(
    task: Task,
    budget: loop.Budget,
    run: Path,
    held: Dataset,
    request: Request,
    ranks: Ranks,
    workers: int,
) -> tuple[NetworkRecord, list[dict[str, Any]]]:
    """Train one network, and write its ONNX file."""
    recipe = task.recipe
    # Validation on the way must not eat a short budget.
    affordable = min(budget.seconds / 4, (budget.steps or math.inf) * recipe.batch / 40)
    posed = [picture for picture in held.pictures if picture.posed.any()]
    interim = replace(held, pictures=posed[: int(min(affordable / 2, _INTERIM_PICTURES))])
    state = loop.fit(
        task,
        budget,
        run,
        partial(validation.validate, recipe, interim),
        validations=0 if affordable < 10 else 3 if affordable < 5000 else 9,
        seed=request.seed or 0,
        ranks=ranks,
        workers=workers,
    )
    task.samples.store.clear()
    record = validation.network_record(recipe)
    if not ranks.leads:
        return record, []
    write_onnx(state.average, run / record.file)
    training = {
        "recipe": request.recipe,
        "start": Path(recipe.start).name,
        "samples": state.tally.step * recipe.batch,
        "minutes": round(state.tally.seconds / 60, 1),
        "device": ranks.device.type,
        "held_out_loss": round(validation.held_out_loss(recipe, held, state.average), 6),
    }
    parameters, gmacs = (round(x, 3) for x in count(recipe.config, record.size, len(task.skeleton)))
    return replace(
        record, parameters=parameters, gmacs=gmacs, training=training
    ), state.tally.history
