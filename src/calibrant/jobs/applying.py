"""A file of scores, through a calibrator, into a file of probabilities."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from calibrant.jobs import writing
from calibrant.jobs.progress import note_loading, progress_bar
from calibrant.jobs.recalibrating import Recalibrated, Recalibrating
from calibrant.predictions import InputError
from calibrant.predictions.errors import NoRowsError, listed, plural
from calibrant.predictions.text import number, printable
from calibrant.readers.files import open_scores
from calibrant.readers.options import ReadOptions
from calibrant.readers.sources import Source
from calibrant.readers.stacking import own_name
from calibrant.readers.streaming.pieces import Pieces, can_be_sliced, in_order
from calibrant.recalibrate import Calibrator
from calibrant.report.result import jsonable


@dataclass(frozen=True)
class Applied:
    """`source` is the kind of confidence that was fitted. `not_copied` names arrays with no value per row."""

    output: str
    calibrator: str
    source: str | None
    n: int
    n_missing: int
    columns: list[str]
    not_copied: list[str]
    prior: dict[str, float] | None

    def to_json(self) -> str:
        return json.dumps({"schema": "calibrant.applied/1", **jsonable(self)}, indent=2, allow_nan=False)

    def __str__(self) -> str:
        lines = [f"Wrote {self.output}: {plural(self.n, 'row')} recalibrated by {self.calibrator}."]
        lines += [f"It was fitted on {self.source}."] * bool(self.source)
        lines += [f"The probabilities are in {listed(self.columns, 4)}."] * bool(self.columns)
        lines += [f"{plural(self.n_missing, 'row')} with a missing score stayed empty."] * bool(self.n_missing)
        lines += [f"Not copied, for want of a value per row: {listed(self.not_copied)}."] * bool(self.not_copied)
        if self.prior is not None:
            lines.append(f"Adjusted to the shares {', '.join(f'{k}: {number(v)}' for k, v in self.prior.items())}.")
        return "\n".join(map(printable, lines))


def apply_to_file(calibrator: Calibrator, path: Path, out: Path, options: ReadOptions, prior: str | None) -> Applied:
    ending = writing.ending_of(out)
    _refuse_idle_options(calibrator, options, prior)
    source, chosen = open_scores(path, options)
    for part in source.parts:  # The output has the first file's columns, so another's further ones would be lost.
        for name in part.data_names:
            own_name(source, name, part)
    work = Recalibrating(calibrator, chosen, options, prior, is_bare=source.is_array, ending=ending)
    summaries: list[Recalibrated] = []

    def contents(parts: Iterable[tuple[writing.Content, Recalibrated]]) -> Iterator[writing.Content]:
        for content, summary in parts:
            summaries.append(summary)
            if len(content):
                yield content
        if not any(summary.n for summary in summaries):
            raise NoRowsError.after({"missing value": 1} if any(s.n_missing for s in summaries) else {}, str(path))

    if (pieces := _pieces_if_large(source, chosen.names, options, ending, prior)) is None:
        writing.write(contents([work(source.load(source.names, chosen.names))]), out)
    else:
        with (
            progress_bar(pieces.n_rows) as done,
            closing(in_order(lambda piece: work(pieces.load(piece)), pieces, done)) as parts,
        ):
            writing.write(contents(parts), out)
    n, n_missing = sum(summary.n for summary in summaries), sum(summary.n_missing for summary in summaries)
    first = next(summary for summary in summaries if summary.n)
    return Applied(
        str(out), calibrator.describe(), calibrator.source, n, n_missing, first.columns, first.not_copied, first.prior
    )


def _refuse_idle_options(calibrator: Calibrator, options: ReadOptions, prior: str | None) -> None:
    if options.multilabel and not calibrator.labels:
        raise InputError("the calibrator was fitted on one label per row", "Leave out --multilabel, or fit with it.")
    if options.mask is not None:
        raise InputError("every row is recalibrated", "Leave out --mask.")
    for flag, given in (("--by", options.by), ("--cluster", options.cluster), ("--label-file", options.label_file)):
        if given is not None:
            raise InputError(f"every row is recalibrated in the same way, whatever {flag} says", "Leave it out.")
    if options.weight is not None and prior != "estimate":
        raise InputError("weights count only towards --prior estimate", "Leave out --weight.")


def _pieces_if_large(
    source: Source, scores: list[str], options: ReadOptions, ending: str, prior: str | None
) -> Pieces | None:
    if not (can_be_sliced(source) and (pieces := Pieces(source, options, source.names, scores, copies=2)).is_large):
        return None
    if prior != "estimate" and ending not in writing.WRITTEN_AT_ONCE:
        return pieces
    note_loading("--prior estimate" if prior == "estimate" else f"writing {ending}")
    return None
