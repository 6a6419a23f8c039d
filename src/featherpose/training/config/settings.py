"""A run's `settings.json`: all that it needs to go on after a stop."""

import hashlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from featherpose.datasets.dataset import Dataset
from featherpose.errors import FeatherposeError
from featherpose.files import check_header, header, read_json, write_json
from featherpose.networks.catalogue import configure
from featherpose.options import override
from featherpose.training.config.recipe import Recipe

VERSION = 2
FILE_NAME = "settings.json"
_PATHS = ("data", "extra", "teacher", "unlabelled", "label_cache")


@dataclass(frozen=True)
class Request:
    """What the user asked for. None, or nothing, means that they did not say."""

    data: str | None = None
    extra: tuple[str, ...] = ()
    recipe: str | None = None
    changes: dict[str, Any] | None = None
    minutes: float | None = None
    epochs: int | None = None
    samples: int | None = None
    seed: int | None = None
    teacher: str | None = None
    unlabelled: tuple[str, ...] = ()
    label_cache: str | None = None

    def check(self) -> None:
        budgets = [x for x in (self.minutes, self.epochs, self.samples) if x is not None]
        if len(budgets) > 1 or not all(0 < budget < 1e12 for budget in budgets):
            raise FeatherposeError("Give one budget above 0: minutes, epochs or samples.")
        if self.seed is not None and not 0 <= self.seed < 2**32:
            raise FeatherposeError("The seed must be a whole number from 0 to 2**32 - 1.")

    def resumed_by(self, later: "Request", run: Path) -> "Request":
        """Files may have moved since, but nothing else may change."""
        for name, value in asdict(later).items():
            if name not in _PATHS and value is not None and value != getattr(self, name):
                raise FeatherposeError(
                    f"{run}: was started with {name}={getattr(self, name)}, and cannot resume with "
                    f"{value}. Leave it out, or start a new run."
                )
        return replace(self, **{key: getattr(later, key) or getattr(self, key) for key in _PATHS})


@dataclass(frozen=True)
class RunSettings:
    request: Request
    recipes: list[Recipe]  # in full, so that a later release's recipes cannot change this run
    labels: str  # a digest of the training labels
    version: int = VERSION  # of the file that they were read from

    def write(self, run: Path) -> None:
        write_json(run / FILE_NAME, header("run", VERSION) | asdict(self), indent=1)

    @classmethod
    def read(cls, run: Path) -> "RunSettings":
        path = run / FILE_NAME
        if not path.is_file():
            raise FeatherposeError(f"{run}: holds no run to resume")
        data = read_json(path)
        check_header(data, "run", VERSION, path)
        try:
            if data["version"] == 1:
                _migrate_from_version_1(data)
            recipes = [override(Recipe("", (0, 0)), each, "setting") for each in data["recipes"]]
            request = override(Request(), data["request"], "setting")
            return cls(request, recipes, data["labels"], data["version"])
        except (KeyError, TypeError, AttributeError) as error:
            raise FeatherposeError(f"{path}: is damaged ({error})") from error


def _migrate_from_version_1(data: dict[str, Any]) -> None:
    """`mend` made the starting model a teacher, and `default` held the one-stage network."""
    for recipe in data["recipes"]:
        recipe["distil"] = "labels"
        if recipe.pop("mend", False):
            data["request"]["teacher"] = recipe["start"]
        if recipe["start"] == "default" and configure(recipe["network"]).kind == "one-stage":
            recipe["start"] = "one-stage"


def digest(data: Dataset) -> str:
    hashed = hashlib.sha256(repr(data.skeleton).encode())
    for picture in data.pictures:
        for array in (picture.boxes, picture.keypoints, picture.visibility):
            hashed.update(array.tobytes())
    return hashed.hexdigest()[:20]
