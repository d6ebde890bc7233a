"""Seeds and folds, the headline, differences by group, and the figures of many models."""

import io

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit

import calibrant as cb
from calibrant.stats.runs import Scatter, run_reach
from simulations.runs import coverage
from tests import reference

N = 2_000
_RNG = np.random.default_rng(0)
Z = _RNG.normal(0, 2, N)
Y = (_RNG.random(N) < expit(Z)).astype(int)
SITE = np.array(["north", "south"])[np.arange(N) % 2]


def scores(scale, seed, spread=0.1):
    rng = np.random.default_rng(seed)
    return expit(Z * scale * rng.lognormal(0, spread) + rng.normal(0, 0.2, N))


def runs(scale, seeds, **keywords):
    return [cb.Predictions(Y, scores(scale, seed), **keywords) for seed in seeds]


def width(difference):
    return difference.high - difference.low


def kinds(result):
    return [finding.kind for finding in result.findings]


@pytest.fixture(scope="module")
def result():
    return cb.compare({"plain": runs(3, range(4), by=SITE), "scaled_%": runs(1, range(4, 8), by=SITE)})


def test_each_model_has_its_mean_and_sample_deviation(result):
    eces = [reference.ece(Y, scores(3, seed)) for seed in range(4)]
    found = result.to_dict()["models"]["plain"]
    assert (found["runs"], found["ece"]["mean"], found["ece"]["sd"]) == approx((4, np.mean(eces), np.std(eces, ddof=1)))
    assert found["brier"]["mean"] == approx(np.mean([(scores(3, seed) - Y) ** 2 for seed in range(4)]))
    north = [reference.ece(Y[::2], scores(3, seed)[::2]) for seed in range(4)]
    assert found["groups"]["north"]["ece"]["mean"] == approx(np.mean(north))
    assert (kinds(result)[0], result.best, result.worst) == ("better", "scaled_%", "plain")


def test_the_reach_of_runs_is_welchs_or_students_whichever_is_wider():
    few, many = [1.0, 1.1, 1.05], [1.0, 1.4, 0.7, 1.2, 0.9, 1.3]
    for first, second, is_pooled in (few, many, True), (many[:3], few, False):
        low, high = stats.ttest_ind(first, second, equal_var=is_pooled).confidence_interval()
        assert run_reach([Scatter.of(first), Scatter.of(second)], 0.05) == approx((high - low) / 2, rel=1e-5)


def test_one_recipe_is_seldom_told_from_itself():
    assert coverage("one recipe, runs differ much", "seeds", (3, 3), 1_000, 40).min() >= 0.9


@pytest.mark.parametrize("paired", [None, False])
def test_more_runs_of_the_same_rows_do_not_make_more_rows(paired):
    first, second = cb.Predictions(Y, scores(3, 0)), cb.Predictions(Y, scores(1, 1))
    alone = cb.compare(first, second, paired=paired).differences["model 2"].brier
    copies = cb.compare({"a": [first] * 9, "b": [second] * 9}, paired=paired)
    assert width(copies.differences["b"].brier) == approx(width(alone), rel=0.1)
    assert "identical-runs" in kinds(copies)


def test_runs_in_unknown_orders_are_not_taken_for_fresh_rows():
    orders = [np.random.default_rng(seed).permutation(N) for seed in range(8)]
    shuffled = [cb.Predictions(Y[own], scores(3 if k < 4 else 1, 0)[own]) for k, own in enumerate(orders)]
    alone = cb.compare(shuffled[0], shuffled[4]).differences["model 2"].brier
    found = cb.compare({"a": shuffled[:4], "b": shuffled[4:]})
    assert found.pairing == "none" and width(found.differences["b"].brier) > 0.9 * width(alone)


@pytest.mark.parametrize("has_ids", [True, False])
def test_folds_are_compared_fold_by_fold_in_any_order(has_ids):
    def folds(scale, order):
        rows = {f"fold {k}": np.arange(k, N, 5) for k in order}
        return {k: cb.Predictions(Y[r], expit(scale * Z[r]), ids=r if has_ids else None) for k, r in rows.items()}

    found = cb.compare({"a": folds(2, range(5)), "b": folds(2.1, range(4, -1, -1))}, paired=True)
    assert found.paired_runs and found.differences["b"].nll.sign == 1
    assert width(found.differences["b"].nll) < found.models["a"].nll.sd


def test_a_false_alarm_in_one_of_many_folds_does_not_lift_the_lower_limit():
    rng = np.random.default_rng(0)
    found = cb.compare({"calibrated": [cb.Predictions(rng.random(N) < expit(Z), expit(Z)) for _ in range(80)]})
    assert any(report.ece.low > 0 for report in found.reports["calibrated"].values())
    assert found.models["calibrated"].ece.low == 0


def test_a_lone_run_is_taken_to_vary_as_the_others_do():
    found = cb.compare({"once": runs(3, [9])[0], "often": runs(3, range(4))})
    assert found.models["once"].nll.sd is None and "one-run" in kinds(found)
    assert width(found.differences["often"].nll) > 2 * stats.t.ppf(0.975, 3) * found.models["often"].nll.sd


def test_an_infinite_nll_in_one_run_leaves_the_other_measures():
    broken = cb.Predictions(Y, np.where(np.arange(N) == 0, 1 - Y, scores(1, 0)))
    found = cb.compare({"a": runs(1, range(3)), "b": [broken, *runs(1, (3, 4))]})
    assert found.differences["b"].nll.low is None and found.differences["b"].ece.low < 0
    assert found.to_dict()["models"]["b"]["nll"]["mean"] is None and "infinite" in str(cb.results_table(found))


