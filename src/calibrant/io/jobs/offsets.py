"""The groups of a table's rows, made as a per-group calibrator's were."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from calibrant._base.errors import InputError, option
from calibrant._base.wording import quoted
from calibrant.data.grouping import Grouped, Grouping
from calibrant.io.tables.groups import find_grouping, groups_of
from calibrant.io.tables.source import Batch, Source
from calibrant.recalibration.offsets import GroupOffsets


@dataclass(frozen=True)
class GroupReader:
    """`columns` has this table's name for each column of the fitted `grouping`."""

    grouping: Grouping
    columns: Mapping[str, str]

    @classmethod
    def of(cls, fitted: GroupOffsets, source: Source, by: str | None) -> "GroupReader":
        """`by` names the columns where they differ from the fit's. Bands are always those of the fit."""
        grouping = Grouping(fitted.factors)
        if by is None and fitted.grouping is None:
            raise fitted.needs_groups()
        if by is None:
            for name in grouping.columns:
                if source.find(name) is None:
                    problem = (
                        f"the calibrator has an offset for each group of {quoted(name)}, and there is no such column"
                    )
                    raise source.unclear(problem, f"Name the one that takes its place with {option('by')}.")
            return cls(grouping, {name: str(source.find(name)) for name in grouping.columns})
        given = find_grouping(by, source)[0].factors
        if set(grouping.columns) == {factor.column for factor in given}:
            given = tuple(sorted(given, key=lambda factor: grouping.columns.index(factor.column)))
        pairs = list(zip(grouping.factors, given, strict=False))
        if len(given) != len(grouping.factors) or any(
            new.cuts not in ((), old.cuts) or new.period not in (None, old.period) for old, new in pairs
        ):
            raise fitted.other_groups()
        factors = tuple(replace(old, date_order=new.date_order or old.date_order) for old, new in pairs)
        return cls(Grouping(factors), {old.column: new.column for old, new in pairs})

    def __call__(self, batch: Batch) -> Grouped:
        try:
            return groups_of(self.grouping, batch.renamed(self.columns).columns)
        except InputError as error:
            raise batch.restated(error, list(self.columns.values())) from None
