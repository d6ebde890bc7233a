"""A referral rule, as documents and a figure."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from calibrant._base.wording import level, percent, plural
from calibrant.output.canvas import BLUE, GREEN, INK, VERMILION, tidy
from calibrant.output.document import Bullets, Chart, Document, Notes, Section, Table
from calibrant.selective.layout import FIGURE_SIZE, VERDICTS, size_words

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.selective.referral import ReferralRule, Screening

_MOST_DRAWN = 1_000


def summary(rule: ReferralRule) -> Document:
    return _document(rule, [])


def page(rule: ReferralRule) -> Document:
    unit = "event" if rule.n_clusters is None else "cluster"
    guarantee = (
        f"Of all samples like this one, at most {level(rule.delta)} give a rule whose true sensitivity is under "
        f"{level(rule.min_sensitivity)}. That needs no calibration, only independent {unit}s, drawn like future ones "
        "and unseen in training. It says nothing of one group, and the specificity has no guarantee."
    )
    return _document(rule, [Section("How to read this", [guarantee])])


def _document(rule: ReferralRule, more: list[Section]) -> Document:
    sets = {"Here": rule} | ({} if rule.test is None else {"Test rows": rule.test})
    rows = [
        ("Cases referred", *(f"{s.referred:,} of {s.n:,}" for s in sets.values())),
        ("Events missed", *(f"{s.events_missed:,} of {s.events:,}" for s in sets.values())),
        ("Sensitivity", *(percent(s.sensitivity) for s in sets.values())),
        ("Specificity", *(percent(s.specificity) if s.n > s.events else "none" for s in sets.values())),
    ]
    opening = Section(None, [Bullets(_findings(rule)), Notes(rule.notes), chart(rule), Table(("", *sets), rows)])
    title = "Referral threshold" if rule.name is None else f"Referral threshold for {rule.name}"
    through = "" if rule.calibrator is None else f"; calibrated by {rule.calibrator}"
    return Document(title, size_words(rule.n, rule.n_clusters, rule.left_out) + through, [opening, *more], rule.columns)


def _observed(seen: Screening) -> str:
    missed = f"{seen.events_missed:,} of {plural(seen.events, 'event')}"
    return f"refers {percent(seen.referred / seen.n)} of cases, and misses {missed}"


def _findings(rule: ReferralRule) -> list[str]:
    sureness, least = f"{100 * (1 - rule.delta):.14g}%", level(rule.min_sensitivity)
    if rule.threshold is None:
        units = "events" if rule.n_clusters is None else "clusters with an event"
        return [
            f"No threshold can be certified to refer {least} of events with {sureness} confidence, so refer all.",
            f"That takes at least {rule.events_needed:,} {units}, and there are {rule._cases.n_units:,}.",
        ]
    counted = "" if rule.n_clusters is None else ", counting equally each cluster that has one"
    findings = [
        f"Refer a case when its {rule._rule.condition()}.",
        f"With {sureness} confidence, at least {least} of events are referred on new data of the same kind{counted}.",
        f"Here it {_observed(rule)}.",
    ]
    if (test := rule.test) is not None:
        findings.append(
            f"On {test.name or 'the test rows'} it {_observed(test)}. The sensitivity's {sureness} CI is "
            f"{percent(test.low)} to {percent(test.high)}. {VERDICTS[test.verdict]}"
        )
    return findings


def chart(rule: ReferralRule) -> Chart:
    return Chart([partial(_draw, rule=rule)], "Events referred against cases referred.", FIGURE_SIZE)


def _draw(ax: Axes, rule: ReferralRule) -> None:
    tidy(ax, 10)
    cases = rule._cases
    risks, order = np.sort(cases.risks), np.argsort(cases.event_risks)
    counts = np.ones(len(risks)) if cases.counts is None else cases.counts[np.argsort(cases.risks)]
    spared = np.append(0, np.cumsum(counts)) / counts.sum()
    cuts = np.append(np.unique(risks[:: max(len(risks) // _MOST_DRAWN, 1)]), np.inf)
    missed = np.append(0, np.cumsum(cases.event_weights[order]))
    found = 1 - missed[np.searchsorted(cases.event_risks[order], cuts)] / missed[-1]
    ax.plot(100 * (1 - spared[np.searchsorted(risks, cuts)]), 100 * found, color=BLUE, label="Observed")
    label = f"Limit, {level(rule.min_sensitivity)}" + ": nothing certified" * (rule.threshold is None)
    ax.axhline(100 * rule.min_sensitivity, color=INK, linestyle="--", linewidth=0.9, label=label)
    if rule.threshold is not None:
        label = f"Certified: {percent(rule.referred / rule.n)} referred"
        ax.plot(100 * rule.referred / rule.n, 100 * rule.sensitivity, "D", color=VERMILION, label=label, zorder=4)
    if (test := rule.test) is not None:
        reach = [[100 * max(test.sensitivity - test.low, 0)], [100 * max(test.high - test.sensitivity, 0)]]
        x, label = 100 * test.referred / test.n, f"On the test rows, {level(1 - rule.delta)} CI"
        ax.errorbar(x, 100 * test.sensitivity, reach, fmt="s", color=GREEN, markersize=4, label=label, zorder=5)
    ax.set(xlim=(0, 101.5), ylim=(0, 101.5))
    ax.set_xlabel("Cases referred (%)", fontsize=10)
    ax.set_ylabel("Sensitivity: events referred (%)", fontsize=10)
    ax.set_title(f"{plural(rule.events, 'event')}; n = {rule.n:,}", loc="left", fontsize=9, color=INK)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2, fontsize=8, frameon=False)
