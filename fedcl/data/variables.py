"""The vocabulary of clinical variables, and their scaling."""

import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from fedcl.config.models import Variable
from fedcl.data.tables import name_key

Vocabulary = Mapping[str, Variable]
MORTALITY = "Mortality"
LOG_OFFSET = 0.1
"""This share of the typical value is added before a logarithm, so that zero has one."""


@cache
def built_in_variables() -> Vocabulary:
    text = files("fedcl.data").joinpath("variables.toml").read_text(encoding="utf-8")
    return {name: Variable(**values) for name, values in tomllib.loads(text).items()}


def with_own_variables(own: Vocabulary) -> Vocabulary:
    """The built-in variables, any of which `own` may redefine, and then the new ones by name."""
    variables = dict(built_in_variables())
    spellings = {name_key(name): name for name in variables}
    for name in sorted(own, key=name_key):
        variables[spellings.setdefault(name_key(name), name)] = own[name]
    return variables


def scaled(values: NDArray[np.float64], variable: Variable) -> NDArray[np.float64]:
    """How many spreads each value lies from the typical one."""
    if not variable.log:
        return (values - variable.typical) / variable.spread
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = (values / variable.typical + LOG_OFFSET) / (1 + LOG_OFFSET)
        return np.log(ratios) / variable.spread
