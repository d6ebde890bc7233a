"""The names of groups, and what they show: the levels that are crossed in them, and where those stand on a scale."""

import datetime
import math
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from calibrant._base.wording import shortened

CROSS = " × "
_N = r"-?(?:\d+(?:\.\d+)?(?:e[+-]?\d+)?|inf)"
# Our own bands, pandas.cut's and R's, and those that people type: <50, 50-64 and 80+.
_BANDS = (
    rf"(?P<of>.+ |)(?P<low>{_N})(?: to <?| ?[-–] ?)(?P<high>{_N})",
    rf"(?P<of>.+ |)(?:<=?|≤|[Uu]nder) ?(?P<high>{_N})",
    rf"(?P<of>.+ |)(?:>=?|≥|[Oo]ver) ?(?P<low>{_N})",
    rf"(?P<of>.+ |)(?P<low>{_N})\+",
    rf"(?P<of>)[(\[](?P<low>{_N}), ?(?P<high>{_N})[)\]]",
)


def name_of(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return str(int(value)) if isinstance(value, (float, np.floating)) and float(value).is_integer() else str(value)


def plain_number(value: float) -> str:
    return repr(value).removesuffix(".0")


def band_names(column: str, cuts: Sequence[float]) -> list[str]:
    ends = list(map(plain_number, cuts))
    spans = [f"<{ends[0]}", *(f"{low} to <{high}" for low, high in pairwise(ends)), f">={ends[-1]}"]
    return [f"{column} {span}" for span in spans]


def crossed_levels(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Each group's level of each factor. Groups that are not crossed have one.

    >>> crossed_levels(["fog × 1", "snow × 1"])
    [('fog', '1'), ('snow', '1')]
    """
    levels = [tuple(name.split(CROSS)) for name in names]
    return levels if len(set(map(len, levels))) == 1 else [(name,) for name in names]


def other_levels(levels: tuple[str, ...], along: int) -> str:
    """A crossed group's name without one of its factors."""
    return CROSS.join(levels[:along] + levels[along + 1 :])


def all_names(lists: Iterable[Collection[str]]) -> list[str]:
    """Each name once, in the order of the longest list."""
    return list(dict.fromkeys(name for names in sorted(lists, key=len, reverse=True) for name in names))


def short_name(name: str, most: int = 16) -> str:
    """A group's name for a narrow table, in which every level still shows, and a band keeps its ends."""
    levels = []
    for level in name.split(CROSS)[:4]:
        band = re.fullmatch(rf"(.+?) ((?:{_N} to )?(?:<|>=){_N})", level)
        levels.append(f"{shortened(band[1], most // 2)} {band[2]}" if band else shortened(level, most))
    return CROSS.join(levels)


def as_numbers(levels: Sequence[str]) -> list[float] | None:
    """None unless each level is a number, written as one would be. 007 and 1.10 are names."""
    try:
        numbers = list(map(float, levels))
    except ValueError:
        return None
    pairs = zip(levels, numbers, strict=True)
    return numbers if all(math.isfinite(n) and level in (name_of(n), repr(n)) for level, n in pairs) else None


def as_times(levels: Sequence[str]) -> list[float] | None:
    """Seconds since 1970; None unless each level is a month, a week, a date or a time as ISO 8601 writes them."""
    if not all(re.match(r"\d{4}-W?\d\d", level) for level in levels):
        return None
    try:
        times = [datetime.datetime.fromisoformat(level if len(level) > 7 else f"{level}-01") for level in levels]
    except ValueError:
        return None
    return [time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp() for time in times]


def as_bands(levels: Sequence[str]) -> list[float] | None:
    """Each band's rank; None unless all are bands of one thing that do not overlap."""
    ends, subjects = {}, set()
    for level in dict.fromkeys(levels):
        if (match := next(filter(None, (re.fullmatch(form, level) for form in _BANDS)), None)) is None:
            return None
        found = {"low": "-inf", "high": "inf"} | match.groupdict()
        ends[level] = float(found["low"]), float(found["high"])
        subjects.add(found["of"])
    ordered = sorted(ends, key=ends.__getitem__)
    edges = [edge for level in ordered for edge in ends[level]]
    rank = {level: float(k) for k, level in enumerate(ordered)}
    return [rank[level] for level in levels] if len(subjects) == 1 and edges == sorted(edges) else None
