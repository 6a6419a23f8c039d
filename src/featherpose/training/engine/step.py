"""One step of training, which never waits for the device."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from featherpose.geometry import Array, Size
from featherpose.training.data.sampling import Batch
from featherpose.training.engine.distributed import Ranks
from featherpose.training.engine.precision import mixed
from featherpose.training.engine.state import State
from featherpose.training.tasks.task import Task

_STEPS_BEFORE_RECORDING = 2  # in which kernels are chosen and the optimiser makes its state


class Step:
    """Trains each task on one batch, which the first prepares, and which `teacher` sees once.

    With `compiled`, augmentation, networks and losses go through `torch.compile`. On one CUDA
    device the whole step is then recorded as a graph for each size, and replayed with one launch.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        states: Sequence[State],
        teacher: nn.Module | None,
        ranks: Ranks,
        compiled: bool,
    ) -> None:
        def fast(function: Any) -> Callable[..., Any]:
            # Tuning each kernel takes long, and misleads on a GPU that other runs share.
            options: dict[str, Any] = {"triton.autotune_pointwise": False}
            return torch.compile(function, dynamic=False, options=options) if compiled else function

        self._tasks, self._states, self._device = tasks, states, ranks.device
        self._prepare = fast(tasks[0].prepare)
        self._teacher = None if teacher is None else fast(teacher.to(ranks.device))
        self._models = [
            fast(DistributedDataParallel(task.model) if ranks.count > 1 else task.model)
            for task in tasks
        ]
        self._losses = [fast(task.loss) for task in tasks]
        self._sums: list[Tensor] = []
        self._names: list[list[str]] = []
        self._summed, self._steps = 0, Counter[Size]()
        self._recorded = compiled and ranks.device.type == "cuda" and ranks.count == 1
        self._graphs: dict[Size, tuple[torch.cuda.CUDAGraph, Batch]] = {}  # with their inputs

    @property
    def settled(self) -> bool:
        """Whether the slow first steps are over."""
        return bool(self._graphs if self._recorded else self._steps)

    def __call__(self, arrays: dict[str, Array], size: Size) -> None:
        batch = {key: torch.from_numpy(x) for key, x in arrays.items()}
        cuda = self._device.type == "cuda"
        if cuda:
            batch = {key: x.pin_memory() for key, x in batch.items()}
        if size not in self._graphs:
            inputs = {key: x.to(self._device, non_blocking=cuda) for key, x in batch.items()}
            if self._recorded and self._steps[size] == _STEPS_BEFORE_RECORDING:
                # No graph keeps anything from one step to the next, so all can share their memory.
                pool = next((graph.pool() for graph, _ in self._graphs.values()), None)
                self._graphs[size] = (graph := torch.cuda.CUDAGraph()), inputs
                with torch.cuda.graph(graph, pool, torch.cuda.current_stream()):
                    self._train(inputs, size)
            else:
                self._train(inputs, size)
        if size in self._graphs:
            graph, inputs = self._graphs[size]
            for key, x in batch.items():
                inputs[key].copy_(x, non_blocking=True)
            graph.replay()
        self._summed += 1
        self._steps[size] += 1

    def _train(self, batch: Batch, size: Size) -> None:
        shared = self._prepare(batch, size)
        if self._teacher is not None:
            with mixed(self._device):
                shared["teacher"] = self._teacher(shared["images"])
        for i, (task, state) in enumerate(zip(self._tasks, self._states, strict=True)):
            batch = task.adapt(shared) if i else shared
            with mixed(self._device):
                output = self._models[i](batch["images"])
            terms = self._losses[i](output, batch)
            values = torch.stack(list(terms.values()))
            values.sum().backward()
            state.apply_gradients()
            if i == len(self._sums):
                self._sums.append(torch.zeros_like(values.detach()))
                self._names.append(list(terms))
            self._sums[i] += values.detach()

    def mean_losses(self) -> list[dict[str, float]]:
        """Each task's terms and their total, since the last call. This waits for the device."""
        means = []
        for names, sums in zip(self._names, self._sums, strict=True):
            terms = dict(zip(names, (sums / self._summed).tolist(), strict=True))
            means.append(terms | {"loss": sum(terms.values())})
            sums.zero_()
        self._summed = 0
        return means
