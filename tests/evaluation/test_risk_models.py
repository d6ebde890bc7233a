"""What a clinical paper gets: the figure, the page, the table, the methods and the sites."""

import csv
import io

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from pytest import approx
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit
from scipy.stats import t

import calibrant as cb
from simulations import sites as simulated

RNG = np.random.default_rng(0)
SITE = np.repeat(np.arange(8), 500)
LOG_ODDS = RNG.normal(-1, 1, len(SITE))
Y, P = RNG.logistic(size=len(SITE)) < LOG_ODDS + np.linspace(-1, 0.6, 8)[SITE], expit(LOG_ODDS)


@pytest.fixture(scope="module")
def report():
    return cb.evaluate(Y, P, sites=SITE, referral_thresholds=[0.2])


@pytest.fixture(scope="module")
def comparison():
    models = {"_old $x$": cb.Predictions(Y, P), "new": cb.Predictions(Y, P**1.3)}
    return cb.compare(models, referral_thresholds=[0.2])


def drawn(result, **options):
    ax = Figure().add_subplot()
    result.plot(ax=ax, **options)
    return ax


def test_the_curve_shows_its_band_and_figures(report):
    ax, risk = drawn(report, figure="curve"), report.unbinned.risk
    (line,) = (line for line in ax.lines if line.get_label() == "Calibration curve")
    assert line.get_ydata() == approx(risk.calibration_curve().observed)
    assert [band.get_label() for band in ax.collections] == ["95% CI of the curve"]
    text = "\n".join(text.get_text() for text in ax.texts)
    assert f"Slope {risk.slope.value:.2f} ({risk.slope.low:.2f} to {risk.slope.high:.2f})" in text
    assert f"c-statistic {report.auroc:.2f}" in text and f"({Y.sum():,} events)" in ax.get_title("left")


def test_the_axes_end_where_the_risks_do():
    assert drawn(cb.evaluate(RNG.random(len(P)) < P / 5, P / 5), figure="curve").get_xlim() == (0, 0.2)


@pytest.mark.parametrize("figure", ["curve", "decision"])
def test_models_are_overlaid_in_lines_that_differ_without_colour(comparison, figure):
    legend = drawn(comparison, figure=figure).get_legend()
    assert [text.get_text().split(":")[0] for text in legend.get_texts()[:2]] == list(comparison.reports)
    assert len({line.get_linestyle() for line in legend.get_lines()[:2]}) == 2


@pytest.mark.parametrize(
    ("y", "p"),
    [
        ([1], [0.5]),
        ([0, 0], [0.0, 0.0]),
        ([0, 1] * 30, [0.0, 1.0] * 30),
        ([0, 1, 1, 0, 1, 0] * 30, [0.2, 0.2, 0.7] * 60),
    ],
)
def test_awkward_rows_still_get_a_figure_a_table_and_methods(y, p):
    result = cb.evaluate(y, p)
    assert drawn(result, figure="curve").get_xlim()[1] > 0 and drawn(result, figure="decision").lines
    assert "nan" not in cb.results_table(result).to_markdown() + cb.methods_paragraph(result)


def test_the_clinical_sections_lead_the_page(report):
    headings = [section.heading for section in report._page().sections[1:5]]
    assert headings == ["As a risk model", "Acting on the risk", "At another site", "Measures"]


def test_the_table_has_events_intervals_and_differences(comparison):
    table = cb.results_table(comparison)
    cells = {row[0]: row[1:] for row in (line.strip("| ").split(" | ") for line in table.to_markdown().splitlines())}
    assert cells["Events"][:2] == [f"{Y.sum():,}"] * 2
    shares = [np.mean(p[Y] >= 0.2) for p in (P, P**1.3)]
    assert [float(cell.split(" (")[0]) for cell in cells["Sensitivity at 20%"]] == approx(
        [*shares, shares[1] - shares[0]], abs=5e-4
    )
    first = next(csv.DictReader(io.StringIO(table.to_csv())))
    assert float(first["sensitivity_at_0.2_low"]) < shares[0] < float(first["sensitivity_at_0.2_high"])
    assert int(first["events"]) == Y.sum() and float(first["auroc_low"]) < float(first["auroc"])


def test_the_methods_cite_and_state_every_exclusion():
    site, p = np.where(np.arange(len(P)) < 5, "tiny", SITE.astype(str)), np.where(np.arange(len(P)) == 9, 0, P)
    text = cb.methods_paragraph(cb.evaluate(Y, p, sites=site, mask=np.arange(len(P)) != 20))
    for phrase in ("excluding 1 (masked)", "1 prediction of exactly 0 or 1", "(tiny)", "DeLong", "Vickers", "Knapp"):
        assert phrase in text


