"""Bins and their totals, measures, curves, intervals and tests. docs/methods.md gives their coverage."""
