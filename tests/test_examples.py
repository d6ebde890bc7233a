"""Each worked study runs in its quick mode, and shows what it is there to show."""

from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx

import calibrant as cb

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)  # As Python does for a script.
    return import_module


@pytest.fixture
def study(load, tmp_path):
    def quick(name, *files):
        results = load("study").run(load(name).main, name, [str(tmp_path / "new"), "--quick"])
        assert all((tmp_path / "new" / file).stat().st_size for file in files)
        return results

    return quick


def kinds(report):
    return [finding.kind for finding in report.findings]


def test_four_shapes_prints_the_known_table(study, capsys):
    study("four_shapes", "four-shapes.png")
    rows = [line.replace("|", " ").split() for line in capsys.readouterr().out.splitlines()]
    for row in (  # Computed independently, before this package was written.
        "As is 0.772 0.1463 0.1463 0.302 0.296 0.3640 0.9277",
        "T = 2.881 0.772 0.0092 0.0120 0.037 0.040 0.3142 0.5759",
        "Base rate, ties split 0.252 0.0092 0.0139 0.009 0.034 0.7508 1.3879",
        "As is 0.1463 0.1463 0.1469 0.1472",
    ):
        assert row.split() in rows


def test_every_pitfall_is_flagged_and_the_bias_goes_both_ways(study, load):
    rates, means = study("pitfalls", "pitfalls.png")
    assert rates.pop("Control: calibrated") == 0
    del rates["Too few bins, fewer rows"]  # Ten samples cannot pin down its rate; the next test does.
    assert rates.pop("Too few bins") >= 0.8 and set(rates.values()) == {1}
    pitfalls = load("pitfalls")
    assert means["ECE"][-1, 0] < pitfalls.TRUE_ECE / 3 and means["ECE"][0, -1] > 3 * pitfalls.TRUE_ECE
    assert means["Plug-in RMS error"][1, -1] > 1.5 * pitfalls.TRUE_RMS
    assert means["Debiased RMS error"][1:, -1] == approx(pitfalls.TRUE_RMS, abs=0.01)


def test_error_hidden_by_coarse_bins_is_usually_found_in_a_modest_sample(load):
    reports = [cb.evaluate(load("pitfalls").wavy(np.random.default_rng(seed), 2_000), n_bins=5) for seed in range(100)]
    assert sum("hidden-by-bins" in kinds(report) for report in reports) > 50
    assert sum(bool({"hidden-by-bins", "moves-with-bins"} & {*kinds(report)}) for report in reports) > 75


@pytest.mark.parametrize(("model", "n"), [("base_rate", 100), ("base_rate", 2_000), ("calibrated", 300)])
def test_bins_are_seldom_said_to_hide_an_error_that_is_not_there(load, model, n):
    draw = getattr(load("pitfalls"), model)
    reports = [cb.evaluate(draw(np.random.default_rng(seed), n)) for seed in range(60)]
    assert sum("hidden-by-bins" in kinds(report) for report in reports) <= 3


@pytest.mark.parametrize(("n", "is_noisy"), [(200, True), (20_000, False)])
def test_noise_is_blamed_only_where_it_dominates(load, n, is_noisy):
    report = cb.evaluate(load("pitfalls").wavy(np.random.default_rng(0), n), n_bins=100)
    assert ("inflated-by-noise" in kinds(report)) == is_noisy
    assert ("thin-mce" in kinds(report)) == is_noisy  # The worst bins hold a few rows each.


def test_recalibration_is_suggested_only_for_a_model_that_ranks():
    rng = np.random.default_rng(0)
    chance = rng.uniform(0.3, 1, 2_000)
    correct = rng.random(2_000) < chance
    for confidence, ranks in (chance / 3, True), (rng.permutation(chance) / 3, False):
        (finding,) = (f for f in cb.evaluate(correct, confidence=confidence).findings if f.kind == "no-skill")
        assert ("recalibrating" in finding.text) == ranks


def test_the_clinical_paper_finds_the_faulty_site(study, tmp_path):
    files = "figure.pdf", "forest.png", "sites.png", "net-benefit.png", "table.tex", "methods.tex"
    report, rules = study("clinical", *(f"clinical-{file}" for file in files))
    assert (report.n_clusters, report.group_summary.worst) == (450, "West")
    slides = pl.read_csv(tmp_path / "new" / "clinical-predictions.csv")
    assert slides.group_by("patient").agg(pl.col("site").n_unique())["site"].max() == 1
    assert "Sensitivity at 10" in (tmp_path / "new" / "clinical-table.tex").read_text()
    (referral,) = report.unbinned.risk.referral
    assert referral.sensitivity == approx((slides.filter(malignant=1)["risk"] >= 0.1).mean())
    assert slides.filter(1 - pl.col("risk") >= rules[0.1].threshold)["malignant"].mean() < 0.1


@pytest.mark.frameworks
def test_smoothing_makes_a_network_underconfident_and_a_temperature_repairs_it(study):
    before, after, temperatures = study("training", "training.png")
    name = "Label smoothing 0.1"
    assert before.paired_runs and min(min(model.accuracy.values) for model in before.models.values()) > 0.85
    assert max(temperatures[name]) < 1 < min(temperatures["Plain"])
    assert max(after.models[name].ece.values) < min(before.models[name].ece.values) / 3


@pytest.mark.frameworks
def test_a_clean_temperature_does_not_survive_corruption(study):
    groups = study("shift", "shift.png").models["Plain, scaled"].groups
    clean, worst = ([own for name, own in groups.items() if name.endswith(level)] for level in "05")
    assert np.ptp([own.ece.mean for own in clean]) == approx(0, abs=1e-6), "level 0 is always the clean image"
    assert max(clean[0].ece.values) < 0.04 and np.mean([own.ece.mean for own in worst]) > 0.2
    assert max(own.accuracy.mean for own in worst) < clean[0].accuracy.mean


@pytest.mark.frameworks
def test_a_language_models_three_confidences_are_read_from_its_log(study):
    records, reports, rules = study("language_model", "language-model.png")
    assert {report.n for report in reports.values()} == {len(records)}
    token = reports["token"]
    assert token.mean_confidence == approx(np.mean([np.exp(sum(r["token_logprobs"])) for r in records]))
    assert token.accuracy == approx(np.mean([r["predicted"].lower().endswith(r["label"]) for r in records]))
    assert token.auroc > 0.6 and "no-skill" in kinds(reports["verbalised"])
    assert all(rule.threshold is None for (source, _), rule in rules.items() if source == "verbalised")
