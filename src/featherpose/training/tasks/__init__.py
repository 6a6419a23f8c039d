"""One class for each kind of network."""

from featherpose.training.tasks.detector import DetectorTask
from featherpose.training.tasks.one_stage import OneStageTask
from featherpose.training.tasks.task import Task
from featherpose.training.tasks.top_down import TopDownTask

TASKS: dict[str, type[Task]] = {
    "detector": DetectorTask,
    "one-stage": OneStageTask,
    "top-down": TopDownTask,
}
