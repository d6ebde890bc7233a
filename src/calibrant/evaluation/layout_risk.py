"""The sections that lead a risk model's page, in a clinician's words: its performance, its use and its sites."""

from __future__ import annotations

from typing import TYPE_CHECKING

from calibrant._base.wording import joined, level, number, percent, plural, shortened
from calibrant.evaluation.phrases import predicted_risk
from calibrant.evaluation.risk_figures import (
    AT_A_THRESHOLD,
    NAMES,
    Figure,
    bracketed,
    counts_words,
    decimals_for,
    figures_of,
    fixed,
    is_risk_model,
    risk_of,
    threshold_key,
    threshold_words,
)
from calibrant.evaluation.risk_plots import decision_chart, forest_chart
from calibrant.output.document import Block, Section, Table
from calibrant.stats.clusters import LEAST_CLUSTERS
from calibrant.stats.risk import FEWEST_EVENTS

if TYPE_CHECKING:
    from calibrant.evaluation.report import Report
    from calibrant.evaluation.sites import BetweenSites, Sites

_MEANINGS = {
    "auroc": "how often a case with the event has the higher risk; 0.5 is chance",
    "brier": "the mean squared error of the risks; 0 is perfect",
    "intercept": "ideally 0; below 0, risks are too high on average (slope held at 1)",
    "slope": "ideally 1; below 1, high risks are too high and low risks too low",
    "observed_over_expected": "ideally 1; below 1, fewer events occur than predicted",
}
_MOST_SITES, _MOST_NAMED = 200, 8


def risk_sections(report: Report) -> list[Section]:
    if not is_risk_model(report):
        return []
    return [_performance(report), _referral(report), *([_sites(report, report.sites)] if report.sites else [])]


def _heading(report: Report, what: str = "Estimate") -> str:
    return f"{what} ({level(report.settings.confidence_level)} CI)"


def _in_words(report: Report) -> str:
    """What the intervals show, which never passes a wide interval off as good news."""
    figures = figures_of(report)
    text = (
        f"{counts_words(report)}. The observed risk was {percent(report.observed_rate)}, where the model predicted "
        f"{percent(predicted_risk(report))}."
    )
    sides = (
        (figures["observed_over_expected"], "On average it overestimates risk.", "On average it underestimates risk."),
        (figures["slope"], "Its risks are too extreme.", "Its risks are not extreme enough."),
    )
    for (_, _, low, high), under, over in sides:
        if low is not None and high is not None and not low <= 1 <= high:
            text += f" {under if high < 1 else over}"
    return (
        f"{text} The curve above shows the observed risk at each predicted one, and is on the diagonal where the two "
        "agree. Its band holds point by point, and it stops short of the most extreme risks, where rows say little."
    )


def _performance(report: Report) -> Section:
    risk, figures = risk_of(report), figures_of(report)
    rows = [(name, bracketed(figures[key], decimals_for(key, report)), _MEANINGS[key]) for key, name in NAMES.items()]
    for name, ici in (("ICI, by loess", risk.ici_loess), ("ICI, by lowess", risk.ici)):
        others = f"E50 {number(ici.e50)}, E90 {number(ici.e90)}, Emax {number(ici.emax)}"
        rows.append((name, number(ici.value), f"the mean error in risk, which noise inflates; {others}"))
    if line := risk.intercept_with_slope:
        rows.append(("Intercept with the slope", bracketed(line), "fitted together with the slope"))
    rows.append(("Average precision", number(risk.average_precision), f"chance is {number(report.observed_rate)}"))
    blocks: list[Block] = [_in_words(report), Table(("Measure", _heading(report), "Meaning"), rows, "lrl")]
    if risk.certain_rows:
        blocks.append(
            f"The curve, the slope, the intercepts and Cox's test leave out {plural(risk.certain_rows, 'row')} at "
            "exactly 0 or 1, where the log-odds are infinite."
        )
    if risk.slope is None:
        blocks.append("No finite slope fits: there is one risk or one outcome, or the risks separate the outcomes.")
    if any(figures[key].value is not None and figures[key].low is None for key in NAMES):
        needs = f"An interval needs the worth of {FEWEST_EVENTS} rows of each outcome"
        if risk._pooled.n_clusters is not None:
            needs += f", and {LEAST_CLUSTERS} clusters of which none holds most rows"
            needs += ", all in memory" * report.settings.accumulated
        blocks.append(f"{needs}.")
    return Section("As a risk model", blocks)


