import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from disk import file_size_limit
from helpers import assert_same_people
from PIL import Image

import featherpose
from featherpose import COCO, SAMPLE
from featherpose.deploy import export
from featherpose.files import owning


@pytest.mark.parametrize("format", ["onnx", "openvino"])
def test_a_float_export_gives_the_same_points(cli, float_model, walker, format):
    result = cli("export", "--format", format, "--out", "out", "--json")
    assert json.loads(result.out)["largest_difference_px"] < 0.1
    assert_same_people(float_model(walker), featherpose.load("out")(walker), pixels=0.05)
    assert "not empty" in cli("export", "--out", "out").err


def test_openvino_runs_the_bundled_files_too(float_model, walker):
    assert_same_people(float_model(walker), featherpose.load(backend="openvino")(walker), 0.05)
    assert sys.modules["openvino_telemetry"] is None


def test_an_export_that_differs_is_not_kept(cli, monkeypatch):
    monkeypatch.setattr(export, "TOLERANCE", -1)
    assert "not kept" in cli("export", "--out", "out").err
    assert not list(Path().iterdir())


def test_int8_keeps_its_scores_and_reports_its_cost(cli, model, photo, walker):
    assert "--data" in cli("export", "--format", "int8", "--out", "out").err
    for kind in ("images", "labels"):
        Path(kind).mkdir()
    for i in range(10):
        Image.fromarray((photo, walker)[i % 2][:, 9 * i :]).save(f"images/{i}.jpg")
    cli("predict", "images", "--out", "labels", "--format", "yolo", "--no-draw")
    Path("data.yaml").write_text(f"train: images\nkpt_shape: [17, 3]\nflip_idx: {COCO.flip_order}")
    facts = json.loads(
        cli("export", "--format", "int8", "--data", "data.yaml", "--out", "out", "--json").out
    )
    assert facts["AP_before"] > 0.95, "these labels are the model's own"
    assert facts["AP_after"] > 0.85
    assert {"ms_before", "ms_after"} < facts.keys()
    assert featherpose.load("out")(photo).scores[0] == pytest.approx(
        model(photo).scores[0], abs=0.15
    )


def test_the_numpy_example_runs_an_exported_model(cli, photo):
    cli("export", "--model", "one-stage", "--out", "out")
    np.save("photo.npy", photo)
    example = Path(__file__).parent.parent / "examples" / "onnxruntime_only.py"
    output = subprocess.run(
        [sys.executable, example, "out", "photo.npy"], check=True, capture_output=True
    )
    [person] = json.loads(output.stdout)
    expected = featherpose.load("one-stage")(SAMPLE)
    assert np.median(np.abs(person["keypoints"] - expected.keypoints[0])) < 3


def test_benchmark_reports_every_figure(cli):
    facts = json.loads(cli("benchmark", "--repeats", 2, "--json").out)
    assert [row["people"] for row in facts["rows"]] == [1, 5, 20]
    assert {"machine", "start_up_seconds"} < facts.keys()
    assert len(facts["rows"][0]["stages_ms"]) == 4


@pytest.mark.parametrize("format", ["onnx", "openvino"])
def test_a_full_disk_is_named_and_leaves_nothing(cli, format):
    with file_size_limit(100_000):
        result = cli("export", "--format", format, "--out", "out")
    assert (result.code, result.err) == (1, "out: File too large\n")
    assert not list(Path().iterdir())


def test_a_second_export_to_one_folder_stops(cli):
    with owning(Path("out")):
        assert "another command" in cli("export", "--out", "out").err
