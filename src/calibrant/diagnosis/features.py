"""A column as a few levels, and the conditions on them from which segments are made."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from calibrant._base.errors import InputError
from calibrant._base.types import Array, cached_property
from calibrant._base.wording import shortened
from calibrant.data.arrays import is_lazy
from calibrant.data.names import MISSING, folded

LEAST_ROWS = 50
AN_ID = "id"
_PARTS = 8  # Numbers are cut at their eighths.
_MOST_LEVELS = 200
_MOST_CODES = 32  # So few distinct numbers may stand for categories, and are also tried one by one.
_ID_NAME = re.compile(r".*(id|key|no|nr|num|number|code|hash)")
_DATE = r"^\d{4}-\d\d(-\d\d([T ]\d\d:\d\d.*)?)?$"
_MAY_BE_DATE = re.compile(r"(?=.*\d{4}|\d\d?[/-]\w+[/-]\d\d\b)\w+[ /.-]\w+,?[ /.-]\d")
_THOUSANDS = r"^-?[1-9]\d{0,2}(,\d{3})+$"
_NO_NUMBER = [*MISSING, "none", "?", ".", "-"]
_DAY = 86_400

# The last two are days that are not written as ISO 8601 has them, with the day or the month first.
Form = Literal["words", "flags", "numbers", "days", "seconds", "dmy", "mdy"]


class Condition(NamedTuple):
    """Some of a column's levels, in words. A range with two ends is not paired, which keeps the search small."""

    text: str
    levels: range
    is_paired: bool = True


@dataclass(frozen=True, eq=False)
class Feature:
    """A column's levels: its commonest `words` and then all others, or the bands up to each of `cuts` and beyond.

    The last level is that of missing values, and the first condition is met by every row.
    """

    name: str
    form: Form
    conditions: list[Condition]
    words: tuple[str, ...] = ()
    cuts: tuple[float, ...] = ()

    @property
    def n_levels(self) -> int:
        return len(self.words) + len(self.cuts) + 2

    def codes(self, column: pl.Series) -> Array:
        """Each row's level."""
        if self.form == "words":
            codes = self._places(column)
            if (others := np.flatnonzero(codes == len(self.words))).size:  # Only these need tidying.
                text = _words(column.gather(others))
                codes[others] = self._places(text) + text.is_null().to_numpy()
            return codes
        values, codes = _numbers(column, self.form), np.zeros(len(column), np.uint8)
        for cut in self.cuts:
            codes += (values > cut).view(np.uint8)
        if values.dtype.kind == "f":
            codes[np.isnan(values)] = self.n_levels - 1
        return codes

    def _places(self, text: pl.Series) -> Array:
        places = pl.first().cast(pl.String).cast(self._enum, strict=False).to_physical().fill_null(len(self.words))
        return np.array(text.to_frame().select_seq(places).to_series(), np.uint8)

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.words)


EVERY_ROW = Feature("", "numbers", [Condition("", range(2))])


def feature_of(name: str, sample: pl.Series, n_rows: int, is_named: bool) -> Feature | str:
    """The levels that a sample of a column's `n_rows` suggests; or why the column is not searched."""
    if sample.dtype.is_nested() or sample.dtype in (pl.Binary, pl.Object):
        return "several values per row"
    form, fewest = _form(sample), max(LEAST_ROWS * len(sample) / n_rows, 2)
    values = None if form == "words" else np.sort(_numbers(sample, form).astype(np.float64))
    is_key = not is_named and _ID_NAME.fullmatch(folded(name)) is not None
    if values is not None:
        has_gaps, values = bool(np.isnan(values[-1])), values[~np.isnan(values)]
        distinct = np.unique(values)
        is_whole = form == "numbers" and bool((distinct == np.floor(distinct)).all())
        if is_whole and not is_named and len(distinct) == len(sample) and np.ptp(distinct) < 2 * n_rows:
            return AN_ID
        if len(distinct) + has_gaps < 2:
            return "one value"
        if len(distinct) and not (is_key and is_whole and len(distinct) > _MOST_CODES):
            return _in_bands(name, form, values, distinct)
    counts, seen = Counter[Any](), sample.alias("word").value_counts()
    for word, count in zip(_words(seen["word"]).to_list(), seen["count"].to_list(), strict=True):
        counts[word] += count
    frequent = [word for word, count in counts.items() if word is not None and count >= fewest]
    common = sorted(frequent, key=lambda word: (-counts[word], word))[:_MOST_LEVELS]
    if len(counts) < 2:
        return "one value"
    if is_key and len(counts) > _MOST_LEVELS:
        return AN_ID
    if not common and None not in counts:
        return f"no value with {LEAST_ROWS} rows"
    each = [Condition(f"{name} is {shortened(word, 60)}", range(k, k + 1)) for k, word in enumerate(common)]
    return Feature(name, "words", _with_ends(name, each, len(common) + 2), words=tuple(common))