def test_sites_are_pooled_as_a_plain_meta_analysis_pools_them(report):
    own = np.array([brentq(lambda a, k=k: np.sum((Y - expit(LOG_ODDS + a))[k == SITE]), -5, 5) for k in range(8)])
    fitted = expit(LOG_ODDS + own[SITE])
    variances = 1 / np.bincount(SITE, fitted * (1 - fitted))

    def restricted_deviance(tau2):
        w = 1 / (variances + tau2)
        return -np.log(w).sum() + np.log(w.sum()) + w @ (own - np.average(own, weights=w)) ** 2

    tau2 = minimize_scalar(restricted_deviance, bounds=(0, 5), options={"xatol": 1e-9}).x
    mean = np.average(own, weights=(w := 1 / (variances + tau2)))
    reach = t.ppf(0.975, 7) * np.sqrt(tau2 + np.average((own - mean) ** 2, weights=w) / 7)
    found = report.to_dict()["sites"]["intercept"]
    assert [found[key] for key in ("mean", "tau2", "low", "high")] == approx(
        [mean, tau2, mean - reach, mean + reach], abs=1e-5
    )
    assert [site["value"] for site in found["estimates"].values()] == approx(mean + tau2 * w * (own - mean), abs=1e-5)
    assert "new-site" in [finding.kind for finding in report.findings]


def test_a_site_with_no_events_is_shrunken_and_not_dropped():
    site = np.where((np.arange(len(Y)) < 30) & ~Y, 8, SITE)
    result = cb.evaluate(Y, P, sites=site)
    shift = result.sites.intercept
    assert shift.estimates["8"].own is None and shift.low - 1 < shift.estimates["8"].value < shift.mean
    assert any(label.get_text().startswith("8 (0/") for label in drawn(result, figure="sites").get_yticklabels())


@pytest.mark.parametrize("count", [3, 400])
def test_very_few_events_give_a_finite_range_or_a_refusal(count):
    sites, risk = np.arange(len(P)) % count, P / 100
    shift = cb.evaluate(np.arange(len(P)) < 10, risk, sites=sites).sites.intercept
    assert -100 < shift.low < np.log(10 / risk.sum()) < shift.high < 100
    with pytest.raises(cb.InputError, match="10 of each outcome"):
        cb.evaluate(np.arange(len(P)) < 1, risk, sites=sites)


def test_sites_from_a_file(run, run_json, tmp_path, report):
    pl.DataFrame({"label": Y, "prob": P, "hospital": SITE}).write_csv(path := tmp_path / "risks.csv")
    found = run_json("report", path, "--sites", "hospital")["sites"]
    assert (found["n"], found["intercept"]["low"]) == (8, approx(report.sites.intercept.low))
    assert "--by" in run("report", path, "--sites", "hospital", "--by", "label")[2]


@pytest.mark.parametrize(
    "keywords",
    [{"probs": P, "sites": SITE % 2}, {"confidence": P, "sites": SITE}, {"probs": P, "sites": SITE, "by": SITE}],
)
def test_sites_are_refused_by_name_where_they_cannot_be_pooled(keywords):
    with pytest.raises(cb.InputError, match=r"^sites"):
        cb.evaluate(Y, **keywords)


def test_the_range_at_a_new_site_covers():
    assert simulated.coverage("clustered", 0.5, 30).min() >= 0.85


@pytest.mark.real_data
def test_the_stroke_trial_s_countries_are_pooled_as_by_metafor(data):
    options = {"label": "dead_or_dependent", "probs": "EXPDD", "sites": "COUNTRY", "drop_missing": True}
    result = cb.evaluate(cb.read(data / "stroke_trial.csv", **options))
    shift = result.sites.intercept
    assert result.sites.n == 33 and result.unbinned.risk.intercept_in_the_large.value == approx(-0.005, abs=5e-4)
    assert (shift.mean, shift.tau2, shift.low, shift.high) == approx(
        (-0.383403, 0.144575, -1.171444, 0.404637), abs=1e-5
    )


@pytest.mark.real_data
def test_the_brier_score_of_censored_outcomes_has_risk_regression_s_interval(data):
    rows = cb.read(data / "gbsg_5_year.csv", label="status", probs="risk_5y", time="time", horizon=5)
    limits = cb.evaluate(rows).intervals.brier
    assert (limits.low, limits.high) == approx((0.208, 0.239), abs=0.0015)


def test_sorting_many_rows_does_not_narrow_a_difference():
    rng = np.random.default_rng(0)
    risks = rng.random(40_000)
    y, others = rng.random(len(risks)) < risks, risks ** np.exp(rng.normal(0, 0.05, len(risks)))

    def width(order):
        result = cb.compare(
            {"a": cb.Predictions(y[order], risks[order]), "b": cb.Predictions(y[order], others[order])}, paired=True
        )
        return (found := result.risk_differences["b"]["slope"]).high - found.low

    assert width(np.lexsort((others - risks, y))) == pytest.approx(width(slice(None)), rel=0.15)
