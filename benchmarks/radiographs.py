"""Synthetic radiographs of full size, with two findings that a network learns in a few steps."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from fedcl.config.site import SiteConfig

LABELS = ["Edema", "Mass"]
PNG_SIZE = 1024


def picture(
    rows: int, columns: int, findings: NDArray[np.bool_], generator: np.random.Generator
) -> NDArray[np.float32]:
    """Smooth, with as much noise as makes its files about as large as real ones."""
    coarse = generator.uniform(0.3, 0.5, (32, 32)).astype(np.float32)
    coarse[4:14, 6:26] += 0.4 * findings[0]
    coarse[18:28:2, 6:26] -= 0.25 * findings[1]
    smooth = Image.fromarray(coarse).resize((columns, rows), Image.Resampling.BILINEAR)
    return np.asarray(np.asarray(smooth) + generator.normal(0, 0.004, (rows, columns)), np.float32)


def write_site(folder: Path, seed: int, size: int = PNG_SIZE, **splits: int) -> SiteConfig:
    generator, rows = np.random.default_rng(seed), []
    folder.mkdir()
    for number, split in enumerate(name for name, count in splits.items() for _ in range(count)):
        findings = np.array([number % 2, number // 2 % 2], bool)
        pixels = np.rint(255 * picture(size, size, findings, generator)).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{number:06}.png")
        rows.append([f"{number:06}.png", number, split, *findings.astype(int)])
    table = folder / "labels.csv"
    pd.DataFrame(rows, columns=["path", "patient_id", "split", *LABELS]).to_csv(table, index=False)
    return SiteConfig(name=folder.name, reader="image-table", path=table)
