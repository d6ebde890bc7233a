"""Several raters, and events out of trials."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from pytest import approx

import calibrant as cb
from calibrant.data import votes
from simulations.outcomes import voted_successes

CLASSES = np.array(["cat", "dog", "eel"])
RNG = np.random.default_rng(0)
PROBS = RNG.dirichlet([1, 1, 1], 300)
RATINGS = (RNG.random((300, 5, 1)) > PROBS.cumsum(axis=1)[:, None]).sum(axis=2)
COUNTS = np.eye(3, dtype=int)[RATINGS].sum(axis=1)
SCORES = pd.DataFrame(PROBS, columns=[f"prob_{name}" for name in CLASSES])
ECE = reference.ece(*reference.top_label(RATINGS.ravel(), PROBS.repeat(5, axis=0)))
CAT_ECE = reference.ece(RATINGS.ravel() == 0, PROBS[:, 0].repeat(5))


def test_votes_give_the_report_of_a_row_for_each_vote():
    report = cb.evaluate(cb.Predictions.from_votes(COUNTS, PROBS))
    long = cb.evaluate(RATINGS.ravel(), PROBS.repeat(5, axis=0), cluster=np.arange(300).repeat(5))
    assert (report.ece.value, report.n_clusters, report.votes.n_votes) == (approx(ECE), 300, 1500)
    assert vars(report.ece) == approx(vars(long.ece))
    assert report.votes.total_variation == approx(np.abs(COUNTS / 5 - PROBS).sum(axis=1).mean() / 2)
    pairs = RATINGS[:, :, None] == RATINGS[:, None]
    assert report.votes.agreement == approx(pairs[:, ~np.eye(5, dtype=bool)].mean())
    redrawn = np.random.default_rng(1).multinomial(5, PROBS, (200, 300))
    assert report.votes.total_variation_floor == approx(np.abs(redrawn / 5 - PROBS).sum(axis=2).mean() / 2, abs=0.002)


def test_shares_and_very_many_votes_give_the_same_ece(monkeypatch):
    monkeypatch.setattr(votes, "MOST_ROWS", 2000)
    for counts in (COUNTS / 5, COUNTS * 10**9):
        assert len(rows := cb.Predictions.from_votes(counts, logits=np.log(PROBS))) < 3000
        assert cb.ece(rows) == approx(ECE)
    exact = cb.evaluate(cb.Predictions.from_votes(PROBS, PROBS))
    assert (exact.ece.value, exact.votes.total_variation) == approx((0, 0)) and exact.votes.agreement is None


def test_named_columns_are_matched_in_any_order():
    counts = pd.DataFrame(COUNTS, columns=[f"votes_{name}" for name in CLASSES]).iloc[:, ::-1]
    assert cb.ece(cb.Predictions.from_votes(counts, SCORES)) == approx(ECE)
    assert cb.ece(cb.read(SCORES.join(counts), votes="votes_*")) == approx(ECE)
    with pytest.raises(cb.InputError, match="'fox'"):
        cb.Predictions.from_votes(counts.rename(columns={"votes_eel": "votes_fox"}), SCORES)


def test_the_positive_class_of_two():
    cats, p = COUNTS[:, 0], PROBS[:, 0]
    both, named = np.column_stack([5 - cats, cats]), pd.DataFrame({"n_cat": cats, "n_other": 5 - cats})
    ways = [
        cb.Predictions.from_votes(both, p),
        cb.Predictions.from_votes(both, confidence=p),
        cb.Predictions.from_votes(both[:, ::-1], p, pos_label=0),
        cb.Predictions.from_votes(both[:, ::-1], np.column_stack([p, 1 - p]), pos_label=0),
        cb.Predictions.from_votes(pd.DataFrame({"yes": cats, "no": 5 - cats}), p),
        cb.Predictions.from_votes(named, p, pos_label="cat"),
        cb.read(named.assign(prob_cat=p), votes="n_*"),
        cb.read(named.assign(prob=p, n=5), label="n_cat", trials="n"),
        cb.read(named.assign(confidence=p, n=5), correct="n_cat", trials="n"),
        cb.read(pd.DataFrame(np.where(RATINGS, "no", "yes")).add_prefix("r").assign(prob=p), raters="r*"),
        cb.read(pd.DataFrame(np.where(RATINGS, "dog", "cat")).add_prefix("r").assign(prob_cat=p), raters="r*"),
    ]
    assert [cb.ece(rows) for rows in ways] == approx([CAT_ECE] * len(ways))
    with pytest.raises(cb.InputError, match="pos_label="):
        cb.Predictions.from_votes(named, p)


def test_raters_may_skip_items(run, run_json, tmp_path):
    cells, path = CLASSES[RATINGS].astype(object), tmp_path / "a.csv"
    cells[:100, 4], cells[100:120, 0], cells[7] = "", "unsure", ""
    SCORES.join(pd.DataFrame(cells).add_prefix("rater")).to_csv(path, index=False)
    assert "row 102 (the header is row 1), column 'rater0'" in run("report", path, "--raters", "rater*")[2]
    report, rated = run_json("report", path, "--raters", "rater*", "--ignore-index", "unsure"), np.isin(cells, CLASSES)
    item = np.nonzero(rated)[0]
    repeats = 60 // rated.sum(axis=1)[item]  # Every item counts equally, however many rated it.
    expected = reference.ece(*reference.top_label(RATINGS[rated].repeat(repeats), PROBS[item.repeat(repeats)]))
    assert (report["ece"]["value"], report["left_out"]) == (approx(expected), {"no votes": 1})


def test_lists_arrays_and_a_second_file(run_json, tmp_path):
    ids = [f"item{k}" for k in range(300)]
    np.savez(tmp_path / "a.npz", probs=PROBS, counts=COUNTS, ratings=RATINGS)
    pl.DataFrame({"probs": PROBS.tolist(), "counts": COUNTS.tolist(), "ratings": RATINGS.tolist()}).write_parquet(
        tmp_path / "a.parquet"
    )
    pd.DataFrame({"probs": PROBS.tolist(), "counts": COUNTS.tolist(), "ratings": RATINGS.tolist()}).to_csv(
        tmp_path / "a.csv"
    )
    SCORES.assign(id=ids).to_csv(tmp_path / "scores.csv", index=False)
    pd.DataFrame(COUNTS, columns=CLASSES).assign(id=ids)[::-1].to_csv(tmp_path / "votes.csv", index=False)
    commands = [
        (f"a.{ending}", *flag)
        for ending in ("npz", "parquet", "csv")
        for flag in (("--votes", "counts"), ("--raters", "ratings"))
    ]
    commands.append(("scores.csv", "--label-file", tmp_path / "votes.csv", "--votes", "cat,dog,eel"))
    for name, *options in commands:
        assert run_json("report", tmp_path / name, *options)["ece"]["value"] == approx(ECE), (name, options)


def test_independent_trials_count_as_their_rows():
    frame = pd.DataFrame({"prob": [0.1, 0.3, 0.5], "clicks": [130, 600, 250], "views": [1000, 2000, 500]})
    long = cb.evaluate(
        np.repeat([1, 0] * 3, [130, 870, 600, 1400, 250, 250]), frame.prob.to_numpy().repeat(frame.views)
    )
    assert cb.evaluate(cb.read(frame, label="clicks", trials="views")).ece.low is None  # Three clusters.
    assert vars(cb.evaluate(cb.read(frame, label="clicks", trials="views", cluster="none")).ece) == approx(
        vars(long.ece)
    )
    for clicks in (1001, 0.13):
        with pytest.raises(cb.InputError, match="not a count of the row's trials"):
            cb.read(frame.assign(clicks=clicks), label="clicks", trials="views")


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ([[1, -1], [1, 1]], "-1 is not a count"),
        ([[1, np.nan], [1, 1]], "missing"),
        ([1, 2], "shape"),
        ([[0, 0]] * 2, "no votes"),
    ],
)
def test_bad_counts_are_refused(counts, words):
    with pytest.raises(cb.InputError, match=words):
        cb.Predictions.from_votes(counts, [0.5, 0.5])


def test_compare_check_and_fit(run, run_json, tmp_path):
    order, options = np.random.default_rng(0).permutation(300), ("--votes", "votes")
    a, b, c = (tmp_path / f"{name}.npz" for name in "abc")
    np.savez(a, logits=np.log(PROBS), votes=COUNTS, id=np.arange(300))
    np.savez(b, logits=3 * np.log(PROBS)[order], votes=COUNTS[order], id=order)
    comparison = run_json("compare", a, b, *options)
    assert (comparison["pairing"], comparison["n_shared"], comparison["findings"][0]["kind"]) == ("id", 300, "worse")
    assert [run("check", path, *options, "--max-ece", 0.12)[0] for path in (a, b)] == [0, 1]
    for path, rows in ((b, slice(150)), (c, slice(150, None))):
        np.savez(path, logits=3 * np.log(PROBS)[rows], votes=COUNTS[rows])
    fit = run_json("fit", b, "--test", c, *options, "-o", tmp_path / "c.json")
    assert fit["temperature"] == approx(3, rel=0.15) and "overlap" not in [found["kind"] for found in fit["findings"]]
    assert fit["after"]["votes"]["total_variation"] < fit["before"]["votes"]["total_variation"]
    assert "--label does not go with --votes" in run("report", a, *options, "--label", "id")[2]


def test_a_guarantee_needs_as_many_votes_for_every_item():
    assert 0 < cb.select_threshold(cb.Predictions.from_votes(COUNTS, PROBS), max_risk=0.4).threshold < 1
    with pytest.raises(cb.InputError, match="no risk can be guaranteed"):
        cb.select_threshold(cb.Predictions.from_votes(COUNTS * (1 + np.arange(300) % 3)[:, None], PROBS), max_risk=0.4)


def test_coverage_and_false_alarms():
    assert voted_successes(2, "calibrated", 5, 0.3, 100, 80).min() >= 0.92


@pytest.mark.real_data
def test_cifar_10h(run_json, data):
    files = data / "cifar10_resnet50_flsd53.npz", "--label-file", data / "cifar10h_votes.npy"
    report = run_json("report", *files, "--logits", "test_logits", "--votes", "*")
    assert (report["ece"]["value"], report["votes"]["total_variation"]) == approx((0.0492006, 0.0869244), abs=1e-7)
