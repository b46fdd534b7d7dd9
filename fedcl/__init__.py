"""Continual learning across hospitals: the model travels, the data stays."""

from importlib import import_module
from typing import TYPE_CHECKING

from fedcl.offline import silence_libraries

silence_libraries()

__all__ = ["Study", "predict", "run_study"]

if TYPE_CHECKING:
    from fedcl.config.study import Study
    from fedcl.prediction import predict
    from fedcl.simulation.run import run_study
else:
    _HOMES = {
        "Study": "fedcl.config.study",
        "predict": "fedcl.prediction",
        "run_study": "fedcl.simulation.run",
    }

    def __getattr__(name: str) -> object:
        """Imported on first use, so that `fedcl --help` does not wait for torch."""
        if name not in _HOMES:
            raise AttributeError(f"module 'fedcl' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
