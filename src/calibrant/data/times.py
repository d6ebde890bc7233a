"""Timestamps, as people store them, into periods. A time that has a zone counts in UTC, and any other as written."""

import re
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from calibrant._base.errors import InputError
from calibrant._base.types import Array
from calibrant._base.wording import quoted
from calibrant.data.arrays import missing, numbered, to_array, without_repeats
from calibrant.data.names import MISSING

_SPANS = {
    "hour": ("1h", "%Y-%m-%dT%H:00"),
    "day": ("1d", "%Y-%m-%d"),
    "week": ("1w", "%G-W%V"),
    "month": ("1mo", "%Y-%m"),
    "year": ("1y", "%Y"),
}
_YEAR_LAST = r"^(\d\d?)[/-](\d\d?)[/-](\d{4}|\d\d)\b"
# Other ways to write a date, and each as year-month-day. A month's name is cut to three letters.
_DATES = (
    (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +", ""),
    (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", "${1}-${2}-${3}"),
    (r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)", "${1}-${2}-${3} ${4}:${5}:${6}"),
    (r"^(\d\d?)\.(\d\d?)\.(\d{4})", "${3}-${2}-${1}"),
    (r"^(\d\d?)[ /-]?([a-z]{3})[a-z]*[ /-]?(\d{4}|\d\d)\b", "${3}-${2}-${1}"),
    (r"^([a-z]{3})[a-z]*\.? +(\d\d?),? +(\d{4})", "${3}-${1}-${2}"),
)
_STAMP = (
    r"^(?<year>\d{4}|\d\d)-(?<month>\d\d?|[a-z]{3})-(?<day>\d\d?)"
    r"(?:(?:[t:_-]|,? +)(?<hour>\d\d?)(?::(?<minute>\d\d)(?::[0-6]\d(?:[.,]\d+)?)?)? ?(?<half>[ap]m)?"
    r" ?(?:z|utc|gmt)? ?(?:(?<sign>[+-])(?<ahead>\d\d):?(?<ahead_minutes>\d\d)?)?(?:\[[\w/+-]+\])?)?$"
)
_USUAL = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-5][0-9](:[0-6][0-9](\.[0-9]+)?)?(Z|\+00:?00| UTC)?)?$"
_MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
# From 1979 to 2103, which tells seconds since 1970 from milliseconds and the finer units.
_FIRST_SECOND, _LAST_SECOND = 300_000_000, 4_200_000_000
_NONE = [*MISSING, "nat", "none"]
_TIME = pl.Datetime("ms")


def _series(values: Any) -> pl.Series:
    """Dates, numbers or text."""
    if not isinstance(values, pl.Series):
        if getattr(getattr(values, "dtype", None), "tz", None) is not None:
            values = getattr(values, "dt", values).tz_convert(None)
        array = to_array(values, "by")
        if array.dtype.kind == "M":
            return pl.Series(array.astype("M8[ms]"))
        if array.dtype.kind in "iuf":
            return pl.Series(array)
        fewer, repeats = without_repeats(array)
        cells = np.where(missing(fewer), "", fewer.astype(object)).tolist()
        return pl.Series(list(map(str, cells)), dtype=pl.String)[repeats]
    is_ready = values.dtype.is_numeric() or values.dtype in (pl.Date, pl.Datetime)
    return values if is_ready else values.cast(pl.String)


def _is_one_usual_time(cells: pl.Series) -> bool:
    """As a partition's folder gives to all its rows. It is then read once."""
    is_likely = cells.dtype == pl.String and len(cells) > 1 and cells[0] is not None and cells[0] == cells[-1]
    return bool(is_likely and re.match(_USUAL, cells[0]) and cells.eq_missing(cells[0]).all())


def date_order_signs(values: Any) -> Array | None:
    """0 for a date that can only be day first, and 1 for month first. None if no date has its year last."""
    if (cells := _series(values)).dtype != pl.String or _is_one_usual_time(cells):
        return None
    cells = cells.str.strip_chars()
    fields = cells.filter(cells.str.contains(_YEAR_LAST)).str.extract_groups(_YEAR_LAST).struct.unnest().cast(pl.Int32)
    return np.flatnonzero(fields.max().to_numpy()[0, :2] > 12) if len(fields) else None


def has_zone(values: Any) -> bool:
    """Whether the first times name a zone or an offset other than UTC."""
    cells = _series(values[:100])
    if cells.dtype == pl.String:
        return bool(
            cells.str.extract(r":\d\d(?:[.,]\d+)?\D*[+-](\d\d:?(?:\d\d)?)(?:\[|\s*$)").str.contains("[1-9]").any()
        )
    return getattr(cells.dtype, "time_zone", None) not in (None, "UTC")


