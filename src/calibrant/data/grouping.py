"""How columns become groups: crossed, in bands of a number, or in periods of a time.

A group is its name, such as "north × age 50 to <65". The name holds all that its order and its trend need, so rows,
running totals and saved files carry nothing else.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant._base.wording import quoted
from calibrant.data.arrays import factor_values, missing, numbered, to_array, to_numbers
from calibrant.data.levels import CROSS, band_names, name_of, plain_number
from calibrant.data.names import comma_list

PERIODS = "hour", "day", "week", "month", "year"
RULES = f"A colon goes before a number of bands, cut points such as 50/65, or one of {', '.join(PERIODS)}."
_DATE_ORDERS = "dmy", "mdy"
_MOST_BANDS, _FEW_BANDS = 1000, 10
_MOST_CELLS = 1 << 16
_SIGN = np.uint64(1 << 63)
_SLACK = 0.005  # The share of a band's rows that may change sides for the sake of a round cut point.


@dataclass(frozen=True, eq=False)
class Tally:
    """Counts of numbers, on the finest binary grid that needs few cells. Any pieces add up to the whole's tally."""

    cells: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    counts: Array = field(default_factory=lambda: np.empty(0))
    shift: int = 0

    @classmethod
    def of(cls, numbers: Array) -> "Tally":
        values, counts = np.unique(numbers[np.isfinite(numbers)].astype(np.float64) + 0.0, return_counts=True)
        bits = values.view(np.uint64)
        return cls._coarse(np.where(bits & _SIGN, ~bits, bits | _SIGN), counts, 0)  # These sort as the numbers do.

    @classmethod
    def _coarse(cls, keys: Array, counts: Array, shift: int) -> "Tally":
        changes = keys[1:] ^ keys[:-1]
        if len(changes) > _MOST_CELLS:
            shift = max(shift, int(np.partition(changes, -_MOST_CELLS - 1)[-_MOST_CELLS - 1]).bit_length())
        starts = np.flatnonzero(np.append(np.ones(min(len(keys), 1), bool), changes >> shift != 0))
        return cls(keys[starts] >> shift << shift, np.add.reduceat(counts, starts), shift)

    def __add__(self, other: "Tally") -> "Tally":
        order = np.argsort(keys := np.append(self.cells, other.cells))
        return self._coarse(keys[order], np.append(self.counts, other.counts)[order], max(self.shift, other.shift))

    @property
    def values(self) -> Array:
        """The least number that each cell can hold."""
        return np.where(self.cells & _SIGN, self.cells ^ _SIGN, ~self.cells).view(np.float64)

    def cuts(self, n_bands: int) -> tuple[float, ...]:
        """Round numbers that part the rows about equally. Equal values stay together, so there may be fewer bands."""
        values, below = self.values, np.append(0, self.counts.cumsum())
        if len(values) < 2:
            return tuple(values.tolist()) or (0.0,)
        size, cuts, singles = below[-1] / n_bands, set(), values.astype(np.float32)
        is_single = bool((singles == values).all())  # Then 0.7 is the number that float32 holds for it.
        for target in size * np.arange(1, n_bands):
            k = 1 + int(np.abs(below[1:-1] - target).argmin())
            for digits in range(2, 18):
                cut = float(f"{values[k]:.{digits}g}")
                place = np.searchsorted(values, np.float32(cut) if is_single else cut)
                if 0 < place < len(values) and abs(below[place] - below[k]) <= _SLACK * size:
                    break
            cuts.add(cut)
        return tuple(sorted(cuts))


@dataclass(frozen=True)
class Survey:
    """What the factors that depend on all the rows need to know, by their place. Those of pieces add."""

    tallies: Mapping[int, Tally]

    def __add__(self, other: "Survey") -> "Survey":
        places = self.tallies.keys() | other.tallies.keys()
        return Survey({k: self.tallies.get(k, Tally()) + other.tallies.get(k, Tally()) for k in places})


