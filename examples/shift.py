"""What corrupted images do to calibration, when the temperature was fitted on clean ones.

The images are real (see networks.py), and the corruptions are simulated.
"""

from itertools import product

import numpy as np
import polars as pl
import torch
from networks import train_all
from scipy import ndimage
from study import run, show_table

import calibrant as cb

CORRUPTIONS = {
    "noise": lambda images, level, rng: (images + rng.normal(0, 0.12 * level, images.shape)).clip(0, 1),
    "blur": lambda images, level, rng: ndimage.gaussian_filter(images, 0.7 * level, axes=(2, 3)),
    "rotation": lambda images, level, rng: ndimage.rotate(images, 10 * level, axes=(2, 3), reshape=False, order=1),
    "translation": lambda images, level, rng: np.roll(images, level, axis=3),
    "fading": lambda images, level, rng: images * (1 - 0.17 * level),
}
CELLS = list(product(CORRUPTIONS, range(6)))  # Level 0 is the clean image.
DRAWN = "Plain", "Plain, scaled", "Label smoothing 0.1", "Label smoothing 0.1, scaled"


def main(folder, quick):
    networks, runs = train_all(quick), {}
    for seed, trained in enumerate(networks["Plain"]):  # The recipes of one seed share their images.
        clean, rng = trained.images.numpy(), np.random.default_rng(seed)
        images = torch.cat([torch.tensor(CORRUPTIONS[kind](clean, level, rng)).float() for kind, level in CELLS])
        by = pl.DataFrame(CELLS, ["corruption", "level"], orient="row")[np.arange(len(images)) // len(clean)]
        for name, seeds in networks.items():
            predictions = seeds[seed].predict(False, images, by)
            runs.setdefault(name, []).append(predictions)
            runs.setdefault(f"{name}, scaled", []).append(seeds[seed].calibrator.apply(predictions))

    drawn = cb.compare({name: runs[name] for name in DRAWN})
    print(drawn)
    drawn.plot(folder / "shift.png")

    cells = cb.compare(runs).to_frame("models.groups").with_columns(level=pl.col("name_2").str.tail(1).cast(int))
    by_level = cells.filter(pl.col("name").is_in(DRAWN[:2])).group_by("name", "level", maintain_order=True)
    by_recipe = cells.filter(pl.col("level") > 0).group_by("name", maintain_order=True)
    for title, groups in ("The plain recipe, over all corruptions", by_level), ("Over levels 1 to 5", by_recipe):
        table = groups.agg(pl.col("accuracy_mean", "ece_mean").mean().round(3))
        show_table(title, table.columns, table.rows())
    return drawn


if __name__ == "__main__":
    run(main, __doc__)
