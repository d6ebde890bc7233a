"""The risk-coverage curve and the certified threshold."""

import itertools
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.stats import binom, binomtest

import calibrant as cb
from calibrant.selective.certify import BettingMartingale
from simulations import risk

ANSWERS = st.lists(st.tuples(st.booleans(), st.sampled_from([0.0, 0.3, 0.5, 0.9, 0.95, 1.0])), min_size=1, max_size=30)


def sample(n, seed=0):
    rng = np.random.default_rng(seed)
    confidence = 1 - rng.random(n) / 2
    return rng.random(n) >= 8 * (1 - confidence) ** 4, confidence


def tied(*levels):
    """(correct, confidence) from (confidence, rows, errors) triples."""
    correct = np.concatenate([np.arange(rows) >= errors for _, rows, errors in levels])
    return correct, np.repeat([level[0] for level in levels], [level[1] for level in levels])


def select(correct, confidence, max_risk=0.05, **options):
    return cb.select_threshold(correct, confidence=confidence, max_risk=max_risk, **options)


def wealth(bettor, payoffs):
    return sum(w * math.prod(1 + s * x for x in payoffs) for s, w in zip(bettor.stakes, bettor.shares, strict=True))


def test_the_area_without_ties_is_the_mean_risk_of_the_top_k():
    curve = cb.risk_coverage([1, 0, 1, 0], confidence=[0.9, 0.8, 0.7, 0.6])
    assert curve.aurc == approx((0 + 1 / 2 + 1 / 3 + 2 / 4) / 4)
    assert curve.excess_aurc == approx(curve.aurc - (0.5 + 0.5 * math.log(0.5)))
    assert curve.coverages.tolist() == [0.25, 0.5, 0.75, 1]


def test_tied_rows_give_one_area_in_any_order():
    assert {cb.risk_coverage(y, confidence=[0.9] * 4).aurc for y in itertools.permutations([0, 0, 1, 1])} == {0.5}


@given(ANSWERS, st.data())
def test_the_area_matches_its_definition_and_weights_match_repetition(answers, data):
    correct, confidence = map(np.array, zip(*answers, strict=True))
    weights = data.draw(st.lists(st.integers(1, 4), min_size=len(correct), max_size=len(correct)))
    curve = cb.risk_coverage(correct, confidence=confidence, sample_weight=weights)
    correct, confidence = correct.repeat(weights), confidence.repeat(weights)
    assert curve.aurc == approx(np.mean([1 - correct[confidence >= c].mean() for c in confidence]))
    assert curve.points[-1].coverage == 1


def test_one_probability_is_thresholded_on_the_confidence_in_its_answer():
    correct, confidence = sample(2_000)
    says_yes = np.arange(2_000) % 3 == 0
    p, y = np.where(says_yes, confidence, 1 - confidence), says_yes == correct
    expected = select(correct, confidence)
    for scores in ({"probs": p}, {"logits": np.log(p / (1 - p))}, {"probs": np.column_stack([1 - p, p])}):
        rule = cb.select_threshold(y, max_risk=0.05, **scores)
        assert (rule.threshold, rule.coverage) == (expected.threshold, expected.coverage)
    assert "max(p, 1 - p)" in " ".join(str(cb.select_threshold(y, p, max_risk=0.05)).split())


@pytest.mark.parametrize("seed", range(4))
def test_the_rule_is_the_widest_whose_wealth_passes(seed):
    correct, confidence = sample(400, seed)
    bettor, payoffs = BettingMartingale.suited_to(400, 0.1, 0.05, False), np.where(correct, 0.1 / 0.9, -1)
    passing = [c for c in confidence if wealth(bettor, payoffs[confidence >= c]) >= 20]
    rule = select(correct, confidence, 0.1)
    assert rule.accepted == np.sum(confidence >= min(passing)) == np.sum(confidence >= rule.threshold)
    assert rule.risk == approx(1 - correct[confidence >= rule.threshold].mean())
    assert binom.cdf(rule.errors, rule.accepted, 0.1) <= 0.05


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("clustered", [False, True])
def test_a_threshold_takes_whole_ties_in_any_precision(dtype, clustered):
    correct, confidence = tied((0.95, 900, 9), (0.9, 900, 9), (0.89, 300, 150))
    confidence = confidence.astype(dtype)
    rule = select(correct, confidence, cluster=np.arange(2_100) if clustered else None)
    assert rule.accepted == 1_800 == np.sum(confidence >= rule.threshold)
    assert np.sum(confidence.astype(float) >= rule.threshold) == 1_800


def test_row_order_changes_nothing():
    correct, confidence = sample(3_000)
    confidence, cluster, order = confidence.round(2), np.arange(3_000) // 3, np.random.default_rng(1).permutation(3_000)
    for clusters, shuffled in ((None, None), (cluster, cluster[order])):
        rule, other = (
            select(correct, confidence, cluster=clusters),
            select(correct[order], confidence[order], cluster=shuffled),
        )
        assert rule.accepted > 0
        assert (rule.threshold, rule.accepted) == (other.threshold, other.accepted)