@pytest.mark.parametrize("models", [{"a": []}, {"a": [0.5, 0.2]}, {"a": runs(1, [0]), "b": None}])
def test_what_is_no_run_is_refused(models):
    with pytest.raises(cb.InputError, match="has no runs"):
        cb.compare(models)


def test_the_papers_table_in_three_formats(result):
    table, ece = cb.results_table(result), result.models["plain"].ece
    assert f"| {ece.mean:.3f} ± {ece.sd:.3f} |" in table.to_markdown()
    assert rf"& {ece.mean:.3f} $\pm$ {ece.sd:.3f} &" in table.to_latex() and r"scaled\_\%" in table.to_latex()
    rows = pl.read_csv(io.StringIO(table.to_csv()))
    assert rows.height == 6 and rows.select("ece_mean", "ece_sd").row(0) == (ece.mean, ece.sd)
    assert "4 runs of each model" in cb.methods_paragraph(result)


def test_the_headline_names_the_best_and_the_worst():
    found = cb.compare({name: runs(scale, [0])[0] for name, scale in zip("abcd", (2, 1.8, 5, 1), strict=True)})
    assert (kinds(found)[0], found.best, found.worst) == ("ranking", "d", "c")
    assert "d has the lowest ECE" in found.findings[0].text and "a difference beyond noise" in found.findings[0].text
    alike = cb.compare(*runs(1, range(3)))
    assert "cannot be told apart" in alike.findings[0].text


def test_the_headline_warns_of_a_winner_that_knows_nothing():
    models = {"a": runs(3, [0])[0], "b": runs(2, [0])[0], "constant": cb.Predictions(Y, np.full(N, Y.mean()))}
    assert "best Brier score, which rewards accuracy too, is that of b" in cb.compare(models).findings[0].text


def test_each_group_has_its_difference_and_a_worse_one_reaches_the_first_line():
    site = np.where(np.arange(N) < 20, "tiny", np.where(np.arange(N) < 500, "west", "east"))
    old, new = expit(Z * np.where(site == "west", 1, 6)), expit(Z * np.where(site == "west", 6, 1))
    found = cb.compare({"old": cb.Predictions(Y, old, by=site), "new": cb.Predictions(Y, new, by=site)})
    groups, west = found.group_differences["new"], site == "west"
    assert groups["west"].value == approx(reference.ece(Y[west], new[west]) - reference.ece(Y[west], old[west]))
    assert (groups["west"].sign, groups["east"].sign, groups["tiny"].low) == (1, -1, None)
    assert kinds(found)[0] == "better" and "(west), new is worse" in found.findings[0].text


def test_checkpoints_are_drawn_against_their_numbers():
    found = cb.compare({f"step-{step}": runs(k + 1, [0])[0] for k, step in enumerate(("500", "4k", "1000"))})
    (ax,) = found.plot(figure="trend").axes
    eces, floors = ax.lines[:2]
    reports = [found.reports[f"step-{step}"] for step in ("500", "1000", "4k")]
    assert eces.get_xdata().tolist() == [500, 1000, 4000]
    assert eces.get_ydata() == approx([report.ece.value for report in reports])
    assert floors.get_ydata() == approx([report.ece.noise_floor for report in reports])
    with pytest.raises(cb.InputError, match="needs groups"):
        found.plot(figure="grid")


def test_the_grid_and_the_error_rates_show_each_model_in_each_group(result):
    cells = [group for model in result.models.values() for group in model.groups.values()]
    assert [text.get_text() for text in result.plot(figure="grid").axes[0].texts] == [
        f"{c.ece.mean:.3f}" for c in cells
    ]
    points = result.plot(figure="error-rate").axes[0].lines[0].get_xydata()
    assert points == approx(np.array([(1 - cell.accuracy.mean, cell.ece.mean) for cell in cells[:2]]))


def test_crossed_groups_get_a_panel_for_each_level_of_the_other_column():
    by = {"severity": np.arange(N) % 3 + 1, "site": SITE}
    axes = cb.compare(*runs(1, range(2), by=by)).plot(figure="trend").axes
    assert [ax.texts[0].get_text() for ax in axes] == ["north", "south"] and axes[0].get_ylim() == axes[1].get_ylim()


def test_runs_of_several_labels_give_their_macro_means():
    y = np.column_stack([Y, 1 - Y]).astype(float)
    y[:100, 1] = np.nan
    made = {k: [np.column_stack([scores(k, seed), 1 - scores(1, seed)]) for seed in range(3)] for k in (1, 6)}
    found = cb.compare({k: [cb.MultiLabel(y, p) for p in own] for k, own in made.items()})
    eces = [(reference.ece(Y, p[:, 0]), reference.ece(1 - Y[100:], p[100:, 1])) for p in made[6]]
    assert found.models["6"].ece.mean == approx(np.mean(eces)) and found.differences["6"].brier.sign == 1


@pytest.mark.real_data
def test_ten_seeds_of_an_ecg_network(data, run_json, tmp_path):
    for seed, probabilities in enumerate(np.load(data / "ecg_10_seeds.npy")):
        np.save(tmp_path / f"{seed}.npy", probabilities)
    options = "--label-file", data / "ecg_labels.csv", "--kind", "probs"
    found = run_json("compare", f"ecg={tmp_path}/*.npy", *options)["models"]["ecg"]
    assert (found["runs"], found["ece"]["mean"]) == (10, approx(0.0124672, abs=1e-7))
    halves = run_json("compare", f"a={tmp_path}/[0-4].npy", f"b={tmp_path}/[5-9].npy", *options)
    assert halves["findings"][0]["kind"] == "undecided"
