"""A few of a site's images as the model sees them, to catch inverted or wrong pictures by eye."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fedcl.data.cache import cache_folder
from fedcl.federation.holding import Holding
from fedcl.results.rendering import figure_files
from fedcl.storage import write_atomically

_ROWS, _COLUMNS = 4, 6


def write_contact_sheet(holding: Holding) -> Path:
    """It shows patients, so it goes into the site's private cache."""
    paths = holding.cohort.rows["path"]
    rows = np.unique(np.linspace(0, len(paths) - 1, _ROWS * _COLUMNS).astype(np.intp))

    def draw(figure: Figure) -> None:
        for place, (row, image) in enumerate(zip(rows, holding.inputs[rows], strict=True)):
            axes = figure.add_subplot(_ROWS, _COLUMNS, place + 1)
            axes.imshow(image[0].astype(np.float32), cmap="gray", vmin=0, vmax=1)
            axes.set_title(Path(paths.iloc[row]).name[-26:], size=7)
            axes.set_axis_off()

    path = (
        cache_folder("sheet", str(holding.cohort.source), holding.site.name) / "contact-sheet.png"
    )
    (content,) = figure_files("sheet", (10, 7.2), draw, ["png"]).values()
    write_atomically(path, content)
    return path