@dataclass(frozen=True)
class Factor:
    """One column, and the rule that makes its levels. With no rule, each value is a level.

    Attributes:
        n_bands: How many bands of equal mass are wanted. A survey of the rows turns them into `cuts`.
        date_order: Whether 03/04/2025 is day first or month first.
        is_code: Whether numbers are mere names.
    """

    column: str
    n_bands: int | None = None
    cuts: tuple[float, ...] = ()
    period: str | None = None
    date_order: str | None = None
    is_code: bool = False

    @classmethod
    def parse(cls, item: str) -> "Factor":
        """A column's name, perhaps with a rule after a colon."""
        column, _, rule = (part.strip() for part in item.rpartition(":"))
        if not column:
            return cls(item)
        if (word := rule.lower()) in _DATE_ORDERS and (dated := cls.parse(column)).period:
            return replace(dated, date_order=word)
        if word in PERIODS or word == "each":
            return cls(column, is_code=True) if word == "each" else cls(column, period=word)
        if rule.isdecimal():
            if not 2 <= float(rule) <= _MOST_BANDS:
                remedy = f"Ask for 2 to {_MOST_BANDS:,}. For one cut point, write {item}/."
                raise InputError(f"{quoted(item)} is a number of bands", remedy, argument="by")
            return cls(column, n_bands=int(rule))
        try:
            cuts = [float(cut) for cut in rule.removesuffix("/").split("/")]
        except ValueError:
            return cls(item)
        if not all(map(math.isfinite, cuts)) or cuts != sorted(set(cuts)):
            raise InputError(f"the cut points in {quoted(item)} do not rise", "Give them in order.", argument="by")
        return cls(column, cuts=tuple(cuts))

    def __str__(self) -> str:
        cuts = "/".join(map(plain_number, self.cuts)) + ("/" if len(self.cuts) == 1 else "")
        rule = cuts or self.n_bands or self.period or ("each" if self.is_code else None)
        return ":".join(str(part) for part in (self.column, rule, self.date_order) if part is not None)

    @property
    def is_banded(self) -> bool:
        return bool(self.cuts or self.n_bands)

    def tally(self, values: Any) -> Tally | None:
        """None if each row's level is known without the others."""
        if self.n_bands and not self.cuts:
            return Tally.of(to_numbers(values, "by"))
        if self.period and not self.date_order:
            from calibrant.data.times import date_order_signs

            return None if (signs := date_order_signs(values)) is None else Tally.of(signs)
        return None

    def settled(self, tally: Tally) -> "Factor":
        if self.n_bands:
            return replace(self, cuts=tally.cuts(self.n_bands))
        if len(signs := tally.values) != 1:
            remedy = f"Write {self}:dmy if the day comes first, or {self}:mdy."
            raise InputError(f"the dates in {quoted(self.column)} do not show which number is the day", remedy)
        return replace(self, date_order=_DATE_ORDERS[int(signs[0])])

    def levels(self, values: Any) -> tuple[list[str], Array]:
        """The levels' names, and each row's place among them; -1 where its value is missing."""
        if self.period:
            from calibrant.data.times import periods

            return periods(values, self.period, self.date_order)
        if self.cuts:
            numbers = to_numbers(values, "by")
            cuts = np.array(self.cuts, numbers.dtype if numbers.dtype == np.float32 else np.float64)
            places = np.where(numbers == numbers, np.searchsorted(cuts, numbers, side="right"), -1)
            return band_names(self.column, self.cuts), places
        values = to_array(values, "by")
        places, is_known = np.full(len(values), -1), ~missing(values)
        if not is_known.any():
            return [], places
        distinct, places[is_known] = numbered(values[is_known], "by")
        return [f"{self.column} {name_of(v)}" if self.is_code else name_of(v) for v in distinct], places


