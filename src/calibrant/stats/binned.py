"""The ECE of bin totals, as a function."""

from calibrant.stats.totals import BinTotals

ece = BinTotals.ece
