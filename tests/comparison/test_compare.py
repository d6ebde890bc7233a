"""Comparing models, and the release gate."""

import numpy as np
import polars as pl
import pytest
import reference
from pytest import approx
from scipy.special import softmax
from scipy.stats import ttest_rel

import calibrant as cb
from simulations import comparisons, decisions, false_alarms

Y, LOGITS = reference.classifier(4_000, 4)
IDS = np.array([f"q{k}" for k in range(len(Y))])


def model(temperature, rows=slice(None), ids=False, **options):
    return cb.Predictions(Y[rows], logits=LOGITS[rows] * temperature, ids=IDS[rows] if ids else None, **options)


def test_differences_match_the_reference():
    comparison = cb.compare(model(2, name="before"), model(1, name="after"))
    found = comparison.differences["after"]
    (before, after) = (reference.logit_rows(Y, LOGITS * t) for t in (2, 1))
    assert found.ece.value == approx(reference.ece(*after[:2]) - reference.ece(*before[:2]))
    assert (found.accuracy.value, found.accuracy.sign) == (0, 0)
    for difference, k in ((found.brier, 2), (found.nll, 3)):
        textbook = ttest_rel(after[k], before[k]).confidence_interval()
        assert difference.low < textbook.low < textbook.high < difference.high
        assert difference.high - difference.low < 1.3 * (textbook.high - textbook.low)
    assert (comparison.pairing, comparison.findings[0].kind) == ("row", "better")


def test_ids_pair_rows_in_any_order():
    shuffled = np.random.default_rng(0).permutation(len(Y))
    by_id, by_row = cb.compare(model(2, ids=True), model(1.8, shuffled, ids=True)), cb.compare(model(2), model(1.8))
    assert (by_id.pairing, by_id.n_shared) == ("id", len(Y))
    for measure in ("ece", "brier"):
        ours, expected = (vars(getattr(c.differences["model 2"], measure)) for c in (by_id, by_row))
        assert ours == approx(expected)


def test_different_rows_are_unpaired_and_it_says_so():
    paired, unpaired = cb.compare(model(2), model(1.8)), cb.compare(model(2), model(1.8, slice(None, None, -1)))
    assert not unpaired.paired and "Unpaired" in str(unpaired)
    assert unpaired.differences == cb.compare(model(2), model(1.8, slice(None, None, -1)), paired=False).differences
    assert (paired.differences["model 2"].brier.sign, unpaired.differences["model 2"].brier.sign) == (-1, 0)
    with pytest.raises(cb.InputError, match="same rows"):
        cb.compare(model(2), model(1, slice(100)), paired=True)


def test_no_row_is_dropped_when_only_some_ids_match():
    comparison = cb.compare(model(2, slice(3_000), ids=True), model(1, slice(1_000, None), ids=True))
    assert (comparison.pairing, comparison.n_shared) == ("some ids", 2_000)
    assert [report.n for report in comparison.reports.values()] == [3_000, 3_000]


def test_a_repeated_id_is_a_cluster():
    once, copies = np.arange(500), np.repeat(np.arange(500), 8)
    single, repeated = (
        cb.compare(model(2, rows, True), model(1, rows, True)).differences["model 2"] for rows in (once, copies)
    )
    assert repeated.brier.high - repeated.brier.low == approx(single.brier.high - single.brier.low, rel=0.3)


def test_one_sample_a_question_against_several():
    once, copies = np.arange(2_000), np.repeat(np.arange(2_000), 4)
    assert cb.compare(model(2, once, True), model(1, copies, True, cluster=IDS[copies])).findings[0].kind == "better"
    with pytest.raises(cb.InputError, match="only some"):
        cb.compare(model(2, once, True), model(1, once, True, cluster=once % 50))


def test_one_binning_and_joint_intervals():
    three = cb.compare({"a": model(1), "b": model(2), "c": model(3)}, strategy="quantile", n_bins=5)
    pooled = np.concatenate([softmax(LOGITS * t, axis=1).max(axis=1) for t in (1, 2, 3)])
    for report in three.reports.values():
        assert report.settings.edges[1:-1] == approx(reference.inner_edges(pooled, 5, "quantile"))
    assert three.differences["b"].brier.high > cb.compare({"a": model(1), "b": model(2)}).differences["b"].brier.high


def test_a_matrix_beside_confidences_is_scored_on_its_top_label():
    correct, confidence = reference.top_label(Y, softmax(LOGITS, axis=1))
    assert cb.compare(model(1), cb.Predictions(correct, confidence=confidence)).differences[
        "model 2"
    ].brier.value == approx(0)
    with pytest.raises(cb.InputError, match="different things"):
        cb.compare(model(1), cb.Predictions(correct, confidence))


def test_an_infinite_nll_has_no_interval():
    sure = cb.Predictions(Y, np.eye(4)[LOGITS.argmax(axis=1)])
    comparison = cb.compare(model(1), sure)
    assert comparison.to_dict()["differences"]["model 2"]["nll"] == {"value": None, "low": None, "high": None}
    assert "infinite" in str(comparison)


@pytest.mark.parametrize("scenario", ["both calibrated, different accuracy", "T = 1 and 0.7"])
@pytest.mark.parametrize("design", [("paired", 500), ("unequal", 20)], ids=str)
def test_coverage(scenario, design):
    assert comparisons.coverage(scenario, *design, 200).min() >= 0.91


@pytest.mark.parametrize(
    ("event", "arguments"),
    [
        (decisions.gate_fails_a_calibrated_model, ()),
        (decisions.gate_decides_at_the_limit, ("max_ece", 5_000)),
        (decisions.gate_decides_at_the_limit, ("max_brier", 50)),
        (decisions.gate_decides_at_the_relative_limit, (20,)),
    ],
)
def test_the_gate_is_rarely_wrong(event, arguments):
    assert decisions.rate(event, arguments, 200) <= false_alarms.most_alarms(200)