@dataclass(frozen=True)
class Grouping:
    """Crossed factors. As text it is what `--by` takes, and once settled it makes the same groups of any rows.

    >>> grouping = Grouping.parse("sex,age:2")
    >>> groups = grouping.groups([["f", "m", "f", "m"], [31, 44, 58, 70]])
    >>> groups.names.tolist()
    ['f × age <58', 'm × age <58', 'f × age >=58', 'm × age >=58']
    >>> str(groups.grouping)
    'sex,age:58/'
    """

    factors: tuple[Factor, ...]

    @classmethod
    def parse(cls, spec: Any, find: Callable[[str], str | None] = lambda _: None) -> "Grouping":
        """`spec` is a comma list or a list. `find` gives the column of a name, which wins over any other reading."""
        factors = []
        for item in [spec] if isinstance(spec, str) and find(spec) else comma_list(spec):
            factor = Factor(item) if find(item) else Factor.parse(item)
            factors.append(replace(factor, column=find(factor.column) or factor.column))
        if not factors or len(set(factors)) < len(factors):
            raise InputError(f"{quoted(spec)} must name each column once", argument="by")
        return cls(tuple(factors))

    def __str__(self) -> str:
        return ",".join(map(str, self.factors))

    @property
    def columns(self) -> list[str]:
        """Each factor's."""
        return [factor.column for factor in self.factors]

    @property
    def is_plain(self) -> bool:
        """Whether the groups are just one column's values."""
        return self.factors == (Factor(self.factors[0].column),)

    def survey(self, columns: Sequence[Any]) -> Survey:
        """Of some rows. It is empty if nothing depends on the others."""
        return Survey({k: tally for k, tally in enumerate(self._each(Factor.tally, columns)) if tally is not None})

    def settled(self, survey: Survey) -> "Grouping":
        """With cut points and the order of dates fixed, by a survey of all the rows."""
        tallies = survey.tallies
        return Grouping(tuple(f.settled(tallies[k]) if k in tallies else f for k, f in enumerate(self.factors)))

    def groups(self, columns: Sequence[Any]) -> "Grouped":
        """Each row's group, from a column for each factor. Whatever is not yet settled is settled by these rows."""
        grouping = self.settled(self.survey(columns))
        each = grouping._each(Factor.levels, columns)
        if len({len(places) for _, places in each}) > 1:
            raise InputError("its columns differ in length", "Give one value for each row.", argument="by")
        if len(each) > 1:
            each = [([name.replace(CROSS, CROSS.strip()) for name in names], places) for names, places in each]
        (names, places), is_missing = each[0], np.any([places < 0 for _, places in each], axis=0)
        for theirs, their_places in each[1:] if not is_missing.all() else ():
            pairs, places = numbered(places.clip(0).astype(np.int64) * len(theirs) + their_places.clip(0), "by")
            names = [names[pair // len(theirs)] + CROSS + theirs[pair % len(theirs)] for pair in pairs.tolist()]
        return Grouped(np.array([*names, None], object)[np.where(is_missing, -1, places)], is_missing, grouping)

    def notes(self, columns: Mapping[str, Any] | None = None) -> list[str]:
        """Where the groups may not be those that the user had in mind."""
        notes = []
        for factor in self.factors:
            if (factor.n_bands or 0) > _FEW_BANDS:
                rule = f"{factor.column}:{factor.n_bands}"
                notes.append(
                    f"{rule} asks for that many bands. To cut at that value, write {option('by', f'{rule}/')}."
                )
            if factor.period and columns is not None:
                from calibrant.data.times import has_zone

                if has_zone(columns[factor.column]):
                    notes.append(f"The times in {quoted(factor.column)} have a zone, so the periods are those of UTC.")
        return notes

    def _each(self, work: Callable[[Factor, Any], Any], columns: Sequence[Any]) -> list[Any]:
        results = []
        for factor, values in zip(self.factors, columns, strict=True):
            try:
                if len(shape := np.shape(values)) != 1:
                    raise InputError(f"the shape is {shape}", "Give one value per row.", argument="by")
                results.append(work(factor, values))
            except InputError as error:
                if len(self.factors) > 1:
                    error.column = list(dict.fromkeys(self.columns)).index(factor.column)
                raise
        return results


class Grouped(NamedTuple):
    """Each row's group, which is None where a value is missing, and the settled rule that made them."""

    names: Array
    is_missing: Array
    grouping: Grouping


def factors_of(by: Any) -> tuple[Grouping, list[Any]]:
    """The grouping and columns in a mapping, whose keys may have rules; or in a frame or a list of series."""
    if not (columns := factor_values(by)):
        raise InputError("it has no columns", "Give at least one.", argument="by")
    if isinstance(by, Mapping):
        factors = [Factor.parse(str(key)) for key in by]
        if odd := [own.column for own in factors if ":" in own.column and own == Factor(own.column)]:
            raise InputError(f"{quoted(odd[0])} has no known rule", RULES, argument="by")
    else:
        factors = [Factor(str(column.name)) for column in columns]
    return Grouping(tuple(factors)), columns