def test_confident_errors_do_not_block_a_wide_rule():
    assert select(*tied((1.0, 20, 10), (0.9, 3_000, 30), (0.5, 500, 250))).threshold == 0.9


@pytest.mark.parametrize(("max_risk", "delta"), [(0.05, 0.05), (0.01, 0.05), (0.1, 0.01)])
def test_a_faultless_model_needs_little_more_than_the_least_that_any_method_could(max_risk, delta):
    least = math.ceil(math.log(delta) / math.log1p(-max_risk))
    rule = select(*tied((0.9, least - 1, 0)), max_risk, delta=delta)
    assert (rule.threshold, rule.coverage, rule.risk) == (None, 0, None)
    assert least <= rule.shortfall.rows_needed == rule.shortfall.fewest <= least + 1
    assert select(*tied((0.9, rule.shortfall.rows_needed, 0)), max_risk, delta=delta).coverage == 1


@pytest.mark.parametrize("clustered", [False, True])
def test_the_rows_said_to_be_needed_are_enough(clustered):
    def rule(copies):
        correct, confidence = (np.tile(column, copies) for column in tied((0.9, 50, 1), (0.6, 50, 25)))
        cluster = np.arange(100 * copies) % 50 + 50 * (np.arange(100 * copies) // 100)
        return select(correct, confidence, cluster=cluster if clustered else None)

    copies = math.ceil(rule(1).shortfall.rows_needed / 100)
    assert rule(copies).threshold == 0.9
    assert rule(copies // 2).threshold is None


@pytest.mark.parametrize("cluster", [None, np.arange(1_000)])
def test_a_hopeless_model_is_not_told_to_collect_more(cluster):
    rule = select(*tied((0.9, 1_000, 200)), cluster=cluster)
    assert rule.shortfall.closest is rule.shortfall.rows_needed is None
    assert "may not help" in " ".join(str(rule).split())


def test_copying_rows_within_clusters_adds_no_evidence():
    correct, confidence = sample(1_000)
    once, copies = select(correct, confidence, cluster=np.arange(1_000)), np.arange(1_000) % 7 + 1
    copied = select(
        correct.repeat(copies), confidence.repeat(copies), cluster=np.arange(1_000).repeat(copies).astype(str)
    )
    assert once.threshold == copied.threshold is not None
    assert (once.coverage, once.risk, once.curve.aurc) == approx((copied.coverage, copied.risk, copied.curve.aurc))
    assert select(*tied((0.9, 10_000, 0)), cluster=np.arange(10_000) % 30).threshold is None


def test_clusters_of_low_confidence_can_still_be_certified():
    assert select(*tied((0.1, 200, 0)), cluster=np.arange(200)).coverage == 1


def test_a_tiny_delta_does_not_read_as_certainty():
    assert "99.9999999% confidence" in select(*tied((0.9, 2_000, 0)), delta=1e-9).to_markdown()


def test_the_cluster_rule_matches_a_plain_walk():
    correct, confidence = sample(2_400, 3)
    cluster = np.random.default_rng(0).integers(0, 500, 2_400)
    members = [cluster == name for name in np.unique(cluster)]
    bettor, budget, passing = BettingMartingale.suited_to(len(members), 0.1, 0.05, True), 0, []
    for hundredths in range(99, -1, -1):  # Stricter thresholds hold too few rows to pass.
        budget += 0.005 * (hundredths in (99, 95, 90, 80, 65, 50, 0))
        payoffs = np.where(correct, 0.1 / 0.9, -1) * (confidence >= hundredths / 100)
        budget *= budget > 0 and wealth(bettor, [payoffs[rows].mean() for rows in members]) * budget >= 1
        passing += [hundredths / 100] if budget else []
    assert select(correct, confidence, 0.1, cluster=cluster).threshold == min(passing) > 0.5


@pytest.mark.parametrize(("errors", "verdict"), [(10, "confirmed"), (50, "consistent"), (90, "contradicted")])
def test_the_check_on_test_rows_has_an_exact_interval(errors, verdict):
    correct, confidence = tied((0.9, 1_000, errors), (0.5, 1_000, 500))
    test = select(*tied((0.9, 500, 0)), test=cb.Predictions(correct, confidence=confidence)).test
    assert (test.coverage, test.errors, test.verdict) == (0.5, errors, verdict)
    assert (test.low, test.high) == approx(tuple(binomtest(errors, 1_000).proportion_ci()))


def test_a_check_that_accepts_nothing_says_so():
    rule = select(*tied((0.9, 500, 0)), test=cb.Predictions([1], confidence=[0.5]))
    assert rule.test.verdict == "nothing accepted"
    assert rule.to_dict()["test"]["risk"] is None
    assert "accepts nothing" in rule.to_html()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_risk": 5}, "max_risk"),
        ({"delta": 0}, "delta"),
        ({"sample_weight": [1, 2]}, "weighted rows"),
        ({"by": ["a", "b"]}, "within a group"),
        ({"cluster": ["a", None]}, "missing"),
        ({"test": ([1], [0.5])}, "must be a Predictions"),
        ({"test": cb.Predictions([1], [0.5])}, "view"),
        ({"test": cb.Predictions([1], confidence=[0.5], cluster=[1])}, "clusters"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, words):
    with pytest.raises(cb.InputError, match=words):
        select([1, 0], [0.9, 0.6], **options)


def test_equal_weights_are_no_weights():
    assert select(*sample(500), sample_weight=np.full(500, 40.0)).to_dict() == select(*sample(500)).to_dict()


@pytest.mark.parametrize("levels", [10, 100_000])
def test_the_guarantee_holds_where_reading_the_curve_fails(levels):
    _, over, _, uncorrected = risk.independent_rows(risk.Population("flat, just over", levels=levels), 500, 0.05, 400)
    assert over <= 0.05 < 0.5 < uncorrected


def test_the_rule_keeps_most_of_the_possible_coverage():
    coverage, over, *_ = risk.independent_rows(risk.Population("steep"), 2_000, 0.05, 100)
    assert coverage > 0.76 and over <= 0.05


def test_the_guarantee_holds_for_clusters_where_ignoring_them_fails():
    _, over, _, ignored, covered = risk.clustered_rows(risk.Population("flat, just over"), 300, 0.8, 0, 200)
    assert over <= 0.05 < 0.1 < ignored
    assert covered >= 0.95


def write(path, correct, confidence, **columns):
    pl.DataFrame({"correct": correct, "confidence": confidence, **columns}).write_csv(path)
    return path


def test_the_command_agrees_with_python_and_writes_every_form(run, run_json, tmp_path):
    val, test = write(tmp_path / "val.csv", *sample(2_000)), write(tmp_path / "test.csv", *sample(2_000, 1))
    result = run_json("threshold", val, "--max-risk", 0.05, "--test", test)
    assert result == cb.select_threshold(cb.read(val), max_risk=0.05, test=cb.read(test)).to_dict()
    page, figure = tmp_path / "rule.html", tmp_path / "rule.png"
    code, out, _ = run(
        "threshold", val, "--max-risk", 0.05, "--test", test, "--markdown", "--html", page, "--plot", figure
    )
    assert code == 0 and out.startswith("## ") and figure.read_bytes().startswith(b"\x89PNG")
    assert f"at least {result['threshold']}," in out and f"at least {result['threshold']}," in page.read_text()
    assert run_json("threshold", val, "--html", page)["aurc"] == result["curve"]["aurc"]


def test_the_command_honours_clusters_and_fails_on_a_contradiction(run, run_json, tmp_path):
    val = write(tmp_path / "val.csv", *tied((0.9, 1_000, 0)), patient=np.arange(1_000) % 20)
    result = run_json("threshold", val, "--max-risk", 0.05, "--cluster", "patient")
    assert result["threshold"] is None
    assert result["shortfall"]["rows_needed"] == 50 * result["shortfall"]["clusters_needed"]
    test = write(tmp_path / "t.csv", *tied((0.9, 100, 30)))
    assert run("threshold", val, "--max-risk", 0.05, "--test", test, "--cluster", "none")[0] == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--max-risk", "5"], "--max-risk"),
        (["--delta", "0.1"], "--max-risk"),
        (["--max-risk", "0.1", "--test", "examples/digits.csv"], "cannot test it"),
        (["--json", "--markdown"], "Choose one"),
    ],
)
def test_the_command_names_a_bad_flag(run, flags, words):
    code, out, err = run("threshold", "examples/digits.csv", *flags)
    assert (code, out) == (2, "") and words in err


@pytest.mark.real_data
def test_a_rule_from_cifar_validation_rows_holds_on_its_test_rows(data):
    val, test = (cb.read(data / f"cifar100_resnet50_{part}.npz") for part in ("val", "test"))
    rule = cb.select_threshold(val, max_risk=0.05, test=test)
    assert rule.coverage > 0.4 and rule.test.verdict == "confirmed"


def test_a_threshold_whose_pooled_rows_are_over_the_limit_is_not_taken():
    # 1,000 clusters of one right answer each, and one of 1,000 less confident answers, half of them wrong.
    correct, confidence = tied((0.99, 1_000, 0), (0.9, 1_000, 500))
    rule = select(correct, confidence, cluster=np.minimum(np.arange(2_000), 1_000))
    assert (rule.accepted, rule.errors) == (1_000, 0)
    rule = select(correct, np.full(2_000, 0.9), cluster=np.minimum(np.arange(2_000), 1_000))
    assert rule.threshold is None and "pooled" in str(rule)


def test_the_rows_that_chose_a_rule_cannot_test_it():
    correct, confidence = sample(2_000)
    with pytest.raises(cb.InputError, match="cannot test it"):
        select(correct, confidence, test=cb.Predictions(correct[::-1], confidence=confidence[::-1]))
