"""calibrant scan"""

from pathlib import Path

from calibrant.cli.options import DEFAULT_OUTPUT, DEFAULT_READING, Output, Reading


def scan(
    files: list[Path],
    /,
    *,
    features: str = "*",
    max_segments: int = 5,
    confidence_level: float = 0.95,
    reading: Reading = DEFAULT_READING,
    output: Output = DEFAULT_OUTPUT,
) -> None:
    """Search the other columns, or a log's fields, for segments in which the model is off.

    Args:
        files: The predictions: tables or an evaluation log. Several files are read as one; - is standard input.
        features: The columns to search, as a comma list of names or patterns. Ids, and columns that give the outcome
            away, are skipped unless they are named.
        max_segments: The most segments to report.
        confidence_level: One less the chance of a false finding; also the level of the intervals.
    """
    from calibrant.cli.output import check_output, emit
    from calibrant.diagnosis.scan import check_settings
    from calibrant.io.jobs.scan import scan_files
    from calibrant.io.options import FeatureOptions
    from calibrant.io.read import input_files

    check_settings(max_segments, confidence_level)
    check_output(output, input_files(files, reading))
    emit(scan_files(files, FeatureOptions(**vars(reading), features=features), max_segments, confidence_level), output)
