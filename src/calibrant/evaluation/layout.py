"""A calibration report as a one-screen summary, a full page and figures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from calibrant._base.errors import InputError, option
from calibrant._base.wording import level, listed, near_end, number, p_value, percent, plural, quoted, shortened
from calibrant.evaluation.layout_bins import bins_down
from calibrant.evaluation.layout_groups import group_chart, group_diagrams, group_sections, group_tables
from calibrant.evaluation.layout_risk import risk_sections, sites_summary
from calibrant.evaluation.layout_unbinned import (
    curve_chart,
    isotonic_chart,
    net_benefit_chart,
    smooth_chart,
    summary_rows,
    unbinned_sections,
)
from calibrant.evaluation.parts import ClassError, Classwise, Estimate, class_table
from calibrant.evaluation.phrases import (
    approximation_words,
    estimate_cells,
    interval_words,
    p_cell,
    ratio_cell,
    scores_table,
    subtitle,
    tests_of,
)
from calibrant.evaluation.plots import (
    MOST_DIAGRAMS,
    SWEEP_SIZE,
    diagram,
    draw_reliability,
    draw_sweep,
    estimate_caption,
    noise_caption,
    overlay,
    report_diagram,
    small_multiples,
)
from calibrant.evaluation.risk_plots import forest_chart
from calibrant.evaluation.scales import reliability_of, scale_of
from calibrant.output.document import AUTO, WIDTH, Block, Bullets, Chart, Document, Notes, Section, Table, Zoomable

if TYPE_CHECKING:
    from calibrant.evaluation.report import Report


_MOST_CLASS_ROWS = 100
_MOST_ACROSS = 16
_MOST_SCALED_ACROSS = 8  # Near 0 or 1 each figure needs more digits.
_UNTESTED = "no test, as a class has no interval"


def report_summary(report: Report, *charts: Chart) -> Document:
    details = group_tables(report, most=12) if report.groups else [] if report.sources else _bins_across(report)
    measures, sites = Section(None, [_measures(report), *details]), sites_summary(report) if report.sites else []
    sections = [measures, *sites, *_outcome_section(report, in_full=False), *_sources_section(report)]
    return _document(report, sections, *charts)


def report_page(report: Report) -> Document:
    clinical = risk_sections(report)
    sections = [
        *clinical,
        Section("Measures", [*[report_chart(report)] * bool(clinical), _measures(report, in_full=True)]),
        *_outcome_section(report, in_full=True),
        Section("Reliability table", bins_down(report)),
        *_verdict_section(report),
        *_sources_section(report),
        *group_sections(report),
        *_sweep_section(report),
        *_classwise_section(report),
        *(unbinned_sections(report) if report.unbinned else []),
        Section("How to read this", _reading_notes(report)),
    ]
    return _document(report, sections, curve_chart(report) if clinical else report_chart(report))


def _document(report: Report, sections: Sequence[Section], *charts: Chart) -> Document:
    title = "Calibration report" if report.name is None else f"Calibration of {report.name}"
    findings = Bullets([finding.text for finding in report.findings])
    opening = Section(None, [findings, Notes([*report.notes, *approximation_words(report)]), *charts])
    return Document(title, subtitle(report), [opening, *sections], report.columns)


def _noise_words(estimate: Estimate) -> list[str]:
    floor = [] if estimate.noise_floor is None else [f"noise floor {number(estimate.noise_floor)}"]
    return floor + ([] if estimate.p_value is None else [p_value(estimate.p_value)])


def _whole_vector_rows(report: Report) -> list[tuple[str, float, str]]:
    if (whole := report.whole_vector) is None:
        return []
    test = "no test" if whole.p_value is None else p_value(whole.p_value)
    sample = f", on {whole.n:,} rows" if whole.n < report.n else ""
    return [("Whole vector", whole.value, f"squared kernel error{sample}; {test}")]


def _measures(report: Report, in_full: bool = False) -> Table:
    base, classwise, is_binary = report.base_rate, report.classwise, report.view == "positive-class"
    interval = f"{level(report.settings.confidence_level)} CI"
    says = f"mean confidence {number(report.mean_confidence)}"
    others = f"{number(report.nll_of_others)} without {plural(report.certain_errors, 'certain error')}; "

    def marked(path: str, value: float) -> str:
        return f"≈ {number(value)}" if report.approximate.get(path) else number(value)

    rows: list[tuple[str, float | str, str]] = [
        (
            "ECE",
            marked("ece.value", report.ece.value),
            "; ".join([f"{interval} {interval_words(report.ece)}", *_noise_words(report.ece)]),
        ),
        ("RMS error", report.rms_error.value, f"{interval} {interval_words(report.rms_error)}; debiased"),
        ("MCE", report.mce, "the largest gap in any bin"),
        *(
            [("Classwise ECE", classwise.ece.value, "; ".join(_noise_words(classwise.ece)) or _UNTESTED)]
            if classwise
            else []
        ),
        *_whole_vector_rows(report),
        ("Accuracy", report.accuracy, f"at 0.5; base rate {number(base.accuracy)}" if is_binary else says),
        (
            "AUROC",
            marked("auroc", report.auroc),
            "positives above negatives" if is_binary else "right answers above wrong ones",
        ),
        ("Brier", report.brier, f"base rate {number(base.brier)}"),
        ("NLL", report.nll, f"{others if report.certain_errors else ''}base rate {number(base.nll)}"),
    ]
    if report.top_label_ece is not None:
        rows.insert(1, ("Top-label ECE", report.top_label_ece, "of the more probable class's confidence"))
    if is_binary and scale_of(report, AUTO) == "log":
        rates = f"{number(report.observed_rate)} observed, {number(report.mean_confidence)} expected"
        rows.append(("O/E", ratio_cell(report.observed_rate, report.mean_confidence), rates))
    if in_full and report.p_value is not None and len(report.p_values) > 1:
        rows.insert(
            0, ("Verdict's p", p_cell(report.p_value), f"joins {len(report.p_values)} tests of perfect calibration")
        )
    if in_full:
        parts = report.decomposition
        rows += [
            (
                "Signed gap",
                report.signed_gap,
                f"{number(report.mean_confidence)} said, {number(report.observed_rate)} observed",
            ),
            ("RMS error, plug-in", report.rms_error.plug_in, "includes noise"),
            ("Overconfidence error", report.overconfidence_error, "gaps below the diagonal, weighted by confidence"),
            (
                "Miscalibration (MCB)",
                marked("decomposition.mcb", parts.mcb),
                f"no bins; discrimination {number(parts.dsc)}, uncertainty {number(parts.unc)}",
            ),
        ]
        if classwise and classwise.ace is not None and classwise.tace is not None:
            rows += [
                ("ACE", classwise.ace, "classwise ECE on equal-mass bins"),
                ("TACE", classwise.tace, "ACE of the probabilities above 0.01"),
            ]
    cells = [(name, value if isinstance(value, str) else number(value), note) for name, value, note in rows]
    if in_full and report.intervals:
        limits = {name: getattr(report.intervals, name.lower()) for name in ("Accuracy", "AUROC", "Brier", "NLL")}
        words = {name: f"{interval} {interval_words(own)}; " for name, own in limits.items()}
        cells = [(name, value, words.get(name, "") + note) for name, value, note in cells]
    elif not in_full and report.unbinned and report.unbinned.risk:
        cells += summary_rows(report)
    return Table(None, cells, "lrl")


def _bins_across(report: Report) -> list[Block]:
    """The reliability table in three lines of percentages, if they fit on a line."""
    scale, bins, is_rebinned = reliability_of(report, AUTO, _MOST_SCALED_ACROSS)

    def figure(value: float) -> str:
        return f"{100 * value:.0f}" if scale == "linear" else near_end(value, unit=100)

    rows = [
        [f"{scale.capitalize()} bin says %" if is_rebinned else "Bin says %", *(figure(b.confidence) for b in bins)],
        ["Observed %", *(figure(b.accuracy) for b in bins)],
        ["Of rows %", *(f"{100 * b.share:.0f}" if b.share >= 0.01 else "<1" for b in bins)],
    ]
    width = sum(max(map(len, column)) + 1 for column in zip(*rows, strict=True)) - 1
    return [Table(None, rows, terminal_only=True)] if len(bins) <= _MOST_ACROSS and width <= WIDTH else []


def _verdict_section(report: Report) -> list[Section]:
    if report.p_value is None:
        return []
    note = (
        "The verdict joins these tests of perfect calibration, which share one error rate. So go by the last line: "
        "among several tests, one small p-value is more often noise."
    )
    rows = [(name[0].upper() + name[1:], p_cell(p), finds) for (name, finds), p in tests_of(report).items()]
    rows.append(("All together", p_cell(report.p_value), ""))
    return [Section("The verdict's tests", [note, Table(("Test", "p", "Most alert to"), rows, "lrl")])]


def _outcome_section(report: Report, in_full: bool) -> list[Section]:
    return [] if report._outcome is None else [report._outcome.section(report, in_full)]


def _sources_section(report: Report) -> list[Section]:
    if not report.sources:
        return []
    chart = overlay(report.sources, "Each kind of confidence on one reliability diagram.")
    rows = [
        (name, number(own.auroc), number(own.recalibrated_brier), "use this" * (name == report.best_source))
        for name, own in report.sources.items()
        if own.recalibrated_brier is not None
    ]
    choice = [Table(("Source", "AUROC", "Brier once recalibrated, cross-validated", ""), rows, "lrrl")] if rows else []
    blocks: list[Block] = [chart, *choice, scores_table(report.sources, "As logged")]
    return [Section("Each kind of confidence, on the questions that have all", blocks)]


def _sweep_section(report: Report) -> list[Section]:
    cells: dict[int, list[str]] = {}
    for point in report.sweep:
        cells.setdefault(point.n_bins, [str(point.n_bins)]).extend(
            map(number, (point.ece.value, point.ece.noise_floor))
        )
    table = Table(("Bins", "Equal width", "Noise floor", "Equal mass", "Noise floor"), list(cells.values()), "rrrrr")
    note = (
        "Few bins can hide error and many bins add noise. An ECE that holds steady above its floor depends on neither."
    )
    return [Section("Does the binning matter?", [note, sweep_chart(report), table])] if cells else []


def _worst_first(classwise: Classwise) -> list[ClassError]:
    return sorted(classwise.classes, key=lambda c: -c.ece.value)


def _classwise_section(report: Report) -> list[Section]:
    classwise = report.classwise
    if classwise is None:
        note = "Left out at this size. Pass --classwise, or classwise=True, to measure every class's probability."
        is_whole = report.sweep and report.unbinned and not report.settings.accumulated
        return [Section("Each class", [note])] if report.view == "top-label" and is_whole else []
    rows = [
        (c.name, f"{c.n:,}", *estimate_cells(c.ece), percent(c.share))
        for c in _worst_first(classwise)[:_MOST_CLASS_ROWS]
    ]
    note = f"Each class's probability against whether it was the label, on {classwise.binning}."
    if len(classwise.classes) > MOST_DIAGRAMS:
        note += f" The diagrams show the {MOST_DIAGRAMS} with the largest ECE."
    if len(classwise.classes) > _MOST_CLASS_ROWS:
        note += f" The table shows {_MOST_CLASS_ROWS}; the JSON has all."
    header = "Class", "Labels", "ECE", f"{level(report.settings.confidence_level)} CI", "Noise floor", "Share"
    return [Section("Each class", [note, class_chart(report), Table(header, rows)])]


def _reading_notes(report: Report) -> list[Block]:
    return [
        "The ECE is the mean distance between what the model said and what happened, over bins of similar "
        "confidence. Its interval is for the population that these rows were drawn from, on these bins. Binning "
        "can only hide error, so the lower end also bounds the unbinned error, and the upper end does not.",
        "The noise floor is the mean ECE that a perfectly calibrated model with these same confidences would "
        "show, and p is how often such a model would show at least this ECE. The floor is not to be subtracted, "
        "and a large p does not show that the model is calibrated.",
        f"A calibrated model's bin would fall in the shaded range {level(report.settings.confidence_level)} of the "
        "time, so a point or two outside it is to be expected. Base-rate figures are those of always predicting "
        "these rows' own frequencies.",
        "The intervals' coverage was checked by simulation, for independent rows or clusters that the model was not "
        "fitted or recalibrated on. MCE, MCB and the classwise means have no interval, because no method for them has "
        "shown its coverage.",
    ]


def report_figures(report: Report) -> dict[str, Callable[[], Chart]]:
    charts: dict[str, Callable[[Report], Chart]] = {
        "reliability": report_chart,
        "curve": curve_chart,
        "smooth": smooth_chart,
        "isotonic": isotonic_chart,
        "decision": net_benefit_chart,
        "sweep": sweep_chart,
        "classes": class_chart,
        "groups": group_diagrams,
        "trend": group_chart,
        "sites": forest_chart,
    }
    return {name: partial(chart, report) for name, chart in charts.items()}


def report_chart(report: Report) -> Chart:
    estimate = estimate_caption(report.ece, report.settings.confidence_level)
    return diagram(report_diagram(report), f"Reliability diagram. {estimate}. {noise_caption(report)}.")


def sweep_chart(report: Report) -> Chart:
    if not report.sweep:
        raise InputError("a group's report has no sweep", "Evaluate the group's rows on their own.")
    return Chart([partial(draw_sweep, sweep=report.sweep)], "The ECE against the number of bins.", SWEEP_SIZE)


def class_chart(report: Report, names: Sequence[object] | None = None) -> Chart:
    classwise, confidence_level = report.classwise, report.settings.confidence_level
    if classwise is None:
        remedy = f"Give a score for every class, and pass {option('classwise', True)}."
        raise InputError("this report has no classwise part", remedy)
    place = {c.name: k for k, c in enumerate(classwise.classes)}
    if names is None:
        names = sorted((c.name for c in _worst_first(classwise)[:MOST_DIAGRAMS]), key=place.__getitem__)
    names = [names] if isinstance(names, str) else list(names)
    if unknown := [name for name in names or [None] if str(name) not in place]:
        raise InputError(f"{quoted(unknown[0])} is not one of {listed(place)}", argument="classes")
    panels = [
        Zoomable(
            partial(
                draw_reliability,
                bins=class_table(classwise, k, confidence_level),
                axis_labels=("Predicted probability", "Observed frequency"),
                caption=[
                    f"Class {shortened(classwise.classes[k].name, 24)}",
                    estimate_caption(classwise.classes[k].ece, confidence_level),
                    f"n = {report.n:,}; {classwise.binning}",
                ],
                confidence_level=confidence_level,
                small=True,
            )
        )
        for k in (place[str(name)] for name in names)
    ]
    return small_multiples(panels, "A reliability diagram for each class.")
