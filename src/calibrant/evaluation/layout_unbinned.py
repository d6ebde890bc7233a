"""The sections, summary line and figures of a report's unbinned part."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.types import Array
from calibrant._base.wording import level, number, p_value, plural, span
from calibrant.data.rows import Levels
from calibrant.evaluation import risk_plots
from calibrant.evaluation.diagrams import Frame, axis_for, draw_isotonic, draw_smooth
from calibrant.evaluation.phrases import axis_labels, row_count
from calibrant.evaluation.plots import diagram
from calibrant.evaluation.scales import reliability_of
from calibrant.evaluation.unbinned import Unbinned
from calibrant.output.axis import Axis
from calibrant.output.document import Chart, Section, Table, Zoom, Zoomable
from calibrant.stats.bands import Band, smooth_band, smooth_curve
from calibrant.stats.clusters import LEAST_CLUSTERS
from calibrant.stats.residual_tests import TestResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.evaluation.report import Report


_ZOOMED_BANDWIDTH = 0.06  # Of the axis.
_ENOUGH_CLUSTERS = f"{LEAST_CLUSTERS} clusters of which none holds most rows"


def summary_rows(report: Report) -> list[tuple[str, str, str]]:
    """For a risk model, the slope. The line has room for the intercept, or for the rows that both leave out."""
    risk = _part(report).risk
    if risk is None or risk.slope is None:
        return []
    low, high, sure = risk.slope.low, risk.slope.high, level(report.settings.confidence_level)
    notes = [] if low is None or high is None else [f"{sure} CI {span(round(low, 2), round(high, 2), 2)}"]
    if risk.certain_rows:
        notes.append(f"without {plural(risk.certain_rows, 'row')} at 0 or 1")
    elif risk.intercept_in_the_large is not None:
        notes.append(f"intercept in the large {number(round(risk.intercept_in_the_large.value, 2), 2)}")
    return [("Slope", number(risk.slope.value), "; ".join(notes))]


def unbinned_sections(report: Report) -> list[Section]:
    return [_curves_section(report), _tests_section(_part(report))]


def _part(report: Report) -> Unbinned:
    if report.unbinned is None:
        raise InputError("this report has no unbinned part", "Evaluate these rows on their own to get one.")
    return report.unbinned


def _curves_section(report: Report) -> Section:
    part = _part(report)
    rows = [
        ("SmoothECE", number(part.smooth_ece), "the mean gap in the smooth diagram"),
        ("Kernel error (MMCE)", number(part.kernel_error), f"Laplace kernel of width {part.kernel_bandwidth:g}"),
    ]
    if part.squared_kernel_error is not None:
        rows.append(("Its square, unbiased (SKCE)", number(part.squared_kernel_error), "can be negative"))
    note = (
        "The smooth diagram averages nearby rows. The isotonic diagram is the rising curve that fits best, and MCB "
        "is the squared error that it would save. Noise inflates both measures"
    )
    note += "." if part.n_clusters is not None else ", so read each against its floor."
    smooth, isotonic = smooth_chart(report), isotonic_chart(report)
    return Section("Without bins", [note, smooth, isotonic, Table(None, rows, "lrl")])


def _tests_section(part: Unbinned) -> Section:
    tests = (
        ("Kuiper", part.tests.kuiper, "a gap of one sign over any range"),
        ("Kolmogorov-Smirnov", part.tests.ks, "a gap of one sign from the lowest value up"),
        ("Spiegelhalter z", part.tests.spiegelhalter, "values too extreme or too timid"),
        ("Cox score", part.tests.cox, "a wrong slope or intercept"),
        ("Hosmer-Lemeshow", part.tests.hosmer_lemeshow, "any gap, on ten groups of equal mass"),
    )
    rows = [(name, number(test.statistic, 3), _p_words(test), finds) for name, test, finds in tests]
    note = "Each tests that the model is calibrated. They are not corrected for being five: choose one beforehand."
    if any(test.is_bound for _, test, _ in tests):
        note += " The rarer outcome is expected too seldom for the usual laws, so p is an upper bound."
    if part.n_clusters is not None:
        note += f" With clustered rows only Spiegelhalter's and Cox's apply, and they need {_ENOUGH_CLUSTERS}."
    if part.n_clusters is None and part.tests.ks.p_value is None:
        note += " Weighted rows that all have one outcome get none."
    return Section("Other tests", [note, Table(("Test", "Statistic", "Result", "Most alert to"), rows, "lrrl")])


def _p_words(test: TestResult) -> str:
    return "none" if test.p_value is None else p_value(test.p_value, equals="≤ " if test.is_bound else "= ")


def _axis(report: Report, zoom: Zoom) -> Axis:
    """That of the binned diagram."""
    shown = reliability_of(report, zoom)
    return axis_for(shown.bins, shown.scale, zoom.limits)


def _frame(report: Report, axis: Axis, estimate: str, band: Band | None, method: str) -> Frame:
    floor = "" if band is None else f", noise floor {number(band.noise_floor, 3)}"
    caption = [estimate + floor, f"n = {row_count(report):,}{', weighted' * report.settings.weighted}; {method}"]
    return Frame(axis, axis_labels(report), caption, report.settings.confidence_level)


def _points_within(part: Unbinned, zoom: Zoom) -> tuple[Levels, Array]:
    """The rows within the limits, if there are any, and the weight of one row at each."""
    low, high = zoom.limits or (0, 1)
    kept = (low <= part._points.values) & (part._points.values <= high)
    kept |= not kept.any()
    return Levels._make(column[kept] for column in part._points), part._unit[kept]


def smooth_chart(report: Report) -> Chart:
    part = _part(report)
    estimate = f"SmoothECE {number(part.smooth_ece, 3)}"

    def draw(ax: Axes, zoom: Zoom) -> None:
        if (axis := _axis(report, zoom)) == Axis():
            curve, band = part.smooth_curve(), part.smooth_band()
            method = f"Gaussian kernel of width {curve.bandwidth:.2g}"
        else:  # SmoothECE's own kernel would be wider than all that this axis spreads out.
            points, unit = _points_within(part, zoom)
            curve = smooth_curve(points, _ZOOMED_BANDWIDTH, axis.place, axis.at)
            has_band, confidence_level = part.n_clusters is None, report.settings.confidence_level
            band = smooth_band(points, unit, curve, confidence_level) if has_band else None
            method = f"smoothed over {_ZOOMED_BANDWIDTH:.0%} of the axis"
        draw_smooth(ax, curve, band, _frame(report, axis, estimate, band, method))

    return diagram(Zoomable(draw), f"Smooth reliability diagram. {estimate}.")


def isotonic_chart(report: Report) -> Chart:
    part, parts = _part(report), report.decomposition
    estimate = f"MCB {number(parts.mcb, 3)}"

    def draw(ax: Axes, zoom: Zoom) -> None:
        axis, band, (values, zeros, ones) = _axis(report, zoom), part.isotonic_band(), _points_within(part, zoom)[0]
        histogram = np.histogram(axis.place(values), 25, (0, 1), weights=zeros + ones)[0]
        others = f"DSC {number(parts.dsc, 3)}, UNC {number(parts.unc, 3)}"
        draw_isotonic(ax, part.isotonic_curve(), histogram, band, _frame(report, axis, estimate, band, others))

    return diagram(Zoomable(draw), f"Isotonic reliability diagram. {estimate}.")


def curve_chart(report: Report) -> Chart:
    """A risk model's calibration curve; for other scores, the smooth diagram."""
    return risk_plots.curve_chart({"": report}) if _part(report).risk else smooth_chart(report)


def net_benefit_chart(report: Report) -> Chart:
    return risk_plots.decision_chart({"": report})
