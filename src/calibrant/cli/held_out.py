"""The rows that choose a rule, and those that test it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from calibrant._base.errors import InputError
from calibrant.cli.options import OutputFlags
from calibrant.cli.output import check_output
from calibrant.io.files import expand
from calibrant.io.options import ReadOptions
from calibrant.io.read import check_one_scale, input_files, read_file


def read_with_test(
    file: Path,
    test: Path | None,
    test_label_file: Path | None,
    reading: ReadOptions,
    output: OutputFlags,
    other_inputs: list[Path | None],
    out: Path | None,
    read: Callable[[Path, ReadOptions], Any] = read_file,
) -> tuple[Any, Any]:
    """Both files, read with the same options, once it is clear that no output would replace an input."""
    if test is None and test_label_file is not None:
        raise InputError("--test-label-file needs --test", "Pass the test predictions too.")
    files, test_files = expand(file), [] if test is None else expand(test)
    if {path.resolve() for path in files} & {path.resolve() for path in test_files}:
        raise InputError("the rows that choose a rule cannot test it", "Give another file.", argument="test")
    if test is not None and reading.label_file is not None and test_label_file is None:
        raise InputError("--label-file holds the labels of the first file only", "Pass --test-label-file too.")
    check_output(output, [*input_files([*files, *test_files], reading), test_label_file, *other_inputs], out)
    rows = read(file, reading)
    if test is None:
        return rows, None
    held_out = read(test, replace(reading, label_file=test_label_file))
    check_one_scale([rows, held_out], reading)
    return rows, held_out
