"""What the numbers of a report mean, in plain words."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from calibrant._base.wording import bin_span, level, number, p_value, percent, plural, shortened, span
from calibrant.evaluation.parts import Bin, Finding, GroupVerdict, SweepPoint
from calibrant.evaluation.phrases import predicted_risk
from calibrant.stats.clusters import LEAST_CLUSTERS, MOST_SHARE
from calibrant.stats.verdict import own_p_value

if TYPE_CHECKING:
    from calibrant.evaluation.report import Report

_ONE_SIDED = 0.6  # A direction is named when, net of the gaps against it, it makes up this much of the ECE.
_NOISY = 2 / 3  # The part of an ECE that its noise floor must reach for a warning.
_HANDFUL = 30
_LOOSE_BOUND = 0.05
_LEAST_SKILL = 0.01  # The part of the base rate's Brier score that a model must remove.
_USEFUL_AUROC = 0.6
_ENOUGH_TO_RANK = 100  # Rows of each outcome. With fewer, chance alone can reach that AUROC.
_LEAST_MOVEMENT = 0.01
_CROWDED = 0.5  # A bin with this share of the rows hides the shape of their error.
_NEAR_CERTAIN = 0.95
_TESTED = {"ece": "the ECE", "classwise": "the classes", "whole_vector": "the whole vector", "groups": "the groups"}


def with_findings(report: Report) -> Report:
    """Complete a report that has just been made: the verdict first, then whatever qualifies it."""
    rules = [_verdict, _inverted, _worst_group, _trend, _trends, _binning, _classwise, _whole_vector]
    rules = [_selected] if report.left_out_class is not None else [*rules, _certain_errors, _skill, _thin_mce]
    object.__setattr__(report, "findings", tuple(dict.fromkeys(finding for rule in rules for finding in rule(report))))
    return report


def why_no_interval(report: Report) -> str:
    """A clause for a report whose ECE has none."""
    if report.left_out_class is not None:
        return (
            f"rows were chosen by their outcome. Those of class {shortened(report.left_out_class, 40)} were left out, "
            "although the model expects some, and even a calibrated model looks wrong on the rest"
        )
    if report.settings.weighted and {b.accuracy for b in report.bins} in ({0}, {1}):
        return "every row has the same outcome, so the weights do not show what a row with the other would weigh"
    return (
        f"an interval needs {LEAST_CLUSTERS} clusters, none holding over {MOST_SHARE:.0%} of the rows, "
        f"and there are {report.n_clusters:,}"
    )


def _selected(report: Report) -> Iterator[Finding]:
    text = f"The ECE is {number(report.ece.value, 3)}, with no verdict: {why_no_interval(report)}."
    yield Finding("chosen-by-outcome", f"{text} Choose rows by the input or the scores, and not by the label.")


def _verdict(report: Report) -> Iterator[Finding]:
    ece, joint = report.ece, report.p_value
    if joint is None:
        text = f"The ECE is {number(ece.value, 3)}, with no interval or test: {why_no_interval(report)}."
        yield Finding("no-interval", text)
    elif not report.rejects(joint):
        yield from list(_hidden(report)) or [Finding("not-distinguishable", _no_fault_shown(report, joint))]
    elif _is_off_overall(report):
        kind, text, where = _own_fault(report)
        yield Finding(kind, f"{text} That is more than noise ({p_value(joint)}).")
        if where:
            yield Finding("where", where)
        if not report.rejects(ece.p_value) and not hidden_error(report):
            text = f"The bins do not show this error: on them the ECE is at most {number(ece.high, 3)}"
            yield Finding("unseen-by-bins", f"{text}, and its own test does not reject.")
    else:
        yield _fault_in_a_part(report, joint)


def _is_off_overall(report: Report) -> bool:
    """Whether the verdict rejects, and the tests on what is binned do so by themselves."""
    return report.rejects(report.p_value) and report.rejects(own_p_value(report.p_values))


def _no_fault_shown(report: Report, joint: float) -> str:
    bound = (
        f"binned ECE is at most {number(report.ece.high, 3)}, with "
        f"{level(report.settings.confidence_level)} confidence."
    )
    if (report.ece.high or 0) > _LOOSE_BOUND:
        bound += " There are too few rows to rule out a sizeable error."
    # A table may show one of these p-values, and the first line must not seem to contradict it.
    if alone := [name for name in _TESTED if report.rejects(report.p_values.get(name))]:
        name = min(alone, key=report.p_values.__getitem__)
        return f"{borderline(name, report.p_values[name], joint)} The {bound}"
    return f"Not distinguishable from calibrated ({p_value(joint)}): the {bound}"


def borderline(test: str, alone: float, joint: float) -> str:
    return (
        f"Borderline: the test of {_TESTED[test]} alone gives {p_value(alone)}, "
        f"but all the tests together give {p_value(joint)}."
    )


def _own_fault(report: Report) -> tuple[str, str, str | None]:
    """Its kind, a sentence, and another that says where it lies, if the first does not.

    The bins describe it, unless they do not show it or one of them holds most of a risk model's rows.
    """
    curve, is_risk = report._curve, report.view == "positive-class"
    slope = curve.slope if curve and is_risk and report.rejects(curve.likelihood_ratio) else None
    is_crowded = slope is not None and max(b.share for b in report.bins) > _CROWDED
    if curve is None or (report.rejects(report.ece.p_value) and not is_crowded):
        kind, text = _direction(report)
        return kind, text, _where(report, kind)
    window = curve.window
    where = "" if window.n == report.n else f"where {_range(window.low, window.high, is_risk)}"
    kind, local = _one_sided(report, window.confidence, window.frequency, where)
    if slope is None:
        return kind, local, None
    if (risk := report.unbinned and report.unbinned.risk) and risk.slope is not None:
        slope = risk.slope.value  # The test's own is of cells, and would differ from the table's.
    kind, how = ("overconfident", "too extreme") if slope < 1 else ("underconfident", "too cautious")
    return kind, f"{kind.capitalize()}: probabilities are {how}, with a calibration slope of {number(slope, 2)}.", local


def _range(low: float, high: float, is_risk: bool) -> str:
    """The ends are means of narrow cells, and so only near the rows' own."""
    ends = _apart(low, high)
    return f"{'they are' if is_risk else 'it says'} about {' to '.join(dict.fromkeys(ends))}"


