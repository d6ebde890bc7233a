"""What a methods paragraph says of a risk model. Each function gives sentences that start in lower case, or ""."""

from collections.abc import Callable

from calibrant._base.wording import joined, level, plural
from calibrant.evaluation.layout_risk import small_sites_words
from calibrant.evaluation.report import Report
from calibrant.evaluation.risk_figures import NAMES, figures_of, is_risk_model, risk_of, threshold_words
from calibrant.stats.clusters import LEAST_CLUSTERS
from calibrant.stats.flexible import LOESS_SPAN, TRIMMED
from calibrant.stats.performance import has_variance
from calibrant.stats.risk import FEWEST_EVENTS

Wording = Callable[[Report], str]

_SOURCES = {
    "calibration": "Van Calster et al., 2016; doi:10.1016/j.jclinepi.2015.12.005",
    "ici": "Austin and Steyerberg, 2019; doi:10.1002/sim.8281",
    "delong": "DeLong et al., 1988; doi:10.2307/2531595",
    "wilson": "Wilson, 1927; doi:10.1080/01621459.1927.10502953",
    "benefit": "Vickers and Elkin, 2006; doi:10.1177/0272989X06295361",
    "sites": "Riley et al., 2016; doi:10.1136/bmj.i3140",
    "knapp": "Knapp and Hartung, 2003; doi:10.1002/sim.1482",
}
RISK_DIFFERENCES = (
    " The variance of a difference in a risk model's figure comes from the difference in each independent unit's "
    "influence on it, which for the c-statistic is DeLong's method."
)


def _events(report: Report) -> str:
    if report._outcome is not None and report._outcome.rows_words():
        return ""
    return f"the outcome occurred in {risk_of(report).events:,} of them."


def _line(report: Report) -> str:
    return (
        "the calibration slope is that of a logistic regression of the outcome on the predicted log-odds, the "
        "calibration intercept is that of the same regression with the slope held at 1, and O/E is the number of "
        f"events over the sum of the predicted risks ({_SOURCES['calibration']})."
    )


def _curve(report: Report) -> str:
    if (curve := risk_of(report).calibration_curve()) is None:
        return "no slope or calibration curve could be fitted, as the likelihood has no finite maximum."
    shape = (
        f"a restricted cubic spline ({curve.knots} knots, at information-weighted quantiles) of " if curve.knots else ""
    )
    band = "" if curve.low is None else f", with a pointwise {level(report.settings.confidence_level)} confidence band"
    return (
        f"the calibration curve is a logistic regression on {shape}the predicted log-odds{band}; it is drawn without "
        f"the {TRIMMED:.0%} most extreme risks at each end, or those beyond the last expected case of an outcome."
    )


def _ici(report: Report) -> str:
    return (
        "the integrated calibration index (ICI) is the mean absolute difference between the predicted risks and a "
        f"loess curve of span {LOESS_SPAN} and degree 2 ({_SOURCES['ici']})."
    )


def _referral(report: Report) -> str:
    thresholds = joined([threshold_words(at.threshold) for at in risk_of(report).referral])
    return (
        f"sensitivity, specificity and net benefit ({_SOURCES['benefit']}) are those of referring at a predicted "
        f"risk of at least {thresholds}."
    )


def _intervals(report: Report) -> str:
    if not has_variance(pooled := risk_of(report)._pooled):
        return ""
    floor = ", never narrower than the model-based ones" * (pooled.n_clusters is None)
    variance = (
        "Their variances come from a one-step jackknife over clusters, with Student's t quantiles."
        if pooled.n_clusters is not None
        else "Their variances are robust (sandwich) ones, with Student's t quantiles on Satterthwaite's degrees of "
        f"freedom{', and treat the weights as known' if pooled.is_weighted else ', except for the binomial counts'}."
    )
    return (
        f"CIs for the intercept, the slope and log O/E are Wald intervals{floor}. "
        f"Those for the c-statistic (AUROC; variance after {_SOURCES['delong']}), the Brier score, sensitivity and "
        f"specificity are score intervals with continuity correction ({_SOURCES['wilson']}) on the effective sample "
        f"size, and that for net benefit is a Wald interval with a Wilson-type allowance for small counts. {variance}"
    )


def _missing_intervals(report: Report) -> str:
    figures = figures_of(report)
    if not (
        names := [n.lower() for key, n in NAMES.items() if figures[key].value is not None and figures[key].low is None]
    ):
        return ""
    clusters = f" and {LEAST_CLUSTERS} clusters" * (risk_of(report)._pooled.n_clusters is not None)
    return f"no CI is given for the {joined(names)}: one needs {FEWEST_EVENTS} of each outcome{clusters}."


def _certain_rows(report: Report) -> str:
    if not (count := risk_of(report).certain_rows):
        return ""
    return (
        f"the slope excludes {plural(count, 'prediction')} of exactly 0 or 1, whose log-odds are infinite, as do the "
        "intercept and the curve; all other figures include them."
    )


def _sites(report: Report) -> str:
    if (sites := report.sites) is None:
        return ""
    slope = "" if sites.slope is None else f", as were the slopes of {sites.slope.n:,}"
    are_all = sites.n > len(sites.rows) - len(sites.small)
    return (
        f"the intercepts and log O/E of {plural(sites.n, 'site')} were pooled by random-effects meta-analysis{slope} "
        f"({_SOURCES['sites']}), with the between-site variance by restricted maximum likelihood"
        f"{', each likelihood being linearised at the shrunken estimate,' * are_all} and CIs after "
        f"{_SOURCES['knapp'].replace(', 2003;', ' (2003;')}). The {level(report.settings.confidence_level)} prediction "
        "interval for a new site and the sites' shrunken (empirical Bayes) estimates raise that variance where "
        "the sites are too small to determine it. All other CIs are conditional on these sites. "
        f"{small_sites_words(sites)}"
    ).rstrip()


def _of_risk_models(wording: Wording) -> Wording:
    return lambda report: wording(report) if is_risk_model(report) else ""


EVENTS = _of_risk_models(_events)
RISK_WORDINGS = tuple(
    map(_of_risk_models, (_line, _curve, _ici, _referral, _intervals, _missing_intervals, _certain_rows, _sites))
)
