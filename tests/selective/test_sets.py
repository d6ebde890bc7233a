import json
import math
import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax
from scipy.stats import binomtest, kstest

import calibrant as cb
from calibrant.selective.conformal import ConformalScore, units_needed
from simulations import sets as simulation

FIXTURE = Path(__file__).parents[1] / "fixtures" / "sets_v1.json"


def draw(n, classes, seed=0, scale=2.0):
    rng = np.random.default_rng(seed)
    logits = scale * rng.normal(size=(n, classes))
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), logits


@pytest.mark.parametrize(("n", "coverage"), [(9, "0.9"), (19, "0.95"), (99, "0.07"), (200, "0.9"), (8, "0.9")])
def test_the_threshold_is_the_order_statistic(n, coverage):
    y, z = draw(n, 5)
    scores, rank = np.sort(1 - softmax(z, axis=1)[np.arange(n), y]), math.ceil((n + 1) * Fraction(coverage))
    sets, new = cb.fit_sets(y, logits=z, coverage=float(coverage)), draw(50, 5, 1)[1]
    assert sets.threshold == pytest.approx(scores[rank - 1] if rank <= n else math.inf, abs=1e-12)
    assert (sets.predict(logits=new) == (1 - softmax(new, axis=1) <= sets.threshold)).all()


@pytest.mark.parametrize("scale", [2, 30])
@pytest.mark.parametrize("per_class", [False, True])
def test_thresholds_of_float32_logits_have_every_digit(scale, per_class):
    y, z = draw(399, 3, scale=scale)
    z = z.astype(np.float32)
    scores = 1 - softmax(z.astype(float), axis=1)[np.arange(399), y]
    sets = cb.fit_sets(y, logits=z, coverage=0.75, per_class=per_class)
    parts = [scores[y == k] for k in range(3)] if per_class else [scores]
    wanted = [np.sort(part)[math.ceil((len(part) + 1) * 0.75) - 1] for part in parts]
    assert (list(sets.thresholds.values()) or [sets.threshold]) == pytest.approx(wanted, abs=1e-14)


def test_too_few_rows_say_how_many_are_needed():
    assert [units_needed(coverage) for coverage in (0.5, 0.9, 0.95, 0.99, 0.93)] == [1, 9, 19, 99, 14]
    y, z = draw(15, 3)
    assert "takes at least 19 rows, and there are 15" in " ".join(str(cb.fit_sets(y, logits=z, coverage=0.95)).split())


@pytest.mark.parametrize("classes", [2, 10, 300])
@pytest.mark.parametrize("score", [ConformalScore("aps", seed=3), ConformalScore("raps", 0.05, 2, 3)])
@pytest.mark.parametrize("has_ties", [False, True])
def test_adaptive_sets_are_those_of_the_definition(classes, score, has_ties):
    z = draw(60, classes, scale=3)[1]
    p = softmax(z.round() if has_ties else z, axis=1)
    u = ConformalScore("aps", seed=3).of_labels(p, p.argmax(axis=1)) / p.max(axis=1)
    likelier = p[:, None, :] > p[:, :, None]
    ranks = likelier.sum(axis=2) + 1
    scores = (
        (likelier * p[:, None, :]).sum(axis=2) + u[:, None] * p + score.penalty * (ranks - score.free_ranks).clip(0)
    )
    assert score.of_labels(p, np.ones(60, int)) == pytest.approx(scores[:, 1])
    for limits in (np.array([[0.8]]), np.random.default_rng(1).uniform(0, 1.2, (1, classes))):
        score.within(p, limits, sets := np.empty(p.shape, bool))
        assert (sets == (scores <= limits)).all()


def test_the_random_part_is_uniform_and_the_same_in_any_batch():
    y, z = draw(3000, 4)
    p = softmax(z, axis=1)
    assert kstest(ConformalScore("aps").of_labels(p, p.argmax(axis=1)) / p.max(axis=1), "uniform").pvalue > 0.01
    sets = cb.fit_sets(y, logits=z, method="aps")
    assert (sets.predict(logits=z)[:30] == np.vstack([sets.predict(logits=row[None]) for row in z[:30]])).all()


@pytest.mark.parametrize("method", ["lac", "aps"])
def test_two_classes_give_one_answer_however_they_were_saved(method):
    y, z = draw(300, 2)
    p = softmax(z, axis=1)[:, 1].round(1)
    both = np.column_stack([1 - p, p])
    one, two = cb.fit_sets(y, p, method=method), cb.fit_sets(y, both, method=method)
    assert one.threshold == two.threshold and (one.predict(p) == two.predict(both)).all()
    assert one.predict(p)[np.arange(300), y].mean() >= 0.9


