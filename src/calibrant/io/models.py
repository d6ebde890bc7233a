"""The models and runs of an experiment, from columns, from a long table, or from files and folders."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from calibrant._base.errors import InputError, option, spelled, takes
from calibrant._base.types import Array, Paths
from calibrant._base.wording import listed, natural, quoted
from calibrant.data.arrays import is_frame, numbered, rows_of_each
from calibrant.data.multilabel import MultiLabel
from calibrant.data.names import EXPERIMENT_KEYS, are_numbered, folded
from calibrant.data.predictions import Predictions
from calibrant.data.scored import no_ece
from calibrant.evaluation.parts import LEAST_ROWS
from calibrant.io.files import File, expand
from calibrant.io.formats import ENDINGS, check_named_once, check_sheet, named_files, open_tables
from calibrant.io.options import ReadOptions
from calibrant.io.read import all_rows, check_one_scale, name_of, open_input, with_groups_of, with_schema
from calibrant.io.tables.assembly import Table
from calibrant.io.tables.cells import as_groups, is_flat
from calibrant.io.tables.source import Batch, Source

Model = Predictions | MultiLabel
_RUN = re.compile(r"(?<![a-z])(?:seed|run|fold|rep|repeat|trial)[-_= ]?\d+", re.IGNORECASE)
_PART = re.compile(r"part|shard|chunk|-of-|\.parquet$", re.IGNORECASE)
USUAL_COLUMNS = EXPERIMENT_KEYS
_MOST_PARTS = 2000


class Layout(NamedTuple):
    """The column that names each row's model, the columns that are models, and the column that names its run."""

    model: str | None = None
    models: Any = None
    run: str | None = None


class Stored(NamedTuple):
    """One model's files: a path for each run, or one for all its rows. A frame stands for a path."""

    name: str
    paths: list[Any]


