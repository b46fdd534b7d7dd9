"""Tables, figures and templates as files."""

import io
import re
from collections.abc import Callable, Sequence

import jinja2
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

Files = dict[str, bytes | str]


def _as_markdown(text: object) -> str:
    return re.sub(r"([\\|*_<>\[\]`&])", r"\\\1", str(text))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("fedcl"),
    autoescape=jinja2.select_autoescape(["html.jinja"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["markdown"] = _as_markdown


def render(template: str, /, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.jinja").render(values)


def table_files(name: str, table: pd.DataFrame, caption: str) -> Files:
    def line(cells: Sequence[object]) -> str:
        return f"| {' | '.join(map(_as_markdown, cells))} |"

    lines = [line(list(table.columns)), "|---" * table.shape[1] + "|"]
    lines += [line(list(row)) for row in table.to_numpy()]
    markdown = "\n".join([*lines, "", caption, ""])
    return {f"{name}.csv": table.to_csv(index=False), f"{name}.md": markdown}


def figure_files(
    name: str,
    size: tuple[float, float],
    draw: Callable[[Figure], None],
    suffixes: Sequence[str] = ("png", "svg"),
) -> Files:
    files: Files = {}
    with rc_context({"text.parse_math": False, "svg.hashsalt": "fedcl", "svg.fonttype": "none"}):
        figure = Figure(figsize=size, layout="constrained")
        draw(figure)
        for suffix in suffixes:
            buffer = io.BytesIO()
            metadata = {"Date": None} if suffix == "svg" else None
            figure.savefig(buffer, format=suffix, dpi=150, metadata=metadata)
            files[f"{name}.{suffix}"] = buffer.getvalue()
    return files
