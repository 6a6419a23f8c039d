"""`train`: from a dataset to a run folder that loads as a model."""

import json
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from featherpose.errors import FeatherposeError, check_count, check_number
from featherpose.files import PathLike, check_path, naming, owning, require_empty
from featherpose.inference.manifest import FILE_NAME, bundled_names
from featherpose.inference.runtime import available_cores
from featherpose.progress import say
from featherpose.training import distillation
from featherpose.training.config import recipes
from featherpose.training.config.recipe import FRESH
from featherpose.training.config.settings import Request, RunSettings, digest
from featherpose.training.data.load_data import load_data
from featherpose.training.data.unlabelled import list_unlabelled
from featherpose.training.engine.distributed import Ranks, joined
from featherpose.training.engine.loop import Compute, checkpoint_path
from featherpose.training.run import Run, model_folders
from featherpose.training.tasks import TASKS, init

DEFAULT_MINUTES = 10
"""The budget of a fine-tuning run that names none. Other recipes have their own epochs."""


def train(
    data: PathLike | None = None,
    out: PathLike = "run",
    *,
    minutes: float | None = None,
    epochs: int | None = None,
    samples: int | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    extra: Sequence[PathLike] | PathLike = (),
    teacher: PathLike | None = None,
    unlabelled: Sequence[PathLike] | PathLike = (),
    label_cache: PathLike | None = None,
    resume: bool = False,
    seed: int | None = None,
    device: str = "auto",
    threads: int | None = None,
    workers: int | None = None,
    compile: bool = False,
) -> Path:
    """Train on `data`, and give the run's folder, which `load` accepts.

    With no `recipe`, the networks of the default model are fine-tuned. `settings` changes a
    recipe's fields and its network's switches. `extra` adds datasets in which only some of the
    people are labelled; their points are matched to those of `data` by name. `teacher` is a model
    that completes the labels, and labels the `unlabelled` photos and clips.
    """
    began, run = time.monotonic(), check_path("out", out)
    if not isinstance(settings, Mapping | None) or not isinstance(recipe, str | None):
        raise FeatherposeError("recipe must be a name, and settings a dict of names and values.")
    changes = json.loads(json.dumps(dict(settings), default=str)) if settings else None  # as stored
    threads = None if threads is None else check_count("threads", threads)
    workers = check_count("workers", workers) if workers else workers
    bundled = isinstance(teacher, str) and teacher in bundled_names()
    request = Request(
        _absolute("data", data),
        _each_absolute("extra", extra),
        recipe,
        changes,
        None if minutes is None else check_number("minutes", minutes),
        None if epochs is None else check_count("epochs", epochs),
        None if samples is None else check_count("samples", samples),
        seed and check_count("seed", seed),
        str(teacher) if bundled else _absolute("teacher", teacher),
        _each_absolute("unlabelled", unlabelled),
        _absolute("label_cache", label_cache),
    )
    request.check()
    with naming(run), joined(device, threads) as ranks, ExitStack() as stack:
        compute = Compute(ranks, _default_workers(ranks) if workers is None else workers, compile)
        if ranks.is_main:
            stack.enter_context(owning(run))
        earlier = RunSettings.read(run) if resume else None
        if earlier:
            request, chosen = earlier.request.resumed_by(request, run), earlier.recipes
            if all((folder / FILE_NAME).exists() for folder in model_folders(run, chosen).values()):
                say(f"{run} has already finished.")
                return run
        else:
            require_empty(run, "Choose another --out, or add --resume to go on with it.")
            request = _with_defaults(request)
            chosen = recipes.choose(request.recipe or "", request.changes or {})
        if request.data is None:
            raise FeatherposeError("A new run needs --data.")
        if any(each.batch < 2 * ranks.count for each in chosen):
            raise FeatherposeError(
                f"{ranks.count} ranks need --set batch={2 * ranks.count} or more."
            )
        labelled, val = load_data(stack, data or request.data, request.extra, ranks, earlier)
        skeleton, photos = labelled.skeleton, list_unlabelled(request.unlabelled, run)
        model = distillation.open_teacher(request.teacher, skeleton, photos, chosen, threads)

        plan, networks = {}, {}
        for name, each in zip(model_folders(run, chosen), chosen, strict=True):
            fresh = not checkpoint_path(run, name).exists()
            if not earlier:
                each = init.resolve(each, labelled, changes or {})
            elif fresh and each.start not in FRESH:
                each = init.as_now_bundled(each)
            plan[name] = distillation.choose_distil(
                each, model, skeleton, ranks.device.type == "cuda"
            )
            networks[name] = init.build(plan[name], skeleton, request.seed or 0, weights=fresh)
        ranks.agree(None)  # every rank has seen the folder as it was
        if ranks.is_main:
            RunSettings(request, list(plan.values()), digest(labelled)).write(run)

        taught = labelled
        if model or photos:
            cache, paused = Path(request.label_cache or run / "pseudo-labels"), time.monotonic()
            complete = any(each.complete for each in plan.values())
            taught = distillation.label(
                labelled, photos, model, cache, ranks, compute.workers, complete
            )
            began += time.monotonic() - paused
        tasks = {name: TASKS[r.kind](r, taught, networks[name]) for name, r in plan.items()}
        heatmaps = None
        if model and any(each.distil == "heatmaps" for each in plan.values()):
            heatmaps = distillation.HeatmapTeacher(model, skeleton)
        Run(run, request, compute, val, began).train(tasks, heatmaps, threads)
    return run


def _absolute(name: str, path: PathLike | None) -> str | None:
    return None if path is None else os.path.abspath(check_path(name, path))


def _each_absolute(name: str, paths: Sequence[PathLike] | PathLike) -> tuple[str, ...]:
    several = paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    return tuple(os.path.abspath(check_path(name, path)) for path in several)


def _with_defaults(request: Request) -> Request:
    request = replace(request, recipe=request.recipe or "fine-tune", seed=request.seed or 0)
    budget = (
        request.minutes or request.epochs or request.samples or "epochs" in (request.changes or {})
    )
    return (
        request
        if budget or request.recipe != "fine-tune"
        else replace(request, minutes=DEFAULT_MINUTES)
    )


def _default_workers(ranks: Ranks) -> int:
    """On a CPU, making samples takes a twentieth of the time, and needs no processes of its own."""
    local = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return 0 if ranks.device.type != "cuda" else min(14, max(1, available_cores() // local - 1))