def _from_numbers(numbers: pl.Series) -> pl.Series:
    """Digits such as 20250131 or 202501311530; or the time since 1970, in seconds or a thousandth part of the last."""
    whole = numbers.cast(pl.Int64, strict=False) if numbers.dtype.is_integer() else None
    numbers = numbers.cast(pl.Float64).fill_nan(None)
    whole, value = numbers.floor().cast(pl.Int64, strict=False) if whole is None else whole, pl.first()
    units = [
        pl.when(value.is_between(_FIRST_SECOND * per, _LAST_SECOND * per)).then(value // per * 1000)
        for per in (1, 10**3, 10**6, 10**9)
    ]
    times = whole.to_frame().select(pl.coalesce(units).cast(_TIME)).to_series()
    digits = whole.head(100).drop_nulls().cast(pl.String)
    if len(digits) and digits.str.contains(r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d\d){0,3}$").all():
        dated = whole.cast(pl.String).str.pad_end(14, "0").str.to_datetime("%Y%m%d%H%M%S", time_unit="ms", strict=False)
        return dated if dated.null_count() <= times.null_count() else times
    return times


def from_text(text: pl.Series, period: str, date_order: str | None) -> pl.Series:
    if (whole := text.cast(pl.Int64, strict=False)).count() == text.count():
        return _from_numbers(whole)
    if (numbers := text.cast(pl.Float64, strict=False)).count() == text.count():
        return _from_numbers(numbers)
    cell = pl.first()
    if not text.str.contains(r"^\d{4}-\d\d-\d").all():
        for pattern, meant in _DATES:
            cell = cell.str.replace(pattern, meant)
        if date_order is not None:
            cell = cell.str.replace(_YEAR_LAST, "${3}-${2}-${1}" if date_order == "dmy" else "${3}-${1}-${2}")
        if period in ("month", "year"):
            cell = cell.str.replace(r"^(\d{4}-\d\d)$", "${1}-01")
    parts = text.to_frame().select(cell.str.extract_groups(_STAMP)).to_series().struct.unnest()

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)

    year = pl.when(pl.col("year").str.len_bytes() == 2).then((number("year") + 31) % 100 + 1969).otherwise("year")
    month = pl.col("month").replace(_MONTHS, [str(k) for k in range(1, 13)])
    date = pl.concat_str(year, month, "day", separator="-").str.to_date("%Y-%m-%d", strict=False)
    half = pl.col("half")
    hour = pl.when(half.is_null()).then(number("hour")).otherwise(number("hour") % 12 + 12 * (half == "pm"))
    ahead = (60 * number("ahead") + number("ahead_minutes")) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    time = date.cast(_TIME) + pl.duration(hours=hour, minutes=number("minute") - ahead, time_unit="ms")
    return parts.select(pl.when(number("hour") <= 24, number("minute") < 60).then(time)).to_series()


def _times(cells: pl.Series, period: str, date_order: str | None) -> pl.Series:
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells.cast(_TIME)  # What is stored is UTC.
    if cells.dtype == pl.String and cells.str.contains(_USUAL).all():  # Their hours are few, so each is read once.
        hours = cells.str.slice(0, 13)
        distinct = hours.unique().drop_nulls()
        read = from_text(distinct.str.to_lowercase(), period, date_order)
        times, is_given = hours.replace_strict(distinct, read, default=None, return_dtype=_TIME), cells.is_not_null()
    elif cells.dtype == pl.String:
        text = cells.str.strip_chars().str.to_lowercase()
        text = text.set(text.is_in(_NONE).fill_null(False), None)
        times, is_given = from_text(text, period, date_order), text.is_not_null()
    else:
        times, is_given = _from_numbers(cells), cells.cast(pl.Float64).fill_nan(None).is_not_null()
    if len(rows := (times.is_null() & is_given).arg_true()):
        problem = f"{quoted(cells[rows[0]])} is not a time that shows its {period}"
        remedy = "Write it as 2025-01-31, as 2025-01-31T15:30:00+01:00, or in seconds since 1970."
        raise InputError(problem, remedy, argument="by", row=rows[0], count=len(rows))
    return times


def periods(values: Any, period: str, date_order: str | None = None) -> tuple[list[str], Array]:
    """The periods' names, and each row's place among them; -1 where its time is missing. Weeks are ISO 8601's."""
    if _is_one_usual_time(cells := _series(values)):
        return [_period_of(cells[0], period)], np.zeros(len(cells), np.int64)
    span, form = _SPANS[period]
    starts = _times(cells, period, date_order).dt.truncate(span)
    places, is_known = np.full(len(starts), -1), starts.is_not_null().to_numpy()
    if not is_known.any():
        return [], places
    hours, places[is_known] = numbered(starts.drop_nulls().dt.epoch("s").to_numpy() // 3600, "by")
    return pl.Series(hours * 3_600_000).cast(_TIME).dt.to_string(form).to_list(), places


@lru_cache(maxsize=16)
def _period_of(time: str, period: str) -> str:
    return periods(pl.Series([time]), period)[0][0]
