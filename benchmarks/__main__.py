"""`python -m benchmarks [NAME ...]` writes build/bench.csv."""

import os
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks import deployment, icu
from benchmarks.timing import Row
from fedcl.data.cache import CACHE_VARIABLE
from fedcl.errors import suggestion

BENCHMARKS = {
    "blstm-step": icu.blstm_step,
    "icu-ingest": icu.icu_ingest,
    "round-trip": deployment.round_trip,
}

names = sys.argv[1:] or list(BENCHMARKS)
for name in set(names) - BENCHMARKS.keys():
    sys.exit(f"unknown benchmark {name!r}; {suggestion(name, BENCHMARKS)}")
rows: list[Row] = []
for name in names:
    print(f"Timing {name}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ[CACHE_VARIABLE] = str(Path(scratch, "cache"))
        rows += BENCHMARKS[name](Path(scratch))
    table = pd.DataFrame(rows)
    table["speedup"] = table["peer_seconds"] / table["fedcl_seconds"]
    Path("build").mkdir(exist_ok=True)
    table.to_csv("build/bench.csv", index=False, float_format="%.4g")
print(table.to_string(index=False, float_format="{:.4g}".format))
