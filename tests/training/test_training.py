import json
import re
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from helpers import TINY, toy_dataset
from safetensors.torch import load_file

import featherpose
from featherpose import FeatherposeError
from featherpose.datasets.dataset import Dataset
from featherpose.datasets.opening import open_dataset
from featherpose.evaluation import protocols
from featherpose.files import owning
from featherpose.training.config import recipes
from featherpose.training.config.recipe import NO_AUGMENTATION
from featherpose.training.config.settings import RunSettings
from featherpose.training.engine import loop
from featherpose.training.engine.distributed import Ranks
from featherpose.training.tasks import TASKS, init

NAMES = ("<script>alert(1)</script>", "left_fin", "right_fin")


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return toy_dataset(tmp_path_factory.mktemp("toy"), names=NAMES)


@pytest.fixture(scope="module")
def fine_tuned(toy, tmp_path_factory):
    """From a zip, with no settings but the budget, and with the network off."""
    folder = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it went online"))
        return featherpose.train(
            shutil.make_archive(folder / "toy", "zip", toy), folder / "run", samples=320
        )


def test_fine_tuning_gives_a_model_that_every_command_accepts(fine_tuned, toy, cli):
    model = featherpose.load(fine_tuned)
    assert (model.skeleton.names, model.skeleton.flip_pairs) == (NAMES, ((1, 2),))
    picture = toy / "images" / "train" / "train0.png"
    assert model(picture).keypoints.shape == (1, 3, 2)
    assert [frame.poses.ids.tolist() for frame in model.track([picture] * 2)] == [[1], [1]]
    assert cli("predict", picture, "--model", fine_tuned).code == 0
    assert cli("export", "--model", fine_tuned, "--out", "exported").code == 0
    result = cli("eval", "--data", toy, "--model", fine_tuned)
    assert "0.07 for every point" in result.out
    assert "held-out" in result.out
    assert featherpose.evaluate(toy, fine_tuned)["AP"] == model.manifest.accuracy["AP"] > 0.3


def test_eval_keeps_to_the_runs_held_out_pictures_when_labels_change(fine_tuned, toy, tmp_path):
    grown = shutil.copytree(toy, tmp_path / "grown")
    for path in list(grown.glob("*/train/train*")):
        shutil.copy(path, path.with_stem(f"copy-of-{path.stem}"))
    before, after = (featherpose.evaluate(data, fine_tuned) for data in (toy, grown))
    assert after["protocol"]["images"] == before["protocol"]["images"]
    assert after["mean_OKS"] == pytest.approx(before["mean_OKS"])


def test_the_run_folder_is_complete_and_names_stay_text(fine_tuned):
    for kind in featherpose.load().manifest.networks:
        assert (fine_tuned / "checkpoints" / f"{kind}.safetensors").exists()
        assert list(fine_tuned.glob(f"logs/{kind}/events.*"))
    page = (fine_tuned / "report.html").read_text()
    assert re.search("</h1>\\s*<div[^>]*><h2>(Still improving|Short of labels)", page)
    assert "Median error, pixels" in page
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}


def test_only_resume_writes_into_a_run(fine_tuned, toy):
    before = {path: path.stat().st_mtime_ns for path in fine_tuned.rglob("*")}
    with pytest.raises(FeatherposeError, match="--resume"):
        featherpose.train(toy, fine_tuned, epochs=1)
    with pytest.raises(FeatherposeError, match="cannot resume"):
        featherpose.train(toy, fine_tuned, epochs=9, resume=True)
    featherpose.train(out=fine_tuned, resume=True)
    assert before == {path: path.stat().st_mtime_ns for path in fine_tuned.rglob("*")}


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("bdenet-n", TINY | {"early_sizes": [[0.6, [32, 32]]]}),
        ("bdenet-n", TINY | {"optimiser": "adamw", "other_sizes": [[32, 96], [96, 32]]}),
        ("bdenet-n", TINY | {"freeze_norm": True}),
        ("ghostpose-s", {"size": [64, 64], "batch": 4, "width": 0.125, "levels": 3}),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(toy, tmp_path, monkeypatch, recipe, settings):
    options = {"recipe": recipe, "settings": settings, "epochs": 3}
    featherpose.train(toy, tmp_path / "whole", **options)
    write = Path.write_bytes

    def dies_while_saving(path, content):
        write(
            path, content[: len(content) // 2] if b'step\\": 4, \\"seconds' in content else content
        )
        if path.stat().st_size < len(content):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop, "_SAVE_SECONDS", -1e9)
        patch.setattr(loop, "_SAVE_SHARE", -1)
        patch.setattr(Path, "write_bytes", dies_while_saving)
        with pytest.raises(KeyboardInterrupt):
            featherpose.train(toy, tmp_path / "broken", **options)
    with pytest.raises(FeatherposeError, match="not finished"):
        featherpose.load(tmp_path / "broken")
    edited = shutil.copytree(toy, tmp_path / "edited")
    for path in edited.rglob("*.txt"):
        path.write_text(path.read_text()[:-2] + "1")
    with pytest.raises(FeatherposeError, match="labels have changed"):
        featherpose.train(edited, tmp_path / "broken", resume=True)
    featherpose.train(out=tmp_path / "broken", resume=True, workers=1)
    whole, broken = (
        load_file(*(tmp_path / name).glob("checkpoints/*")) for name in ("whole", "broken")
    )
    assert whole.keys() == broken.keys()
    assert all(torch.equal(whole[key], broken[key]) for key in whole)