def _apart(first: float, second: float) -> tuple[str, str]:
    """Two percentages, with two digits of their distance from 0 or 100, and enough to tell them apart."""
    rooms = [room for share in (first, second) if (room := min(share, 1 - share)) > 1e-8]
    least = max(1, -1 - math.floor(round(math.log10(min(rooms, default=1)), 3)))
    return _distinct((percent(first, decimals), percent(second, decimals)) for decimals in range(least, least + 4))


def _distinct(ever_finer: Iterable[tuple[str, str]]) -> tuple[str, str]:
    """The first wording of two numbers in which they differ, or else the shortest."""
    worded = list(ever_finer)
    return next((pair for pair in worded if pair[0] != pair[1]), worded[0])


def _against(report: Report, said: float, seen: float) -> str:
    """What the model says against what happens. Where an outcome is rare, their ratio says more than their gap."""
    says, happens = _apart(said, seen)
    if report.view == "positive-class":
        ratio = f" (observed over expected {number(seen / said, 2)})" if said > 0 else ""
        return f"they average {says}, and {happens} of rows are positive{ratio}"
    ratio = f" ({number((1 - seen) / (1 - said), 2)} times the errors expected)" if _NEAR_CERTAIN < said < 1 else ""
    return f"on average the model says {says} and is right {happens} of the time{ratio}"


def _one_sided(report: Report, said: float, seen: float, where: str = "") -> tuple[str, str]:
    if report.view == "positive-class":
        kind, opening = ("too-high", "too high") if said > seen else ("too-low", "too low")
        opening = f"Probabilities are {opening}"
    else:
        kind = "overconfident" if said > seen else "underconfident"
        opening = kind.capitalize()
    return kind, f"{f'{opening} {where}'.rstrip()}: {_against(report, said, seen)}."


