"""The totals of independent rows as those of one case, so that a case can be added up in pieces."""

from calibrant.streaming.accumulator import Accumulator
from calibrant.streaming.state import State


def as_one_case(total: Accumulator, group: str | None = None) -> Accumulator:
    """An accumulator in which all these rows are one cluster and, if it is named, one group."""
    rows, n_bins = total._filled(), total.binning.n_bins
    state = State(total.binning, rows.row_type._replace(clusters="cases", grouped=group is not None))
    if group is not None:
        state.admit_groups({group: None})
    for part in state.parts():
        tables = part.tables
        for name in tables.keys() & {"scores", "classes", "by_class"}:
            tables[name][:] = rows.overall.tables[name]
        # A group has one bin in place of the sweep's, and a coarser grid.
        bins, grid = rows.overall.tables["bins"][0], rows.overall.tables["grid"][0]
        tables["bins"][0, :n_bins] = bins[:n_bins]
        tables["bins"][0, n_bins:] = bins[n_bins:].reshape(part.layout.n_sweep_bins, -1, *bins.shape[1:]).sum(axis=1)
        tables["grid"][0] = grid.reshape(tables["grid"].shape[1], -1, grid.shape[1]).sum(axis=1)
        on_bins, on_sweep = part.bin_totals(), part.sweep_totals(part.layout.n_sweep_bins)
        tables["units"][0, 0] = *on_bins.residual, *on_sweep.residual, on_bins.total
        tables["cases"][0] = 1
    case = Accumulator.on(total.binning)
    case._state, case._context = state, total._context
    return case


def repeat_rows(total: Accumulator, times: int) -> None:
    """Make totals of rows with no groups or clusters those of so many copies of the rows."""
    if times != 1 and total._state is not None:
        for table in total._state.overall.tables.values():
            table *= times
