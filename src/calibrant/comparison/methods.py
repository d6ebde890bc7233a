"""The words for a paper's methods section. Each sentence follows from a report's settings and fields."""

from collections import Counter
from collections.abc import Callable, Mapping

from calibrant._base.wording import digits_apart, joined, level, percent, plural, printable
from calibrant._version import __version__
from calibrant.comparison.compare import Comparison
from calibrant.comparison.compare_labels import MultiLabelComparison
from calibrant.comparison.methods_risk import EVENTS, RISK_DIFFERENCES, RISK_WORDINGS
from calibrant.evaluation.findings import why_no_interval
from calibrant.evaluation.multilabel import MultiLabelReport
from calibrant.evaluation.phrases import tests_of
from calibrant.evaluation.report import Report
from calibrant.stats.binning import Binning


def methods_of(
    reports: Mapping[str, Report | MultiLabelReport], comparison: Comparison | MultiLabelComparison | None
) -> str:
    """One paragraph. A sentence that holds of only some reports names them."""
    sentences = []
    data = _sample, EVENTS, _outcome, _view, _source, _weights
    for wording in (
        *data,
        *RISK_WORDINGS,
        _binning,
        _groups,
        _interval,
        _noise,
        _whole_vector,
        _verdict,
        _scores,
        _grid,
    ):
        named: dict[str, list[str]] = {}
        for name, report in reports.items():
            named.setdefault(wording(report) if isinstance(report, Report) else _of_labels(wording, report), []).append(
                name
            )
        for text, names in named.items():
            if text:
                sentences.append(text[0].upper() + text[1:] if len(named) == 1 else f"For {joined(names)}, {text}")
    if comparison is not None and any(own.ece.low is not None for own in comparison.differences.values()):
        sentences.append(_differences(comparison))
    return printable(" ".join([*sentences, f"All figures were computed with Calibrant {__version__}."]))


def definitions(report: Report) -> list[str]:
    """The sentences that say what the measures are."""
    texts = (wording(report) for wording in (_outcome, _view, _source, _binning, _weights, _scores))
    return [text[0].upper() + text[1:] for text in texts if text]


def _of_labels(wording: Callable[[Report], str], report: MultiLabelReport) -> str:
    """The labels' sentence where they share one, and otherwise one that holds of them all."""
    labels = report.labels
    if wording is _sample:
        fullest = max(labels.values(), key=lambda own: own.n)
        left_out = sum((Counter(own.left_out) for own in labels.values()), Counter[str]())
        counts = joined([f"{count:,} ({why})" for why, count in left_out.items()]) if left_out else ""
        return (
            f"calibration was assessed on {plural(report.n, 'case')}"
            + (f" in {plural(fullest.n_clusters, 'cluster')}" if fullest.n_clusters else "")
            + f" for each of {plural(len(labels), 'label')}"
            + (f", after excluding {counts} of all the labels' predictions." if counts else ".")
        )
    if wording is EVENTS:
        rates = [own.observed_rate for own in labels.values()]
        return f"the labels' observed rates ranged from {percent(min(rates))} to {percent(max(rates))}."
    if wording is _view:
        return (
            "each label's predicted probability was compared with its observed frequency, with accuracy at a cut-off "
            "of 0.5, and the macro mean gives every label the same weight. The limits of the macro ECE are the means "
            "of the labels' limits, with a lower limit of 0 for a label whose test does not reject, and its p-values "
            "are adjusted for the number of labels by the Benjamini-Hochberg method."
        )
    texts = {name: text for name, own in labels.items() if (text := wording(own))}
    if not texts or (len(set(texts.values())) == 1 and (len(texts) == len(labels) or wording not in RISK_WORDINGS)):
        return next(iter(texts.values()), "")
    if wording in RISK_WORDINGS:
        alike = {text: [name for name in texts if texts[name] == text] for text in texts.values()}
        return "; ".join(f"for {joined(names)}, {text[:-1]}" for text, names in alike.items()) + "."
    if wording is _interval and (bare := [name for name, own in labels.items() if own.ece.low is None]):
        usual = next((text for name, text in texts.items() if name not in bare), "")
        return f"there are too few clusters or events to give an interval for {joined(bare)}" + (
            f"; otherwise {usual}" if usual else "."
        )
    general: dict[object, str] = {
        _weights: "all estimates used sampling weights.",
        _grid: "predictions were summed in batches, so figures that depend on their ranks come from a fine grid.",
    }
    return general.get(wording) or max(texts.values(), key=len)


def _sample(report: Report) -> str:
    text = f"calibration was assessed on {plural(report.n, 'prediction')}"
    if report._outcome and (own := report._outcome.rows_words()):
        text = f"calibration was assessed on {own}"
    elif report.n_clusters is not None:
        text += f" in {plural(report.n_clusters, 'cluster')}"
    if report.left_out:
        text += f", after excluding {joined([f'{count:,} ({why})' for why, count in report.left_out.items()])}"
    return f"{text}."


def _outcome(report: Report) -> str:
    return "" if report._outcome is None else report._outcome.methods()


def _view(report: Report) -> str:
    if report.view == "top-label":
        return (
            f"the probability of the most probable of {report.n_classes:,} classes was compared with whether "
            "that class was correct (top-label calibration)."
        )
    if report.view == "positive-class":
        return (
            f"the predicted probability of the positive class ({report.positive_class}) was compared with "
            "its observed frequency, and accuracy was taken at a cut-off of 0.5."
        )
    return "the confidence in each answer was compared with whether the answer was correct."


