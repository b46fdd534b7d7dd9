"""A saved model as one ONNX file."""

import json
import logging
import warnings
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import torch

from fedcl.errors import FedclError
from fedcl.results.wording import RESEARCH_USE
from fedcl.storage import write_atomically
from fedcl.usage.prediction import Probabilities, open_model


def export_onnx(model: Path | str, out: Path | str, plugins: Iterable[Path | str] = ()) -> None:
    """It takes `inputs` as `model_inputs` gives them, and returns the columns of `predict`."""
    if Path(out).suffix.lower() != ".onnx":
        raise FedclError(f"{out}: expected a name that ends in .onnx")
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise FedclError("exporting needs two more packages: pip install onnx onnxscript")
    saved = open_model(model, plugins)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                Probabilities(saved).requires_grad_(False),
                (torch.zeros(2, *saved.task.input_shape),),
                input_names=["inputs"],
                output_names=["probabilities", *["sd"] * saved.task.is_bayesian],
                dynamic_shapes=({0: torch.export.Dim("samples")},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise FedclError(f"{model}: torch cannot export this network: {cause}") from None
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    program.model.metadata_props.update(labels=json.dumps(saved.learned), use=RESEARCH_USE)
    write_atomically(Path(out), program.model_proto.SerializeToString())