def _share(figure: Figure) -> str:
    if figure.value is None:
        return "n/a"
    if figure.low is None or figure.high is None:
        return percent(figure.value)
    return f"{percent(figure.value)} ({percent(figure.low)[:-1]} to {percent(figure.high)[:-1]})"


def _referral(report: Report) -> Section:
    figures, decimals, rows = figures_of(report), decimals_for("net_benefit", report), []
    for at in risk_of(report).referral:
        sensitivity, specificity, benefit = (figures[threshold_key(key, at.threshold)] for key in AT_A_THRESHOLD)
        predictive = ("n/a" if share is None else percent(share) for share in (at.ppv, at.npv))
        rows.append(
            (
                *(threshold_words(at.threshold), percent(at.referred), _share(sensitivity), _share(specificity)),
                *(*predictive, bracketed(benefit, decimals), fixed(at.net_benefit_of_all, decimals)),
            )
        )
    names = [_heading(report, name) for name in AT_A_THRESHOLD.values()]
    header = "Threshold", "Referred", *names[:2], "PPV", "NPV", names[2], "Of referring all"
    note = (
        "A case is referred when its risk is at least the threshold. Net benefit is the events found per case, less "
        "the needless referrals weighed at the threshold's odds. The model helps where it beats referring all and "
        "referring none. Choose the threshold on clinical grounds, not from this table."
    )
    return Section("Acting on the risk", [note, Table(header, rows, "r" * len(header)), decision_chart({"": report})])


def pooled_figures(sites: Sites) -> dict[str, BetweenSites]:
    named = {"Intercept": sites.intercept, "O/E": sites.observed_over_expected, "Slope": sites.slope}
    return {name: figure for name, figure in named.items() if figure is not None}


def _pooled_table(report: Report, sites: Sites) -> Table:
    rows = [
        (
            name,
            f"{own.n:,}",
            bracketed(Figure(name, own.mean, own.mean_low, own.mean_high), 2),
            fixed(own.tau2, 3),
            f"{fixed(own.low, 2)} to {fixed(own.high, 2)}",
        )
        for name, own in pooled_figures(sites).items()
    ]
    at_new = f"New site ({level(report.settings.confidence_level)} range)"
    return Table(("Measure", "Sites", _heading(report, "Mean"), "tau²", at_new), rows)


def sites_summary(report: Report, heading: str = "Across sites") -> list[Section]:
    return [Section(heading, [_pooled_table(report, report.sites)])] if report.sites else []


def small_sites_words(sites: Sites) -> str:
    """Starts in lower case, and is empty where no site is small."""
    if not sites.small:
        return ""
    names = f" ({joined([shortened(name, 24) for name in sites.small])})" * (len(sites.small) <= _MOST_NAMED)
    lacking = "slope's summary" if sites.n > len(sites.rows) - len(sites.small) else "summaries across sites"
    verb = "was" if len(sites.small) == 1 else "were"
    return (
        f"{plural(len(sites.small), 'site')} with under {FEWEST_EVENTS} of either outcome{names} {verb} given "
        f"shrunken estimates but excluded from the {lacking}."
    )


def _sites(report: Report, sites: Sites) -> Section:
    note = (
        "The figures above are for these sites' rows together, where the largest sites count most. Here each site "
        "counts as one of many that the model could be used at. The range at a new site shows how far calibration "
        "may be off there. A site's estimate is shrunken towards the mean, the more so the smaller the site. "
        f"For O/E, tau² is on the log scale. {small_sites_words(sites)}"
    )
    figures, largest = pooled_figures(sites), set(sorted(sites.rows, key=lambda n: -sites.rows[n])[:_MOST_SITES])
    rows = [
        (
            shortened(name, 24),
            f"{n:,}",
            f"{sites.events[name]:,}",
            *(bracketed(f.estimates[name], 2) for f in figures.values()),
        )
        for name, n in sites.rows.items()
        if name in largest
    ]
    blocks: list[Block] = [note, forest_chart(report), _pooled_table(report, sites)]
    blocks.append(Table(("Site", "Rows", "Events", *(f"{name}, shrunken" for name in figures)), rows))
    if len(sites.rows) > _MOST_SITES:
        blocks.append(f"These are the {_MOST_SITES} largest of {len(sites.rows):,} sites; the JSON has all.")
    return Section("At another site", blocks)
