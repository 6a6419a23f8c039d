"""Samples a second for each bundled recipe, and the share of a step that waits for data.

python benchmarks/training.py coco/annotations/person_keypoints_train2017.json --batch 16
python benchmarks/training.py coco/annotations/person_keypoints_train2017.json --compile

Pictures are decoded before the clock starts, as they are after a run's first epoch. "Data" is the
time in which the loop waits for the host's part of a batch. Networks start from scratch.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from featherpose.cli.train import keep_freed_memory
from featherpose.datasets.opening import open_dataset
from featherpose.machine import describe_machine
from featherpose.training.config.recipes import RECIPES
from featherpose.training.engine.distributed import joined
from featherpose.training.engine.loop import Budget, Compute, Loop
from featherpose.training.tasks import TASKS, init

PICTURES = 300

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--recipes", nargs="+", default=[n for n in RECIPES if n.startswith("bundled")])
parser.add_argument("--batch", type=int, help="by default, the recipe's own")
parser.add_argument("--steps", type=int, default=19)
parser.add_argument("--device", default="auto")
parser.add_argument("--threads", type=int)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--compile", action="store_true")
arguments = parser.parse_args()

keep_freed_memory()
with open_dataset(arguments.data) as splits, joined(arguments.device, arguments.threads) as ranks:
    data = splits.named("train")
    data = replace(data, pictures=data.pictures[:: max(1, len(data) // PICTURES)])
    print(f"{describe_machine()}; {ranks.device}")
    for name in arguments.recipes:
        recipe = replace(RECIPES[name][0], start="nothing", freeze_norm=False)
        recipe = replace(recipe, batch=arguments.batch or recipe.batch, early_sizes=())
        task = TASKS[recipe.kind](recipe, data, init.build(recipe, data.skeleton, 0, True))
        task.samples.batch(range(len(task.samples)), (32, 32), np.random.default_rng(0))
        with tempfile.TemporaryDirectory() as run:
            loop = Loop(
                {name: task}, Path(run), Compute(ranks, arguments.workers, arguments.compile)
            )
            loop.fit(Budget(arguments.steps), seed=0)
        rate, waited = (
            loop.timed_steps * recipe.batch / loop.tally.seconds,
            loop.waited / loop.tally.seconds,
        )
        print(
            f"{name:22}{rate:9.1f} samples a second, {waited:.1%} data, batch {recipe.batch}",
            flush=True,
        )
