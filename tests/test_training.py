import json
import re
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import toy_dataset
from safetensors.torch import load_file

import featherpose
from featherpose import FeatherposeError
from featherpose.datasets.opening import open_dataset
from featherpose.training import loop, recipes, start, state, validation
from featherpose.training.augment import PLAIN
from featherpose.training.ranks import Ranks
from featherpose.training.task import Task

TINY = {"size": [64, 64], "batch": 4, "width": 8, "stem": 8, "modules": [1, 1, 1], "blocks": 1}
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
    assert featherpose.evaluate(toy, fine_tuned)["AP"] == model.record.accuracy["AP"] > 0.3


def test_a_run_can_mend_extra_labels_only_with_a_model_that_knows_the_points(
    fine_tuned, toy, tmp_path
):
    settings = {"size": [64, 64], "batch": 4}
    options = {"recipe": "mend-top-down", "extra": [toy], "samples": 8}
    with pytest.raises(FeatherposeError, match="mend needs"):
        featherpose.train(toy, tmp_path / "run", settings=settings, **options)
    run = featherpose.train(
        toy, tmp_path / "run", settings=settings | {"start": fine_tuned}, **options
    )
    model, picture = featherpose.load(run), toy / "images" / "train" / "train0.png"
    first, second = (model(picture, boxes=[[30, 20, 100, 80]]).keypoints for _ in range(2))
    assert (first == second).all()  # no block is dropped in the exported network


def test_the_run_folder_is_complete_and_names_stay_text(fine_tuned):
    for pattern in ("settings.json", "checkpoints/one-stage.safetensors", "logs/top-down/events.*"):
        assert list(fine_tuned.glob(pattern))
    page = (fine_tuned / "report.html").read_text()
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
        ("bdenet-n", TINY | {"optimiser": "adamw"}),
        ("ghostpose-s", {"size": [64, 64], "batch": 4, "width": 0.125, "levels": 3}),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(toy, tmp_path, monkeypatch, recipe, settings):
    options = {"recipe": recipe, "settings": settings, "epochs": 3}
    featherpose.train(toy, tmp_path / "whole", **options)
    save = state.save_file

    def dies_while_saving(tensors, path, notes):
        save(tensors, path, notes)
        if json.loads(notes["featherpose"])["step"] == 4:
            Path(path).write_bytes(b"half")
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop, "_SAVE_SECONDS", -1)
        patch.setattr(state, "save_file", dies_while_saving)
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


def test_two_ranks_train_one_model(toy, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command += [
        "-m",
        "featherpose",
        "train",
        "--data",
        toy,
        "--out",
        tmp_path / "run",
        "--samples",
        "32",
        "--device",
        "cpu",
    ]
    subprocess.run(command, check=True, timeout=400)
    networks = featherpose.load(tmp_path / "run").record.networks.values()
    assert [network.training["samples"] for network in networks] == [32, 32]
    assert len(list((tmp_path / "run").glob("logs/*/events.*"))) == 2


@pytest.mark.parametrize(
    ("name", "size", "steps"), [("ghostpose-n", [160, 160], 150), ("bdenet-n", [64, 96], 120)]
)
def test_each_kind_overfits_a_few_real_pictures(data, tmp_path, name, size, steps):
    with open_dataset(data / "coco-mini/annotations/person_keypoints_train2017.json") as splits:
        train = splits.parts["train"]
    clear = (p for p in train.pictures if len(p.boxes) == 1 and (p.visibility > 0).sum() > 14)
    few = replace(
        train, pictures=[p for p in clear if p.areas[0] > 0.1 * p.size[0] * p.size[1]][:4]
    )
    changes = {"size": size, "test_side": 160, "batch": 4, "rate": 5e-3, "ema": 0.5, "focus": False}
    [recipe] = recipes.choose(name, PLAIN | changes | {"shift": 0.1 * (name == "ghostpose-n")})
    task = Task(recipe, few, start.build(recipe, few.skeleton, 0, True), 0)
    options = {"validations": 0, "seed": 0, "ranks": Ranks(torch.device("cpu")), "workers": 0}
    trained = loop.fit(task, loop.Budget(steps), tmp_path, None, **options)
    assert validation.validate(recipe, few, trained.average)["mean_OKS"] > 0.7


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
    ],
)
def test_mistakes_leave_no_run_behind(toy, cli, arguments, message):
    result = cli("train", "--data", toy, "--out", "run", *arguments)
    assert result.code == 1
    assert message in result.err.splitlines()[-1]
    assert not Path("run").exists()
