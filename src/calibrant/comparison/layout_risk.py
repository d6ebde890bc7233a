"""Risk models side by side, as a clinical paper tabulates and draws them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from calibrant._base.wording import level, percent, shortened
from calibrant.evaluation.layout_risk import pooled_figures, sites_summary
from calibrant.evaluation.phrases import predicted_risk
from calibrant.evaluation.risk_figures import (
    Bounded,
    Figure,
    bracketed,
    decimals_for,
    figures_of,
    fixed,
    is_risk_model,
    risk_of,
)
from calibrant.evaluation.risk_plots import curve_chart, decision_chart
from calibrant.output.canvas import PALETTE
from calibrant.output.document import Block, Chart, Section, Table

if TYPE_CHECKING:
    from calibrant.comparison.compare import Comparison, Difference
    from calibrant.evaluation.report import Report

_MOST_ACROSS = 6


def risk_charts(reports: Mapping[str, Report]) -> dict[str, Callable[[], Chart]]:
    return {"curve": partial(curve_chart, reports), "decision": partial(decision_chart, reports)}


def differences_of(comparison: Comparison) -> dict[str, dict[str, Difference]]:
    """Under the headings of their columns, with the Brier score's among them."""
    return {
        f"{shortened(name, 24)} minus {shortened(comparison.reference, 24)}": own
        | {"brier": comparison.differences[name].brier}
        for name, own in comparison.risk_differences.items()
    }


def risk_table(
    reports: Mapping[str, Report], differences: Mapping[str, Mapping[str, Difference]], decimals: int = 3
) -> Table | None:
    """A row for each figure and a column for each model and difference; with many of those, the other way round."""
    if not all(map(is_risk_model, reports.values())):
        return None
    first, figures = next(iter(reports.values())), [figures_of(report) for report in reports.values()]
    names = {key: figure.name for own in figures for key, figure in own.items()}
    counts = [_counts(report, decimals) for report in reports.values()]
    columns: list[Mapping[str, Bounded]] = [*figures, *differences.values()]
    blank = [""] * len(differences)
    rows = [[name, *(own.get(name, "") for own in counts), *blank] for name in {k: 0 for own in counts for k in own}]
    for key, name in names.items():
        places = decimals_for(key, first, decimals)
        rows.append([name, *(bracketed(own[key], places) if key in own else "n/a" for own in columns)])
    rows.append(
        [
            "ICI (loess)",
            *(fixed(risk_of(r).ici_loess.value, decimals_for("ici", r, decimals)) for r in reports.values()),
            *blank,
        ]
    )
    across = [_across_sites(report, decimals) for report in reports.values()]
    rows += [[name, *(own.get(name, "") for own in across), *blank] for name in {k: 0 for own in across for k in own}]
    header = ["Measure", *(name or "Estimate" for name in reports), *differences]
    if len(header) > _MOST_ACROSS + 1:
        header, *rows = map(list, zip(["Model", *header[1:]], *rows, strict=True))
    return Table(header, rows, "l" + "r" * (len(header) - 1))


def _counts(report: Report, decimals: int) -> dict[str, str]:
    risk = risk_of(report)
    counts = {"n": report.n, "Events": risk.events}
    if report.n_clusters not in (None, report.n):
        counts["Clusters"] = report.n_clusters or 0
    if (follow_up := report.survival) is not None:
        counts |= {"n": follow_up.n, f"Censored before time {follow_up.horizon:g}": follow_up.censored}
        counts |= {"Competing events": follow_up.competing} if follow_up.competing else {}
    elif (votes := report.votes) is not None:
        counts = {"n": votes.n_items}
        if votes.total_variation_floor is not None:  # Shares of votes have no count.
            counts |= {"Votes or trials": round(votes.n_votes), "Events": round(votes.n_votes * report.observed_rate)}
    if excluded := sum(report.left_out.values()):
        counts["Excluded"] = excluded
    if risk.certain_rows:
        counts["Not in intercept or slope"] = risk.certain_rows
    rates = {"Observed risk": report.observed_rate, "Mean predicted risk": predicted_risk(report)}
    cells = {name: f"{count:,}" for name, count in counts.items()}
    return cells | {
        name: percent(rate, max(decimals_for("ici", report, decimals) - 2, 0)) for name, rate in rates.items()
    }


def _across_sites(report: Report, decimals: int) -> dict[str, str]:
    if report.sites is None:
        return {}
    cells = {"Sites pooled": f"{report.sites.n:,}"}
    for name, own in pooled_figures(report.sites).items():
        cells[f"{name}, mean of sites"] = bracketed(Figure(name, own.mean, own.mean_low, own.mean_high), decimals)
        cells[f"{name}, range at a new site"] = f"{fixed(own.low, decimals)} to {fixed(own.high, decimals)}"
    return cells


def paper_table(
    reports: Mapping[str, Report], comparison: Comparison | None, decimals: int
) -> tuple[Table, str] | None:
    """The table and its caption, if every report is a risk model's. A few groups get columns too."""
    differences = {} if comparison is None else differences_of(comparison)
    if len(reports) == 1 and 0 < len(groups := next(iter(reports.values())).groups) < _MOST_ACROSS - 1:
        reports = {"(all)": next(iter(reports.values()))} | groups
    table = risk_table(reports, differences, decimals)
    return None if table is None else (table, risk_caption(reports, len(differences)))


def risk_caption(reports: Mapping[str, Report], n_differences: int) -> str:
    levels = " or ".join(dict.fromkeys(level(report.settings.confidence_level) for report in reports.values()))
    text = f"In brackets are {levels} confidence intervals"
    if any(risk_of(report)._pooled.n_clusters for report in reports.values()):
        text += ", which allow for clustering"
    if all(report.ece.low is None for report in reports.values()):
        text = "There are too few independent rows or clusters for most intervals"
    elif n_differences > 1:
        text += f"; for each measure, those of the {n_differences} differences hold jointly"
    return (
        f"{text}. The intercept is calibration in the large, with the slope held at 1; ideally it is 0, and the slope "
        "and observed / expected are 1. Sensitivity, specificity and net benefit are of referring at that risk or "
        "above. ICI: integrated calibration index."
    )


def risk_sections(comparison: Comparison, in_full: bool) -> list[Section]:
    """The summary has the differences in the figures that need no threshold, unless the models are many."""
    if not comparison.risk_differences:
        return []
    reports, differences = comparison.reports, differences_of(comparison)
    sites = [s for name, own in reports.items() for s in sites_summary(own, f"{shortened(name, 60)}, across sites")]
    if not in_full:
        figures = figures_of(reports[comparison.reference])
        keys = "auroc", "intercept", "slope", "observed_over_expected"
        rows = [
            [figures[key].name, *(bracketed(own[key]) if key in own else "n/a" for own in differences.values())]
            for key in keys
        ]
        names = [shortened(name, 24) for name in comparison.risk_differences]
        heading = (
            f"As risk models, minus {shortened(comparison.reference, 35)} ({level(comparison.confidence_level)} CI)"
        )
        return [Section(heading, [Table(["Measure", *names], rows)])] * (len(differences) <= 2) + sites
    charts: list[Block] = [chart() for chart in risk_charts(reports).values()] if len(reports) <= len(PALETTE) else []
    table = risk_table(reports, differences)
    return [
        Section("As risk models", [*charts, risk_caption(reports, len(differences)), *filter(None, [table])]),
        *sites,
    ]