def test_the_three_verdicts():
    results = [cb.check(m, max_ece=0.05) for m in (model(1), model(2), model(1, slice(200)))]
    assert [(result.status, bool(result)) for result in results] == [
        ("pass", True),
        ("fail", False),
        ("inconclusive", False),
    ]


def test_the_rows_needed_are_roughly_enough():
    statuses = []
    for seed in range(30):
        y, logits = reference.classifier(200, 4, seed)
        needed = cb.check(y, logits=logits, max_ece=0.05).rows_needed
        y, logits = reference.classifier(min(needed or 50_000, 50_000), 4, seed + 100)
        statuses.append(cb.check(y, logits=logits, max_ece=0.05).status)
    assert statuses.count("pass") >= 15 and "fail" not in statuses


def test_a_base_rate_model_cannot_pass_on_accuracy_or_brier():
    flat = cb.Predictions(Y, np.full((len(Y), 4), 0.25))
    assert cb.check(flat, max_ece=0.05) and "No better than the base rate" in str(cb.check(flat, max_ece=0.05))
    for limit in ({"min_accuracy": 0.6}, {"max_brier": 0.5}):
        assert (cb.check(flat, max_ece=0.05, **limit).status, cb.check(model(1), max_ece=0.05, **limit).status) == (
            "fail",
            "pass",
        )


def test_baseline_and_groups():
    assert cb.check(model(2), baseline=model(1)).status == "fail"
    assert cb.check(model(1), baseline=model(2)).status == "pass"
    assert cb.check(model(2), baseline=model(1), margin=0.5).status == "pass"
    in_small_group = np.arange(len(Y)) < 400
    scores = {"logits": LOGITS * np.where(in_small_group, 9, 1)[:, None], "max_ece": 0.1}
    assert (cb.check(Y, **scores).status, cb.check(Y, **scores, by=in_small_group).status) == ("pass", "fail")
    assert cb.check(model(1, cluster=np.arange(len(Y)) % 5), max_ece=0.5, min_accuracy=0.1).status == "inconclusive"


@pytest.mark.parametrize("limits", [{}, {"max_ece": 5}, {"max_ece": float("nan")}, {"max_ece": 0.1, "margin": 0.1}])
def test_bad_limits(limits):
    with pytest.raises(cb.InputError):
        cb.check(model(1), **limits)


def test_a_baseline_has_the_same_kind_of_confidence():
    with pytest.raises(cb.InputError, match="source="):
        cb.check(model(1, source="token probability"), baseline=model(1, source="agreement"))


def test_command_line(run, run_json, tmp_path):
    for name, temperature, rows in (
        ("_good$.parquet", 1, 4_000),
        ("<b>bad.parquet", 2, 4_000),
        ("few.parquet", 1, 100),
    ):
        table = pl.DataFrame({"key": IDS, "label": Y, "logits": LOGITS * temperature})[:rows]
        table.sample(fraction=1, shuffle=True, seed=temperature).write_parquet(tmp_path / name)
    good, bad, few = tmp_path / "_good$.parquet", tmp_path / "<b>bad.parquet", tmp_path / "few.parquet"
    page = "--html", tmp_path / "out.html", "--plot", tmp_path / "out.svg"
    result = run_json("compare", good, bad, "--id", "key", *page)
    assert result["pairing"] == "id" and result["differences"]["<b>bad.parquet"]["ece"]["low"] > 0
    assert "<b>" not in (tmp_path / "out.html").read_text()
    assert [run("check", path, "--max-ece", "0.05", *page)[0] for path in (good, bad, few)] == [0, 1, 3]
    assert run("check", bad, "--baseline", good, "--markdown", *page)[0] == 1
    assert [run(*arguments)[0] for arguments in (("check", good), ("compare", good))] == [2, 2]


def test_runs_sorted_by_their_own_confidence_are_not_paired_by_row():
    rng = np.random.default_rng(0)
    runs = [cb.Predictions(rng.random(300) < c, confidence=c) for c in np.sort(rng.random((2, 300)))]
    assert (cb.compare(*runs).pairing, cb.compare(*runs, paired=True).pairing) == ("none", "row")


def test_repeated_ids_widen_each_models_own_interval():
    rng = np.random.default_rng(0)
    p, ids = rng.random(200), np.arange(200).repeat(5)
    y = rng.random(200) < p**2
    comparison = cb.compare({name: cb.Predictions(y[ids], p[ids], ids=ids) for name in "ab"})
    assert comparison.reports["b"].ece == cb.evaluate(y[ids], p[ids], cluster=ids).ece


def test_a_gate_fails_on_error_that_its_bins_hide():
    y = np.arange(4_000) % 20 < 9
    p = np.where(y, 0.48, 0.42)
    result = cb.check(y, p, max_ece=0.05, n_bins=10)
    assert [criterion.status for criterion in result.criteria] == ["pass", "fail"] and result.status == "fail"


def test_a_baseline_must_be_predictions():
    with pytest.raises(cb.InputError, match="baseline"):
        cb.check([0, 1], [0.2, 0.8], baseline="last.csv")


def test_weights_of_one_compare_as_no_weights():
    y, logits = reference.classifier(300, 3)
    plain, ones = (cb.Predictions(y, logits=logits, sample_weight=weights) for weights in (None, np.ones(300)))
    other = cb.Predictions(y, logits=2 * logits)
    expected, found = (cb.compare(first, other).differences["model 2"].ece for first in (plain, ones))
    assert vars(found) == pytest.approx(vars(expected))
