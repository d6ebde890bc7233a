"""A long table, which holds several models' or runs' predictions for the same rows, read as if it held one's."""

import polars as pl

from calibrant._base.errors import InputError, by_route, option, spelled
from calibrant._base.wording import plural, quoted
from calibrant.data.names import EXPERIMENT_KEYS, folded
from calibrant.data.schema import Schema
from calibrant.io.tables.cells import as_ids, is_flat
from calibrant.io.tables.columns import batches
from calibrant.io.tables.source import Source

_IDS_FOLLOWED = 1000
_FEWEST_ROWS = 10  # For each value. Fewer are often of one size by chance.


def pooling_notes(source: Source, schema: Schema, cluster: str | None) -> tuple[str, ...]:
    """Refuse to pool models unasked, since the result would be no model's. Runs are pooled, with a note.

    `cluster` is the column that gives the clusters, if one does.
    """
    notes, read = [], schema.by_role().values()
    used = {name for names in read for name in ([names] if isinstance(names, str) else names)}
    ids = cluster if cluster in source.names else None
    for role, usual in EXPERIMENT_KEYS.items():
        for name in (name for name in source.names if folded(name) in usual and name not in used):
            if (count := _copies(source, name, ids)) < 2:
                continue
            if role == "model" and ids is not None and "cluster" not in schema.roles:
                raise several_models(name, count, ids, str(source.path))
            note = f"The {plural(count, role)} in {quoted(name)} are pooled. {_remedy(role, name)}"
            notes.append(spelled(note, "command line"))
    return tuple(notes)


def several_models(name: str, count: int, ids: str, place: str) -> InputError:
    problem = f"{quoted(name)} names {count:,} models of the same rows, and pooled figures would be no model's"
    remedy = f"{_remedy('model', name)} To pool them all the same, pass {option('cluster', ids)}."
    return InputError(problem, remedy, place=place)


def _remedy(role: str, name: str) -> str:
    call = f"cb.compare(cb.read_models(..., {role}={name!r}))"
    compare = by_route(call, call, f"calibrant compare {option(role, name)}")
    return f"Compare them with `{compare}`, or pass {option('by', name)}."


def _copies(source: Source, name: str, ids: str | None) -> int:
    """How many values a column has, if most ids come under several; with no ids, if each has as many rows. Else 0."""
    parts, followed = [], None
    for batch in batches(source, [name] if ids is None else [name, ids]):
        if not all(map(is_flat, batch.columns.values())) or len(set(map(len, batch.columns.values()))) > 1:
            return 0
        rows = pl.DataFrame({"value": as_ids(batch.columns[name], name)})
        if ids is None:
            parts.append(rows.group_by("value").len())
            continue
        rows = rows.with_columns(id=as_ids(batch.columns[ids], ids))
        followed = rows["id"].unique(maintain_order=True).head(_IDS_FOLLOWED) if followed is None else followed
        parts.append(rows.filter(pl.col("id").is_in(followed.implode())).unique())
    if not parts or (found := pl.concat(parts).drop_nulls()).is_empty():
        return 0
    if ids is None:
        sizes = found.group_by("value").sum()["len"]
        is_long = sizes.n_unique() == 1 and sizes[0] >= _FEWEST_ROWS
    else:
        sizes = found.unique().group_by("id").len()["len"]
        is_long = 2 * (sizes > 1).sum() > len(sizes)
    return found["value"].n_unique() if is_long else 0