def _direction(report: Report) -> tuple[str, str]:
    size = f"with an ECE of {number(report.ece.value, 3)}"
    said = predicted_risk(report)
    if (
        abs(report.signed_gap) >= _ONE_SIDED * report.ece.value
        and (said - report.observed_rate) * report.signed_gap >= 0
    ):
        return _one_sided(report, said, report.observed_rate)
    if report.view == "positive-class":
        outward = sum(b.share * b.gap * (1 if b.confidence > report.observed_rate else -1) for b in report.bins)
        if abs(outward) >= _ONE_SIDED * report.ece.value:
            kind, how = ("overconfident", "too extreme") if outward > 0 else ("underconfident", "too cautious")
            return (kind, f"{kind.capitalize()}: probabilities are {how}, {size}.")
    return "mixed", f"Miscalibrated in both directions, {size}."


def _fault_in_a_part(report: Report, joint: float) -> Finding:
    name = min(report.p_values.keys() & _TESTED.keys() - {"ece"}, key=lambda name: (report.p_values[name], name))
    if name == "groups" and (summary := report.group_summary):
        off = sum(report.rejects(verdict.adjusted_p_value) for verdict in summary.verdicts.values())
        text = f"Miscalibrated in {off:,} of {plural(len(summary.verdicts), 'group')} ({p_value(joint)})"
        return Finding("groups-off", f"{text}, although the rows as a whole do not show it.")
    text = f"Miscalibrated beyond the top label ({p_value(joint)}): the other classes' probabilities are off"
    return Finding("classes-off", f"{text}, although the top probability does not show it.")


def _where(report: Report, kind: str) -> str:
    def describe(b: Bin) -> str:
        result = "{} are positive" if report.view == "positive-class" else "is right {} of the time"
        says, happens = _apart(b.confidence, b.accuracy)
        few = f" ({plural(b.n, 'row')})" if b.n < _HANDFUL else ""
        return f"{bin_span(b.low, b.high)}{few}, where it says {says} and {result.format(happens)}"

    by_error = sorted(report.bins, key=lambda b: b.share * b.gap)
    if kind == "mixed":
        return f"It says too much at {describe(by_error[-1])}; and too little at {describe(by_error[0])}."
    if report.view == "positive-class" and kind.endswith("confident"):
        worst = max(by_error[0], by_error[-1], key=lambda b: abs(b.share * b.gap))
    else:
        worst = by_error[-1] if report.signed_gap > 0 else by_error[0]
    part = percent(min(abs(worst.share * worst.gap) / report.ece.value, 1), 0)
    return f"The bin that adds most to this ({part} of the ECE) is {describe(worst)}."


def _worst_group(report: Report) -> Iterator[Finding]:
    if (summary := report.group_summary) is None:
        return
    judged = {name: verdict for name, verdict in summary.verdicts.items() if not verdict.too_small}
    small = len(summary.verdicts) - len(judged)
    aside = f" {plural(small, 'group')} {'is' if small == 1 else 'are'} too small to judge." if small else ""
    if not judged:
        yield Finding("groups-too-small", "Every group has too few rows or clusters to judge, so none is ranked.")
    elif summary.worst is not None:
        yield Finding("worst-group", _describe_worst(report.groups, judged, summary.worst) + aside)
    elif not any(report.rejects(verdict.adjusted_p_value) for verdict in judged.values()):
        text = f"No group is distinguishable from calibrated, after correcting for {plural(len(judged), 'test')}."
        yield Finding("no-worst-group", text + aside)


def _describe_worst(groups: Mapping[str, Report], judged: Mapping[str, GroupVerdict], name: str) -> str:
    worst, least = groups[name], judged[name].low or 0
    text = f"The worst group is {shortened(name, 40)}: its ECE is {number(worst.ece.value, 3)}"
    if least:
        text += f", and at least {number(least, 3)} after correcting for {plural(len(judged), 'group')}"
    if least and len(judged) > 1:
        below = sum((v.high or 1) / _scale(groups[other]) < least / _scale(worst) for other, v in judged.items())
        others = "the other" if len(judged) == 2 else f"{below} of the {len(judged) - 1} others"
        standing = f"clearly above {others}" if below else "not clearly above any other"
        text += f" ({standing}{', for its rate of positives' * (worst.view == 'positive-class')})"
    return f"{text}. {_own_fault(worst)[1]}"


def _scale(group: Report) -> float:
    """What a group's ECE is judged against. A risk's errors grow with the rate of its rarer outcome."""
    rate = (group.observed_rate + group.mean_confidence) / 2
    return max(min(rate, 1 - rate), 1e-300) if group.view == "positive-class" else 1.0


