"""An abstention rule as a summary, a page and a figure."""

from calibrant.predictions.errors import plural
from calibrant.predictions.text import level, percent
from calibrant.render.document import Bullets, Chart, Document, Section
from calibrant.render.layouts import risk_coverage
from calibrant.report.threshold import HeldOut, Rule, Shortfall

_VERDICTS = {
    "confirmed": "That confirms the limit.",
    "consistent": "That is consistent with the limit, but does not confirm it.",
    "contradicted": "That contradicts the limit: the test rows probably differ in kind from those that chose the rule.",
}


def summary(rule: Rule) -> Document:
    return _document(rule, [Section(None, [risk_coverage.areas(rule.curve)])])


def page(rule: Rule) -> Document:
    unit = _unit(rule)
    guarantee = (
        f"The guarantee is about the {unit}s that chose the rule: of all such samples, at most {level(rule.delta)} "
        f"give a rule whose true risk exceeds {level(rule.max_risk)}. It needs no calibration, only independent "
        f"{unit}s, drawn like future ones and unseen in training. It holds on average over accepted answers, not "
        "for each answer or group, and the observed risk stays under the limit by the margin that noise requires."
    )
    sections = [
        Section("Risk and coverage", [risk_coverage.areas(rule.curve), risk_coverage.deciles(rule.curve)]),
        Section("How to read this", [risk_coverage.READING_NOTE, guarantee]),
    ]
    return _document(rule, sections)


def chart(rule: Rule) -> Chart:
    return risk_coverage.chart(rule.curve, rule)


def _document(rule: Rule, sections: list[Section]) -> Document:
    findings = _certified(rule) if rule.shortfall is None else _uncertified(rule, rule.shortfall)
    if rule.test is not None:
        findings += [_tested(rule, rule.test), *(f"Test rows: {note}" for note in rule.test.notes)]
    opening = Section(None, [Bullets([*findings, *rule.curve.notes]), chart(rule)])
    title = risk_coverage.titled("Abstention threshold", rule.curve)
    return Document(title, risk_coverage.subtitle(rule.curve), [opening, *sections])


def _sureness(rule: Rule) -> str:
    return f"{100 * (1 - rule.delta):.14g}%"


def _unit(rule: Rule) -> str:
    return "row" if rule.curve.n_clusters is None else "cluster"


def _observed(rule: Rule, coverage: float, risk: float, accepted: int, errors: int) -> str:
    counts = f"{errors:,} wrong of {plural(accepted, 'row')}"
    of, pooled = ("", "") if rule.curve.n_clusters is None else (" of the average cluster", "pooled, ")
    return f"accepts {percent(coverage)}{of}, with an error rate of {percent(risk, 2)} ({pooled}{counts})"


def _certified(rule: Rule) -> list[str]:
    counted = "" if rule.curve.n_clusters is None else ", counting each cluster equally whatever its size"
    return [
        f"Accept an answer when its confidence is at least {rule.threshold!r}, and abstain otherwise.",
        f"With {_sureness(rule)} confidence, at most {level(rule.max_risk)} of accepted answers are wrong "
        f"on new data of the same kind{counted}.",
        f"Here it {_observed(rule, rule.coverage, rule.risk or 0.0, rule.accepted, rule.errors)}.",
    ]


def _uncertified(rule: Rule, shortfall: Shortfall) -> list[str]:
    closest, unit = shortfall.closest, _unit(rule)
    findings = [
        f"No threshold can be certified to keep the error rate at most {level(rule.max_risk)} "
        f"with {_sureness(rule)} confidence."
    ]
    if closest is None:
        tried = "threshold" if rule.curve.n_clusters is None else "threshold at which the search of clusters starts"
        counted = "" if rule.curve.n_clusters is None else ", both by cluster and over the pooled rows"
        findings.append(f"No {tried} is under the limit even as observed{counted}, so more data may not help.")
    else:
        observed = _observed(rule, closest.coverage, closest.risk, closest.accepted, closest.errors)
        findings.append(f"The closest, {closest.threshold!r}, {observed}.")
    if shortfall.rows_needed is not None:
        size = risk_coverage.size_words(shortfall.rows_needed, shortfall.clusters_needed, {})
        findings.append(
            f"If those rates held, it would take about {size} in all. Expect to need more: the closest "
            "threshold is partly the luckiest."
        )
    if shortfall.fewest is not None:
        fewest = plural(shortfall.fewest, unit)
        findings.append(f"A model that is never wrong, with every answer accepted, would take about {fewest}.")
    return findings


def _tested(rule: Rule, test: HeldOut) -> str:
    where = f"On {test.name or 'the test rows'} ({risk_coverage.size_words(test.n, test.n_clusters, test.left_out)})"
    if not test.accepted:
        return f"{where} it accepts nothing, so its risk cannot be checked."
    interval = f"{_sureness(rule)} CI is {percent(test.low, 2)} to {percent(test.high, 2)}"
    observed = _observed(rule, test.coverage, test.risk, test.accepted, test.errors)
    return f"{where} it {observed}, whose {interval}. {_VERDICTS[test.verdict]}"