@takes(ReadOptions)
def read_models(
    source: Paths | Mapping[str, Paths] | Any,
    *,
    model: str | None = None,
    models: str | Sequence[str] | None = None,
    run: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Read several models, and their runs, for `compare`.

    Args:
        source: A table or frame; a folder, pattern or list of files, each of which is a model; or a mapping from each
            model's name to the files of its runs.
        model: The column that names each row's model, in a long table. In a lone table, one named model or method.
        models: The columns that each hold one model's scores: a list or a pattern. They are probabilities, unless
            `kind` says otherwise.
        run: The column that names each row's seed or fold. By default, one named seed or run; "none" pools them.
        **options: As in `read`.

    Returns:
        A mapping from each model's name to its `Predictions`; or, if there are runs, to a mapping of those by run.

    >>> _ = Path("wide.csv").write_text("label,old,new\\n1,0.6,0.9\\n0,0.5,0.2\\n")
    >>> list(read_models("wide.csv", models=["old", "new"]))
    ['old', 'new']
    """
    reading, layout = ReadOptions(**options), Layout(model, models, run)
    if isinstance(source, Mapping):
        stored = [Stored(str(name), _runs_in(paths, reading, is_named=True)) for name, paths in source.items()]
    elif is_frame(source):
        stored = [Stored("", [source])]
    else:
        stored = stored_models([source] if isinstance(source, (str, os.PathLike)) else source, reading, layout)
    check_sheet([*files_of(stored), *map(Path, filter(None, [reading.label_file]))] or [Path("the frame")], reading)
    return read_stored(stored, reading, layout)


def files_of(stored: Sequence[Stored]) -> list[Path]:
    return [file for own in stored for path in own.paths if not is_frame(path) for file in expand(path)]


def stored_models(arguments: Sequence[Any], options: ReadOptions, layout: Layout) -> list[Stored]:
    """Each argument is a model, as PATH or NAME=PATH. A lone folder or pattern holds the models."""
    named: dict[str, list[Any]] = {}
    plain: list[Path] = []
    order: list[str | Path] = []
    for argument in map(str, arguments):
        name, sign, path = argument.partition("=")
        if (
            sign
            and name
            and path
            and not expand(argument)[0].exists()
            and (os.sep not in name or expand(path)[0].exists())
        ):
            named.setdefault(name, []).extend(_runs_in(path, options, is_named=True))
            order.append(name)
        else:
            plain.append(Path(argument))
            order.append(Path(argument))
    if not named:
        is_one_table = layout.model is not None or layout.models is not None
        if is_one_table and len(plain) == 1:
            return [Stored("", _runs_in(plain[0], options, is_named=False))]
        if is_one_table:
            return [Stored("", list(plain) if _are_runs(plain) else [plain])]
        if len(plain) == 1:
            found = _entries(plain[0], options) if plain[0].is_dir() else expand(plain[0])
            are_parts = all(path.name.startswith("part") for path in found) or _are_cases(found, options)
            plain = plain if len(found) < 2 or are_parts else found
        order = list(plain := _in_natural_order(plain))
    names = iter(_names_of(plain))
    stored = []
    for k, key in enumerate(order):
        if isinstance(key, Path):
            stored.append(Stored(next(names), _runs_in(key, options, is_named=False)))
        elif key not in order[:k]:
            stored.append(Stored(key, named[key]))
    if len({own.name for own in stored}) < len(stored):
        raise InputError(f"two models have one name ({listed([own.name for own in stored])})", "Name each its own way.")
    return stored


def _entries(folder: Path, options: ReadOptions) -> list[Path]:
    """The folders and the files of data in a folder, apart from the labels and the mask."""
    others = {Path(path).expanduser().resolve() for path in (options.label_file, options.mask) if path is not None}
    found = [
        path
        for path in folder.iterdir()
        if not path.name.startswith((".", "_"))
        and path.resolve() not in others
        and (path.is_dir() or File(path, path).ending in ENDINGS)
    ]
    return sorted(found, key=lambda path: natural(path.name))


def _runs_in(given: Any, options: ReadOptions, is_named: bool) -> list[Any]:
    """A named model's files are its runs. Otherwise they are the parts of one, unless they are named as runs are."""
    if is_frame(given):
        return [given]
    paths = expand(given)
    if len(paths) == 1 and paths[0].is_dir():
        inner = _entries(paths[0], options)
        names = [path.name for path in inner]
        is_series = is_named and are_numbered(names) and not any(map(_PART.search, names))
        return inner if len(inner) > 1 and (is_series or _are_runs(inner)) and not _are_cases(inner, options) else paths
    are_runs = (is_named or _are_runs(paths)) and not _are_cases(paths, options)
    return paths if are_runs or len(paths) == 1 else [Path(given) if isinstance(given, str) else given]


def _are_cases(paths: Sequence[Path], options: ReadOptions) -> bool:
    """Beside a folder of labels, each file is one scan, and only a folder can be a model or a run."""
    labels = [] if options.label_file is None else expand(options.label_file)
    return (len(labels) > 1 or any(map(Path.is_dir, labels))) and not all(map(Path.is_dir, paths))


def _are_runs(paths: Sequence[Path]) -> bool:
    """Whether each has a seed or a fold of its own in its path."""
    marks = {tuple(_RUN.findall(str(path))) for path in paths}
    return len(marks) == len(paths) > 1 and () not in marks


def _in_natural_order(paths: list[Path]) -> list[Path]:
    """A shell lists step-4000 before step-500, with or without regard to punctuation. Any other order was chosen."""
    texts = list(map(str, paths))
    is_listed = texts in (sorted(texts), sorted(texts, key=lambda text: re.sub(r"[\W_]", "", text)))
    return (
        sorted(paths, key=lambda path: natural(str(path)))
        if is_listed and len(paths) > 2 and are_numbered(texts)
        else paths
    )


def _names_of(paths: Sequence[Path]) -> list[str]:
    """The files' names; or their paths, as for run1/test.csv and run2/test.csv; numbered, if even those repeat."""
    names = [name_of([path]) for path in paths]
    names = names if len(set(names)) == len(names) else list(map(str, paths))
    return [name if names.count(name) == 1 else f"{name} ({k})" for k, name in enumerate(names, 1)]


def read_stored(stored: Sequence[Stored], options: ReadOptions, layout: Layout) -> dict[str, Any]:
    """As `read_models` returns them."""
    if layout.model is not None and layout.models is not None:
        raise InputError(f"{option('model')} is for a long table, and {option('models')} for a wide one", "Pass one.")
    if options.score_kind:
        raise no_ece(options.score_kind)
    found: dict[str, dict[str, Model]] = {}
    for name, paths in stored:
        if len(paths) > 1:
            check_named_once([File(path, path) for path in paths])
            paths = [paths] if layout.run == "none" else paths
        for file_run, path in zip(_names_of(paths) if len(paths) > 1 else [""], paths, strict=True):
            for model, run, rows in _split(path, options, layout, is_alone=len(stored) == 1):
                options = with_groups_of(rows, options)
                rows.name = "/".join(filter(None, [name if len(stored) > 1 or not model else "", model])) or "model"
                found.setdefault(rows.name, {})["/".join(filter(None, [file_run, run])) or "1"] = rows
    check_one_scale(
        [rows for runs in found.values() for rows in runs.values() if isinstance(rows, Predictions)], options
    )
    has_runs = layout.run not in (None, "none") or any(len(runs) > 1 for runs in found.values())
    return found if has_runs else {name: next(iter(runs.values())) for name, runs in found.items()}


def _split(path: Any, options: ReadOptions, layout: Layout, is_alone: bool) -> Iterator[tuple[str, str, Model]]:
    """Each model and run in one table, under the names that its columns give them."""
    opened = None
    if is_frame(path):
        from calibrant.io.tables.frames import open_frame

        source = open_frame(path)
    elif layout in (Layout(), Layout(run="none")):
        if not isinstance(opened := open_input(path, options), Table):
            yield "", "", all_rows(opened)
            return
        source = opened.source
    else:
        source = open_tables(named_files(path), options)
    source = _held(source)
    columns = [] if layout.models is None else _model_columns(source, options, layout.models)
    given = {"model": layout.model, "run": None if layout.run == "none" else layout.run}
    keys, notes = {role: source.named(name, role) for role, name in given.items() if name is not None}, []
    for role in ["model"] * (is_alone and not columns) + ["run"]:
        if getattr(layout, role) is None and (name := _usual_key(source, options, role, keys)):
            keys[role] = name
            notes.append(f"Each value of {quoted(name)} was taken as a {role}; see {option(role)}.")
    if opened is not None and not keys:
        yield "", "", all_rows(opened)
        return
    for names, rows in _partition(source, keys):
        for column, own in _options_by_column(source, options, columns):
            part = _part(source, rows, {*keys.values(), *columns} - {column})
            table = with_schema(part, "", replace(own, by=options.by))
            if column and isinstance(table, Table):  # The 0 in prob_0 names a model, not a class.
                table = table._replace(schema=replace(table.schema, scores=replace(table.schema.scores, classes=None)))
            made = all_rows(table)
            options = with_groups_of(made, options)
            made.notes += tuple(spelled(note, "command line") for note in notes)
            made.columns |= keys | ({made.kind: columns} if columns else {})
            yield column or names.get("model", ""), names.get("run", ""), made


def _model_columns(source: Source, options: ReadOptions, spec: Any) -> list[str]:
    for kind in ("probs", "logits", "confidence"):
        if getattr(options, kind) is not None:
            problem = f"{option('models')} names the scores already"
            raise InputError(problem, f"Pass {option('kind', kind)} in its place.", argument=kind)
    columns = source.matching(spec, "models")
    source.load(columns, columns)  # In one pass over the file.
    return columns


def _options_by_column(source: Source, options: ReadOptions, columns: list[str]) -> Iterator[tuple[str, ReadOptions]]:
    """Confidences come with each model's own grades or answers, in the same order."""
    if not columns:
        yield "", options
    own: dict[str, list[str]] = {}
    for role in ("correct", "predicted") if columns and options.label_file is None else ():
        if (spec := getattr(options, role)) is not None:
            own[role] = source.matching(spec, role)
            if len(own[role]) not in (1, len(columns)):
                raise InputError(f"it must name one column, or one for each of {len(columns)} models", argument=role)
    kind = options.kind or ("confidence" if options.correct or options.predicted else "probs")
    for k, column in enumerate(columns):
        changes: dict[str, Any] = {kind: column, **{role: names[k % len(names)] for role, names in own.items()}}
        yield column, replace(options, **changes)


def _usual_key(source: Source, options: ReadOptions, role: str, keys: Mapping[str, str]) -> str | None:
    """A column with a usual name for models or runs, if it has several values. Some runs must be alike in size."""
    taken = {*keys.values(), *(source.find(value) for value in vars(options).values() if isinstance(value, str))}
    for name in (name for name in source.names if folded(name) in USUAL_COLUMNS[role] and name not in taken):
        with suppress(InputError):
            parts = _partition(source, {**keys, role: name})
            sizes: dict[str | None, list[int]] = {}
            for names, rows in parts:
                sizes.setdefault(names.get("model"), []).append(0 if rows is None else len(rows))
            are_runs = any(sum(n >= max(LEAST_ROWS, 0.5 * max(own)) for n in own) > 1 for own in sizes.values())
            if len({names[role] for names, _ in parts}) > 1 and (role == "model" or are_runs):
                return name
    return None


def _partition(source: Source, keys: Mapping[str, str]) -> list[tuple[dict[str, str], Array | None]]:
    """The rows of each combination of some columns' values, with those values by role, in natural order."""
    if not keys:
        return [({}, None)]
    batch, names, codes = source.load(list(keys.values())), {}, []
    if not batch.n_rows:
        raise InputError("there are no rows", place=str(source.path))
    for role, column in keys.items():
        if not is_flat(batch.columns[column]):
            raise InputError(f"{quoted(column)} must hold one value in each row", argument=role)
        cells, is_missing = as_groups(batch.columns[column], role, na_can_name=True)
        if is_missing.any():
            place = f"{batch.place(int(is_missing.argmax()))}, column {quoted(column)}"
            raise InputError(f"the {role} is missing", "Fill it in.", place=place)
        values, numbers = numbered(cells, role)
        texts = list(map(str, values.tolist()))
        order = sorted(range(len(texts)), key=lambda k: natural(texts[k]) if cells.dtype.kind not in "iuf" else [k])
        names[role] = [texts[k] for k in order]
        codes.append(np.argsort(order)[numbers])
    shape = tuple(map(len, names.values()))
    found, numbers = numbered(np.ravel_multi_index(codes, shape), "run")
    if len(found) > _MOST_PARTS:
        problem = f"{listed(list(keys.values()))} would make {len(found):,} models or runs"
        raise InputError(problem, f"Name a column of at most {_MOST_PARTS:,} values.", place=str(source.path))
    places = zip(*np.unravel_index(found, shape), strict=True)
    labelled = ({role: names[role][k] for role, k in zip(keys, place, strict=True)} for place in places)
    return list(zip(labelled, rows_of_each(numbers), strict=True))


def _held(source: Source) -> Source:
    """The source, with each column loaded once however many models need it."""
    loaded: dict[tuple[str, bool], Batch] = {}

    def load(names: Sequence[str], numeric: Collection[str]) -> Batch:
        if wanted := [name for name in names if (name, name in numeric) not in loaded]:
            batch = source.load(wanted, {name for name in wanted if name in numeric})
            loaded.update({(name, name in numeric): batch for name in wanted})
        batches = {name: loaded[name, name in numeric] for name in names}
        return replace(batches[names[0]], columns={name: batch.columns[name] for name, batch in batches.items()})

    return replace(source, loader=load, parts=(), slicing=None)


def _part(source: Source, rows: Array | None, hidden: Collection[str]) -> Source:
    """Some rows as a table of their own, whose errors still give their places in the file."""

    def load(names: Sequence[str], numeric: Collection[str]) -> Batch:
        batch = source.load(names, numeric)
        if rows is None:
            return batch
        if any(len(column) <= rows[-1] for column in batch.columns.values()):
            raise InputError(f"{listed(names)} are shorter than the column of models or runs", place=str(source.path))
        return Batch(batch.path, {name: own[rows] for name, own in batch.items()}, lambda k: batch.place(int(rows[k])))

    return replace(source, names=[name for name in source.names if name not in hidden], loader=load)
