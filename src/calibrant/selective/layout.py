"""A risk-coverage curve and an abstention rule, as documents and a figure."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from calibrant._base.errors import option, spelled
from calibrant._base.wording import digits_apart, level, number, percent, plural, rows_in_clusters, titled
from calibrant.evaluation.phrases import left_out_words
from calibrant.output.canvas import BLUE, GREEN, GREY, INK, VERMILION, tidy
from calibrant.output.document import Bullets, Chart, Document, Notes, Section, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.selective.threshold import HeldOut, RiskCoverage, Rule, Shortfall


_THRESHOLDED = {
    "top-label": "confidence is the top class's probability",
    "positive-class": "the answer is positive where p > 0.5, with confidence max(p, 1 - p)",
    "confidence": "confidence in each answer",
    "score": "a higher score is surer",
    "uncertainty": "a lower uncertainty is surer",
}
_READING_NOTE = (
    "Coverage is the share of answers accepted, and risk is the error rate among them. AURC is the area under "
    "the curve: lower is better, and a random ranking gives the overall error rate. PRR, the prediction rejection "
    "ratio, is the share of a perfect ranking's gain that this one achieves. The curve is as observed, "
    "so a threshold read off it will often exceed its risk on new data."
)

VERDICTS = {
    "confirmed": "That confirms the limit.",
    "consistent": "That is consistent with the limit, but does not confirm it.",
    "contradicted": "That contradicts the limit: the test rows probably differ in kind from those that chose the rule.",
}

FIGURE_SIZE = 5.0, 4.2
MOST_DRAWN = 1_000
_MOST_MARKED = 40


def curve_summary(curve: RiskCoverage) -> Document:
    return _curve_document(curve, [])


def curve_page(curve: RiskCoverage) -> Document:
    return _curve_document(curve, [Section("How to read this", [_READING_NOTE])])


def _reversed(curve: RiskCoverage) -> list[str]:
    if curve.score_kind is None or curve.prr is None or not curve.prr < 0:
        return []
    other = "a score" if curve.score_kind == "uncertainty" else "an uncertainty"
    return [f"This {curve.score_kind} ranks worse than chance. If it runs the other way, give it as {other}."]


def _curve_document(curve: RiskCoverage, closing: list[Section]) -> Document:
    notes = [*_reversed(curve), "These rates are as observed. For a threshold with a guarantee, give a maximum risk."]
    opening = Section(None, [Bullets(notes), Notes(curve.notes), curve_chart(curve), _areas(curve), _deciles(curve)])
    title = titled("Risk and coverage", "for", curve.name)
    return Document(title, _subtitle(curve), [opening, *closing], curve.columns)


def size_words(n: int, n_clusters: int | None, left_out: dict[str, int]) -> str:
    return rows_in_clusters(n, n_clusters) + left_out_words(left_out)


def _subtitle(curve: RiskCoverage) -> str:
    counted = {"rows": "", "weights": ", weighted", "clusters": ", each cluster counting equally"}[curve.weighting]
    source = "" if curve.source is None else f", from {curve.source}"
    source += "" if curve.calibrator is None else f", calibrated by {curve.calibrator}"
    ranking = _THRESHOLDED[curve.score_kind or curve.view]
    return f"{size_words(curve.n, curve.n_clusters, curve.left_out)}{counted}; {ranking}{source}"


def _areas(curve: RiskCoverage) -> Table:
    rows = [
        ("Error rate", number(curve.error_rate), "with every answer accepted"),
        ("AURC", number(curve.aurc), "area under the risk-coverage curve"),
        ("Excess AURC", number(curve.excess_aurc), "beyond that of a perfect ranking"),
        ("PRR", "none" if np.isnan(curve.prr) else f"{curve.prr:z.4f}", "1 for a perfect ranking, 0 for a random one"),
    ]
    return Table(None, rows, "lrl")


def _threshold(curve: RiskCoverage, value: float, form: str = "") -> str:
    return f"{value:{form}}" + " in log-odds" * (value > 1 and curve.score_kind is None)


def _deciles(curve: RiskCoverage) -> Table:
    points = dict.fromkeys(next(p for p in curve.points if p.coverage >= tenth / 10 - 1e-9) for tenth in range(1, 11))
    digits = digits_apart([1.0, *(p.threshold for p in points)])
    rows = [(_threshold(curve, p.threshold, f"#.{digits}g"), percent(p.coverage), percent(p.risk, 2)) for p in points]
    heading = (
        "Highest uncertainty" if curve.score_kind == "uncertainty" else f"Lowest {curve.score_kind or 'confidence'}"
    )
    return Table((heading, "Coverage", "Observed risk"), rows, "rrr")


def curve_chart(curve: RiskCoverage, rule: Rule | None = None) -> Chart:
    draw = partial(draw_risk_curve, curve=curve, rule=rule)
    return Chart([draw], f"Risk against coverage. {_caption(curve)}.", FIGURE_SIZE)


def rule_summary(rule: Rule) -> Document:
    return _rule_document(rule, [Section(None, [_areas(rule.curve)])])


def rule_page(rule: Rule) -> Document:
    unit = _unit(rule)
    guarantee = (
        f"The guarantee is about the {unit}s that chose the rule: of all such samples, at most {level(rule.delta)} "
        f"give a rule whose true risk exceeds {level(rule.max_risk)}. It needs no calibration, only independent "
        f"{unit}s, drawn like future ones and unseen in training. It holds on average over accepted answers, not "
        "for each answer or group, and the observed risk stays under the limit by the margin that noise requires."
    )
    sections = [
        Section("Risk and coverage", [_areas(rule.curve), _deciles(rule.curve)]),
        Section("How to read this", [_READING_NOTE, guarantee]),
    ]
    return _rule_document(rule, sections)


def rule_chart(rule: Rule) -> Chart:
    return curve_chart(rule.curve, rule)


def _rule_document(rule: Rule, sections: list[Section]) -> Document:
    findings = _certified(rule) if rule.shortfall is None else _uncertified(rule, rule.shortfall)
    findings += _reversed(rule.curve)
    if rule.test is not None:
        findings += [_tested(rule, rule.test), *(f"Test rows: {note}" for note in rule.test.notes)]
    opening = Section(None, [Bullets(findings), Notes(rule.curve.notes), rule_chart(rule)])
    title = titled("Abstention threshold", "for", rule.curve.name)
    return Document(title, _subtitle(rule.curve), [opening, *sections], rule.curve.columns)


def sureness_words(delta: float) -> str:
    return f"{100 * (1 - delta):.14g}%"


def _unit(rule: Rule) -> str:
    return "row" if rule.curve.n_clusters is None else "cluster"


def _observed(rule: Rule, coverage: float, risk: float, accepted: int, errors: int) -> str:
    counts = f"{errors:,} wrong of {plural(accepted, 'row')}"
    of, pooled = ("", "") if rule.curve.n_clusters is None else (" of the average cluster", "pooled, ")
    return f"accepts {percent(coverage)}{of}, with an error rate of {percent(risk, 2)} ({pooled}{counts})"


def _certified(rule: Rule) -> list[str]:
    counted = "" if rule.curve.n_clusters is None else ", counting each cluster equally whatever its size"
    findings = [
        f"Accept an answer when its {rule._rule.condition()}, and abstain otherwise.",
        f"With {sureness_words(rule.delta)} confidence, at most {level(rule.max_risk)} of accepted answers are wrong "
        f"on new data of the same kind{counted}.",
        f"Here it {_observed(rule, rule.coverage, rule.risk or 0.0, rule.accepted, rule.errors)}.",
    ]
    if rule.events:
        missed = (
            f"This rule misses {rule.events_missed:,} of the {plural(rule.events, 'event')} "
            f"({percent((rule.events_missed or 0) / rule.events)}), by accepting them as no event. The limit does "
            f"not bound that share; {spelled(option('min_sensitivity'), 'command line')} does."
        )
        is_worse = (rule.events_missed or 0) > 2 * rule.max_risk * rule.events  # Than the limit would suggest.
        findings.insert(0 if is_worse else len(findings), missed)
    return findings


def _uncertified(rule: Rule, shortfall: Shortfall) -> list[str]:
    closest, unit = shortfall.closest, _unit(rule)
    findings = [
        f"No threshold can be certified to keep the error rate at most {level(rule.max_risk)} "
        f"with {sureness_words(rule.delta)} confidence."
    ]
    if closest is None:
        tried = "threshold" if rule.curve.n_clusters is None else "threshold at which the search of clusters starts"
        counted = "" if rule.curve.n_clusters is None else ", both by cluster and over the pooled rows"
        findings.append(f"No {tried} is under the limit even as observed{counted}, so more data may not help.")
    else:
        observed = _observed(rule, closest.coverage, closest.risk, closest.accepted, closest.errors)
        findings.append(f"The closest, {_threshold(rule.curve, closest.threshold)}, {observed}.")
    if shortfall.rows_needed is not None:
        size = rows_in_clusters(shortfall.rows_needed, shortfall.clusters_needed)
        findings.append(
            f"If those rates held, it would take about {size} in all. Expect to need more: the closest "
            "threshold is partly the luckiest."
        )
    if shortfall.fewest is not None:
        fewest = plural(shortfall.fewest, unit)
        findings.append(f"A model that is never wrong, with every answer accepted, would take about {fewest}.")
    return findings


def _tested(rule: Rule, test: HeldOut) -> str:
    where = f"On {test.name or 'the test rows'} ({size_words(test.n, test.n_clusters, test.left_out)})"
    if not test.accepted:
        return f"{where} it accepts nothing, so its risk cannot be checked."
    interval = f"{sureness_words(rule.delta)} CI is {percent(test.low, 2)} to {percent(test.high, 2)}"
    observed = _observed(rule, test.coverage, test.risk, test.accepted, test.errors)
    missed = f" It misses {test.events_missed:,} of the {plural(test.events, 'event')}." if test.events else ""
    return f"{where} it {observed}, whose {interval}. {VERDICTS[test.verdict]}{missed}"


def draw_risk_curve(ax: Axes, curve: RiskCoverage, rule: Rule | None = None) -> None:
    tidy(ax, 10)
    coverages, risks = curve.coverages, curve.risks
    drawn = np.unique(np.searchsorted(coverages, np.linspace(0, 1, MOST_DRAWN)))
    x, y = 100 * coverages[drawn], 100 * risks[drawn]
    # Ties leave few thresholds, and nothing between two of them can be chosen.
    style = {"marker": "o", "markersize": 3.5, "linewidth": 0.7} if drawn.size <= _MOST_MARKED else {"linewidth": 1.6}
    ax.plot(x, y, color=BLUE, label="Observed", zorder=3, **style)
    shares = np.linspace(0.001, 1, 200)
    best = np.maximum(1 - (1 - curve.error_rate) / shares, 0)
    ax.plot(100 * shares, 100 * best, color=GREY, linestyle=":", linewidth=1.2, label="With a perfect ranking")
    # The first few rows' rate is mostly noise, and must not flatten the rest.
    top = max(y[x >= 2].max(), 0.0 if rule is None else _draw_rule(ax, rule))
    ax.set_xlim(0, 101.5)
    ax.set_ylim(-0.02 * (top or 1), 1.1 * (top or 1))
    label_curve(ax, "Coverage: answers accepted (%)", "Risk: error rate among accepted (%)", _caption(curve))


def label_curve(ax: Axes, across: str, up: str, caption: str) -> None:
    ax.set_xlabel(across, fontsize=10)
    ax.set_ylabel(up, fontsize=10)
    ax.set_title(caption, loc="left", fontsize=9, color=INK)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2, fontsize=8, frameon=False)


def _caption(curve: RiskCoverage) -> str:
    counted = {"rows": "", "weights": ", weighted", "clusters": f" in {curve.n_clusters or 0:,} clusters"}
    return f"AURC {number(curve.aurc)}; n = {curve.n:,}{counted[curve.weighting]}"


def _draw_rule(ax: Axes, rule: Rule) -> float:
    """Returns the highest risk drawn, in percent."""
    draw_limit(ax, rule.max_risk, None if rule.risk is None else (rule.coverage, rule.risk), "accepted")
    if (test := rule.test) is None or not test.accepted:
        return 100 * rule.max_risk
    draw_test(ax, test.coverage, test.risk, test.low, test.high, rule.delta)
    return 100 * max(rule.max_risk, test.high)


def draw_limit(ax: Axes, limit: float, certified: tuple[float, float] | None, verb: str) -> None:
    """`certified` is the share of rows that the rule takes, and the limited figure as it was observed there."""
    label = f"Limit, {level(limit)}" + ": nothing certified" * (certified is None)
    ax.axhline(100 * limit, color=INK, linestyle="--", linewidth=0.9, label=label)
    if certified is not None:
        label = f"Certified: {percent(certified[0])} {verb}"
        ax.plot(100 * certified[0], 100 * certified[1], "D", color=VERMILION, markersize=6, label=label, zorder=4)


def draw_test(ax: Axes, share: float, value: float, low: float, high: float, delta: float) -> None:
    reach = [[100 * max(value - low, 0)], [100 * max(high - value, 0)]]
    label = f"On the test rows, {level(1 - delta)} CI"
    ax.errorbar(100 * share, 100 * value, reach, fmt="s", color=GREEN, markersize=4, label=label, zorder=5)
