"""What a comparison says of all its models together: the best and the worst, and their differences by group."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from calibrant._base.wording import joined, number, plural, shortened, span
from calibrant.comparison.compare import Comparison, Difference
from calibrant.comparison.contrasts import Contrasts
from calibrant.comparison.summaries import summary_of
from calibrant.data.predictions import Predictions
from calibrant.evaluation.parts import Finding

_MOST_NAMED = 3


def with_overview(comparison: Comparison, models: Mapping[str, Predictions], paired: bool | None) -> Comparison:
    summaries = {name: summary_of([report]) for name, report in comparison.reports.items()}
    binning = comparison.reports[comparison.reference].settings.binning
    contrasts = Contrasts({name: [[model]] for name, model in models.items()}, summaries, binning, paired)
    alpha = 1 - comparison.confidence_level
    return replace(comparison, **overview(contrasts, comparison.reference, comparison.findings, alpha))


def overview(contrasts: Contrasts, reference: str, findings: Sequence[Finding], alpha: float) -> dict[str, Any]:
    """The fields that every kind of comparison has. `findings` are those on each model against the reference."""
    ranked = sorted(contrasts.summaries, key=lambda name: contrasts.summaries[name].ece.mean)
    by_group = contrasts.group_differences(reference, alpha)
    first, *rest = [_ranking(contrasts, ranked, alpha), *findings] if len(ranked) > 2 else findings
    in_groups = [finding for name, own in by_group.items() for finding in _group_findings(name, reference, own)]
    if len(ranked) == 2 and (against := [f for f in in_groups if f.kind != f"{first.kind}-in-groups"]):
        first = Finding(first.kind, " ".join([first.text, *(finding.text for finding in against)]))
        in_groups = [finding for finding in in_groups if finding not in against]
    return {
        "findings": (first, *rest, *in_groups),
        "best": ranked[0],
        "worst": ranked[-1],
        "group_differences": by_group,
    }


def _ranking(contrasts: Contrasts, ranked: list[str], alpha: float) -> Finding:
    """The best and the worst were picked from all the pairs, so the intervals are adjusted for that many."""
    models, alpha = contrasts.summaries, alpha / (len(ranked) * (len(ranked) - 1) / 2)
    best, second, worst = ranked[0], ranked[1], ranked[-1]
    short = {name: shortened(name, 40) for name in ranked}
    measure = "mean ECE" if any(model.runs > 1 for model in models.values()) else "ECE"
    text = (
        f"Of {len(ranked)} models, {short[best]} has the lowest {measure} ({number(models[best].ece.mean, 3)}) "
        f"and {short[worst]} the highest ({number(models[worst].ece.mean, 3)})"
    )
    gap = contrasts.difference(worst, best, alpha)
    if gap.low is None or gap.high is None:
        text += ", but there are too few independent rows or clusters to tell whether that is noise."
    elif not gap.sign:
        text += f", but even these two cannot be told apart (difference {span(gap.low, gap.high, 3)})."
    else:
        text += f", a difference beyond noise ({span(gap.low, gap.high, 3)})."
        if not contrasts.difference(second, best, alpha).sign:
            text += f" The lowest cannot be told apart from the next, {short[second]}."
    if 2 * models[best].miscalibrated_runs > models[best].runs:
        text += f" {short[best]} is itself miscalibrated beyond noise."
    sharpest = min(ranked, key=lambda name: models[name].brier.mean)
    if sharpest != best and contrasts.difference(best, sharpest, alpha, "brier").sign:
        text += f" The best Brier score, which rewards accuracy too, is that of {short[sharpest]}."
    return Finding("ranking", text)


def _group_findings(name: str, reference: str, differences: Mapping[str, Difference]) -> list[Finding]:
    findings = []
    for sign, kind in ((1, "worse"), (-1, "better")):
        groups = [group for group, difference in differences.items() if difference.sign == sign]
        if groups:
            groups.sort(key=lambda group: -abs(differences[group].value))
            named = joined([shortened(group, 30) for group in groups[:_MOST_NAMED]])
            text = (
                f"In {len(groups):,} of {plural(len(differences), 'group')} ({'most in ' * (len(groups) > _MOST_NAMED)}"
                f"{named}), {shortened(name, 40)} is {kind} calibrated than {shortened(reference, 40)} beyond noise."
            )
            findings.append(Finding(f"{kind}-in-groups", text))
    return findings
