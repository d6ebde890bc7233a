"""Per-group calibrators: their offsets, their groups on new rows, their assessment and their file."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.optimize import brentq
from scipy.special import expit, logit, softmax

import calibrant as cb
from calibrant.io.tables import pieces
from simulations import offsets as simulated

FIXTURE = Path(__file__).parents[1] / "fixtures" / "calibrators" / "per-group.json"
SHIFTS = {"north": 0.8, "south": -0.8, "west": 0.0, "tiny": 0.8}


def table(seed, n=3000, youngest=20):
    rng = np.random.default_rng(seed)
    site, p = rng.choice(list(SHIFTS), n, p=[0.33, 0.33, 0.335, 0.005]), rng.beta(2, 2, n)
    age = rng.integers(youngest, 90, n)
    truth = expit(logit(p) + [SHIFTS[name] for name in site] + 0.6 * (age >= 55) - 0.3)
    return pl.DataFrame({"label": (rng.random(n) < truth).astype(int), "prob": p, "site": site, "age": age})


def test_each_offset_is_the_ridge_optimum_and_a_new_group_gets_the_overall_map():
    y, p, site, _ = (column.to_numpy() for column in table(0))
    overall, fitted = cb.fit_calibrator(y, p), cb.fit_calibrator(y, p, by=site, per_group=True)
    s, groups = logit(overall.predict_proba(p)), fitted.groups
    for name, offset in groups.offsets.items():
        own = site == name
        best = brentq(lambda b, own=own: np.sum(y[own] - expit(s[own] + b)) - b / groups.sd**2, -5, 5)
        assert offset == approx(best, abs=1e-5)
    assert 0.4 < groups.sd < 1
    by, offsets = ["north", "North ", "east", None], [groups.offsets["north"]] * 2 + [0, 0]
    assert fitted.predict_proba([0.3] * 4, by=by) == approx(expit(logit(overall.predict_proba([0.3])) + offsets))
    assert fitted.predict_proba([0.3], by="east") == overall.predict_proba([0.3])
    assert (overall.to_dict()["schema"], fitted.to_dict()["schema"]) == (
        "calibrant.calibrator/1",
        "calibrant.calibrator/2",
    )


def test_the_stored_file_means_what_is_documented():
    saved, fitted = json.loads(FIXTURE.read_text()), cb.load(FIXTURE)
    q, offsets, p = saved["parameters"], saved["groups"]["offsets"], np.array([0.2, 0.6, 0.9])
    log_odds = q["a"] * np.log(p) - q["b"] * np.log(1 - p) + q["c"]
    expected = expit(log_odds + np.array([offsets["north × age <55"], offsets["south × age >=55"], 0]))
    assert fitted.predict_proba(p, by={"age": [54.9, 55, 30], "site": ["north", "south", "east"]}) == approx(expected)
    assert fitted.to_dict() | {"version": None} == saved | {"version": None}
    groups = saved["groups"]
    for damage in (None, groups | {"offsets": {"a": 1e9}}, groups | {"by": [{"column": "a", "cuts": [2, 1]}]}):
        with pytest.raises(cb.InputError, match="damaged"):
            cb.Calibrator.from_dict(saved | {"groups": damage})


@pytest.mark.parametrize("is_streamed", [False, True])
def test_new_rows_get_the_fitted_bands(is_streamed, run, run_json, tmp_path):
    old, new, saved, out = (tmp_path / name for name in ("old.csv", "new.csv", "cal.json", "out.csv"))
    table(0).write_csv(old)
    (rows := table(1, youngest=50).with_columns(pl.col("site").replace("west", "east"))).write_csv(new)
    with mock.patch.multiple(pieces, MOST_IN_MEMORY=1 << (17 if is_streamed else 30), _MOST_PIECE_ROWS=1000):
        applied = run("fit", old, "--by", "site,age:2", "--per-group", "-o", saved)[0] or run_json(
            "apply", saved, new, "-o", out
        )
    fitted = cb.load(saved)
    (cut,) = fitted.groups.grouping.factors[1].cuts
    names = [f"{site} × age {'<' if age < cut else '>='}{cut:g}" for site, age in rows.select("site", "age").rows()]
    overall = cb.fit_calibrator(cb.read(old)).predict_proba(rows["prob"])
    expected = expit(logit(overall) + [fitted.groups.offsets.get(name, 0) for name in names])
    assert 52 < cut < 58 and pl.read_csv(out)["prob"].to_numpy() == approx(expected)
    assert applied["n_new_group"] == (rows["site"] == "east").sum()
    assert fitted.predict_proba(rows["prob"], by=rows) == approx(expected)
    if not is_streamed:
        tested = run_json("fit", old, "--by", "site,age:2", "--per-group", "--test", new, "-o", saved)
        judged = cb.evaluate_calibrator(
            fitted, rows["label"], rows["prob"], by={"site": rows["site"], "age:2": rows["age"]}
        )
        assert tested["after"]["nll"] == approx(judged.after.nll) == cb.nll(rows["label"], expected)
        with pytest.raises(cb.InputError, match=f"not the groups.*age:{cut:g}/"):
            fitted.apply(cb.read(new, by="site,age:2"))


def test_cross_validation_fits_the_offsets_again_in_each_fold():
    """Each group is one cluster, so no fold has seen its own groups and the offsets can add nothing."""
    y, p, site, _ = (column.to_numpy() for column in table(0))
    ward = np.char.add(site.astype(str), (np.arange(len(y)) % 10).astype(str))
    results = []
    for cluster in (ward, None):
        fitted = cb.fit_calibrator(y, p, by=ward, cluster=cluster, per_group=True)
        results.append(cb.evaluate_calibrator(fitted, y, p, by=ward, cluster=cluster, cross_validate=True))
    assert f"alone gives an NLL of {results[0].after.nll:.4f}" in results[0].findings[1].text
    assert results[1].findings[0].kind == "helped" and results[1].after.nll > cb.nll(
        y, fitted.predict_proba(p, by=ward)
    )


def test_a_matrix_has_its_top_class_moved_and_kept_on_top():
    rng = np.random.default_rng(0)
    z, task = rng.normal(0, 2, (3000, 4)), rng.integers(0, 2, 3000)
    y = (z * np.where(task, 0.4, 1.6)[:, None] + rng.gumbel(size=z.shape)).argmax(axis=1)
    fitted = cb.fit_calibrator(y, logits=z, by=task, per_group=True)
    q, plain = fitted.predict_proba(logits=z, by=task.astype(float)), softmax(z / fitted.temperature, axis=1)
    assert (q.argmax(axis=1) == z.argmax(axis=1)).all() and q.sum(axis=1) == approx(1)
    assert logit(q.max(axis=1))[task == 0] == approx(logit(plain.max(axis=1))[task == 0] + fitted.groups.offsets["0"])
    assert cb.nll(y, q) < cb.nll(y, plain) - 0.03
    images = fitted.predict_proba(logits=z[:6].reshape(2, 3, 4), class_axis=2, by=[0, 1])
    assert images.reshape(6, 4) == approx(fitted.predict_proba(logits=z[:6], by=[0, 0, 0, 1, 1, 1]))


def test_groups_are_never_silently_ignored(run, tmp_path):
    frame = table(0)
    y, p, site, _ = frame
    fitted = cb.fit_calibrator(cb.read(frame, by="site"), per_group=True)
    for problem, call in {
        "an offset for each group of 'site'": lambda: fitted.predict_proba(p),
        "the same for every group": lambda: cb.fit_calibrator(y, p).predict_proba(p, by=site),
        "no groups": lambda: cb.fit_calibrator(y, p, per_group=True),
        "per_group=True": lambda: cb.fit_calibrator(y, p, by=site),
        "2 values for 3,000 rows": lambda: fitted.predict_proba(p, by=["a", "b"]),
        "of one label": lambda: cb.fit_calibrator(y, score=p, by=site, per_group=True),
    }.items():
        with pytest.raises(cb.InputError, match=problem):
            call()
    fitted.save(saved := tmp_path / "cal.json")
    frame.rename({"site": "place"}).write_csv(path := tmp_path / "a.csv")
    assert "no such column" in run("apply", saved, path, "-o", tmp_path / "b.csv")[2]
    assert run("apply", saved, path, "-o", tmp_path / "b.csv", "--by", "place")[0] == 0
    assert pl.read_csv(tmp_path / "b.csv")["prob"].to_numpy() == approx(fitted.predict_proba(p, by=site))


@pytest.mark.parametrize("design", simulated.DESIGNS)
def test_offsets_cost_little_where_groups_are_alike_and_gain_where_they_differ(design):
    assert simulated.regrets(design, 0.0, 2000, 5)[1] < 0.003
    overall, shrunken, separate = simulated.regrets(design, 0.6, 2000, 5)
    assert shrunken < min(overall, separate)


@pytest.mark.real_data
def test_offsets_by_country_mend_the_stroke_trials_held_out_rows(data):
    rows = (
        pl.read_csv(data / "stroke_trial.csv")
        .drop_nulls("dead_or_dependent")
        .select("dead_or_dependent", "EXPDD", "COUNTRY")
    )
    (y, p, country), (new_y, new_p, new_country) = rows[::2], rows[1::2]
    fitted = cb.fit_calibrator(y, p, by=country, per_group=True)
    result = cb.evaluate_calibrator(fitted, new_y, new_p, by=new_country)
    print(result.after.nll)
    assert result.before.nll == approx(0.529934, abs=1e-6) and result.after.nll <= 0.504
