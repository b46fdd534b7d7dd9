"""The tasks that a study can name."""

from fedcl.config.study import Architecture
from fedcl.learning.cxr import ChestXray
from fedcl.learning.task import Task

_TASKS: dict[str, type[Task]] = {"cxr": ChestXray}


def make_task(name: str, architecture: Architecture) -> Task:
    return _TASKS[name](architecture)
