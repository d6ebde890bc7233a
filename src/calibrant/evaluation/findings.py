"""What the numbers of a report mean, in plain words."""

from collections.abc import Iterator

from calibrant._base.wording import bin_span, level, number, p_value, percent, plural, shortened, span
from calibrant.evaluation.parts import Bin, Finding, SweepPoint
from calibrant.evaluation.report import Report
from calibrant.stats.clusters import LEAST_CLUSTERS, MOST_SHARE

_ONE_SIDED = 0.6  # A direction is named when, net of the gaps against it, it makes up this much of the ECE.
_NOISY = 2 / 3  # The part of an ECE that its noise floor must reach for a warning.
_HANDFUL = 30
_LOOSE_BOUND = 0.05
_LEAST_SKILL = 0.01  # The part of the base rate's Brier score that a model must remove.
_USEFUL_AUROC = 0.6
_ENOUGH_TO_RANK = 100  # Rows of each outcome. With fewer, chance alone can reach that AUROC.
_LEAST_MOVEMENT = 0.01


def with_findings(report: Report) -> Report:
    """Complete a report that has just been made: the verdict first, then whatever qualifies it."""
    rules = _verdict, _inverted, _worst_group, _trend, _binning, _classwise, _certain_errors, _skill, _thin_mce
    object.__setattr__(report, "findings", tuple(finding for rule in rules for finding in rule(report)))
    return report


def why_no_interval(report: Report) -> str:
    """A clause for a report whose ECE has none."""
    if report.settings.weighted and {b.accuracy for b in report.bins} in ({0}, {1}):
        return "every row has the same outcome, so the weights do not show what a row with the other would weigh"
    return (
        f"an interval needs {LEAST_CLUSTERS} clusters, none holding over {MOST_SHARE:.0%} of the rows, "
        f"and there are {report.n_clusters:,}"
    )


def _rejects(report: Report, p: float | None) -> bool:
    return p is not None and p <= 1 - report.settings.confidence_level


def _verdict(report: Report) -> Iterator[Finding]:
    ece = report.ece
    if ece.p_value is None or ece.high is None:
        text = f"The ECE is {number(ece.value, 3)}, with no interval or test: {why_no_interval(report)}."
        yield Finding("no-interval", text)
        return
    if _rejects(report, ece.p_value):
        kind, direction = _direction(report)
        yield Finding(kind, f"{direction} That is more than noise ({p_value(ece.p_value)}).")
        yield Finding("where", _where(report, kind))
        return
    text = (
        f"Not distinguishable from calibrated on these bins ({p_value(ece.p_value)}): the binned ECE is at most "
        f"{number(ece.high, 3)}, with {level(report.settings.confidence_level)} confidence."
    )
    if ece.high > _LOOSE_BOUND:
        text += " There are too few rows to rule out a sizeable error."
    yield Finding("not-distinguishable", text)


def _direction(report: Report) -> tuple[str, str]:
    says, happens = percent(report.mean_confidence), percent(report.observed_rate)
    size = f"with an ECE of {number(report.ece.value, 3)}"
    is_one_sided = abs(report.signed_gap) >= _ONE_SIDED * report.ece.value
    if report.view != "positive-class":
        if is_one_sided:
            kind = "overconfident" if report.signed_gap > 0 else "underconfident"
            return (kind, f"{kind.capitalize()}: on average the model says {says} and is right {happens} of the time.")
    elif is_one_sided:
        side = "high" if report.signed_gap > 0 else "low"
        return (
            f"too-{side}",
            f"Probabilities are too {side}: they average {says}, and {happens} of rows are positive.",
        )
    else:
        outward = sum(b.share * b.gap * (1 if b.confidence > report.observed_rate else -1) for b in report.bins)
        if abs(outward) >= _ONE_SIDED * report.ece.value:
            kind, how = ("overconfident", "too extreme") if outward > 0 else ("underconfident", "too cautious")
            return (kind, f"{kind.capitalize()}: probabilities are {how}, {size}.")
    return "mixed", f"Miscalibrated in both directions, {size}."


def _where(report: Report, kind: str) -> str:
    def describe(b: Bin) -> str:
        result = "{} are positive" if report.view == "positive-class" else "is right {} of the time"
        happens = result.format(percent(b.accuracy))
        few = f" ({plural(b.n, 'row')})" if b.n < _HANDFUL else ""
        return f"{bin_span(b.low, b.high)}{few}, where it says {percent(b.confidence)} and {happens}"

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
    elif summary.worst is None:
        text = f"No group is distinguishable from calibrated, after correcting for {plural(len(judged), 'test')}."
        yield Finding("no-worst-group", text + aside)
    else:
        least = judged[summary.worst].low or 0
        below = sum((verdict.high or 1) < least for verdict in judged.values())
        standing = f"clearly above {below} of the {len(judged) - 1} others" if below else "not clearly above any other"
        yield Finding(
            "worst-group",
            f"The worst group is {shortened(summary.worst, 40)}: its ECE is "
            f"{number(report.groups[summary.worst].ece.value, 3)}, and at least {number(least, 3)} after correcting "
            f"for {plural(len(judged), 'group')}{f' ({standing})' * (len(judged) > 1)}.{aside}",
        )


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
    looks_bad = ece.value > _LOOSE_BOUND or _rejects(report, ece.p_value)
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


def _classwise(report: Report) -> Iterator[Finding]:
    classwise = report.classwise
    if classwise is None or classwise.ece.p_value is None or not _rejects(report, classwise.ece.p_value):
        return
    # A class's raw ECE grows with its frequency, so the worst is the furthest above its own floor.
    worst = max(classwise.classes, key=lambda c: c.ece.value - (c.ece.noise_floor or 0))
    opening = (
        "The classes' probabilities are off too"
        if _rejects(report, report.ece.p_value)
        else ("Yet the classes' own probabilities are off")
    )
    yield Finding(
        "classwise",
        f"{opening} ({p_value(classwise.ece.p_value)}), most of all for class "
        f"{shortened(worst.name, 40)} (ECE {number(worst.ece.value, 3)}).",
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
        is_repairable = _can_rank(report) and report.auroc > _USEFUL_AUROC and _rejects(report, report.ece.p_value)
        hope = " Its AUROC shows that it ranks, so recalibrating it may help." if is_repairable else ""
        yield Finding(
            "no-skill",
            f"No better than the base rate as it stands: its Brier score is {number(report.brier, 3)}, and always "
            f"{guess} gives {number(report.base_rate.brier, 3)}.{hope}",
        )


def _thin_mce(report: Report) -> Iterator[Finding]:
    widest = max(report.bins, key=lambda b: abs(b.gap))
    if widest.n < _HANDFUL and report.mce > 1.5 * report.ece.value:
        yield Finding("thin-mce", f"The MCE of {number(report.mce, 3)} is set by only {plural(widest.n, 'row')}.")


def surest_first(labels: dict[str, Report]) -> list[str]:
    """By the ECE that each label is sure to have. The raw ECE is largest where a label is seldom known."""
    return sorted(labels, key=lambda name: (-(labels[name].ece.low or 0), -labels[name].ece.value))
