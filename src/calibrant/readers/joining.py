"""Match a second file's labels to the scores' rows."""

import numpy as np
import polars as pl

from calibrant.kernels.jit import Array
from calibrant.predictions import InputError
from calibrant.predictions.errors import plural, quoted
from calibrant.predictions.repeats import has_repeats
from calibrant.readers.cells import as_ids
from calibrant.readers.sources import Batch, Column


def joined(batch: Batch, labels: Batch, names: tuple[str, str], drop_missing: bool) -> tuple[Batch, list[str]]:
    """The labels in the order of the scores' ids, and notes. With `drop_missing`, a row may lack a label."""
    ours, theirs = as_ids(batch.columns[names[0]], names[0]), as_ids(labels.columns[names[1]], names[1])
    if ours.equals(theirs):
        return labels, []
    lookup = theirs.to_frame("id").with_row_index("row").drop_nulls()
    _refuse_repeats(lookup, labels)
    matching = ours.to_frame("id").lazy().join(lookup.lazy(), on="id", how="left", maintain_order="left")
    rows = matching.collect(engine="in-memory")["row"]
    is_used = np.zeros(len(theirs), bool)
    is_used[rows.drop_nulls().to_numpy()] = True
    unused = lookup.height - int(np.count_nonzero(is_used))
    absent = rows.is_null().arg_true()
    if len(absent) and (not drop_missing or len(absent) == len(rows)):
        problem = f"the id {quoted(ours[absent[0]])} is not in the file of labels ({plural(len(absent), 'such row')})"
        example = f" Its first is {quoted(theirs[0])}." if len(theirs) else ""
        remedy = (
            "Check --id, and how the ids are written."
            if len(absent) == len(rows)
            else "Add it, or pass --drop-missing."
        )
        raise InputError(f"{batch.place(absent[0])}: {problem}", remedy + example)

    def gathered(column: Column) -> Column:
        if isinstance(column, pl.Series) or column.ndim == 1:
            return pl.Series(column).gather(rows)
        picked: Array = column[rows.fill_null(0).to_numpy()].astype(np.float32 if len(absent) else column.dtype)
        if len(absent):
            picked[absent.to_numpy()] = np.nan
        return picked

    notes = (
        [f"Labels were matched by {quoted(names[0])}; {plural(unused, 'label')} had no prediction."] if unused else []
    )
    columns = {name: gathered(column) for name, column in labels.columns.items()}
    return Batch(
        labels.path, columns, lambda row: batch.place(row) if rows[row] is None else labels.place(rows[row])
    ), notes


def _refuse_repeats(lookup: pl.DataFrame, labels: Batch) -> None:
    hashes = lookup["id"].hash().to_numpy()  # Far faster than comparing the text, and seldom in doubt.
    if has_repeats(hashes) and (repeats := lookup.filter(~pl.col("id").is_first_distinct())).height:
        problem = f"the id {quoted(repeats['id'][0])} is there already ({plural(repeats.height, 'such row')})"
        raise InputError(f"{labels.place(repeats['row'][0])}: {problem}", "Give each id one label, or check --id.")


def check_in_step(batch: Batch, labels: Batch, names: tuple[str, str]) -> None:
    """Refuse to match row for row where a column of both files holds the same values in two orders."""
    try:
        ours, theirs = as_ids(batch.columns[names[0]], names[0]), as_ids(labels.columns[names[1]], names[1])
    except InputError:  # Several values per row.
        return
    if not ours.equals(theirs) and ours.sort().equals(theirs.sort()):
        problem = f"its column {quoted(names[1])} shows that its rows are in another order than those of {batch.path}"
        remedy = "Pass --id with a column that identifies each row, under one name in both files; or remove that one."
        raise InputError(problem, remedy, argument=str(labels.path))
