"""calibrant threshold"""

import dataclasses
from pathlib import Path

from calibrant.cli.options import DEFAULT_OUTPUT, DEFAULT_READING, Output, Reading


def threshold(
    file: Path,
    /,
    *,
    max_risk: float | None = None,
    delta: float | None = None,
    test: Path | None = None,
    test_label_file: Path | None = None,
    reading: Reading = DEFAULT_READING,
    output: Output = DEFAULT_OUTPUT,
) -> int:
    """Find the confidence below which to abstain, with a guarantee on the error rate of the rest.

    Exits with 1 if the test file contradicts the guarantee.

    Args:
        file: Predictions on rows that the model was not trained on.
        max_risk: The highest error rate allowed among accepted answers, such as 0.05. Without it, only the
            risk-coverage curve is given.
        delta: The chance allowed that the true error rate is higher; 0.05 unless given.
        test: Other predictions, read with the same options, on which to check the rule.
        test_label_file: The labels of --test, where they are in a file of their own.
    """
    from calibrant._base.errors import InputError, check_fraction
    from calibrant._base.progress import note
    from calibrant.cli.output import check_output, emit
    from calibrant.io.files import expand
    from calibrant.io.read import check_one_scale, input_files, read_file
    from calibrant.selective.threshold import risk_coverage, select_threshold

    if max_risk is None and (test is not None or delta is not None):
        raise InputError("--test and --delta need a limit", "Pass --max-risk, such as --max-risk 0.05.")
    if test is None and test_label_file is not None:
        raise InputError("--test-label-file needs --test", "Pass the test predictions too.")
    for name, share in (("max_risk", max_risk), ("delta", delta)):
        if share is not None:
            check_fraction(name, share)
    files, test_files = expand(file), [] if test is None else expand(test)
    if {path.resolve() for path in files} & {path.resolve() for path in test_files}:
        raise InputError("the rows that choose a rule cannot test it", "Give another file.", argument="test")
    if test is not None and reading.label_file is not None and test_label_file is None:
        raise InputError("--label-file holds the labels of the first file only", "Pass --test-label-file too.")
    check_output(output, [*input_files([*files, *test_files], reading), test_label_file])
    predictions = read_file([file], reading)
    if max_risk is None:
        emit(risk_coverage(predictions), output)
        return 0
    test_reading = dataclasses.replace(reading, label_file=test_label_file)
    held_out = None if test is None else read_file([test], test_reading)
    check_one_scale([predictions] if held_out is None else [predictions, held_out], reading)
    rule = select_threshold(predictions, max_risk=max_risk, delta=0.05 if delta is None else delta, test=held_out)
    if test is not None and rule.test is None:
        note("There is no rule to check on the test file.")
    emit(rule, output)
    return int(rule.test is not None and rule.test.verdict == "contradicted")
