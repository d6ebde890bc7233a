"""Files of predictions into `Predictions`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from calibrant._base.errors import InputError, option, takes
from calibrant._base.types import Paths
from calibrant.data.arrays import is_frame
from calibrant.data.multilabel import MultiLabel, first_label, single_label
from calibrant.data.predictions import Predictions
from calibrant.data.schema import ScoreColumns
from calibrant.io.files import File, expand
from calibrant.io.formats import (
    Log,
    LogFormat,
    check_named_once,
    check_sheet,
    format_of,
    may_hold_replies,
    named_files,
    open_table,
    open_tables,
    possible_logs,
)
from calibrant.io.join import check_in_step, joined_labels
from calibrant.io.log_options import LogOptions
from calibrant.io.options import WHERE_LOGS_ARE_READ, FeatureOptions, ReadOptions
from calibrant.io.tables.assembly import Assembly, Table, may_lack_ids
from calibrant.io.tables.columns import check_distinct, find_schema, follow_up_pointer, score_columns
from calibrant.io.tables.contents import id_contents
from calibrant.io.tables.source import ROW_KEYS, Column, Source

if TYPE_CHECKING:
    from calibrant.data.scored import Scored

# The most bytes in memory that a byte on disk is likely to become.
_UNPACKED = dict.fromkeys([".parquet", ".pq", ".arrow", ".feather", ".npy"], 1000) | {
    ".csv": 40,
    ".tsv": 40,
    ".txt": 40,
}


@takes(ReadOptions)
def read(
    path: Paths | Any,
    *,
    label: Any = None,
    probs: Any = None,
    logits: Any = None,
    confidence: Any = None,
    weight: str | None = None,
    by: Any = None,
    cluster: str | None = None,
    features: str | Sequence[str] | None = None,
    **options: Any,
) -> Predictions | MultiLabel:
    """Read predictions from a table, a data frame, arrays or a log. Columns with usual names need no keyword.

    Args:
        path: One file, a folder, a list of files, a pattern such as "run/*.csv", or a pandas or Polars frame.
        label: The column of true labels.
        probs, logits, confidence: The score columns of one of these kinds: a name, a list or a pattern.
        weight, by, cluster: The columns of sampling weights, of groups, and of what makes rows dependent.
            Groups may be crossed, banded or in periods, as in "site,age:4" or "time:day".
        features: Other columns or fields to keep for `scan`: names or patterns, such as "*".
        **options: The command line's other input options, such as `label_file` and `drop_missing`.

    Returns:
        `Predictions`, which every function takes in place of arrays; or `MultiLabel`, if a row can have several labels.
        With `score=` or `uncertainty=`, rows for `risk_coverage`, `select_threshold` and `fit_calibrator` alone.

    >>> _ = Path("risks.csv").write_text("label,prob\\n1,0.9\\n0,0.2\\n")
    >>> read("risks.csv")
    Predictions('risks.csv', 2 rows of probs, 2 classes, positive-class view)
    """
    reading = ReadOptions(
        label=label, probs=probs, logits=logits, confidence=confidence, weight=weight, by=by, cluster=cluster, **options
    )
    if reading.score_kind:
        return cast(Predictions, read_scored(path, reading))  # Whatever needs probabilities refuses it by name.
    if features is not None:
        reading = FeatureOptions(**vars(reading), features=features)
    if is_frame(path):
        return _read_frame(path, reading)
    check_sheet([*expand(path), *map(Path, filter(None, [reading.label_file]))], reading)
    return all_rows(open_input(path, reading))


def _read_frame(frame: Any, options: ReadOptions) -> Predictions | MultiLabel:
    from calibrant.io.tables.frames import open_frame

    source = open_frame(frame)
    check_sheet([source.path, *map(Path, filter(None, [options.label_file]))], options)
    rows = all_rows(with_schema(source, "", options))
    rows.name = None
    return rows


def read_scored(path: Paths | Any, options: ReadOptions) -> "Scored":
    """A table or a frame, where the options name a score on any scale."""
    from calibrant.io.scored import scored_rows
    from calibrant.io.tables.frames import open_frame

    if options.outcome_option:
        from calibrant.io.tables.outcomes import ranked_ensemble

        return ranked_ensemble(
            options, lambda plain: _read_frame(path, plain) if is_frame(path) else read_file(path, plain)
        )
    source = open_frame(path) if is_frame(path) else open_tables(named_files(path), options)
    _refuse_log_options(source.path, options)
    rows = scored_rows(source, options, lambda source, options: all_rows(with_schema(source, "", options)))
    rows.graded.name = None if is_frame(path) else source.path.name
    return rows


def open_input(paths: Paths, options: ReadOptions) -> Table | Log:
    """One file, several or a pattern, as one set of rows. `-` is standard input."""
    if options.score_kind:
        from calibrant.data.scored import no_ece

        raise no_ece(options.score_kind)
    named = named_files(paths)
    name = name_of([file.path for file in named])
    if may_be_images(named[0].path, options):
        from calibrant.io.vision.recognition import read_images

        if (rows := read_images(named, name, options)) is not None:
            return {name: rows}
    _refuse_image_options(options)
    if options.member_axis == "files":
        from calibrant.data.ensemble import ensemble_of

        alone = replace(options, member_axis=None)
        mean = ensemble_of(named, lambda file: all_rows(_open_table([file], name, alone)))
        return {name: mean}  # type: ignore[dict-item]  # As for a log, the rows are already read.
    files = [inner for file in named for inner in (possible_logs(file.path, options) if file.path.is_dir() else [file])]
    formats = {file: format_of(file, options) for file in files}
    if not (kinds := [known for known in dict.fromkeys(formats.values()) if isinstance(known, LogFormat)]):
        return _open_table(named, name, options)
    if len(kinds) > 1:
        problem = f"the files hold both {kinds[0].reader.NAME} and {kinds[1].reader.NAME}"
        raise InputError(problem, "Pass one kind at a time.")
    logs = [file for file in files if formats[file] == kinds[0]]
    unread = [file for file in files if formats[file] != kinds[0] and (file.start.strip() or not file.is_stored)]
    for file in unread:
        if not file.is_stored:
            raise file.error("there is no such file")
        if file in named or file.path.name.startswith("samples_"):
            raise file.error(f"it is not {kinds[0].reader.NAME}, as the other files are", "Leave it out.")
    check_named_once(logs)
    _refuse_sites(options)
    return kinds[0].open(logs, options, name, unread)


def name_of(paths: Sequence[Path]) -> str:
    name = paths[0].resolve().name if paths[0].is_dir() else Path(str(File(paths[0], paths[0]))).name
    return name + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")


def may_be_images(path: Path, options: ReadOptions) -> bool:
    """Whether it is worth loading the readers of scans and detections for a closer look."""
    return options.label_file is not None or path.is_dir() or File(path, path).ending in (".nii", ".json")


def may_be_large(paths: Sequence[Path], surely: bool = False) -> bool:
    """Whether these may be tables to read in pieces, going by their endings, sizes and first record."""
    from calibrant.io.tables.pieces import MOST_IN_MEMORY

    files = [file for path in expand(paths) for file in (path.rglob("[!._]*") if path.is_dir() else [path])]
    sizes = (file.stat().st_size * _UNPACKED.get(File(file, file).ending, 0) for file in files if file.is_file())
    is_large = sum(sizes) > MOST_IN_MEMORY * (100 if surely else 1)
    return is_large and not isinstance(format_of(File(files[0], files[0]), ReadOptions()), LogFormat)


def all_rows(opened: Table | Log) -> Predictions | MultiLabel:
    if not isinstance(opened, Table):
        return next(iter(opened.values()))
    with _proposing(opened.source, opened.label_source, opened.options):
        rows = _read_table(opened)
    rows.notes += opened.pooling_notes(rows.columns.get("cluster"))
    if opened.options.sites is not None:
        single_label(rows).design.has_sites = True
    return rows


@contextmanager
def _proposing(source: Source, label_source: Source | None, options: ReadOptions) -> Iterator[None]:
    """A refusal comes with the options under which the table would be read, if some can be found."""
    try:
        yield
    except InputError as error:
        from calibrant.io.tables.proposal import propose

        if not options.outcome_option:
            propose(error, source, label_source, options, lambda *files: _read_table(_table("", *files)))
        error.remedy = " ".join(filter(None, [error.remedy, follow_up_pointer(source, label_source, options)]))
        raise


def read_file(paths: Paths, options: ReadOptions) -> Predictions:
    """All the rows, for work that refuses multi-label predictions."""
    return single_label(default_rows(open_input(paths, options)))


def default_rows(opened: Table | Log) -> Predictions | MultiLabel:
    """`all_rows`, with a note of any kinds of confidence that are passed over."""
    rows = all_rows(opened)
    if not isinstance(opened, Table) and isinstance(rows, Predictions) and (others := list(opened)[1:]):
        rows.notes += (f"The log also has --source {' and '.join(others)}. `calibrant report` says which is best.",)
    return rows


def _refuse_image_options(options: ReadOptions) -> None:
    for name, use in (("iou", "COCO detections"), ("min_score", "scans and COCO detections")):
        if getattr(options, name) is not None:
            raise InputError(f"{option(name)} is for {use}, and this is not read as such", "Leave it out.")


def _refuse_sites(options: ReadOptions) -> None:
    if options.sites is not None:
        raise InputError("they are for a table of risks, not a log", f"Use {option('by')}.", argument="sites")


def _refuse_log_options(file: File | Path, options: ReadOptions) -> None:
    _refuse_image_options(options)
    for field in fields(LogOptions):
        if getattr(options, field.name) != field.default:
            problem = f"{option(field.name)} is for evaluation logs, and this is not read as one"
            raise InputError(problem, f"Leave it out. {WHERE_LOGS_ARE_READ}", place=str(file))


def _open_table(files: Sequence[File], name: str, options: ReadOptions) -> Table | Log:
    return with_schema(open_tables(files, options), name, options)


def with_schema(source: Source, name: str, options: ReadOptions) -> Table | Log:
    if not (source.is_array or options.outcome_option) and may_hold_replies(source.names, options):
        from calibrant.io.logs.reply_table import read_replies

        if log := read_replies(source, options, name):
            _refuse_sites(options)
            return log
    _refuse_log_options(source.path, options)
    label_source = None if options.label_file is None else open_table(options.label_file, options)
    with _proposing(source, label_source, options):
        return _table(name, source, label_source, options)


def _table(name: str, source: Source, label_source: Source | None, options: ReadOptions) -> Table:
    if options.outcome_option:
        from calibrant.io.tables.outcomes import checked_options

        options = checked_options(source, label_source, options)
    is_mask_file = options.mask is not None and not source.find(str(options.mask)) and os.path.isfile(options.mask)
    schema = find_schema(source, label_source, options, given_mask=is_mask_file)
    if schema.join is None and source.has_keys and label_source is not None and label_source.has_keys:
        schema = replace(schema, join=(ROW_KEYS, ROW_KEYS), shared=[])
    if isinstance(options, FeatureOptions):
        from calibrant.io.tables.features import with_features

        schema = with_features(schema, source, label_source, options.features)
    return Table(name, source, label_source, schema, options, is_mask_file)


def _read_table(table: Table) -> Predictions | MultiLabel:
    name, source, label_source, schema, options, is_mask_file = table
    batch, labels, notes = source.load(*schema.columns(apart=False)), None, list[str]()
    if label_source is not None:
        labels = label_source.load(*schema.columns(apart=True))
        if schema.join is not None:
            labels, notes = joined_labels(
                batch, labels, schema.join, may_lack_ids(schema, options, labels), options.awaits_labels
            )
        for names in schema.shared:
            check_in_step(batch, labels, names)
    mask = _mask_in(Path(str(options.mask))) if is_mask_file else None
    assembly = Assembly
    if options.outcome_option:
        from calibrant.io.tables.outcomes import assembly_for

        assembly = assembly_for(options)
    if schema.cluster_candidates:
        schema = schema.having_seen(id_contents(schema, batch))
    return assembly(schema, options, batch, labels).predictions(name, notes, mask)


def _mask_in(path: Path) -> Column:
    source = open_table(path)
    if len(source.data_names) != 1:
        raise source.unclear(f"a file given as {option('mask')} must hold one array or column", "Save the mask alone.")
    (name,) = source.data_names
    return source.load([name], [name]).columns[name]


def open_scores(path: Paths, options: ReadOptions) -> tuple[Source, ScoreColumns]:
    """A table that needs no labels, and its score columns."""
    files = named_files(path)
    _refuse_log_options(files[0], options)
    if options.member_axis is not None:  # The other kinds of outcome describe the labels, which are not needed.
        remedy = "Save the members' mean probability, and give that."
        raise InputError("it is not used where only the scores are read", remedy, argument="member_axis")
    source = open_tables(files, options)
    chosen = score_columns(source, options, labels_apart=False)
    check_distinct(source, chosen.names)
    return source, chosen


def input_files(paths: Sequence[Path], reading: ReadOptions) -> list[Path]:
    """Every file behind the arguments and the options, so that no output replaces one. --sheet must suit one."""
    others = [value for value in vars(reading).values() if isinstance(value, Path)]
    files = expand([*paths, *others, *([reading.mask] if reading.mask and os.path.isfile(reading.mask) else [])])
    check_sheet(files, reading)
    return files


def read_models(
    paths: Sequence[Sequence[Path]], reading: ReadOptions, opened: Sequence[Table | Log]
) -> list[Predictions | MultiLabel]:
    """Each model's files, which are already `opened`, under names that tell the models apart."""
    models = [all_rows(opened[0])]
    if (banded := with_groups_of(models[0], reading)) is not reading:
        opened = [opened[0], *(open_input(files, banded) for files in paths[1:])]
    models += map(all_rows, opened[1:])
    if len({model.name for model in models}) < len(models):  # Such as run1/test.csv and run2/test.csv.
        for model, files in zip(models, paths, strict=True):
            model.name = str(files[0])
    check_one_scale([model for model in models if isinstance(model, Predictions)], reading)
    return models


def with_groups_of(first: Predictions | MultiLabel, reading: ReadOptions) -> ReadOptions:
    """The options under which other files get the bands that were cut for the first."""
    grouping = first_label(first).design.grouping
    return replace(reading, by=str(grouping)) if grouping and any(f.n_bands for f in grouping.factors) else reading


def were_fractions(rows: Predictions) -> bool:
    """Whether scores that were read as percentages were all at most 1."""
    return bool(rows.pairs.values.max() <= 0.01)


def check_one_scale(sets: Sequence[Predictions], reading: ReadOptions) -> None:
    """One set of options reads them all, so --percent must suit all. What `apply` writes never is in percent."""
    are_fractions = [reading.percent and were_fractions(rows) for rows in sets]
    if any(are_fractions) and not all(are_fractions):
        problem = (
            f"its scores are at most 1, unlike the other file's, and {option('percent', True)} would divide both by 100"
        )
        raise InputError(problem, "Write the files on one scale.", place=sets[are_fractions.index(True)].name)
