"""Reports from running totals. `Accumulator` keeps a `state`, from which `reporting` makes the report."""

from calibrant.report.accumulator.accumulator import Accumulator, in_one_part

__all__ = ["Accumulator", "in_one_part"]
