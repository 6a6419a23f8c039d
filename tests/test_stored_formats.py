"""What a release wrote must open whole in every later one. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import toy_dataset

import featherpose
from featherpose.training.config.settings import RunSettings

VERSIONS = sorted((Path(__file__).parent / "data").glob("v*"))


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_a_model_still_gives_its_results(stored):
    poses = featherpose.load(stored / "run")(stored / "picture.png", min_score=0.02, max_people=1)
    for name, count in (("picture.json", 1), ("clip.jsonl", 2)):
        frames = list(featherpose.read_results(stored / name))
        assert len(frames) == count
        assert frames[0].poses.skeleton == poses.skeleton
        np.testing.assert_allclose(frames[0].poses.keypoints, poses.keypoints, atol=0.1)


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_a_run_still_resumes_and_fine_tunes(stored, tmp_path):
    run, toy = shutil.copytree(stored / "run", tmp_path / "run"), toy_dataset(tmp_path / "toy")
    (run / "model.json").unlink()
    featherpose.train(toy, run, resume=True)
    assert featherpose.load(run).manifest.networks["one-stage"].training["samples"] == 400
    settings = {"start": stored / "run", "size": (64, 64)}
    featherpose.train(toy, tmp_path / "next", recipe="ghostpose-n", settings=settings, samples=16)
    assert (
        featherpose.load(tmp_path / "next").manifest.networks["one-stage"].switches["width"] == 0.03
    )


def test_a_version_1_run_that_stopped_before_its_checkpoints_still_finishes(tmp_path):
    """It names `default`, which then held other networks, and `mend`, which is now a teacher."""
    stored = json.loads((VERSIONS[0] / "run" / "settings.json").read_text())
    first = stored["recipes"][0] | {
        "network": "ghostpose-mobile",
        "switches": {},
        "start": "default",
    }
    second = first | {"network": "pyramid-mobile", "switches": {"depths": [1, 2, 1, 0]}}
    stored["request"] |= {"recipe": "fine-tune", "changes": None, "epochs": 1}
    run = tmp_path / "run"
    run.mkdir()
    (run / "settings.json").write_text(json.dumps(stored | {"recipes": [second | {"mend": True}]}))
    assert RunSettings.read(run).request.teacher == "default"
    (run / "settings.json").write_text(json.dumps(stored | {"recipes": [first, second]}))
    featherpose.train(toy_dataset(tmp_path / "toy"), run, resume=True)
    assert list(featherpose.load(run).manifest.networks) == ["one-stage", "top-down"]