def _source(report: Report) -> str:
    return "" if report.source is None else f"the source of confidence was {report.source}."


def _bins(binning: Binning) -> str:
    if binning.edges is not None:
        digits = digits_apart(binning.edges)
        bins = f"{plural(binning.n_bins, 'bin')} with edges at {joined([f'{e:.{digits}g}' for e in binning.edges])}"
    elif binning.strategy == "uniform":
        bins = plural(binning.n_bins, "equal-width bin")
    elif binning.ties == "split":
        return f"{plural(binning.n_bins, 'equal-mass bin')} (tied values split in row order)"
    else:
        return f"up to {plural(binning.n_bins, 'equal-mass bin')} ({binning.closed}-closed, tied values kept together)"
    return f"{bins} ({binning.closed}-closed)"


def _binning(report: Report) -> str:
    return (
        "the expected calibration error (ECE) is the mean absolute difference between predicted probability and "
        f"observed frequency over {_bins(report.settings.binning)}, each weighted by its share of the sample."
    )


def _weights(report: Report) -> str:
    if not report.settings.weighted or (report._outcome and report._outcome.rows_words()):
        return ""
    return f"all estimates used sampling weights (effective sample size {report.effective_n:,.0f})."


def _groups(report: Report) -> str:
    if not report.groups:
        return ""
    return (
        f"the same measures were computed, on the same bins, within each of {plural(len(report.groups), 'group')}, "
        "whose intervals and p-values are not adjusted for multiple comparisons."
    )


def _is_clustered(report: Report) -> bool:
    """Clusters of one row each are treated as independent rows."""
    return report.n_clusters not in (None, report.n)


def _interval(report: Report) -> str:
    if report.ece.low is None:
        return f"no confidence interval or test is given: {why_no_interval(report)}."
    text = (
        f"the {level(report.settings.confidence_level)} confidence interval (CI) is for the population ECE on these "
        "bins: an analytic interval whose lower limit removes the upward bias of the estimate by Stein's identity "
        "and whose upper limit has a Wilson-type correction"
    )
    if not _is_clustered(report):
        return f"{text}, treating predictions as independent."
    return f"{text}, with leave-one-cluster-out (jackknife) variances and Student's t quantiles."


def _noise(report: Report) -> str:
    if report.ece.p_value is None:
        return ""
    text = "the noise floor is the mean ECE of a perfectly calibrated model with the same predictions"
    if not _is_clustered(report):
        return (
            f"{text}, and the p-value is the probability that such a model shows at least the observed ECE; both "
            "come from a binomial law matched to each bin's mean and variance."
        )
    return (
        f"{text}, from a binomial law matched to each bin's variance and design effect; the p-value for perfect "
        "calibration is the larger of that law's and that of a test that flips the signs of whole clusters' residuals."
    )


def _whole_vector(report: Report) -> str:
    if (whole := report.whole_vector) is None:
        return ""
    sample = f" on a random sample of {whole.n:,} predictions" if whole.n < report.n else ""
    pairs = "" if whole.has_all_pairs else ", over a random part of the pairs"
    return (
        f"calibration of the whole probability vector was measured{sample} by the unbiased squared kernel calibration "
        f"error (SKCE; Widmann et al., 2019){pairs}, with an exponential kernel on total variation distance whose "
        f"bandwidth is the median distance ({whole.bandwidth:.2g})."
    )


def _verdict(report: Report) -> str:
    if report.p_value is None or len(names := [name for name, _ in tests_of(report)]) < 2:
        return ""
    text = f"the joint p-value for perfect calibration combines the {joined(names)} tests at one error rate"
    if "likelihood_ratio" in report.p_values:
        text += (
            "; the likelihood-ratio test is of a logistic recalibration's intercept and slope, and the scan is over "
            "ranges of predicted probability"
        )
    return f"{text}."


def _scores(report: Report) -> str:
    brier = (
        "summed over classes (range 0 to 2)" if report.view == "top-label" else "the mean squared error (range 0 to 1)"
    )
    ranks = "positive from negative cases" if report.view == "positive-class" else "correct from incorrect answers"
    return (
        f"the Brier score is {brier}, the negative log-likelihood (NLL) is a mean in nats without clipping, and "
        f"the area under the ROC curve (AUROC) measures how well the probability separates {ranks}."
    )


def _grid(report: Report) -> str:
    if not report.approximate:
        return ""
    bound = report.approximate.get("auroc")
    within = f" (the AUROC to within {bound:.1g})" if bound else ""
    return f"predictions were summed in batches, so figures that depend on their ranks come from a fine grid{within}."


def _differences(comparison: Comparison | MultiLabelComparison) -> str:
    shared = comparison.n_shared if isinstance(comparison, Comparison) else 0  # Several labels each have their own.
    pairing = {
        "id": "paired by identifier",
        "row": "paired by row",
        "some ids": "paired by identifier where shared" + (f" ({shared:,} in all models)" if shared else ""),
        "none": "unpaired",
    }[comparison.pairing]
    count = len(comparison.differences)
    adjusted = f", Bonferroni-adjusted for {count} comparisons" * (count > 1)
    return (
        f"Differences from {comparison.reference} have analytic {level(comparison.confidence_level)} "
        f"intervals{adjusted}, with predictions {pairing}."
    ) + RISK_DIFFERENCES * (isinstance(comparison, Comparison) and bool(comparison.risk_differences))
