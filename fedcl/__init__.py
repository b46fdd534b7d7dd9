"""Continual learning across hospitals: the model travels, the data stays."""

from importlib import import_module
from typing import TYPE_CHECKING

from fedcl.config.engine import Ray
from fedcl.offline import silence_libraries

silence_libraries()

__all__ = ["Ray", "Study", "export_onnx", "measure_leakage", "model_inputs", "predict", "run_study"]

if TYPE_CHECKING:
    from fedcl.config.study import Study
    from fedcl.simulation.leakage import measure_leakage
    from fedcl.simulation.run import run_study
    from fedcl.usage.export import export_onnx
    from fedcl.usage.prediction import model_inputs, predict
else:
    _HOMES = {
        "Study": "fedcl.config.study",
        "export_onnx": "fedcl.usage.export",
        "measure_leakage": "fedcl.simulation.leakage",
        "model_inputs": "fedcl.usage.prediction",
        "predict": "fedcl.usage.prediction",
        "run_study": "fedcl.simulation.run",
    }

    def __getattr__(name: str) -> object:
        """Imported on first use, so that `fedcl --help` does not wait for torch."""
        if name not in _HOMES:
            raise AttributeError(f"module 'fedcl' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
