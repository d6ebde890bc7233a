"""A loaded column as numbers, as words or as keys."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant._base.wording import quoted
from calibrant.data.arrays import to_numbers
from calibrant.data.names import MISSING
from calibrant.data.schema import FEW_GROUPS
from calibrant.io.tables.source import Column
from calibrant.output.spreadsheet import as_meant

_NO_NUMBER = [*MISSING, "none", "-", "–", "—", "?", "."]
_READ_AS_TEXT = pl.Categorical, pl.Enum, pl.Int128, pl.UInt128  # NumPy has no 128-bit integers.
_SAMPLE = 10_000
_THOUSANDS = r"^-?[1-9]\d{0,2},\d{3}$"


def refuse_rows(bad: pl.Series, cells: pl.Series, problem: str, remedy: str, name: str) -> None:
    """`problem` has a place for the first bad cell."""
    rows = bad.arg_true()
    if len(rows):
        raise InputError(problem.format(quoted(cells[rows[0]])), remedy, argument=name, row=rows[0], count=len(rows))


def as_plain(column: Column) -> Column:
    """Categories and other rare types as text, and an array of one column as that column."""
    if not isinstance(column, pl.Series):
        return column[:, 0] if column.shape[1:] == (1,) else column
    if isinstance(column.dtype, pl.Duration):
        return column.dt.to_string()
    if isinstance(column.dtype, pl.Binary):
        return pl.Series([cell.decode(errors="backslashreplace") if cell else None for cell in column], dtype=pl.String)
    return column.cast(pl.String) if isinstance(column.dtype, _READ_AS_TEXT) else column


def as_numbers(
    column: Column, name: str, percent: bool = False, is_score: bool = True, has_signs: bool = False
) -> Array:
    """NaN where a cell is missing. `percent` says that numbers with no % sign run from 0 to 100 as well.

    `has_signs` says that other pieces of the column have % signs.
    """
    column = as_plain(column)
    if not isinstance(column, pl.Series):
        numbers = column if column.dtype.name == "bfloat16" and is_score else to_numbers(column, name)
    elif column.dtype == pl.String or has_signs:
        numbers, percent = _parsed(column.cast(pl.String), name, percent, is_score, has_signs)
    else:
        numbers = to_numbers(column.cast(pl.Float64) if column.dtype in (pl.Decimal, pl.Null) else column, name)
    return as_fractions(numbers) if percent else numbers


def as_fractions(percentages: Array) -> Array:
    if percentages.dtype == np.float32:
        return percentages / 100
    fractions = np.divide(percentages, 100, dtype=np.float64)
    # Rounded so that 0.7% is the same number as 0.007, and falls on the same side of a bin's edge.
    return np.where(fractions < 1e-4, fractions, fractions.round(15))


def _parsed(cells: pl.Series, name: str, percent: bool, is_score: bool, has_signs: bool) -> tuple[Array, bool]:
    """The numbers in text, and whether they are percentages."""
    numbers = cells.cast(pl.Float64, strict=False)
    rows = (numbers.is_null() & cells.is_not_null()).arg_true()
    if rows.is_empty() and not has_signs:
        return numbers.to_numpy(), percent
    text = cells.gather(rows).str.strip_chars().str.replace("−", "-", literal=True)
    has_signs = has_signs or bool(text.str.ends_with("%").any())
    plain = text.str.strip_chars_end("% \xa0\u202f").str.replace(",", ".", literal=True)
    numbers = numbers.scatter(rows, plain.cast(pl.Float64, strict=False))

    def refuse(bad: pl.Series, problem: str, remedy: str) -> None:
        if bad.any():
            refuse_rows(pl.repeat(False, len(cells), eager=True).scatter(rows, bad), cells, problem, remedy, name)

    if (unread := numbers.gather(rows).is_null()).any():
        refuse(unread & ~text.str.to_lowercase().is_in(_NO_NUMBER), "{} is not a number", "Fix or empty such cells.")
    if not is_score and (text.str.contains(_THOUSANDS) == text.str.contains(",", literal=True)).all():
        refuse(text.str.contains(_THOUSANDS), "the comma in {} may mark decimals or thousands", "Write it without one.")
    if not is_score and text.str.contains(",", literal=True).any():
        problem, remedy = "beside decimal commas, the point in {} may mark thousands", "Write it without one."
        refuse_rows(cells.str.contains(_THOUSANDS.replace(",\\d", "\\.\\d")), cells, problem, remedy, name)
    if has_signs and not percent:
        is_bare = (numbers != 0) & numbers.is_not_nan() & ~cells.str.contains("%", literal=True)
        remedy = f"Write every cell one way; or pass {option('percent', True)} if all run from 0 to 100."
        refuse_rows(is_bare, cells, "{} has no % sign, as other cells have", remedy, name)
    return numbers.to_numpy(), percent or has_signs


@dataclass(frozen=True)
class Words:
    """A column of text as its distinct cells, stripped, and each row's place among them."""

    distinct: list[str]
    codes: Array

    @classmethod
    def of(cls, column: pl.Series, others: Sequence[str] = ()) -> "Words":
        """`others` are cells in other pieces of the column."""
        column = column.cast(pl.String).fill_null("")
        # A sample usually holds every word, which saves a pass over the rows.
        distinct = column.gather_every(len(column) // _SAMPLE + 1).unique()
        distinct = distinct if len(distinct) < _SAMPLE // 4 else column.unique()
        distinct = pl.concat([distinct, pl.Series(others, dtype=pl.String)]).unique().sort()
        if (codes := _places(column, distinct)).has_nulls():
            distinct = pl.concat([distinct, column.filter(codes.is_null()).unique()]).sort()
            codes = _places(column, distinct)
        return cls(as_meant(distinct.str.strip_chars()).to_list(), codes.to_numpy())

    def spread(self, values: Sequence[Hashable]) -> Array:
        """One value for each distinct cell, as one for each row. Numbers, with NaN for None, where all are."""
        if all(value is None or (isinstance(value, (int, float)) and abs(value) < 2**53) for value in values):
            table = np.array([np.nan if value is None else value for value in values])
            is_small = table.dtype.kind == "i" and np.abs(table).max() < 128
            return np.asarray((table.astype(np.int8) if is_small else table)[self.codes])
        return np.asarray(np.array(values, object)[self.codes])


def _places(column: pl.Series, distinct: pl.Series) -> pl.Series:
    return on_every_core(column, pl.first().cast(pl.Enum(distinct), strict=False).to_physical())


def on_every_core(column: pl.Series, work: pl.Expr) -> pl.Series:
    return column.to_frame().lazy().select(work).collect(engine="streaming").to_series()


def _flat(column: Column, name: str) -> pl.Series:
    column = as_plain(column)
    if not is_flat(column):
        raise InputError("it holds several values per row", "Give one.", argument=name)
    return pl.Series(as_plain(pl.Series(column)))


def as_ids(column: Column, name: str) -> pl.Series:
    """Text, so that 007 is not 7; null where a cell is empty."""
    ids = _flat(column, name)
    if ids.dtype.is_float():
        ids = ids.fill_nan(None)
        ids = ids.cast(pl.Int128) if ((ids == ids.floor()) & (ids.abs() < 1e30)).all() else ids
    return as_meant(ids.cast(pl.String).str.strip_chars()).replace("", None)


def as_groups(column: Column, name: str, na_can_name: bool, others: Sequence[str] = ()) -> tuple[Array, Array]:
    """Groups or clusters, as numbers where all are and as text otherwise; and where they are missing."""
    column = as_plain(column)
    if column.dtype.is_numeric() if isinstance(column, pl.Series) else column.dtype.kind in "iuf":
        numbers = as_numbers(column, name)
        is_missing = numbers != numbers
        filled = np.where(is_missing, 0, numbers) if is_missing.any() else numbers
        is_whole = (
            filled.dtype.kind == "f" and ((filled == np.floor(filled)) & (np.abs(filled) < np.float64(2**53))).all()
        )
        return filled.astype(np.int64) if is_whole else filled, is_missing
    words = Words.of(_flat(column, name), others)
    text = pl.Series(words.distinct, dtype=pl.String).str.normalize("NFC")  # Names that look alike are one.
    text = text.str.replace(r"^(-?\d+)\.0$", "$1")  # pandas writes 1.0 for 1 in a file that has an empty cell.
    is_absent = text.str.to_lowercase().is_in(MISSING)
    if na_can_name and len(text) <= FEW_GROUPS:
        text = text.to_frame().select(pl.first().min().over(pl.first().str.to_lowercase())).to_series()
    if not text.str.contains(r"^0\d").any():
        for dtype in (pl.Int64, pl.Float64):
            values = text.set(is_absent, "0").str.replace(r"^(-?\d+),(\d\d?)$", "$1.$2").cast(dtype, strict=False)
            # Versions 1.1 and 1.10, or two long ids, must not become one number.
            if not values.has_nulls() and values.filter(~is_absent).n_unique() == text.filter(~is_absent).n_unique():
                return values.to_numpy()[words.codes], is_absent.to_numpy()[words.codes]
    return text.to_numpy()[words.codes], (text == "" if na_can_name else is_absent).to_numpy()[words.codes]


def is_flat(column: Column) -> bool:
    return not column.dtype.is_nested() if isinstance(column, pl.Series) else column.ndim == 1
