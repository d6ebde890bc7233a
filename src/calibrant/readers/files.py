"""Files of predictions into `Predictions`."""

import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from calibrant.predictions import InputError, Predictions
from calibrant.predictions.multilabel import MultiLabel, single_label
from calibrant.readers.assembly import Assembly
from calibrant.readers.columns import Plan, ScoreColumns, check_distinct, make_plan, score_columns
from calibrant.readers.formats import check_sheet, open_files, open_source
from calibrant.readers.formats.data import stream_contents
from calibrant.readers.ids import with_id_clusters
from calibrant.readers.joining import check_in_step, joined
from calibrant.readers.log_options import WHERE_LOGS_ARE_READ, LogOptions
from calibrant.readers.logs import read_sources
from calibrant.readers.options import ReadOptions
from calibrant.readers.paths import Paths, expand
from calibrant.readers.sources import Column, Source


class Table(NamedTuple):
    """Opened files and the choice of their columns, before any row is read."""

    name: str
    source: Source
    label_source: Source | None
    plan: Plan
    options: ReadOptions
    has_mask_file: bool


Log = dict[str, Predictions]  # By kind of confidence, the default first.


def read(path: Paths, **options: Any) -> Predictions | MultiLabel:
    """Read a table, arrays or an evaluation log: one file, a list of files, or a pattern such as "run/*.csv".

    The keywords are the command line's input options, such as `label=`, `logits=` and `drop_missing=`;
    `ReadOptions` lists them. Columns with usual names need none.
    """
    reading = ReadOptions(**options)
    check_sheet([*expand(path), *map(Path, filter(None, [reading.label_file]))], reading)
    return all_rows(open_input(path, reading))


def open_input(paths: Paths, options: ReadOptions) -> Table | Log:
    """One file, several or a pattern, as one set of rows. `-` is standard input."""
    files = expand(paths)
    streams = stream_contents(files)
    return read_sources(files, options, streams) or _open_table(files, options, streams)


def all_rows(opened: Table | Log) -> Predictions | MultiLabel:
    return _read_table(opened) if isinstance(opened, Table) else next(iter(opened.values()))


def read_file(paths: Paths, options: ReadOptions) -> Predictions:
    """All the rows, for work that refuses multi-label predictions."""
    return single_label(all_rows(open_input(paths, options)))


def _refuse_log_options(files: Sequence[Path], options: ReadOptions) -> None:
    for field in fields(LogOptions):
        if getattr(options, field.name) != field.default:
            problem = f"--{field.name.replace('_', '-')} is for evaluation logs, and this is not read as one"
            raise InputError(problem, f"Leave it out. {WHERE_LOGS_ARE_READ}", argument=str(files[0]))


def _open_table(files: Sequence[Path], options: ReadOptions, streams: dict[Path, bytes]) -> Table:
    _refuse_log_options(files, options)
    source = open_files(files, options, streams)
    label_source = None if options.label_file is None else open_files(expand(options.label_file), options)
    is_mask_file = options.mask is not None and not source.find(str(options.mask)) and os.path.isfile(options.mask)
    plan = make_plan(source, label_source, options, given_mask=is_mask_file)
    name = "standard input" if str(files[0]) == "-" else files[0].resolve().name if files[0].is_dir() else files[0].name
    name += f" and {len(files) - 1:,} more" if len(files) > 1 else ""
    return Table(name, source, label_source, plan, options, is_mask_file)


def _read_table(table: Table) -> Predictions | MultiLabel:
    name, source, label_source, plan, options, is_mask_file = table
    batch, labels, notes = source.load(*plan.columns(apart=False)), None, list[str]()
    if label_source is not None:
        labels = label_source.load(*plan.columns(apart=True))
        if plan.join is not None:
            labels, notes = joined(batch, labels, plan.join, options.drop_missing)
        for names in plan.shared:
            check_in_step(batch, labels, names)
    mask = _mask_in(Path(str(options.mask))) if is_mask_file else None
    return Assembly(with_id_clusters(plan, batch), options, batch, labels).predictions(name, notes, mask)


def _mask_in(path: Path) -> Column:
    source = open_source(path)
    if len(source.data_names) != 1:
        raise source.unclear("a file given as --mask must hold one array or column", "Save the mask alone.")
    (name,) = source.data_names
    return source.load([name], [name]).columns[name]


def open_scores(path: Paths, options: ReadOptions) -> tuple[Source, ScoreColumns]:
    """A table that needs no labels, and its score columns."""
    files = expand(path)
    _refuse_log_options(files, options)
    source = open_files(files, options)
    chosen = score_columns(source, options, labels_apart=False)
    check_distinct(source, chosen.names)
    return source, chosen
