"""The tasks that a study can name."""

from fedcl.config.models import Architecture, SeriesModel
from fedcl.learning.cxr import ChestXray
from fedcl.learning.icu import IcuMortality
from fedcl.learning.task import Task


def make_task(architecture: Architecture) -> Task:
    if isinstance(architecture, SeriesModel):
        return IcuMortality(architecture)
    return ChestXray(architecture)
