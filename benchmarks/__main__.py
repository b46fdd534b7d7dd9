"""`python -m benchmarks [NAME ...]` writes build/bench.csv."""

import sys
from pkgutil import resolve_name

import pandas as pd

from benchmarks.timing import Row, chosen, save

# Imported only when they run, so that one needs only its own peers.
BENCHMARKS = {
    "cxr-study": "continual:cxr_study",
    "cxr-train": "cxr_train:cxr_train",
    "fisher": "continual:fisher",
    "blstm-step": "blstm:blstm_step",
    "dicom-ingest": "dicom:dicom_ingest",
    "icu-ingest": "records:icu_ingest",
    "round-trip": "deployment:round_trip",
}

rows: list[Row] = []
for name, scratch in chosen(sys.argv[1:], BENCHMARKS):
    rows += resolve_name(f"benchmarks.{BENCHMARKS[name]}")(scratch)
    table = pd.DataFrame(rows)
    text = save(table.assign(speedup=table["peer_seconds"] / table["fedcl_seconds"]), "bench.csv")
print(text)