RANK = """
import os, sys, featherpose.training, torch
from featherpose.training.engine.state import State
schedule, states = State.schedule, set()
State.schedule = lambda state, progress: states.add(state) or schedule(state, progress)
featherpose.train(sys.argv[1], sys.argv[2], samples=32, device="cpu")
weights = {s.recipe.kind: dict(s.network.named_parameters()) for s in states}
torch.save(weights, f"{sys.argv[2]}-{os.environ['RANK']}.pt")
"""


def test_two_ranks_agree_on_one_model(toy, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "rank.py").write_text(RANK)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run([*command, tmp_path / "rank.py", toy, tmp_path / "run"], check=True, timeout=400)
    networks = featherpose.load(tmp_path / "run").manifest.networks.values()
    assert [network.training["samples"] for network in networks] == [32, 32]
    assert len(list((tmp_path / "run").glob("logs/*/events.*"))) == 2
    first, second = (torch.load(tmp_path / f"run-{rank}.pt") for rank in range(2))
    assert len(first) == 2
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_a_run_ends_near_its_minutes_whatever_start_up_and_evaluation_take(tmp_path, monkeypatch):
    """On a clock of its own, where a step takes a second, the first 15, and ten pictures 2."""
    now = [0.0]

    def taking(seconds, function):
        def timed(*arguments, **options):
            now[0] += seconds(*arguments)
            return function(*arguments, **options)

        return timed

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    slow_start = taking(lambda step, *_: 1 if step.settled else 15, loop.Step.__call__)
    monkeypatch.setattr(loop.Step, "__call__", slow_start)
    monkeypatch.setattr(protocols, "predict_all", taking(lambda *_: 2, protocols.predict_all))
    data = toy_dataset(tmp_path / "many", 100, ("train", "val"))
    run = featherpose.train(data, tmp_path / "run", recipe="bdenet-n", settings=TINY, minutes=1)
    assert 55 <= now[0] <= 61
    assert "the first" in featherpose.load(run).manifest.accuracy["protocol"]["data"]


def test_a_step_suits_apples_gpus(toy, tmp_path, monkeypatch):
    """They have no kernels for lists of tensors, and their batch norm needs channels first."""
    monkeypatch.setattr("torch.nn.utils.clip_grad._has_foreach_support", lambda *_: False)
    monkeypatch.setattr("torch.nn.utils.clip_grad._device_has_foreach_support", lambda *_: False)
    run = featherpose.train(toy, tmp_path / "run", recipe="bdenet-n", settings=TINY, samples=8)
    [recipe], moves = RunSettings.read(run).recipes, []
    with open_dataset(toy) as splits:
        task = TASKS["top-down"](recipe, splits.parts["train"], recipe.config.build(3, False))
    batch = task.samples.batch([0, 1], recipe.size, np.random.default_rng(0))
    assert not any(x.dtype == np.float64 for x in batch.values())
    task.model = task.sigmas = SimpleNamespace(to=lambda _, **options: moves.append(options))
    task.to(torch.device("mps"))
    assert moves[0] == {"memory_format": torch.contiguous_format}


@pytest.fixture(scope="module")
def few(data):
    """Four pictures of one clear person."""
    with open_dataset(data / "coco-mini/annotations/person_keypoints_train2017.json") as splits:
        train = splits.parts["train"]
    clear = (p for p in train.pictures if len(p.boxes) == 1 and (p.visibility > 0).sum() > 14)
    return replace(
        train, pictures=[p for p in clear if p.areas[0] > 0.1 * p.size[0] * p.size[1]][:4]
    )


