"""The training loop, for every kind of network."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter

from featherpose.datasets.dataset import Dataset
from featherpose.errors import FeatherposeError
from featherpose.progress import progress_bar, say
from featherpose.training.data.batches import Batches
from featherpose.training.engine.distributed import Ranks
from featherpose.training.engine.state import State
from featherpose.training.engine.step import Step
from featherpose.training.tasks.task import Task

_LOG_STEPS = 20
_SAVE_SECONDS = 20
_SAVE_SHARE = 0.02  # a large network is saved less often, so that saving takes no more of its time


@dataclass(frozen=True)
class Budget:
    """A number of steps, or else of seconds, start-up included."""

    steps: int | None = None
    seconds: float = math.inf


@dataclass(frozen=True)
class Compute:
    """Where and how a run works. None of it changes what is learnt."""

    ranks: Ranks
    workers: int = 0
    compiled: bool = False


def checkpoint_path(run: Path, name: str) -> Path:
    return run / "checkpoints" / f"{name}.safetensors"


@contextmanager
def _own_stream(device: torch.device) -> Iterator[None]:
    """CUDA cannot record a graph on its default stream."""
    if device.type != "cuda":
        yield
        return
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        yield
    torch.cuda.synchronize()


class Loop:
    """Trains tasks, by name, on the batches of the first, going on from any checkpoints."""

    def __init__(
        self,
        tasks: Mapping[str, Task],
        run: Path,
        compute: Compute,
        teacher: nn.Module | None = None,
    ) -> None:
        self.tasks, self.run, self.compute, self.teacher = tasks, run, compute, teacher
        self.states = {}
        for name, task in tasks.items():
            task.to(compute.ranks.device)
            task.train_mode()
            self.states[name] = State(task.network, task.recipe)
            if checkpoint_path(run, name).exists():
                self.states[name].load(checkpoint_path(run, name))
        self.lead, self.tally = next(iter(tasks.values())), next(iter(self.states.values())).tally
        self.timed_steps, self.waited = 0, 0.0
        """Steps since start-up, and the seconds for which they waited for their data."""

    def fit(
        self, budget: Budget, seed: int, val: Dataset | None = None, validations: int = 0
    ) -> None:
        """Train until the budget is spent, and validate the averages at even intervals."""
        began, ranks, tally, recipe = (
            time.monotonic(),
            self.compute.ranks,
            self.tally,
            self.lead.recipe,
        )
        seconds, earlier = budget.seconds, tally.seconds

        def spent(step: int) -> float:
            return min(1.0, step / budget.steps if budget.steps else tally.seconds / seconds)

        if ranks.agree(spent(tally.step)) == 1:
            return
        samples = self.lead.samples
        samples.fixed_shapes = self.compute.compiled
        samples.cache.fill(ranks.device, self.compute.workers)
        batches = Batches(samples, recipe.batch, seed, ranks).stream(
            tally.step, lambda step: recipe.size_at(spent(step)), self.compute.workers
        )
        with ExitStack() as stack:
            stack.callback(samples.cache.clear)
            stack.enter_context(_own_stream(ranks.device))
            show = stack.enter_context(progress_bar(" and ".join(self.tasks), 1.0, ranks.is_main))
            self._logs = {
                name: stack.enter_context(
                    SummaryWriter(str(self.run / "logs" / name), purge_step=tally.step + 1)
                )
                for name in self.tasks
                if ranks.is_main
            }
            tasks, states = list(self.tasks.values()), list(self.states.values())
            step = Step(tasks, states, self.teacher, ranks, self.compute.compiled)
            started, save_at, progress = None, math.inf, ranks.agree(spent(tally.step))
            while progress < 1:
                asked = time.monotonic()
                batch = next(batches)
                if started is not None:
                    self.timed_steps += 1
                    self.waited += time.monotonic() - asked
                torch.manual_seed(hash((seed, tally.step, ranks.index)) % 2**32)  # for dropout
                for state in states:
                    state.schedule(progress)
                # Searching for the fastest kernels pays only where shapes repeat.
                torch.backends.cudnn.benchmark = True
                step(*batch)
                torch.backends.cudnn.benchmark = False
                now = time.monotonic()
                if started is None and step.settled:
                    # The schedule spans what start-up has left, so the warm-up is never swallowed.
                    started, save_at = now, now + _SAVE_SECONDS
                    seconds = max(seconds - (now - began), seconds / 10)
                for state in states:
                    state.tally.seconds = earlier + now - (started or now)
                progress = ranks.agree(spent(tally.step))
                if not ranks.is_main:
                    continue
                saving = now > save_at or progress == 1
                if tally.step % _LOG_STEPS == 0 or tally.step == 1 or saving:
                    loss = self._log_losses(step)
                    show(progress, f"loss {loss:.4g}, {tally.step * recipe.batch:,} samples")
                if val and tally.validations < int(progress * (validations + 1)) and progress < 1:
                    tally.validations = int(progress * (validations + 1))
                    self._validate(val, progress)
                if saving:
                    now = time.monotonic()
                    for name, state in self.states.items():
                        state.save(checkpoint_path(self.run, name))
                    save_at = now + max(_SAVE_SECONDS, (time.monotonic() - now) / _SAVE_SHARE)

    def _log(self, name: str, values: dict[str, float]) -> None:
        tally = self.states[name].tally
        samples = tally.step * self.lead.recipe.batch
        tally.history.append({"step": tally.step, "samples": samples, **values})
        for key, value in values.items():
            self._logs[name].add_scalar(key, value, tally.step)

    def _log_losses(self, step: Step) -> float:
        means = step.mean_losses()
        for (name, task), terms in zip(self.tasks.items(), means, strict=True):
            if not math.isfinite(terms["loss"]):
                raise FeatherposeError(
                    f"The loss diverged by step {self.tally.step}. Start again with a lower rate, "
                    f"such as --set rate={task.recipe.rate / 3:.1g}"
                )
            self._log(name, terms)
        return means[0]["loss"]

    def _validate(self, val: Dataset, progress: float) -> None:
        for name, task in self.tasks.items():
            scores = task.validate(self.states[name].ema, val)
            self._log(name, {f"val {key}": value for key, value in scores.items()})
            say(
                f"{name} at {progress:.0%}: "
                + ", ".join(f"{k} {100 * v:.1f}" for k, v in scores.items())
            )