def _with_ends(name: str, conditions: list[Condition], n_levels: int) -> list[Condition]:
    return [Condition("", range(n_levels)), *conditions, Condition(f"{name} is missing", range(n_levels - 1, n_levels))]


def _in_bands(name: str, form: Form, values: Array, distinct: Array) -> Feature:
    """`values` are in order."""

    def shown(value: float) -> str:
        if form in ("flags", "numbers"):
            return f"{value:.15g}" if form == "numbers" else str(bool(value)).lower()
        moment = datetime(1970, 1, 1) + timedelta(seconds=value if form == "seconds" else value * _DAY)
        return str(moment if form == "seconds" else moment.date())

    places = np.arange(1, _PARTS) * (len(values) - 1) // _PARTS
    # A value that fills the top eighth is parted from those below it.
    eighths = np.unique(np.minimum(values[places], distinct[max(len(distinct) - 2, 0)])).tolist()
    each = []
    if len(distinct) <= _MOST_CODES:
        cuts, exact = distinct[:-1].tolist(), distinct.tolist()
        each = [Condition(f"{name} is {shown(_as_written(value))}", range(k, k + 1)) for k, value in enumerate(exact)]
        ends = [cuts.index(cut) + 1 for cut in (cuts if len(cuts) < _PARTS else eighths)]
    else:
        cuts = sorted({_rounded(cut, values) if form == "numbers" else cut for cut in eighths})
        ends = list(range(1, len(cuts) + 1))
    ranges, top = [], len(cuts) + 1
    for start, stop in combinations([0, *ends, top], 2):
        if (start, stop) == (0, top) or (each and stop - start == 1):
            continue
        above, up_to = ("after", "up to") if form != "numbers" else ("over", "at most")
        low = [f"{above} {shown(_as_written(cuts[start - 1]))}"] if start else []
        high = [f"{up_to} {shown(_as_written(cuts[stop - 1]))}"] if stop < top else []
        ranges.append(Condition(f"{name} is {' but '.join(low + high)}", range(start, stop), not (low and high)))
    return Feature(name, form, _with_ends(name, each + ranges, top + 1), cuts=tuple(cuts))


def _as_written(value: float) -> float:
    """0.1, for the 0.10000000149 that single precision makes of it."""
    return float(str(np.float32(value))) if 0 < abs(value) < 2**24 and float(np.float32(value)) == value else value


def _rounded(cut: float, values: Array) -> float:
    """The shortest number that parts the values within 1% of the rows of where `cut` does."""
    if not math.isfinite(cut):
        return cut
    shorter = [float(f"{cut:.{digits}g}") for digits in range(1, 18)]
    places = np.searchsorted(values, shorter, side="right")
    return shorter[int(np.argmax(np.abs(places - places[-1]) <= len(values) / 100))]


def _words(column: pl.Series) -> pl.Series:
    """Text, with null for whatever marks a missing value. NA may be a place, and so is left."""
    cells = pl.first().fill_nan(None) if column.dtype.is_float() else pl.first()
    text = cells.cast(pl.String).str.strip_chars().str.strip_suffix(".0")
    return column.to_frame().select_seq(pl.when(text != "").then(text)).to_series()


def _is_word(cell: object) -> bool:
    """Whether one cell is enough to show that its column holds neither numbers nor dates."""
    return (text := str(cell).strip().lower())[:1].isalpha() and text not in (*_NO_NUMBER, "inf")


def _date_order(sample: pl.Series) -> Form | None:
    """For dates such as 1/31/2025 or 31 Jan 2025, if their order is not in doubt."""
    first = next((text for cell in sample[:20] if (text := str(cell or "").strip())), "")
    if re.match(_DATE, first) or not _MAY_BE_DATE.search(first):
        return None
    from calibrant.data.times import date_order_signs

    cells = _words(sample).drop_nulls()
    if (signs := date_order_signs(cells)) is not None and len(signs) != 1:
        return None
    order: Form = "mdy" if signs is not None and signs[0] else "dmy"
    is_read = ~np.isnan(_numbers(cells, order)) | cells.str.to_lowercase().is_in(_NO_NUMBER).to_numpy()
    return order if is_read.all() else None


