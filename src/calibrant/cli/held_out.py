"""The rows that choose a rule, and those that test it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from calibrant._base.errors import InputError
from calibrant.cli.options import OutputFlags
from calibrant.cli.output import check_output
from calibrant.io.files import expand
from calibrant.io.options import ReadOptions
from calibrant.io.read import check_one_scale, input_files, read_file, with_groups_of


def read_with_test(
    file: Path,
    test: Path | None,
    test_label_file: Path | None,
    reading: ReadOptions,
    output: OutputFlags,
    other_inputs: list[Path | None],
    out: Path | None,
) -> tuple[Any, Any]:
    """Both files, read with the same options. Bands are cut on the first."""
    first, *tests = with_test(file, test, test_label_file, reading, output, other_inputs, out)
    rows = read_file(*first)
    sets = [rows, *(read_file(path, with_groups_of(rows, options)) for path, options in tests)]
    check_one_scale(sets, reading)
    return rows, sets[1] if tests else None


def with_test(
    file: Path,
    test: Path | None,
    test_label_file: Path | None,
    reading: ReadOptions,
    output: OutputFlags,
    other_inputs: list[Path | None],
    out: Path | None,
) -> list[tuple[Path, ReadOptions]]:
    """Each file and its options, once it is clear that no output would replace an input."""
    if test is None and test_label_file is not None:
        raise InputError("--test-label-file needs --test", "Pass the test predictions too.")
    files, test_files = expand(file), [] if test is None else expand(test)
    if {path.resolve() for path in files} & {path.resolve() for path in test_files}:
        raise InputError("the rows that choose a rule cannot test it", "Give another file.", argument="test")
    if test is not None and reading.label_file is not None and test_label_file is None:
        raise InputError("--label-file holds the labels of the first file only", "Pass --test-label-file too.")
    check_output(output, [*input_files([*files, *test_files], reading), test_label_file, *other_inputs], out)
    return [(file, reading), *([] if test is None else [(test, replace(reading, label_file=test_label_file))])]
