"""What a batch of a table's rows shows of how all its rows are to be read: their ids, labels, groups and scores."""

from collections.abc import Sequence
from itertools import chain

import polars as pl

from calibrant._base.types import Array
from calibrant.data.design import NO_ID, UNNAMED, IdTally
from calibrant.data.names import MISSING
from calibrant.data.schema import FEW_GROUPS, Contents, Role, Schema, ScoreColumns, Vocabulary
from calibrant.io.options import ReadOptions
from calibrant.io.tables.cells import as_groups, as_ids, as_plain, is_flat
from calibrant.io.tables.scores import contents_of_scores
from calibrant.io.tables.source import Batch, Column

_TEXT = pl.first().str.strip_chars()
_IS_WORD = _TEXT.cast(pl.Float64, strict=False).is_null() & ~_TEXT.str.to_lowercase().is_in(MISSING)


def contents_of(schema: Schema, options: ReadOptions, rows: Sequence[Batch]) -> Contents:
    """`rows` are from the file of scores and, row for row, from any file of labels. Ids are left to `id_contents`."""
    vocabularies: dict[Role, Vocabulary] = {}
    for role, chosen in schema.roles.items():
        if role in ("label", "correct", "predicted") and len(chosen.names) == 1:
            column = as_plain(rows[chosen.is_apart].columns[chosen.names[0]])
            if is_flat(column) and (vocabulary := _vocabulary(column, role, schema, options)).cells:
                vocabularies[role] = vocabulary
    factors = {}
    for name in [f.column for f in schema.grouping.factors if not (f.period or f.is_banded)] if schema.grouping else ():
        column = as_plain(rows[schema.roles["by"].is_apart].columns[name])
        if is_flat(column) and (vocabulary := _vocabulary(column, "by", schema, options)).cells:
            names = pl.Series(column).unique(maintain_order=True).drop_nulls().head(2 * FEW_GROUPS)
            factors[name] = Contents({"by": vocabulary}, groups=tuple(names.str.strip_chars()))
    return Contents(vocabularies, factors=factors) + contents_of_scores(schema.scores, rows[0])


def _are_classes_named(scores: ScoreColumns) -> bool:
    return len(scores.names) > 1 and (scores.classes is not None or not scores.names[0].isdecimal())


def names_a_class(schema: Schema, options: ReadOptions) -> bool:
    """Whether one label is singled out, so that it matters which others there are, even among numbers."""
    is_named = options.pos_label is not None or schema.scores.lone_class is not None
    return is_named and not _are_classes_named(schema.scores)


def _vocabulary(column: Column, role: Role, schema: Schema, options: ReadOptions) -> Vocabulary:
    do_numbers_matter = role != "by" and names_a_class(schema, options)
    if not (do_numbers_matter or (isinstance(column, pl.Series) and column.dtype == pl.String)):
        return Vocabulary()
    cells = pl.Series(column).unique(maintain_order=True).drop_nulls().cast(pl.String).to_frame()
    if role == "by" or _are_classes_named(schema.scores):
        words = cells.filter(_IS_WORD, ~pl.first().str.contains(r"\d,\d"))
        if len(words):
            return Vocabulary((words.item(0, 0),), is_settled=True)
    return Vocabulary(tuple((cells if role == "by" or do_numbers_matter else cells.filter(_IS_WORD)).to_series()))


def id_contents(schema: Schema, batch: Batch, n_rows: int = 0) -> Contents:
    """The tally of each id column that may give the clusters. `n_rows` counts those of all the batches."""
    columns = {name: as_plain(batch.columns[name]) for name in schema.cluster_candidates}
    usable = {name: ids for name, ids in columns.items() if is_flat(ids) and len(ids) == batch.n_rows}
    return Contents(
        ids={name: IdTally.of(_ids(ids).drop_nulls().hash().to_numpy(), n_rows) for name, ids in usable.items()}
    )


def _ids(column: Column) -> pl.Series:
    """Whole numbers or text, with null where there is no id."""
    ids = pl.Series(as_plain(column))
    if ids.dtype.is_integer():
        return ids.cast(pl.Int64, wrap_numerical=True)
    text = as_ids(ids, "ids")
    return text.set(text.is_in(NO_ID).fill_null(False), None)


def clusters_of(column: Column) -> Array:
    """An id column as `id_clusters` would give it."""
    ids = _ids(column)
    return (
        ids.cast(pl.String).fill_null(UNNAMED).to_numpy() if ids.has_nulls() else as_groups(column, "cluster", True)[0]
    )


def pairing_ids(columns: Sequence[Column], repeated: Column | None, may_have_gaps: bool) -> Array | None:
    """The first column that is unique, or else the one that gives the clusters. Only rows left out may lack an id."""
    flat = (as_ids(column, "ids") for column in columns if is_flat(column))
    unique = (ids for ids in flat if ids.drop_nulls().n_unique() == ids.count())
    candidates = chain(unique, [] if repeated is None else [as_ids(repeated, "ids")])
    return next((ids.to_numpy() for ids in candidates if may_have_gaps or not ids.has_nulls()), None)