def worst_first(groups: Mapping[str, Report], verdicts: Mapping[str, GroupVerdict]) -> list[str]:
    """First the groups that are off beyond noise, by the error that each is sure to have.

    A raw ECE is largest in the smallest group, so the lower limit counts.
    """

    def standing(name: str) -> tuple[bool, bool, float, float, float]:
        group, verdict = groups[name], verdicts[name]
        p, least = verdict.adjusted_p_value, verdict.low or 0
        return verdict.too_small, not group.rejects(p), -least / _scale(group), p or 1, -group.ece.value

    return sorted(verdicts, key=standing)


def _trend(report: Report) -> Iterator[Finding]:
    if report.group_summary is None or (trend := report.group_summary.trend) is None:
        return
    kind, words = (
        ("rising", "rises")
        if trend.low > 0
        else ("falling", "falls")
        if trend.high < 0
        else ("no-trend", "shows no clear trend")
    )
    ends = f"from {shortened(trend.first, 30)} to {shortened(trend.last, 30)}"
    yield Finding(
        kind, f"With the groups in order, the ECE {words} {ends}: it changes by {span(trend.low, trend.high, 3)}."
    )


def _trends(report: Report) -> Iterator[Finding]:
    if report.group_summary is None or not (trends := report.group_summary.trends):
        return
    rising, falling = [n for n, t in trends.items() if t.low > 0], [n for n, t in trends.items() if t.high < 0]
    for kind, verb, names in (("rising", "rises", rising), ("falling", "falls", falling)):
        if names:
            name = max(names, key=lambda name: max(trends[name].low, -trends[name].high))
            most, count = trends[name], f"{len(names):,} of {plural(len(trends), 'level')}"
            ends = f"from {shortened(most.first, 30)} to {shortened(most.last, 30)}"
            change = f"Within {shortened(name, 30)} it changes by {span(most.low, most.high, 3)}, {ends}."
            yield Finding(kind, f"With the groups in order, the ECE {verb} within {count}. {change}")
    if not (rising or falling):
        count = plural(len(trends), "level")
        yield Finding("no-trend", f"With the groups in order, the ECE shows no clear trend within any of {count}.")


def _binning(report: Report) -> Iterator[Finding]:
    """Bins that hide error say the opposite of noise that adds to it, so only one of the two is reported."""
    yield from list(_hidden(report)) or [*_inflated(report), *_movement(report)]


def hidden_error(report: Report) -> SweepPoint | None:
    """The binning that is sure of the most error, if that is clearly more than the report's own bins show."""
    if not report.sweep or report.ece.high is None:
        return None
    surest = max(report.sweep, key=lambda point: point.ece.low or 0)
    # Both estimates come from the same rows and move together, so their intervals need not be wholly apart.
    return surest if (surest.ece.low or 0) > min(report.ece.high, report.ece.value + _LEAST_MOVEMENT) else None


def _hidden(report: Report) -> Iterator[Finding]:
    if surest := hidden_error(report):
        yield Finding(
            "hidden-by-bins",
            f"These bins hide error, because opposite gaps cancel inside them: on {surest.binning} "
            f"the ECE is {number(surest.ece.value, 3)}, and at least {number(surest.ece.low, 3)}.",
        )


def _inflated(report: Report) -> Iterator[Finding]:
    ece = report.ece
    looks_bad = ece.value > _LOOSE_BOUND or (_is_off_overall(report) and report.rejects(ece.p_value))
    if looks_bad and ece.noise_floor is not None and ece.noise_floor > _NOISY * ece.value:
        yield Finding(
            "inflated-by-noise",
            f"Noise probably inflates the ECE of {number(ece.value, 3)}: on these bins a calibrated model would show "
            f"{number(ece.noise_floor, 3)}. Go by the interval.",
        )


def _movement(report: Report) -> Iterator[Finding]:
    """More bins add noise to any model's ECE, at most as much as their floor, so only what is beyond it counts."""
    points = [(p.ece.value - p.ece.noise_floor, k) for k, p in enumerate(report.sweep) if p.ece.noise_floor is not None]
    if not points:
        return
    beyond_noise, most = max(points)[0], report.sweep[max(points)[1]]
    least = min(report.sweep, key=lambda point: point.ece.value)
    if beyond_noise - least.ece.value > max(report.ece.value / 4, _LEAST_MOVEMENT):
        yield Finding(
            "moves-with-bins",
            f"The ECE moves with the binning by more than noise: from {number(least.ece.value, 3)} on {least.binning} "
            f"to {number(most.ece.value, 3)} on {most.binning} (noise floor {number(most.ece.noise_floor, 3)}).",
        )


