"""Tables as Markdown and figures as files."""

import io
import re
from collections.abc import Callable, Sequence

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

Files = dict[str, bytes | str]


def table_files(name: str, table: pd.DataFrame, caption: str) -> Files:
    def line(cells: Sequence[object]) -> str:
        escaped = (re.sub(r"([\\|*_<>\[\]`&])", r"\\\1", str(cell)) for cell in cells)
        return f"| {' | '.join(escaped)} |"

    lines = [line(list(table.columns)), "|---" * table.shape[1] + "|"]
    lines += [line(list(row)) for row in table.to_numpy()]
    markdown = "\n".join([*lines, "", caption, ""])
    return {f"{name}.csv": table.to_csv(index=False), f"{name}.md": markdown}


def figure_files(name: str, size: tuple[float, float], draw: Callable[[Figure], None]) -> Files:
    files: Files = {}
    with rc_context({"text.parse_math": False, "svg.hashsalt": "fedcl"}):
        figure = Figure(figsize=size, layout="constrained")
        draw(figure)
        for suffix in ("png", "svg"):
            buffer = io.BytesIO()
            metadata = {"Date": None} if suffix == "svg" else None
            figure.savefig(buffer, format=suffix, dpi=150, metadata=metadata)
            files[f"{name}.{suffix}"] = buffer.getvalue()
    return files
