"""The training loop, for both kinds of network."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.tensorboard import SummaryWriter

from featherpose.errors import FeatherposeError
from featherpose.progress import progress_bar, say
from featherpose.training.batches import Batches
from featherpose.training.precision import mixed
from featherpose.training.ranks import Ranks
from featherpose.training.state import State
from featherpose.training.task import Task

_LOG_STEPS = 20
_SAVE_SECONDS = 20


@dataclass(frozen=True)
class Budget:
    """A number of steps, or else of seconds."""

    steps: int | None = None
    seconds: float = math.inf

    def spent(self, step: int, seconds: float) -> float:
        return min(1.0, step / self.steps if self.steps else seconds / self.seconds)


def checkpoint_path(run: Path, kind: str) -> Path:
    return run / "checkpoints" / f"{kind}.safetensors"


def fit(
    task: Task,
    budget: Budget,
    run: Path,
    validate: Callable[[nn.Module], dict[str, float]],
    *,
    validations: int,
    seed: int,
    ranks: Ranks,
    workers: int,
) -> State:
    """Train until the budget is spent, going on from the run's checkpoint if it has one.

    The averaged network is validated `validations` times on the way, at even intervals.
    """
    task.model.to(ranks.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    state = State(task.model.network, task.recipe)
    checkpoint = checkpoint_path(run, task.kind)
    if checkpoint.exists():
        state.load(checkpoint)
    tally = state.tally
    model = DistributedDataParallel(task.model) if ranks.count > 1 else task.model
    task.train_mode()
    batches = Batches(task.samples, task.recipe.batch, seed, ranks).stream(
        tally.step, lambda step: task.recipe.size_at(budget.spent(step, tally.seconds)), workers
    )
    logs = (
        SummaryWriter(str(run / "logs" / task.kind), purge_step=tally.step + 1)
        if ranks.leads
        else None
    )
    recent: list[dict[str, float]] = []

    def log(values: dict[str, float]) -> None:
        tally.history.append(
            {"step": tally.step, "samples": tally.step * task.recipe.batch, **values}
        )
        for name, value in values.items():
            if logs:
                logs.add_scalar(name, value, tally.step)

    started = saved = time.monotonic()
    started -= tally.seconds
    with progress_bar(task.kind, 1.0, shown=ranks.leads) as show:
        while (progress := ranks.agree(budget.spent(tally.step, tally.seconds))) < 1:
            batch = next(batches)
            torch.manual_seed(hash((seed, tally.step, ranks.index)) % 2**32)  # for dropout
            with mixed(ranks.device):
                output = model(batch["images"])
            terms = task.loss(output, batch)
            terms["loss"] = torch.stack(list(terms.values())).sum()
            terms["loss"].backward()
            recent.append(dict(zip(terms, torch.stack(list(terms.values())).tolist(), strict=True)))
            if not math.isfinite(recent[-1]["loss"]):
                raise FeatherposeError(
                    f"The loss diverged at step {tally.step}. Start again with a lower rate, "
                    f"such as --set rate={task.recipe.rate / 3:.1g}"
                )
            state.step(progress)
            tally.seconds = time.monotonic() - started
            if not ranks.leads:
                continue
            progress = budget.spent(tally.step, tally.seconds)
            if tally.step % _LOG_STEPS == 0 or tally.step == 1 or progress == 1:
                means = {name: sum(one[name] for one in recent) / len(recent) for name in terms}
                log(means)
                recent.clear()
                show(
                    progress,
                    f"loss {means['loss']:.4g}, {tally.step * task.recipe.batch:,} samples",
                )
            if tally.validations < int(progress * (validations + 1)) and progress < 1:
                tally.validations = int(progress * (validations + 1))
                scores = validate(state.average)
                log({f"val {name}": value for name, value in scores.items()})
                say(
                    f"{task.kind} at {progress:.0%}: "
                    + ", ".join(f"{k} {v:.3f}" for k, v in scores.items())
                )
            if time.monotonic() - saved > _SAVE_SECONDS or progress == 1:
                state.save(checkpoint)
                saved = time.monotonic()
    if logs:
        logs.close()
    return state