def _rejecting(report: Report, test: str) -> float | None:
    """A test's p-value, if both it and the verdict reject."""
    p = report.p_values.get(test)
    return p if report.rejects(p) and report.rejects(report.p_value) else None


def _classwise(report: Report) -> Iterator[Finding]:
    classwise = report.classwise
    if classwise is None or not (p := _rejecting(report, "classwise")):
        return
    # A class's raw ECE grows with its frequency, so the worst is the furthest above its own floor.
    worst = max(classwise.classes, key=lambda c: c.ece.value - (c.ece.noise_floor or 0))
    opening = f"The classes' probabilities are off{' too' * _is_off_overall(report)}"
    yield Finding(
        "classwise",
        f"{opening} ({p_value(p)}), most of all for class "
        f"{shortened(worst.name, 40)} (ECE {number(worst.ece.value, 3)}).",
    )


def _whole_vector(report: Report) -> Iterator[Finding]:
    """Only where it adds something: a fault in the top label or in one class is a fault in the whole vector too."""
    if (p := _rejecting(report, "whole_vector")) and not (_is_off_overall(report) or _rejecting(report, "classwise")):
        yield Finding(
            "whole-vector",
            f"The whole probability vector is off ({p_value(p)}): among rows with much the same probabilities for "
            "every class, the classes do not occur at those rates.",
        )


def _certain_errors(report: Report) -> Iterator[Finding]:
    if report.certain_errors:
        yield Finding(
            "certain-errors",
            f"In {plural(report.certain_errors, 'row')} the true outcome had probability 0, so the NLL is infinite."
            + " If the scores were rounded, save logits instead." * (report.settings.kind == "probs"),
        )


def _can_rank(report: Report) -> bool:
    """Whether the rarer outcome has rows enough for the AUROC to mean something."""
    return report.effective_n * min(report.observed_rate, 1 - report.observed_rate) >= _ENOUGH_TO_RANK


def _inverted(report: Report) -> Iterator[Finding]:
    if report.view == "positive-class" and _can_rank(report) and report.auroc < 1 - _USEFUL_AUROC:
        yield Finding(
            "inverted",
            f"The scores rank the wrong way round (AUROC {number(report.auroc, 2)}). Check that they are the "
            f"probability of class {shortened(report.positive_class or '', 40)}, and not of the other.",
        )


def _skill(report: Report) -> Iterator[Finding]:
    if report.base_rate.brier == 0:
        yield Finding(
            "one-outcome", "Every row has the same outcome, so nothing here shows whether the model has skill."
        )
    elif report.brier >= (1 - _LEAST_SKILL) * report.base_rate.brier:
        guess = "stating its overall accuracy" if report.view == "confidence" else "predicting the class frequencies"
        is_repairable = _can_rank(report) and report.auroc > _USEFUL_AUROC and _is_off_overall(report)
        hope = " Its AUROC shows that it ranks, so recalibrating it may help." if is_repairable else ""
        own, base = _distinct((number(report.brier, d), number(report.base_rate.brier, d)) for d in range(3, 7))
        yield Finding(
            "no-skill",
            f"No better than the base rate as it stands: its Brier score is {own}, and always "
            f"{guess} gives {base}.{hope}",
        )


def _thin_mce(report: Report) -> Iterator[Finding]:
    widest = max(report.bins, key=lambda b: abs(b.gap))
    if widest.n < _HANDFUL and report.mce > 1.5 * report.ece.value:
        yield Finding("thin-mce", f"The MCE of {number(report.mce, 3)} is set by only {plural(widest.n, 'row')}.")


def surest_first(labels: dict[str, Report]) -> list[str]:
    """By the ECE that each label is sure to have. The raw ECE is largest where a label is seldom known."""
    return sorted(labels, key=lambda name: (-(labels[name].ece.low or 0), -labels[name].ece.value))