def test_a_tie_with_the_threshold_survives_another_precision():
    sets = cb.fit_sets([1] * 50, np.full(50, 0.3, np.float32))
    assert sets.predict([0.3, 0.29]).tolist() == [[True, True], [True, False]]


def test_columns_in_another_order_keep_their_classes():
    y, z = draw(400, 3)
    names = np.array(["a", "b", "c"])
    test = cb.Predictions(names[y[200:]], logits=z[200:, [2, 0, 1]], classes=["c", "a", "b"])
    sets = cb.fit_sets(names[y[:200]], logits=z[:200], classes=list(names), method="aps", per_class=True, test=test)
    found = sets.predict(logits=z[200:])
    assert (sets.predict(logits=z[200:, [2, 0, 1]], classes=["c", "a", "b"]) == found[:, [2, 0, 1]]).all()
    hits = int(found[np.arange(200), y[200:]].sum())
    assert (sets.test.coverage, sets.test.mean_size) == pytest.approx((hits / 200, found.sum() / 200))
    assert (sets.test.low, sets.test.high) == pytest.approx(tuple(binomtest(hits, 200).proportion_ci()))


def test_a_choice_that_is_not_offered_is_in_no_set():
    rows = [[0.7, 0.3], [0.5, 0.3, 0.2]]
    assert cb.fit_sets([0, 2], rows).predict(rows).tolist() == [[True, True, False], [True, True, True]]


def test_each_group_has_its_own_threshold_and_an_unseen_one_gets_every_class():
    y, z = draw(200, 4)
    by = np.repeat(["x", "y"], 100)
    sets = cb.fit_sets(y, logits=z, by=by, per_group=True)
    assert sets.thresholds["y"] == cb.fit_sets(y[100:], logits=z[100:]).threshold
    assert sets.predict(logits=z[:1], by=["new"]).all()
    with pytest.raises(cb.InputError, match="each row's group"):
        sets.predict(logits=z)


def test_copies_within_a_cluster_count_once():
    y, z = draw(40, 4)
    copies = np.repeat(np.arange(40), np.arange(40) % 7 + 1)
    assert cb.fit_sets(y[copies], logits=z[copies], cluster=copies).threshold == cb.fit_sets(y, logits=z).threshold


def test_what_breaks_the_guarantee_is_refused():
    y, z = draw(300, 3)
    calibrator = cb.fit_calibrator(y, logits=z)
    for options, words in [
        ({"calibrator": calibrator}, "fitted on these rows"),
        ({"sample_weight": np.arange(1, 301)}, "weighted"),
        ({"test": cb.Predictions(y[::-1], logits=z[::-1])}, "cannot test"),
        ({"per_group": True}, "no groups"),
        ({"penalty": 0.1}, "only RAPS"),
        ({"coverage": 90}, "between 0 and 1"),
    ]:
        with pytest.raises(cb.InputError, match=words):
            cb.fit_sets(y, logits=z, **options)
    with pytest.raises(cb.InputError, match="every class"):
        cb.fit_sets([1, 0], confidence=[0.9, 0.2])


def test_the_rows_that_fitted_the_calibrator_cannot_test_the_sets():
    (y, z), (other_y, other_z) = draw(300, 3), draw(300, 3, seed=1)
    calibrator, test = cb.fit_calibrator(other_y, logits=other_z), cb.Predictions(other_y, logits=other_z)
    with pytest.raises(cb.InputError, match="fitted on these rows"):
        cb.fit_sets(y, logits=z, calibrator=calibrator, test=test)


