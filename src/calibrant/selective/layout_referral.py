"""A referral rule, as documents and a figure."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from calibrant._base.wording import level, percent, plural, titled
from calibrant.output.canvas import BLUE, tidy
from calibrant.output.document import Bullets, Chart, Document, Notes, Section, Table
from calibrant.selective.layout import (
    FIGURE_SIZE,
    MOST_DRAWN,
    VERDICTS,
    draw_limit,
    draw_test,
    label_curve,
    size_words,
    sureness_words,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.selective.referral import ReferralRule, Screening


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
    title = titled("Referral threshold", "for", rule.name)
    through = "" if rule.calibrator is None else f"; calibrated by {rule.calibrator}"
    return Document(title, size_words(rule.n, rule.n_clusters, rule.left_out) + through, [opening, *more], rule.columns)


def _observed(seen: Screening) -> str:
    missed = f"{seen.events_missed:,} of {plural(seen.events, 'event')}"
    return f"refers {percent(seen.referred / seen.n)} of cases, and misses {missed}"


def _findings(rule: ReferralRule) -> list[str]:
    sureness, least = sureness_words(rule.delta), level(rule.min_sensitivity)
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
    cuts = np.append(np.unique(risks[:: max(len(risks) // MOST_DRAWN, 1)]), np.inf)
    missed = np.append(0, np.cumsum(cases.event_weights[order]))
    found = 1 - missed[np.searchsorted(cases.event_risks[order], cuts)] / missed[-1]
    ax.plot(100 * (1 - spared[np.searchsorted(risks, cuts)]), 100 * found, color=BLUE, label="Observed")
    certified = None if rule.threshold is None else (rule.referred / rule.n, rule.sensitivity)
    draw_limit(ax, rule.min_sensitivity, certified, "referred")
    if (test := rule.test) is not None:
        draw_test(ax, test.referred / test.n, test.sensitivity, test.low, test.high, rule.delta)
    ax.set(xlim=(0, 101.5), ylim=(0, 101.5))
    caption = f"{plural(rule.events, 'event')}; n = {rule.n:,}"
    label_curve(ax, "Cases referred (%)", "Sensitivity: events referred (%)", caption)
