import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

import featherpose
import featherpose.training  # before any test imports torch, since it sets how torch's threads wait
from featherpose.cli import main
from featherpose.media.images import read_image

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of public datasets and clips, which is not part of the repository."""
    folder = os.environ.get("FEATHERPOSE_TEST_DATA")
    if not folder:
        pytest.skip("FEATHERPOSE_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def model():
    return featherpose.load()


@pytest.fixture(scope="session")
def float_model():
    return featherpose.load(backend="onnxruntime-float")


@pytest.fixture(scope="session")
def photo():
    """One person from the hips up, facing the camera."""
    return read_image(featherpose.SAMPLE)


@pytest.fixture(scope="session")
def walker():
    """One whole person, seen from behind."""
    return read_image(Path(__file__).parent / "data" / "walker.jpg")


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["featherpose", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capfd.readouterr()
        return SimpleNamespace(code=stop.value.code or 0, out=out, err=err)

    return run
