"""Take a few real steps of each full-size recipe, and see whether its loss falls.

python benchmarks/recipes.py coco/annotations/person_keypoints_train2017.json

The loss of one batch depends mostly on who is in it. So the same held-out batches are scored before
and after, with their own batch statistics, as in training.
"""

import argparse
import copy
import tempfile
from pathlib import Path

import numpy as np
import torch
from featherpose.training.ranks import Ranks
from featherpose.training.task import Task

from featherpose.datasets.opening import open_dataset
from featherpose.networks.cost import PAPER_COSTS
from featherpose.training import loop, recipes, start

STEPS = {"one-stage": 40, "top-down": 120}
BATCH, SCORED_BATCHES = 4, 6

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--recipes", nargs="+", default=list(PAPER_COSTS))
parser.add_argument("--threads", type=int, default=1)
arguments = parser.parse_args()
torch.set_num_threads(arguments.threads)


@torch.no_grad()
def loss(recipe, data, network):
    task = Task(recipe, data, copy.deepcopy(network), 0)
    task.train_mode()
    rng, total = np.random.default_rng(0), 0.0
    for indices in rng.integers(len(task.samples), size=(SCORED_BATCHES, BATCH)).tolist():
        arrays = task.samples.batch(indices, recipe.size, rng)
        batch = {key: torch.from_numpy(x) for key, x in arrays.items()}
        total += float(sum(task.loss(task.model(batch["images"]), batch).values()))
    return total / SCORED_BATCHES


with open_dataset(arguments.data) as splits:
    learn, held = splits.for_training()
    for name in arguments.recipes:
        [recipe] = recipes.choose(name, {"batch": BATCH})
        network = start.build(recipe, learn.skeleton, seed=0, weights=True)
        before = loss(recipe, held, network)
        with tempfile.TemporaryDirectory() as run:
            state = loop.fit(
                Task(recipe, learn, network, 0),
                loop.Budget(STEPS[recipe.config.kind]),
                Path(run),
                lambda _: {},
                validations=0,
                seed=0,
                ranks=Ranks(torch.device("cpu")),
                workers=0,
            )
        after, tally = loss(recipe, held, network), state.tally
        print(
            f"{name}: held-out loss {before:.4g} to {after:.4g} in {tally.step} steps", flush=True
        )
