"""The files that a job reads."""

import os
from collections.abc import Sequence
from pathlib import Path

from calibrant.predictions import InputError, Predictions
from calibrant.readers.files import read_file
from calibrant.readers.formats import check_sheet
from calibrant.readers.options import ReadOptions
from calibrant.readers.paths import expand


def input_files(paths: Sequence[Path], reading: ReadOptions) -> list[Path]:
    """Every file behind the arguments and the options, so that no output replaces one. --sheet must suit one."""
    others = [value for value in vars(reading).values() if isinstance(value, Path)]
    files = expand([*paths, *others, *([reading.mask] if reading.mask and os.path.isfile(reading.mask) else [])])
    check_sheet(files, reading)
    return files


def read_models(paths: Sequence[Sequence[Path]], reading: ReadOptions) -> list[Predictions]:
    """Each model's files, under names that tell the models apart."""
    models = [read_file(files, reading) for files in paths]
    if len({model.name for model in models}) < len(models):  # Such as run1/test.csv and run2/test.csv.
        for model, files in zip(models, paths, strict=True):
            model.name = str(files[0])
    check_one_scale(models, reading)
    return models


def check_one_scale(sets: Sequence[Predictions], reading: ReadOptions) -> None:
    """One set of options reads them all, so --percent must suit all. What `apply` writes never is in percent."""
    are_fractions = [reading.percent and rows.pairs.values.max() <= 0.01 for rows in sets]
    if any(are_fractions) and not all(are_fractions):
        problem = "its scores are at most 1, unlike the other file's, and --percent would divide both by 100"
        raise InputError(problem, "Write the files on one scale.", argument=sets[are_fractions.index(True)].name)