def test_the_test_rows_get_the_bands_of_the_others(run_json, tmp_path):
    rng, paths = np.random.default_rng(0), [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, oldest in zip(paths, (80, 95), strict=True):
        p = rng.random(3000)
        columns = {"label": 1 * (rng.random(3000) < p), "prob": p, "age": rng.uniform(20, oldest, 3000)}
        pl.DataFrame(columns).write_csv(path)
    found = run_json("sets", paths[0], "--test", paths[1], "--by", "age:3", "--per-group")
    assert {group["name"] for group in found["test"]["groups"]} == found["thresholds"].keys()
    assert found["test"]["coverage"] == pytest.approx(0.9, abs=0.03)
    rows, test = (cb.read(path, by="age:3") for path in paths)
    with pytest.raises(cb.InputError, match="cut elsewhere"):
        cb.fit_sets(rows, test=test, per_group=True)


def test_many_classes_are_sized_on_a_sample_and_covered_on_all():
    y, z = draw(1500, 250, scale=4)
    sets = cb.fit_sets(y, logits=z, method="aps")
    found = sets.predict(logits=z)
    assert sets.fitted.coverage == pytest.approx(found[np.arange(1500), y].mean()) and sum(sets.fitted.sizes) == 1000
    assert sets.fitted.mean_size == pytest.approx(found.sum(axis=1).mean(), rel=0.05)


def test_a_bad_score_is_named_by_its_own_row():
    y, z = draw(1000, 100)
    sets = cb.fit_sets(y, logits=z)
    z[900, 3] = np.nan
    with pytest.raises(cb.InputError, match="row 900"):
        sets.predict(logits=z)


@pytest.mark.parametrize("options", [{}, {"method": "raps", "per_class": True}, {"coverage": 0.999}])
def test_saved_sets_open_whole(options, tmp_path):
    y, z = draw(600, 3)
    calibrator = cb.fit_calibrator(y[300:], logits=3 * z[300:])
    sets = cb.fit_sets(y[:300], logits=3 * z[:300], calibrator=calibrator, **options)
    sets.save(tmp_path / "sets.json")
    for other in (cb.load(tmp_path / "sets.json"), pickle.loads(pickle.dumps(sets))):
        assert other == sets and (other.predict(logits=z) == sets.predict(logits=z)).all()


def test_the_stored_file_gives_the_sets_that_it_gave():
    expected = json.loads(FIXTURE.with_name("sets_v1_outputs.json").read_text())
    assert cb.load(FIXTURE).predict(logits=expected["logits"]).astype(int).tolist() == expected["sets"]


@pytest.mark.parametrize("change", [{"per": "class"}, {"coverage": "x"}, {"threshold": -1}, {"calibrator": None}])
def test_a_damaged_file_is_refused(change, tmp_path):
    (path := tmp_path / "sets.json").write_text(json.dumps(json.loads(FIXTURE.read_text()) | change))
    with pytest.raises(cb.InputError):
        cb.load(path)


def test_the_commands_fit_test_and_apply(run, run_json, tmp_path):
    y, z = draw(900, 3)
    names, p = np.array(["cat", "dog", "<b>"]), softmax(z, axis=1)
    frame = pl.DataFrame({"label": names[y], **{f"prob_{name}": p[:, k] for k, name in enumerate(names)}})
    frame[:500].write_csv(val := tmp_path / "val.csv")
    frame[500:].write_csv(test := tmp_path / "test.csv")
    frame[500:].with_columns(pl.col("label").shuffle(1)).write_csv(shifted := tmp_path / "shifted.csv")
    saved, page, out = tmp_path / "sets.json", tmp_path / "sets.html", tmp_path / "out.parquet"
    result = run_json("sets", val, "--test", test, "--coverage", 0.6, "-o", saved, "--html", page)
    assert run("apply", saved, test, "-o", out)[0] == 0 and "<b>" not in page.read_text()
    expected = [set(names[row >= 1 - result["threshold"]]) for row in p[500:]]
    assert list(map(set, pl.read_parquet(out)["set"].to_list())) == expected and set() in expected
    code, text, _ = run("sets", val, "--test", shifted)
    assert code == 1 and "contradict" in text.split("*")[1]


@pytest.mark.parametrize(
    "cell", [("plain", "aps", 9), ("ties", "lac", 25), ("clusters", "lac", 25), ("per class", "raps", 60)]
)
def test_the_guarantee_holds(cell):
    mean, error = simulation.least_coverage(*cell, replicates=150)
    assert mean + 3 * error >= 0.9 and mean < 0.995


@pytest.mark.real_data
def test_published_sets(data):
    ten = np.load(data / "cifar10_resnet50_flsd53.npz")
    test = cb.Predictions(ten["test_labels"], logits=ten["test_logits"])
    sets = cb.fit_sets(ten["val_labels"], logits=ten["val_logits"], test=test)
    assert (sets.threshold, sets.test.coverage, sets.test.mean_size) == pytest.approx((0.1122653522, 0.8989, 0.9185))
    val, test = (cb.read(data / f"cifar100_resnet50_{part}.npz") for part in ("val", "test"))
    sets, each = cb.fit_sets(val, test=test), cb.fit_sets(val, test=test, per_class=True)
    assert (sets.threshold, sets.test.coverage, sets.test.mean_size) == pytest.approx((0.9806575958, 0.8953, 2.081))
    assert (each.test.coverage, each.test.mean_size) == pytest.approx((0.9038, 4.0926))