def _form(sample: pl.Series) -> Form:
    if sample.dtype.is_numeric() or sample.dtype == pl.Duration:
        return "numbers"
    if sample.dtype in (pl.Categorical, pl.Enum):
        return "words"
    if sample.dtype == pl.Boolean:
        return "flags"
    if sample.dtype not in (pl.Date, pl.Datetime):
        if (order := _date_order(sample)) is not None:
            return order
        if _is_word(sample[0]):
            return "words"
        cells = _words(sample.unique()).drop_nulls()
        cells = cells.filter(~cells.str.to_lowercase().is_in(_NO_NUMBER))
        if cells.is_empty():
            return "words"
        if not cells.str.contains(_DATE).all():
            # 007 is a name, and so are versions 1.1 and 1.10.
            numbers = _numbers(cells, "numbers")
            is_name = np.isnan(numbers).any() or cells.str.contains(r"^0\d").any()
            # Beside 987, the comma in 1,234 may mark thousands.
            has_comma = cells.str.contains(",", literal=True)
            is_name = is_name or (has_comma.n_unique() > 1 and (has_comma == cells.str.contains(_THOUSANDS)).all())
            return "words" if is_name or (len(np.unique(numbers)) < len(cells) <= _MOST_CODES) else "numbers"
    seconds = _numbers(sample, "seconds")
    seconds = seconds[~np.isnan(seconds)]
    return "seconds" if (seconds % _DAY).any() and np.ptp(seconds) < 2 * _PARTS * _DAY else "days"


def _numbers(column: pl.Series, form: Form) -> Array:
    """NaN where a cell is none. Times count from 1970, by their own clock."""
    if form == "flags":
        return column.cast(pl.Float32, strict=False).to_numpy()
    if form == "numbers":
        if column.dtype == pl.Duration:
            column = column.dt.total_seconds(fractional=True)
        elif not column.dtype.is_numeric():
            column = _words(column).str.replace(",", ".", literal=True)
        is_plain = column.dtype in (pl.Float32, pl.Float64, pl.Int64, pl.Int32)
        return (column if is_plain else column.cast(pl.Float64, strict=False)).to_numpy()
    if form in ("dmy", "mdy"):
        from calibrant.data.times import from_text

        column, form = from_text(_words(column).str.to_lowercase(), "day", form), "days"
    if column.dtype not in (pl.Date, pl.Datetime):
        text = _words(column).str.replace("T", " ", literal=True).str.head(19)
        rest = pl.lit("0000-01-01 00:00:00").str.slice(pl.lit(text.str.len_chars()))
        column = pl.select((pl.lit(text) + rest).str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False)).to_series()
    column = column.cast(pl.Datetime) if column.dtype == pl.Date else column.dt.replace_time_zone(None)
    return (column.dt.epoch("s") // (_DAY if form == "days" else 1)).cast(pl.Float64).to_numpy()


def columns_of(features: Any) -> dict[str, pl.Series]:
    """A data frame, a mapping of names to columns, or a matrix, as Polars columns."""
    features = features.compute() if is_lazy(features) else features
    features = features.collect() if isinstance(features, pl.LazyFrame) else features
    if getattr(features, "ndim", 0) == 1 or isinstance(features, pl.Series):
        features = {getattr(features, "name", None) or "feature": features}
    if isinstance(features, np.ndarray) and features.ndim == 2:
        features = {f"column {k}": column for k, column in enumerate(features.T)}
    if not isinstance(features, Mapping) and not hasattr(features, "iloc"):
        if not hasattr(features, "__arrow_c_stream__"):
            remedy = "Give a data frame, or a dict with one array for each name."
            raise InputError("it does not hold named columns", remedy, argument="features")
        features = pl.DataFrame(features).to_dict()
    pairs = [(str(name), series_of(column)) for name, column in features.items()]
    if len(columns := dict(pairs)) < len(pairs):
        raise InputError("several columns have one name", "Rename all but one.", argument="features")
    return columns


def series_of(column: Any) -> pl.Series:
    """Cells of mixed types become text, and lists stay lists."""
    if isinstance(column, pl.Series):
        return column
    if hasattr(column, "factorize") and not (isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufmM"):
        try:
            places, cells = column.factorize()
        except (TypeError, NotImplementedError):
            return pl.Series([[]] * len(column))
        words = list(map(str, cells.tolist()))
        dtype = pl.Enum(list(dict.fromkeys(words))) if column.dtype.name == "category" else pl.String
        return pl.Series([*words, None], dtype=dtype).gather(places)
    array = np.fromiter(column, object) if isinstance(column, (list, tuple)) else np.asarray(column)
    if array.dtype.kind in "mM":
        return pl.Series(array.astype(f"{array.dtype.kind}8[us]"))
    if array.dtype != object:
        return pl.Series(array.astype(str) if array.dtype.kind == "S" else array)
    if any(isinstance(cell, (list, tuple, dict, np.ndarray)) for cell in array[:1000]):
        return pl.Series([[]] * len(array))
    return pl.Series([None if cell is None or cell != cell else str(cell) for cell in array.tolist()], dtype=pl.String)