@pytest.mark.parametrize(
    ("name", "switches", "changes", "steps"),
    [
        ("ghostpose-n", {}, {"size": (128, 128), "shift": 0.1}, 90),
        ("bdenet-n", {}, {"size": (64, 96)}, 50),
        # The papers' own losses: anchors, EIoU and OKS; squared error on Gaussians.
        ("ghostpose-s", {"width": 0.125, "levels": 3}, {"size": (128, 128), "shift": 0.1}, 200),
        (
            "bdenet-w32",
            {"width": 16, "stem": 16, "modules": (1, 1, 1), "blocks": 1},
            {"size": (96, 128)},
            80,
        ),
    ],
)
def test_each_loss_overfits_a_few_real_pictures(few, tmp_path, name, switches, changes, steps):
    quick = {"test_side": 128, "batch": 4, "optimiser": "muon", "rate": 5e-3, "ema": 0.5}
    [recipe] = recipes.choose(name, switches)
    recipe = replace(recipe, **NO_AUGMENTATION | quick | changes, focus=False, early_sizes=())
    task = TASKS[recipe.kind](recipe, few, init.build(recipe, few.skeleton, 0, True))
    training = loop.Loop({name: task}, tmp_path, loop.Compute(Ranks(torch.device("cpu"))))
    training.fit(loop.Budget(steps), seed=0)
    assert task.validate(training.states[name].ema, few)["mean_OKS"] > 0.7


def test_an_ablation_takes_chosen_rows_seeds_and_the_flip_test(toy, cli):
    command = ["ablate", "bdenet", "--data", toy, "--out", "o", "--samples", 4, "--flip-test"]
    command += [f"--set={key}={'64x64' if key == 'size' else value}" for key, value in TINY.items()]
    assert "baseline, bde" in cli(*command, "--rows", "ghost").err
    assert cli(*command, "--rows", "eca", "--seeds", 2).code == 0
    result = json.loads(Path("o/ablation.json").read_text())
    assert [(row["row"], row["seed"]) for row in result["rows"]] == [("eca", 0), ("eca", 1)]
    assert result["protocol"]["flip_test"]


def test_an_ablation_goes_on_where_it_stopped(toy, cli):
    command = ["ablate", "bdenet", "--data", toy, "--out", "o", "--samples", 8]
    command += [f"--set={key}={'64x64' if key == 'size' else value}" for key, value in TINY.items()]
    assert cli(*command).code == 0
    shutil.rmtree("o/eca-seed0")
    result = cli(*command)
    assert (result.code, result.err.count("already finished")) == (0, 4)
    rows = json.loads(Path("o/ablation.json").read_text())["rows"]
    assert [(row["row"], row["samples"]) for row in rows] == [
        (name, 8) for name in ("baseline", "baseline", "bde", "eca", "all")
    ]
    assert rows[0]["held_out_loss"] != rows[1]["held_out_loss"]
    assert len(list(Path("o").glob("*.png"))) == 2
    assert "The paper's AP" in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--minutes", 1, "--epochs", 1], "one budget"),
        (["--minutes", 0], "above 0"),
        (["--resume"], "no run"),
        (["--set", "rate"], "NAME=VALUE"),
        (["--device", "abacus"], "cuda"),
        (["--from", "nowhere"], "not a model"),
        (["--teacher", "default"], "shares no point"),
        (["--unlabelled", "nowhere"], "no such file"),
        (["--unlabelled", featherpose.SAMPLE], "needs a --teacher"),
        (["--set", "distil=heatmaps"], "needs a --teacher"),
        (["--recipe", "bdenet-n", "--set", "mosaic=1"], "does not apply"),
    ],
)
def test_mistakes_leave_no_run_behind(toy, cli, arguments, message):
    result = cli("train", "--data", toy, "--out", "run", *arguments)
    assert result.code == 1
    assert message in result.err.splitlines()[-1]
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"minutes": "5"},
        {"epochs": 1.5},
        {"extra": 3},
        {"teacher": 3},
        {"settings": "a"},
        {"seed": "1"},
    ],
)
def test_arguments_of_the_wrong_type_are_named(toy, tmp_path, options):
    with pytest.raises(FeatherposeError, match=next(iter(options))):
        featherpose.train(toy, tmp_path / "run", **options)


def test_a_second_command_on_a_run_stops_at_once(toy, tmp_path):
    with owning(tmp_path / "run"), pytest.raises(FeatherposeError, match="another command"):
        featherpose.train(toy, tmp_path / "run", samples=8)


def test_a_resumed_run_lets_go_of_its_checkpoint(fine_tuned, tmp_path):
    """Windows cannot replace a file that is still mapped into memory."""
    path = Path(shutil.copy(fine_tuned / "checkpoints" / "top-down.safetensors", tmp_path))
    recipe, skeleton = (
        RunSettings.read(fine_tuned).recipes[1],
        featherpose.load(fine_tuned).skeleton,
    )
    task = TASKS["top-down"](
        recipe, Dataset("", skeleton, []), init.build(recipe, skeleton, 0, False)
    )
    state = loop.State(task.network, recipe)
    state.load(path)
    assert state.optimiser.state
    assert str(path) not in [mapped.path for mapped in psutil.Process().memory_maps()]
